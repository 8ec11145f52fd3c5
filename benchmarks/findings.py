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
        "scan": "from torch._higher_order_ops import scan",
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

ruletest finds these faults in the engines' own functions, on a CPU. Each links to its description and to a script that
shows it without ruletest. Those in [other libraries, and on a GPU](findings/libraries.md), are not counted here.

{totals}

| Kind | Means |
| --- | --- |
| wrong numbers | A value or a derivative is wrong at inputs that the engine's docs allow. |
| exceptions | Plain use raises. |
| borderline | The number is wrong and the docs do not say so, but a maintainer may decline it, for the reason given. |
| documented limits | The engine says that it does not cover the case. These have no script. |

The sorting is model-labelled, against the engines' docstrings and manuals. The first two kinds count as bugs, {bugs} in
all, and some may share a cause. Most were not looked up in the engines' trackers, so search there first.

`pytest tests/findings` runs every script, and confirms its true value by finite differences, a closed form or mpmath.
Every script was also run on {newest}, as were the specs at the standard level. "Mended" means
that there the script gives the true value and the specs no longer fail in that way.

- A fault with specs is a known failure in `specs/known/`, at seed 0. Another seed or CPU may miss it, or meet it at a
  point that the entry does not name. "deep" marks what only `--level deep` reaches.
- The others come from [PyTorch's operator samples](figures.md#pytorchs-operator-samples) and from small programs.
- Inductor was run on the built-ins of only 26 specs, on a CPU with AVX2.
- "Over forward mode" means differentiating a JVP.

`python benchmarks/findings.py` writes this page and the pages of scripts.
"""
SCRIPTS = """\
# Findings in {title}

Each script stands alone, and prints a wrong number or raises. [Findings](../findings.md) explains the kinds.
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
        if transforms := sorted(set(re.findall(rf"(?<!\.){TRANSFORMS}", body)) - {"jacobian"}):
            imports.append(f"from {TRANSFORM_MODULES[self.engine]} import {', '.join(transforms)}")
        gap = "\n\n" if body.startswith(("def ", "class ", "@")) else ""  # The formatter sets a definition apart.
        return "\n".join([*imports, "", FLOAT64[self.engine] + gap, body])

    def holds_for(self, release: str) -> bool:
        return is_within(release, self.versions)

    def covers(self, fault: Sequence[known.Entry]) -> bool:
        return any((e.backend, e.spec) == (self.engine, self.spec) and self.listed in e.reason for e in fault)


Row = tuple[Finding, str, str]  # This is a finding with its specs and its fault in words.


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


def described(engine: str) -> list[Row]:
    """Raises `ValueError` unless findings and faults pair up."""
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


def _index(engine: str, rows: Sequence[Row]) -> str:
    heading = "Finding", "Specs", f"In {NEWEST[engine]}"
    return grid(heading, ((_link(finding), specs, _change(finding)) for finding, specs, _ in rows))


def _limits(engine: str, rows: Sequence[Row]) -> str:
    heading = "Specs", "Behaviour", "What the engine says", f"In {NEWEST[engine]}"
    return grid(heading, ((specs, fault, finding.note, _change(finding)) for finding, specs, fault in rows))


def _link(finding: Finding) -> str:
    anchor = re.sub(r"[^\w\- ]", "", finding.title).lower().replace(" ", "-")
    return f"[{finding.title}](findings/{finding.engine}.md#{anchor})"


def _change(finding: Finding) -> str:
    """What the newest release has done to the fault."""
    if not finding.holds_for(NEWEST[finding.engine]):
        return "mended"
    return "" if finding.holds_for(CURRENT[finding.engine]) else "new"


def pages() -> dict[Path, str]:
    written, sections, totals = {}, [], []
    for engine, name in ENGINES.items():
        rows, parts = described(engine), [SCRIPTS.format(title=name).rstrip()]
        counts = Counter(finding.kind for finding, _, _ in rows if finding.holds_for(CURRENT[engine]))
        totals.append((f"{name} {CURRENT[engine]}", *(counts[kind] for kind in KINDS)))
        for kind, heading in KINDS.items():
            of_kind = [row for row in rows if row[0].kind == kind]
            if not of_kind:
                continue
            parts.append(f"## {heading.capitalize()}")
            sections.append(f"## {name}: {heading}")
            if kind == "limit":
                parts += ["The deep ones were not tried on the newest release.", _limits(engine, of_kind)]
                sections.append(f"[A table](findings/{engine}.md#documented-limits) quotes the engine on each.")
            else:
                parts += [_script(finding, fault) for finding, _, fault in of_kind]
                sections.append(_index(engine, of_kind))
        written[ROOT / "docs" / "findings" / f"{engine}.md"] = "\n\n".join(parts) + "\n"
    opening = OPENING.format(
        bugs=sum(wrong + raising for _, wrong, raising, *_ in totals),
        totals=grid(("Engine", *KINDS.values()), totals),
        newest=" and ".join(f"{name} {NEWEST[engine]}" for engine, name in ENGINES.items()),
    )
    return {ROOT / "docs" / "findings.md": "\n\n".join([opening.rstrip(), *sections]) + "\n", **written}


def _script(finding: Finding, fault: str) -> str:
    releases = f"It shows in the releases `{finding.versions}`." if finding.versions else ""
    words = " ".join(filter(None, (fault, finding.note, releases)))
    return f"### {finding.title}\n\n{words}\n\n```python\n{finding.script}\n```"


if __name__ == "__main__":
    for page, text in pages().items():
        page.parent.mkdir(exist_ok=True)
        page.write_text(text, encoding="utf-8")
