"""JUnit XML: a suite for each backend and subject, and a test case for each cell of its table."""

from __future__ import annotations

from collections import Counter
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ruletest._record import Record, describe, printable
from ruletest._record.failures import clipped, gist
from ruletest._record.wording import one_line
from ruletest._results import Status

from . import _coverage
from ._coverage import Cell

# JUnit has no word for known or inconclusive. Neither is a pass, so both are skips, told apart by their type.
TAGS = {
    Status.FAIL: "failure",
    Status.ERROR: "error",
    Status.KNOWN: "skipped",
    Status.INCONCLUSIVE: "skipped",
    Status.SKIPPED: "skipped",
}


class JUnitRenderer:
    filename = "junit.xml"

    def render(self, record: Record) -> str:
        matrix = _coverage.tables(record)
        root = Element("testsuites", {"name": "ruletest", **_counts(_coverage.tally(matrix))})
        for table in matrix:
            prefix = one_line(f"{table.backend}.{table.subject}")
            suite = _suite(root, prefix, table.tally(), record)
            for spec, cells in table.rows.items():
                for check, cell in cells.items():
                    case = SubElement(suite, "testcase", classname=f"{prefix}.{one_line(spec)}", name=one_line(check))
                    _add_outcome(case, cell)
        remarks = [*([_coverage.PARTIAL_WARNING] if record.partial else []), *record.notices]
        if remarks or not matrix:  # some readers refuse a file with no suite
            holder = root[0] if matrix else _suite(root, "ruletest", Counter(), record)
            SubElement(holder, "system-out").text = printable("\n".join(remarks))
        indent(root)
        return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _counts(statuses: Counter[Status]) -> dict[str, str]:
    skipped = sum(number for status, number in statuses.items() if TAGS.get(status) == "skipped")
    counts = {"tests": statuses.total(), "failures": statuses[Status.FAIL], "errors": statuses[Status.ERROR]}
    return {name: str(number) for name, number in (counts | {"skipped": skipped}).items()}


def _suite(root: Element, name: str, statuses: Counter[Status], record: Record) -> Element:
    suite = SubElement(root, "testsuite", {"name": name, **_counts(statuses)})
    properties = SubElement(suite, "properties")
    for key, value in (_coverage.environment(record) | {"partial": str(record.partial).lower()}).items():
        SubElement(properties, "property", name=key, value=value)
    return suite


def _add_outcome(case: Element, cell: Cell) -> None:
    if cell.status is Status.PASS:
        return
    message = gist(cell.results[0])
    if cell.status in (Status.KNOWN, Status.INCONCLUSIVE):
        message = f"{cell.status}: {message}"
    outcome = SubElement(case, TAGS[cell.status], type=str(cell.status), message=message)
    shown = (result for result in cell.results if result.status.failed or result.status is cell.status)
    outcome.text = "\n\n".join(clipped(describe(result)) for result in shown)


RENDERER = JUnitRenderer()
