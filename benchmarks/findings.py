"""Writes docs/findings.md, and the scripts in docs/findings/, from the known failures and their sorting.

python benchmarks/findings.py

Each fault in specs/known/ has a [[finding]] in tests/findings/ENGINE.toml, whose keys are the fields of `Finding`.
"""

from __future__ import annotations

import math
import re
import tomllib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import mpmath

from ruletest._backend.registry import CURRENT, is_within
from ruletest._runner import known

ROOT = Path(__file__).parents[1]
ENGINES = {"torch": "PyTorch", "jax": "JAX"}
NEWEST = {"torch": "2.14.1", "jax": "0.12.2"}  # The findings were tried again on these releases.
TRANSFORMS = r"\b(?:grad|jacfwd|jacrev|jacobian)\b"
# A script gets the lines whose names it uses.
IMPORTS = {
    "torch": {
        "math": "import math",
        "partial": "from functools import partial",
        "torch": "import torch",
        "F": "import torch.nn.functional as F",
        "jacobian": "from torch.autograd.functional import jacobian",
    },
    "jax": {
        "math": "import math",
        "": "import jax",
        "jnp": "import jax.numpy as jnp",
        "special": "from jax.scipy import special",
        "Rotation": "from jax.scipy.spatial.transform import Rotation",
    },
}
TRANSFORM_MODULES = {"torch": "torch.func", "jax": "jax"}
FLOAT64 = {"torch": "torch.set_default_dtype(torch.float64)", "jax": 'jax.config.update("jax_enable_x64", True)'}

OPENING = """\
# Findings

These are the faults that ruletest finds in the engines' own functions, on CPU. Each was held against the engine's
docstrings and manual, and the sorting is model-labelled. Only wrong numbers and exceptions count as bugs:
{bugs} in the releases of this table. Some may share a cause, so mending them could take fewer changes.
[The newest releases](#the-newest-releases) have mended some.

{totals}

| Kind | Means |
| --- | --- |
| wrong numbers | A value or a derivative is wrong at inputs that the docs allow. A maintainer would likely mend it. |
| exceptions | Plain use raises. |
| borderline | The number is wrong and the docs do not say so, but a maintainer may decline it, for the reason given. |
| documented limits | The engine says that it does not cover the case. |

A name links to a script that shows the fault without ruletest, ready for an upstream report. Most findings were not
looked up in the engines' trackers, so search there first. `pytest tests/findings` runs every script. It confirms a true
derivative by finite differences, and takes a true value from a closed form or mpmath.
`python benchmarks/findings.py` writes these pages.

"Over forward mode" means differentiating a JVP, and "deep" marks what only `--level deep` reaches. A fault with specs
is an entry in `specs/known/`, which holds at seed 0, for every release in which the fault was not seen to be absent.
Another seed or CPU may meet it at a point that the entry does not name, or miss it: at repeated singular values, for
one, it shows only if LAPACK's rounding leaves them equal. The faults without specs come from
[PyTorch's operator samples](figures.md), or else show only under `torch.compile`.

[`compiled`](checks.md#compiled) was run with Inductor on the built-ins of 26 specs, at the deep level, in float64 and
float32, on a CPU with AVX2. It fails `pinv` and is skipped for `frexp`, as below, and the other 24 pass where they
can be differentiated. The faults of `amin` and `amax` need two operations in one kernel, so no spec shows them. The
rest of the suite has not been run with Inductor.

The audit's findings in [other libraries](findings/libraries.md) have a page of their own, and are not counted here.
"""
CHANGES = """\
## The newest releases

Every script was run again on {releases}, and so were their specs at the standard level.
A finding counts as mended if its script gives the true value and its specs no longer fail in that way. The other
scripts still show their faults. Documented limits have no script, so the deep ones were not tried again.
"""
SCRIPTS = """\
# Scripts for the findings in {title}

Each script stands alone, and prints a wrong number or raises. [Findings](../findings.md) sorts them.
"""
KINDS = {"bug": "wrong numbers", "exception": "exceptions", "borderline": "borderline", "limit": "documented limits"}


@dataclass(frozen=True)
class Finding:
    engine: str
    kind: str  # This is a key of `KINDS`.
    title: str = ""
    spec: str = ""  # With `listed`, which is a part of the reason, this picks out the fault among the known failures.
    listed: str = ""
    fault: str = ""  # This describes a fault that the suite does not meet.
    note: str = ""  # This says what the engine's docs or maintainers say, or why the finding is borderline.
    code: str = ""  # This defines `f`, a function of one number, or else it raises an exception that matches `raises`.
    raises: str = ""
    versions: str = ""  # As in a known failure, this leaves out the releases in which the fault was seen to be absent.
    call: str = ""  # This is `f` or a derivative of it, which is wrong at the point `at`.
    at: float = 0.0
    true: str = ""  # This is an expression, which may use math and mpmath.
    tolerance: float = 1e-3  # The engine is off by more than this share, or by this much if the true value is 0.
    step: float = 1e-2  # Finite differences with this step confirm a true derivative.

    @property
    def order(self) -> int:
        return len(re.findall(TRANSFORMS, self.call))

    @property
    def true_value(self) -> float:
        return float(eval(self.true, {"math": math, "mpmath": mpmath}))

    @property
    def script(self) -> str:
        body = self.code.strip()
        if self.call:
            point = f"torch.tensor({self.at})" if self.engine == "torch" else self.at
            digits = math.ceil(-math.log10(self.tolerance)) + 1
            body += f"\nprint({self.call}({point}))  # should be {self.true_value:.{digits}g}"
        imports = [line for name, line in IMPORTS[self.engine].items() if re.search(rf"\b{name}\b", body)]
        if transforms := sorted(set(re.findall(TRANSFORMS, body)) - {"jacobian"}):
            imports.append(f"from {TRANSFORM_MODULES[self.engine]} import {', '.join(transforms)}")
        gap = "\n\n" if body.startswith(("def ", "class ", "@")) else ""  # The formatter sets a definition apart.
        return "\n".join([*imports, "", FLOAT64[self.engine] + gap, body])

    def holds_for(self, release: str) -> bool:
        return is_within(release, self.versions)

    def covers(self, fault: Sequence[known.Entry]) -> bool:
        return any((e.backend, e.spec) == (self.engine, self.spec) and self.listed in e.reason for e in fault)


