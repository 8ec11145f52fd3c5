"""Render a saved report.json again.

Prints one format, and with --out writes them all. Exits 0 whatever the results are.
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ._console import Exit, emit


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "report",
        nargs="?",
        default="ruletest-report",
        metavar="REPORT",
        help="a report.json, or its folder (default: ruletest-report/)",
    )
    parser.add_argument(
        "--format",
        default="terminal",
        help="what to print: terminal, markdown, junit, html or json (default: terminal)",
    )
    parser.add_argument("--out", metavar="DIR", help="also write every format to this folder")


def main(arguments: Namespace) -> int:
    from .._results.record import read
    from .._runner import output

    record = read(Path(arguments.report))
    text = output.render(record, arguments.format)
    if arguments.out is not None:
        output.write(record, Path(arguments.out))
    # The file formats are UTF-8, whatever the encoding of standard output is.
    emit(text if arguments.format == "terminal" else text.encode())
    return Exit.OK
