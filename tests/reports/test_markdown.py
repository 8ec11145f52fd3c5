import html
import re
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from ruletest._results.record import Record
from ruletest.reports.markdown import RENDERER

GITHUB_LIMIT = 2**20
OUR_TAGS = {"h1", "h2", "p", "pre", "code", "strong", "details", "summary", "table", "thead", "tbody", "tr", "th", "td"}


def as_html(record):
    return MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(RENDERER.render(record))


def rows(page):
    cells = (re.findall(r"<t[hd]\b[^>]*>(.*?)</t[hd]>", row) for row in re.findall(r"<tr>(.*?)</tr>", page, re.DOTALL))
    return [[html.unescape(re.sub(r"<[^>]+>", "", cell)) for cell in row] for row in cells]


def test_the_summary_comes_first_then_failures_then_tables(record):
    text = RENDERER.render(record)
    assert text.startswith("# ruletest: failed\n\n2 specs, 7 cells: 2 passed, 2 failed")
    assert text.index("0.5 times") < text.index("## Coverage")
    table = rows(as_html(record))
    assert ["softplus", "FAIL", "ERROR", ""] in table
    assert ["not tested", "0", "0", "1"] in table


def test_only_a_whole_run_with_a_pass_is_called_passed(record):
    def heading(statuses, partial=False):
        results = tuple(result for result in record.results if result.status in statuses)
        return RENDERER.render(Record({}, results, partial)).splitlines()[0].removeprefix("# ruletest: ")

    assert heading({"pass", "skipped", "known"}) == "passed"
    assert heading({"pass"}, partial=True) == "partial"
    assert heading({"skipped", "inconclusive"}) == "nothing was checked"


def test_hostile_text_stays_text(hostile, hostile_text):
    page = as_html(hostile)
    assert set(re.findall(r"</?([^\s>]+)", page)) <= OUR_TAGS
    assert page.count("<h1>") == 1
    assert [hostile_text[1], "FAIL"] in rows(page)


@pytest.mark.parametrize("name", ["__call__", "<lambda>", "f[a|b]", "~~x~~", "a*b*c", "solve_triangular", "a\\"])
def test_names_read_as_written(failure, name):
    assert [name, "FAIL"] in rows(as_html(Record({}, (replace(failure, spec=name),))))


@pytest.mark.medium
def test_a_large_run_fits_a_job_summary_with_all_its_tables(large_and_failing):
    text = RENDERER.render(large_and_failing)
    assert len(text.encode()) < GITHUB_LIMIT
    assert text.count("| linalg_function_269 |") == 5
    assert re.search(r"Left out for length: [\d,]+ failing subjects", text)


def test_no_report_outgrows_a_job_summary(failure):
    huge = "é" * GITHUB_LIMIT
    text = RENDERER.render(Record({"a": huge}, (replace(failure, spec=huge, reason=huge),), notices=(huge,) * 20))
    assert len(text.encode()) < GITHUB_LIMIT
    assert "Left out for length: 1 table." in text