def findings(engine: str) -> list[Finding]:
    tables = tomllib.loads((ROOT / "tests" / "findings" / f"{engine}.toml").read_text(encoding="utf-8"))["finding"]
    return [Finding(engine, **table) for table in tables]


def faults(engine: str) -> list[list[known.Entry]]:
    """The engine's known failures. Those with the same reason are one fault."""
    found: dict[str, list[known.Entry]] = {}
    for file in sorted((ROOT / "specs" / "known").glob("*.toml")):
        for entry in known.read(file):
            if entry.backend == engine:
                found.setdefault(entry.reason, []).append(entry)
    return list(found.values())


def described(engine: str) -> list[tuple[Finding, str, str]]:
    """Each finding with its specs and its fault in words. Raises `ValueError` unless findings and faults pair up."""
    every, listed, rows = findings(engine), faults(engine), []
    for fault in listed:
        if sum(finding.covers(fault) for finding in every) != 1:
            raise ValueError(f"{fault[0].place}: give this fault one [[finding]] in tests/findings/{engine}.toml.")
    for finding in every:
        if finding.fault:
            rows.append((finding, "", finding.fault))
            continue
        if len(matches := list(filter(finding.covers, listed))) != 1:
            raise ValueError(f"{len(matches)} known failures of {finding.spec} on {engine} say {finding.listed!r}.")
        specs = ", ".join(dict.fromkeys(f"`{entry.spec}`" for entry in matches[0]))
        rows.append((finding, specs + " (deep)" * all(e.level == "deep" for e in matches[0]), matches[0][0].reason))
    return rows


def grid(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = headings, ["---"] * len(headings), *rows
    return "\n".join(f"| {' | '.join(str(cell).replace('|', '&#124;') for cell in line)} |" for line in lines)


def _table(kind: str, rows: Sequence[tuple[Finding, str, str]]) -> str:
    if kind == "limit":
        return grid(("Specs", "Behaviour", "What the engine says"), ((specs, text, f.note) for f, specs, text in rows))

    return grid(
        ("Finding", "Specs", "Fault"), ((_link(f), specs, f"{text} {f.note}".strip()) for f, specs, text in rows)
    )


def _link(finding: Finding) -> str:
    anchor = re.sub(r"[^\w\- ]", "", finding.title).lower().replace(" ", "-")
    return f"[{finding.title}](findings/{finding.engine}.md#{anchor})"


def _changes() -> list[str]:
    """What each newest release has mended, and what it has broken."""
    parts = [CHANGES.format(releases=" and ".join(f"{ENGINES[e]} {NEWEST[e]}" for e in ENGINES)).rstrip()]
    for engine, title in ENGINES.items():
        rows, newest = described(engine), NEWEST[engine]
        gone = [row for row in rows if not row[0].holds_for(newest)]
        if mended := [(_link(f) if f.title else text, specs, KINDS[f.kind]) for f, specs, text in gone]:
            parts += [f"### Mended in {title} {newest}", grid(("Finding", "Specs", "Kind"), mended)]
        if new := [row for row in rows if not row[0].holds_for(CURRENT[engine])]:
            parts += [f"### New in {title} {newest}", _table("bug", new)]
    return parts


def pages() -> dict[Path, str]:
    found, sections, totals = {}, [], []
    for engine, name in ENGINES.items():
        rows, scripts = described(engine), [SCRIPTS.format(title=name).rstrip()]
        title, current = f"{name} {CURRENT[engine]}", [row for row in rows if row[0].holds_for(CURRENT[engine])]
        counts = Counter(finding.kind for finding, _, _ in current)
        totals.append((title, *(counts[kind] for kind in KINDS)))
        for kind, heading in KINDS.items():
            if some := [row for row in current if row[0].kind == kind]:
                sections += [f"## {title}: {heading}", _table(kind, some)]
            if kind != "limit" and (some := [row for row in rows if row[0].kind == kind]):
                scripts.append(f"## {heading.capitalize()}")
                scripts += [_script(finding, text) for finding, _, text in some]
        found[ROOT / "docs" / "findings" / f"{engine}.md"] = "\n\n".join(scripts) + "\n"
    bugs = sum(wrong + raising for _, wrong, raising, *_ in totals)
    opening = OPENING.format(bugs=bugs, totals=grid(("Engine", *KINDS.values()), totals))
    return {ROOT / "docs" / "findings.md": "\n\n".join([opening.rstrip(), *_changes(), *sections]) + "\n", **found}


def _script(finding: Finding, fault: str) -> str:
    releases = f" It shows in the releases `{finding.versions}`." if finding.versions else ""
    return f"### {finding.title}\n\n{fault}{releases}\n\n```python\n{finding.script}\n```"


if __name__ == "__main__":
    for page, text in pages().items():
        page.parent.mkdir(exist_ok=True)
        page.write_text(text, encoding="utf-8")
