"""JUnit XML: a suite for each backend and subject, and a test case for each cell of its table."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ruletest._results.record import Record, describe, explain, printable
from ruletest._results.record.failures import clipped, gist, unverified_sentence
from ruletest._results.result import Status
from ruletest._results.wording import UNVERIFIED, one_line

from . import _caveats, _coverage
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
        counts = _counts(cell for table in matrix for cell in table.cells())
        del counts["skipped"]  # The JUnit schema allows this attribute on a suite, but not on the root.
        root = Element("testsuites", {"name": "ruletest", **counts})
        seconds = _coverage.seconds(record)
        for table in matrix:
            prefix = one_line(f"{table.backend}.{table.subject}")
            suite = _suite(root, prefix, table.cells(), record)
            times = {
                spec: seconds[key] for spec in table.rows if (key := (spec, table.backend, table.subject)) in seconds
            }
            if times:
                suite.set("time", f"{sum(times.values()):.3f}")
            for spec, cells in table.rows.items():
                for check, cell in cells.items():
                    case = SubElement(suite, "testcase", classname=f"{prefix}.{one_line(spec)}", name=one_line(check))
                    if spec in times:  # CI servers add up a class's cases, so each gets an equal share of its item.
                        case.set("time", f"{times[spec] / len(cells):.4f}")
                    _add_outcome(case, cell)
                    _add_caveats(case, cell)
        remarks = [*([_coverage.PARTIAL_WARNING] if record.partial else []), *record.notices]
        if remarks or not matrix:  # Some readers refuse a file with no suite.
            holder = root[0] if matrix else _suite(root, "ruletest", (), record)
            SubElement(holder, "system-out").text = printable("\n".join(remarks))
        indent(root)
        return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _tag(cell: Cell) -> str | None:
    return "failure" if cell.unverified else TAGS.get(cell.status)


def _counts(cells: Iterable[Cell]) -> dict[str, str]:
    tags = Counter(map(_tag, cells))
    counts = {"tests": tags.total(), "failures": tags["failure"], "errors": tags["error"], "skipped": tags["skipped"]}
    return {name: str(number) for name, number in counts.items()}


def _suite(root: Element, name: str, cells: Iterable[Cell], record: Record) -> Element:
    suite = SubElement(root, "testsuite", {"name": name, **_counts(cells)})
    properties = SubElement(suite, "properties")
    for key, value in (_coverage.environment(record) | {"partial": str(record.partial).lower()}).items():
        SubElement(properties, "property", name=key, value=value)
    return suite


def _add_outcome(case: Element, cell: Cell) -> None:
    if not (tag := _tag(cell)):
        return
    if cell.unverified:
        message = unverified_sentence(path for result in cell.results for path in result.unverified)
        SubElement(case, tag, type=UNVERIFIED, message=message).text = explain(cell.results)
        return
    message = gist(cell.results[0])
    if cell.status in (Status.KNOWN, Status.INCONCLUSIVE):
        message = f"{cell.status}: {message}"
    outcome = SubElement(case, tag, type=str(cell.status), message=message)
    shown = (result for result in cell.results if result.status.failed or result.status is cell.status)
    outcome.text = "\n\n".join(clipped(describe(result)) for result in shown)


def _add_caveats(case: Element, cell: Cell) -> None:
    """JUnit has no element for a warning, but CI servers show a case's output."""
    warnings = (clipped(printable(f"Warning: {warning}")) for warning in _coverage.warnings_of(cell.results))
    if text := "\n".join(filter(None, (*warnings, _caveats.scope(cell.results)))):
        SubElement(case, "system-out").text = text


RENDERER = JUnitRenderer()
