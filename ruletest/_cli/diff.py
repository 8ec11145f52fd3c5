"""List the regressions, fixes and lost coverage between two reports.

Exits 1 on a regression.
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ._console import Exit, say


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", help="the earlier report.json, or its folder")
    parser.add_argument("new", metavar="NEW", help="the later one")


def main(arguments: Namespace) -> int:
    from .._results.record import diff, read

    changes = diff(read(Path(arguments.old)), read(Path(arguments.new)))
    say(str(changes).rstrip("\n"))
    return Exit.FAILED if changes.regressions else Exit.OK
