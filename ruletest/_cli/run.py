"""Check specs, say what fails and write the reports.

The reports go to ruletest-report/ unless --out names another folder.
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from .._runner.options import OPTIONS
from .._support.errors import UsageError
from . import _selection
from ._console import Exit, judge, publish


def configure(parser: ArgumentParser) -> None:
    _selection.add_selection(parser, *OPTIONS)
    _selection.add_workers(parser)
    parser.add_argument("-x", dest="exit_first", action="store_true", help="stop after the first item that fails")


def main(arguments: Namespace) -> int:
    from .._runner import launch, output, settings
    from .._runner.collector import ResultCollector

    request = _selection.request(arguments)
    if arguments.exit_first:
        request = replace(request, extra=["--exitfirst"])
    out = request.settings.out or Path(settings.DEFAULT_OUT).resolve()
    output.set_aside(out)

    def finish(collector: ResultCollector) -> None:
        record = collector.record()
        # An empty shard writes a report too, so that `merge` can count it.
        if record.results or record.partial or request.settings.shard:
            publish(record, out)
        elif request.keywords:  # A misspelt -k must not cost the last run's reports.
            output.put_back(out)

    collector = launch.run(request, then=finish)
    _selection.raise_mistakes(collector)
    if collector.cancelled:
        return Exit.INTERRUPTED
    if not collector.expected and not collector.interrupted:
        raise UsageError(f"Nothing was checked: {_selection.why_empty(request, collector)}")
    return judge(collector.record())
