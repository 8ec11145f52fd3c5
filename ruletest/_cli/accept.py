"""Add a report's failures to the known-failures file, so that only new ones fail a run.

The entries go at the end of the file, and nothing in it changes. Exits 1 if the report also holds something that no
entry can cover, such as an unverified derivative.
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ._console import Exit, say


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("report", metavar="REPORT", help="a report.json, or its folder")
    parser.add_argument("--reason", required=True, metavar="TEXT", help="what the fault is, or why it can wait")
    parser.add_argument(
        "--file",
        metavar="FILE",
        help="the file to add to (default: the project's first known-failures file, or a new known-failures.toml)",
    )


def main(arguments: Namespace) -> int:
    from .._results.record import read
    from .._results.wording import counted
    from .._runner import accepting, files, known, settings

    record, project = read(Path(arguments.report)), settings.find(Path.cwd())
    usual = project.known[0] if project.known else project.root / settings.DEFAULT_KNOWN
    file = files.real(usual if arguments.file is None else Path(arguments.file))
    listed = [entry for each in {*project.known, file} if each.exists() for entry in known.read(each)]
    entries = accepting.new_entries(record, listed, arguments.reason)
    if entries:
        accepting.append(file, entries)
        say(f"Added to {files.shown(file)}:")
        for entry in entries:
            say(f"  {entry['spec']}  {entry['backend']}  {entry['subject']}: {', '.join(entry['check'])}")
        if file not in map(files.real, (usual, *project.known)) and file.parent.name != known.FOLDER:
            say("A run reads that file only if known-failures in [tool.ruletest] lists it.")
    else:
        say("Nothing was added: the report has no failure that needs a new entry.")
    if record.partial:
        say("The report is partial, so a whole run may show further failures.")
    if left := accepting.uncovered(record):
        say("\n  ".join([f"No entry can cover {counted(len(left), 'result')}:", *left]))
    return Exit.FAILED if left else Exit.OK
