"""An audit's failures in the order in which to act on them, with the lines that would declare those that are meant."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from ..result import Result, Status
from ..wording import listed, one_line, printable, wrapped
from .failures import explain, gist, root_causes_first
from .model import DEFINED_AT, fails_run

Row = Sequence[Result]  # These are results of one rule.

LOOKS = {
    "surrogate": "a surrogate gradient",
    "factor": "a scaled or reversed gradient",
    "approximation": "an approximation",
    "surface": "a rule that is right only along a surface",
    "chart": "a gradient in the chart of a surface, as on a group of rotations",
}
# A check that is not listed here tests what every training step does.
CONDITIONS = {
    "forward": "in forward mode",
    "adjoint": "in forward mode",
    "mutation": "when other code reads what the rule overwrites",
    "linearity": "for some cotangents, as under a scaled loss",
    "chunks": "under vmap, as in a batched Jacobian",
    "graph": "when arguments share memory",
    "layout": "for a strided input or cotangent",
    "repeat": "when the rule or its backward runs a second time",
    "training": "in some ways of training",
    "higher-order": "in a second backward, through the gradient",
    "compiled": "when compiled",
}
# `training` tries several conditions, and its reason names the one that failed.
TRAINING_CONDITIONS = {
    "frozen": "when an argument is frozen",
    "unused": "when a result is unused",
    "checkpoint": "under checkpointing",
    "autocast": "under autocast",
    "no_grad": "under no_grad",
    "microbatch": "when gradients accumulate over microbatches",
}
LONGEST_LINE = 400  # A cause with its places fits in so many characters.
UNCHECKED = "  # this leaves the gradient unchecked"
# A model's failure has such a line for each cause. This gives the name and the last place of one that is a rule.
_CAUSE = re.compile(r"^Blame: (?:the rule (\S+)(?: \((?:.* at )?(.+?:\d+)\))? is wrong)?", re.MULTILINE)
_OTHER_CAUSE = re.compile(r"could be shown to explain it|The search for the cause ended")
_CUTS = re.compile(r"stop_gradients=(\[.*\])")
_RAISED_AT = re.compile(r"^at (.+?:\d+), in ", re.MULTILINE)
_DERIVATIVE_AT = re.compile(r".* at (.+:\d+)")  # Of the places in a rule's note, that of its derivative is the last.


class Urgency(IntEnum):
    ALWAYS = 0
    CONDITIONAL = 1
    UNVERIFIED = 2
    INTENDED = 3


class Consequence(NamedTuple):
    urgency: Urgency
    heading: str


def consequence(failure: Result) -> Consequence:
    if failure.status is not Status.FAIL:
        return Consequence(Urgency.UNVERIFIED, "Not verified")
    if failure.looks:
        return Consequence(Urgency.INTENDED, f"Looks intended: {LOOKS.get(failure.looks, one_line(failure.looks))}")
    if condition := _condition(failure):
        return Consequence(Urgency.CONDITIONAL, f"Wrong only {condition}")
    return Consequence(Urgency.ALWAYS, "Wrong in every training step")


def _condition(failure: Result) -> str:
    if failure.condition or failure.warnings:
        return one_line(failure.condition) or "by a warning, which a strict run counts"
    named = (words for word, words in TRAINING_CONDITIONS.items() if word in failure.reason)
    usual = CONDITIONS.get(failure.check) or CONDITIONS.get(failure.mode, "")
    return next(named, usual) if failure.check == "training" else usual


def parts(row: Row) -> list[tuple[Consequence, Row]]:
    """A rule's failures, the most urgent first. What looks intended stands apart, so that it hides no fault."""
    by_look: dict[str, list[Result]] = {}
    for result in root_causes_first(row):
        by_look.setdefault(result.looks, []).append(result)
    ranked = ((min(map(consequence, some), key=lambda each: each.urgency), some) for some in by_look.values())
    return sorted(ranked, key=lambda part: part[0])


def rules_behind(failure: Result) -> list[str]:
    """The rules that a model's failure is blamed on, if it has no other cause."""
    names = [name for name, _ in _CAUSE.findall(failure.reason)]
    return names if all(names) and not _OTHER_CAUSE.search(failure.reason) else []


def sections(rows: Iterable[Row]) -> list[tuple[str, list[str]]]:
    """The headings in order, each with its entries. Rules that fail for one cause share an entry."""
    grouped: dict[Consequence, dict[str, list[Row]]] = {}
    for row in rows:
        for outcome, failures in parts(row):
            grouped.setdefault(outcome, {}).setdefault(_cause(failures[0]), []).append(failures)
    return [(outcome.heading, list(map(_entry, grouped[outcome].values()))) for outcome in sorted(grouped)]


