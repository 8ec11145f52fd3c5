"""The page, driven in a real browser."""

import math
import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import sync_playwright

from ruletest._record import Record
from ruletest._results import Evidence
from ruletest.reports.html import RENDERER

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
READABLE_CONTRAST = 4.5  # WCAG's level AA for text


@pytest.fixture(scope="module")
def browser():
    executable = next(filter(None, map(shutil.which, BROWSERS)), None)
    if executable is None:
        pytest.skip("needs Chromium or Chrome on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=[*QUIET, "--no-first-run", "--disable-sync"])


@pytest.fixture
def show(browser, tmp_path):
    """Opens a record offline. Afterwards, the page must have raised no error and asked for no other file."""
    contexts, troubles = [], []
    path = tmp_path / RENDERER.filename

    def open_page(record, **options):
        path.write_text(RENDERER.render(record), encoding="utf-8")
        contexts.append(browser.new_context(offline=True, **options))
        page = contexts[-1].new_page()
        page.on("pageerror", troubles.append)
        page.on("console", troubles.append)
        page.on("request", lambda request: request.url == path.as_uri() or troubles.append(request.url))
        page.goto(path.as_uri())
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert troubles == []


def visible_specs(page):
    return page.locator(".matrix:not([hidden]) tbody tr:not([hidden]) th").all_text_contents()


def test_filters_narrow_the_rows(show, record):
    page = show(record)
    assert visible_specs(page) == ["exp", "exp", "softplus"]
    for choices, expected in [
        ({"backend": "torch"}, ["exp", "softplus"]),
        ({"status": "fail error"}, ["softplus"]),
        ({"check": "restore"}, []),
        ({"status": ""}, ["exp"]),
        ({"backend": "", "check": "", "subject": "native"}, ["exp"]),
        ({"subject": ""}, ["exp", "exp", "softplus"]),
    ]:
        for name, value in choices.items():
            page.select_option(f"[name={name}]", value=value)
        assert visible_specs(page) == expected
    page.fill("[name=spec]", "SOFT")
    assert visible_specs(page) == ["softplus"]
    assert page.inner_text("#shown") == "1 of 3 rows"


def test_a_failure_shows_its_plot_and_its_map(show, record):
    page = show(record)
    page.click("td.fail")
    assert "0.5 times the true value" in page.inner_text("#detail")
    heights = page.locator("circle").evaluate_all("dots => dots.map(dot => dot.cy.baseVal.value)")
    line = float(page.get_attribute("line.discrepancy", "y1"))
    # The errors are 1e-4, 1e-8, 1e-10 and 1e-8, on a logarithmic axis that points up.
    decade = (heights[1] - heights[0]) / 4
    assert decade > 0
    assert heights[2] - line == pytest.approx(decade * math.log10(0.5 / 1e-10), rel=1e-4)
    assert page.locator("rect.wrong title").all_text_contents() == ["x[0,2]", "x[1,1]"]
    assert page.locator("rect.right").count() == 4


def test_the_failure_list_opens_the_right_cell(show, record):
    page = show(record)
    page.click("#failures button:text('adjoint')")
    assert page.inner_text("#detail-title") == "softplus · torch / rule · adjoint"
    assert "ValueError: no" in page.inner_text("#detail")


def test_the_keyboard_reaches_a_pass_and_its_inconclusive_example(show, record):
    page = show(record)
    page.focus("[name=check]")
    for key in ("Tab", "Tab", "ArrowDown", "End", "ArrowUp", "Home", "Enter"):
        page.keyboard.press(key)
    assert page.inner_text("#detail-title") == "exp · torch / rule · reverse"
    assert "3.0e-7" in page.inner_text("#detail")
    assert "One noisy example." in page.inner_text("#detail")
    page.keyboard.press("Escape")
    assert page.is_hidden("#detail")
    assert page.inner_text("td:focus") == "pass"


def test_awkward_evidence_is_drawn_honestly(show, failure):
    ladder = ((1.0, math.nan), (0.1, 0.0), (0.01, 1e-300), (0.0, 1.0))
    evidence = Evidence("", math.nan, 1.0, None, math.inf, ladder, "w", (3000, 3000), (8_999_999,))
    scalar = Evidence(discrepancy=0.0, ladder=((0.1, 0.0),), leaf="s", wrong=(0,))
    page = show(Record({}, (replace(failure, evidence=evidence), replace(failure, evidence=scalar))))
    page.click("td.fail")
    text = page.text_content("#detail")
    assert "discrepancy Infinity" in text
    assert "at least 1 of 9000000 wrong, at [2999,2999]. The others were not judged" in text
    assert page.locator("rect.wrong").count() == 2
    assert page.locator("rect.right").count() == 0


def test_hostile_text_stays_text(show, hostile, hostile_text):
    page = show(hostile)
    assert visible_specs(page) == [hostile_text[1]]
    page.select_option("[name=backend]", index=1)
    page.click("td.fail")
    assert hostile_text[1].partition(r"\n")[0] in page.inner_text("#detail pre")
    assert page.locator("img").count() == 0
    assert page.title() == "ruletest: failed"


def luminance(colour):
    channels = [int(part) / 255 for part in colour.removeprefix("rgb(").removesuffix(")").split(",")]
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


def test_statuses_differ_in_words_and_are_readable_in_light_and_dark(show, record):
    page = show(record)
    assert len(set(page.locator(".matrix td[class]").all_text_contents())) == 6
    colours = "all => all.map(e => getComputedStyle(e)).map(style => [style.color, style.backgroundColor])"
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        pairs = page.locator("body, .matrix td[class]").evaluate_all(colours)
        paper = pairs[0][1]
        assert (luminance(paper) > 0.5) == (scheme == "light")
        for ink, fill in pairs:
            darker, lighter = sorted(map(luminance, (ink, paper if fill.startswith("rgba") else fill)))
            assert (lighter + 0.05) / (darker + 0.05) >= READABLE_CONTRAST


def test_a_phone_scrolls_the_tables_and_not_the_page(show, record):
    page = show(record, viewport={"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_tables_and_failures_need_no_script(show, record):
    page = show(record, java_script_enabled=False)
    assert page.inner_text("td.fail") == "FAIL"
    assert "0.5 times" in page.inner_text("#failures")
    assert page.is_hidden("#filters")


def test_a_large_report_stays_small_and_usable(show, large, tmp_path):
    page = show(large)
    assert (tmp_path / RENDERER.filename).stat().st_size < 2 * 2**20
    page.fill("[name=spec]", "_269")
    assert visible_specs(page) == ["linalg_function_269"] * 5
    page.click("#table-4 tbody tr:last-child td:last-child")
    assert page.inner_text("#detail-title") == "linalg_function_269 · torch / native · compiled"
    assert "8.1e-5" in page.inner_text("#detail")
