"""Join the reports of shards, or of other separate runs, into one.

Exits as one run of them all would have, and with 2 if a shard is missing.
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ._console import judge, publish


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("reports", nargs="+", metavar="REPORT", help="a report.json, or its folder")
    parser.add_argument(
        "--out", default="ruletest-report", metavar="DIR", help="write the reports here (default: ruletest-report/)"
    )


def main(arguments: Namespace) -> int:
    from .._results.record import merge, read
    from .._runner import output

    reports, out = [Path(report) for report in arguments.reports], Path(arguments.out).resolve()
    # A shard that died has no report to read, and then the last merge must not stand for this one.
    if not any(report.resolve() in (out, out / "report.json") for report in reports):
        output.set_aside(out)
    record = merge(map(read, reports))
    publish(record, out)
    return judge(record)
