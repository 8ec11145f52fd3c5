"""Writes docs/findings.md from the shipped known failures, and docs/conformance.md from a report of the whole suite.

python benchmarks/conformance.py [REPORT]
"""

from __future__ import annotations

import argparse
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from ruletest import Status, _record
from ruletest._runner import known
from ruletest.reports import _coverage

ROOT = Path(__file__).parents[1]
ENGINES = {"torch": "PyTorch 2.13", "jax": "JAX 0.10"}
FINDINGS = """\
# Findings

These are the faults that the shipped suite finds in the engines' own functions, on CPU. Each is an entry in
`specs/known/`, and a test in `tests/findings/` shows it against a closed form or mpmath, without ruletest. `pytest
tests/findings -s` prints the values. `python benchmarks/conformance.py` writes this page from those entries.

"Over forward mode" means differentiating a JVP. "Deep" marks what only `--level deep` reaches. An entry holds for one
release of its engine, so after an upgrade a fault that remains fails again.

The entries cover the built-ins of both engines at the standard and deep levels with seed 0. Another seed may meet a
listed fault at a point that its entry does not name. So may another CPU: at repeated singular values, for one, the
fault shows only if LAPACK's rounding leaves them equal, and where it does not the entry gets a notice that it is stale.

At `deep` the suite's own rules have been run in full on NumPy, and in part on PyTorch and JAX. That level takes many
hours, over one of them for JAX's `attention`, so select specs with `-k` or split the run with `--shard`.
"""
CONFORMANCE = """\
# Conformance

The shipped suite at the {level} level with seed {seed}, on CPU, with {versions}.

```text
ruletest run --suite -n 2
python benchmarks/conformance.py ruletest-report
```

`rule` is the spec's formulas, installed in the engine. `native` is the engine's own function and derivative. A cell
is one [check](checks.md) of one subject. The known failures are the [findings](findings.md).

## Totals

{totals}

{undecided:.2%} of the cells that ran are inconclusive, which a cell is only if none of its examples was decided.
Single results are inconclusive {doubts:,} times.

## Specs

Each entry is the number of checks that passed, then any that are **known** failures, and any that are inconclusive
(?). The other checks were skipped; the HTML report gives each reason. A blank means that the engine has no such
function.

{specs}
"""


def grid(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = headings, ["---"] * len(headings), *rows
    return "\n".join(f"| {' | '.join(str(cell).replace('|', '&#124;') for cell in line)} |" for line in lines)


def entries() -> list[known.Entry]:
    return [entry for file in sorted((ROOT / "specs" / "known").glob("*.toml")) for entry in known.read(file)]


def findings() -> str:
    parts = [FINDINGS.rstrip()]
    for backend, title in ENGINES.items():
        faults: dict[str, list[known.Entry]] = {}
        for entry in entries():
            if entry.backend == backend:
                faults.setdefault(entry.reason, []).append(entry)
        rows = sorted(
            (
                ", ".join(dict.fromkeys(f"`{entry.spec}`" for entry in group)),
                ", ".join(dict.fromkeys(check for entry in group for check in entry.checks))
                + " (deep)" * all(entry.level == "deep" for entry in group),
                reason,
            )
            for reason, group in faults.items()
        )
        parts += [f"## {title}", f"{len(rows)} faults.", grid(("Specs", "Checks", "Fault"), rows)]
    return "\n\n".join(parts) + "\n"


def conformance(record: _record.Record) -> str:
    matrix = _coverage.tables(record)

    def entry(cells: dict[str, _coverage.Cell]) -> str:
        marks = {Status.KNOWN: "**{}**", Status.INCONCLUSIVE: "{}?"}
        passed = sum(cell.status is Status.PASS for cell in cells.values())
        rest = (marks[cell.status].format(check) for check, cell in cells.items() if cell.status in marks)
        return ", ".join([str(passed), *rest]) if cells else ""

    statuses = Status.PASS, Status.KNOWN, Status.INCONCLUSIVE, Status.SKIPPED
    counts: Counter[Status] = _coverage.tally(matrix)
    totals = ([table.title, len(table.rows), *(f"{table.tally()[s]:,}" for s in statuses)] for table in matrix)
    names = sorted({spec for table in matrix for spec in table.rows})
    specs = ([f"`{name}`", *(entry(dict(table.rows.get(name, {}))) for table in matrix)] for name in names)
    environment = record.environment
    return CONFORMANCE.format(
        level=environment["level"],
        seed=environment["seed"],
        versions=", ".join(f"{name} {version}" for name, version in environment["versions"].items()),
        totals=grid(["Backend / subject", "Specs", *statuses], totals),
        undecided=counts[Status.INCONCLUSIVE] / (counts.total() - counts[Status.SKIPPED]),
        doubts=sum(result.status is Status.INCONCLUSIVE for result in record.results),
        specs=grid(["Spec", *(table.title for table in matrix)], specs),
    )


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("report", nargs="?", help="a report.json, or its folder")
    options = parser.parse_args(argv)
    (ROOT / "docs" / "findings.md").write_text(findings(), encoding="utf-8")
    if options.report:
        record = _record.read(options.report)
        if (outcome := _coverage.outcome(record)) != "passed":
            parser.error(f"the table is made from a whole run that passed, and this one's outcome is: {outcome}")
        (ROOT / "docs" / "conformance.md").write_text(conformance(record), encoding="utf-8")


if __name__ == "__main__":
    main()
