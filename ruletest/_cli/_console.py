"""What the subcommands print and return."""

from __future__ import annotations

import os
import sys
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .._results.record import Record


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    USAGE = 2
    INTERRUPTED = 130  # A shell reports Ctrl-C with this code.


def emit(text: str | bytes) -> None:
    """Write to standard output as it is. A reader that has left, such as `head`, changes no exit code."""
    try:
        if isinstance(text, bytes):
            sys.stdout.buffer.write(text)
        else:
            sys.stdout.write(text)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def say(text: str) -> None:
    from .._results.record import printable

    emit(printable(text, sys.stdout.encoding) + "\n")


def complain(text: str) -> None:
    from .._results.record import printable

    print(printable(f"ruletest: error: {text}", sys.stderr.encoding), file=sys.stderr)


def publish(record: Record, out: Path) -> None:
    """Write every report and print the terminal's. The results are shown even if the disk is full."""
    from .._runner import files, output

    try:
        output.write(record, out)
    finally:
        if record.results or record.notices:
            emit(output.render(record))
    if record.results:
        say(f"Reports: {files.shown(out)}")


def judge(record: Record) -> Exit:
    """The exit code for a record. A partial one has not shown that nothing fails."""
    from .._results.record import fails_run
    from .._results.result import Status

    if any(map(fails_run, record.results)):
        return Exit.FAILED
    if all(result.status is Status.SKIPPED for result in record.results):
        complain("Nothing was checked" + (": every check was skipped." if record.results else "."))
        return Exit.USAGE
    if record.partial:
        complain("The report is partial: some items were not checked.")
        return Exit.USAGE
    return Exit.OK