def _cause(failure: Result) -> str:
    """Failures share a cause if they look alike, raise on one line, or come from one piece of code."""
    if failure.looks or (failure.check == "higher-order" and failure.evidence and failure.evidence.got == 0):
        return failure.looks or "a backward without a graph"
    if failure.status is not Status.FAIL:
        return failure.reason
    if rules_behind(failure):
        return f"{failure.check} {_CAUSE.findall(failure.reason)[0][1] or failure.spec}"
    place = _RAISED_AT.search(failure.reason) or _DERIVATIVE_AT.search(_place(failure))
    return f"{failure.check} {place[1] if place else failure.spec}"


def _place(failure: Result) -> str:
    return next((note for note in failure.notes if note.startswith(DEFINED_AT)), "")


def _entry(alike: Sequence[Row]) -> str:
    """The first rule in full, and each other rule or model with its place, and its replay where that is another."""
    alike = sorted(alike, key=lambda failures: bool(rules_behind(failures[0])))
    first, lines = alike[0][0], [explain(alike[0])]
    if len(alike) > 1:
        lines.append(f"  The same in {len(alike) - 1:,} more:")
    for failure, *_ in alike[1:]:
        replay = f"Replay: {failure.replay}" if failure.replay != first.replay else ""
        details = (
            "" if failure.looks and not rules_behind(failure) else gist(failure, LONGEST_LINE),
            _place(failure),
            replay,
        )
        lines += [f"    {one_line(failure.spec)}", *(f"      {one_line(line)}" for line in details if line)]
    return "\n".join(lines)


def declarations(rows: Iterable[Row]) -> str:
    """The tables for pyproject.toml, one for each rule that has a failure which may be meant."""
    tables = [
        "\n".join([f"[tool.ruletest.rules.{json.dumps(row[0].spec, ensure_ascii=False)}]", *lines])
        for row in rows
        if (lines := _declared(row))
    ]
    return printable("\n\n".join(tables))


def _declared(row: Row) -> list[str]:
    """A failure that has no line of its own is declared by leaving its check out."""
    failures = [result for result in row if result.status is Status.FAIL and not rules_behind(result)]
    is_faulty = any(consequence(failure).urgency is Urgency.ALWAYS for failure in failures)
    lines = {one_line(failure.declaration) for failure in failures} - {""}
    lines |= {f"stop_gradients = {names}" for failure in failures for names in _CUTS.findall(failure.reason)}
    left_out = {f.check for f in failures if not f.declaration and (f.looks or not (is_faulty or f.condition))}
    if left_out & {"forward", "reverse", "higher-order"}:
        lines.add("order = 1")
    if checks := sorted(left_out - {"higher-order"}):
        lines.add(f"skip = {json.dumps(checks)}" + (UNCHECKED if "reverse" in checks else ""))
    # Of the lines for one key the last in this order is kept, which for an accuracy is the loosest.
    by_key = {line.partition(" ")[0]: line for line in sorted(lines, key=lambda line: (len(line), line), reverse=True)}
    return sorted(by_key.values())


TO_DECLARE = (
    "If one of these is meant, copy its lines into pyproject.toml. A declared rule is still checked, against what is "
    "declared. MODULE:NAME stands for a function that you write."
)


def text(rows: Sequence[Row], most_entries: int | None = None) -> Iterator[str]:
    """The paragraphs of a plain report. Beyond so many entries under a heading, each is cut to its first line."""
    for heading, entries in sections(rows):
        yield f"== {heading} =="
        yield from entries[:most_entries]
        if most_entries and (rest := entries[most_entries:]):
            yield "\n".join([f"{len(rest):,} more, which report.html explains:", *(e.split("\n")[0] for e in rest)])
    if tables := declarations(rows):
        yield from ("== Declarations ==", wrapped(TO_DECLARE, later=""), tables)


def most_urgent(rows: Iterable[Row]) -> str:
    """One line for the end of a long report, which names the rules under its first heading."""
    failing = [(parts(row)[0][0], row[0].spec) for row in rows if any(map(fails_run, row))]
    if not failing:
        return ""
    first = min(failing)[0]
    return f"{first.heading}: {listed(name for outcome, name in failing if outcome == first)}."
