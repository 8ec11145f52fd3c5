"""Writes docs/conformance.md from a report of the whole suite.

python benchmarks/conformance.py REPORT
"""

from __future__ import annotations

import argparse
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from findings import grid

from ruletest import Status
from ruletest._results.record import Record, read
from ruletest.reports import _coverage

ROOT = Path(__file__).parents[1]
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


def conformance(record: Record) -> str:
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
    parser.add_argument("report", help="a report.json, or its folder")
    record = read(parser.parse_args(argv).report)
    if (outcome := _coverage.outcome(record)) != "passed":
        parser.error(f"the table is made from a whole run that passed, and this one's outcome is: {outcome}")
    (ROOT / "docs" / "conformance.md").write_text(conformance(record), encoding="utf-8")


if __name__ == "__main__":
    main()
