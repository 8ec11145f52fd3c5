"""Break each spec's rule in small ways, and report the faults that no check notices.

Runs on NumPy unless --backend says otherwise. Exits 1 if a mutant survives, or a rule fails without one.
"""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import suppress
from dataclasses import replace

from .._runner.options import OPTIONS
from .._support.errors import UsageError
from . import _selection
from ._console import Exit, say


def configure(parser: ArgumentParser) -> None:
    _selection.add_selection(parser, "level", "seed", "timeout")
    parser.add_argument(
        "--backend", **{**OPTIONS["backend"], "help": "run on this backend; repeatable (default: numpy)"}
    )
    _selection.add_workers(parser)
    parser.add_argument(
        "--at-least",
        type=_percent,
        default=100.0,
        metavar="PERCENT",
        help="the share to kill for exit 0 (default: 100)",
    )
    parser.add_argument("--unchanged", action="store_true", help="also list the mutants that change nothing")


def _percent(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (percent := float(text.removesuffix("%"))) <= 100:
            return percent
    raise ArgumentTypeError(f"Give a percentage from 0 to 100, not {text!r}.")


def main(arguments: Namespace) -> int:
    from .._runner import launch
    from ._mutate.summary import OutcomeCollector, render

    arguments.backend = arguments.backend or ["numpy"]
    request = replace(_selection.request(arguments), extra=["-pruletest._cli._mutate.plugin"])
    outcomes = OutcomeCollector()
    collector = launch.run(request, plugins=[outcomes])
    record = collector.record()
    if text := render(outcomes, record.results, arguments.unchanged):
        say(text)
    _selection.raise_mistakes(collector)
    if not collector.expected and not collector.interrupted:
        why = _selection.why_empty(request, collector) if request.keywords or not collector.specs else ""
        raise UsageError(f"Nothing was mutated: {why or 'the specs have no formulas.'} Only a `rule` subject can be.")
    if record.partial:
        done = f"{len(collector.finished)} of {collector.expected}"
        say(f"The run stopped after {done} rules, so these figures are partial.")
        return Exit.INTERRUPTED if collector.cancelled else Exit.USAGE
    if any(result.status.failed for result in record.results):
        return Exit.FAILED
    if outcomes.percent_killed is None:
        raise UsageError("Nothing was measured: no mutant changes any result.")
    return Exit.OK if outcomes.percent_killed >= arguments.at_least else Exit.FAILED
