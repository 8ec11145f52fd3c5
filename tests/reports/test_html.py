"""The page, driven in a real browser."""

import math
import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import sync_playwright

from ruletest import Result, Status
from ruletest._driver.waivers import WAIVERS
from ruletest._results.record import Item, Record
from ruletest._results.result import CHECKS, Evidence
from ruletest.reports import _glossary
from ruletest.reports.html import RENDERER

pytestmark = pytest.mark.medium

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
PHONE = {"width": 375, "height": 667}
LAPTOP = {"width": 1280, "height": 720}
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

    def open_page(record, view="", **options):
        path.write_text(RENDERER.render(record), encoding="utf-8")
        contexts.append(browser.new_context(offline=True, **options))
        page = contexts[-1].new_page()
        page.on("pageerror", troubles.append)
        page.on("console", troubles.append)
        page.on("request", lambda request: request.url.startswith(path.as_uri()) or troubles.append(request.url))
        page.goto(path.as_uri() + view)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert troubles == []


def specs(page, within=".matrix"):
    return page.locator(f"{within} .name").all_text_contents()


def view(page):
    return page.evaluate("location.hash")


def passing(spec, check="reverse", **fields):
    return Result(spec, "torch", "rule", check, Status.PASS, **fields)


def in_sight(page, selector):
    """For each element, whether it is what the reader sees at its own centre."""
    return page.locator(selector).evaluate_all("""all => all.map(element => {
        const box = element.getClientRects()[0];
        return element.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2));
    })""")


@pytest.mark.parametrize(("count", "viewport"), [(3, PHONE), (5, PHONE), (60, LAPTOP)])
def test_the_first_screen_names_every_failing_rule(show, record, failure, count, viewport):
    names = [f"fused_kernel_{n:02}" for n in range(count)]
    results = tuple(replace(failure, spec=name, check=check) for name in names for check in CHECKS[:4])
    page = show(replace(record, results=results, notices=("A long notice. " * 99,)), viewport=viewport)
    assert page.inner_text("h1") == "ruletest: failed"
    assert f"{count} of {count} derivative rules fail" in page.inner_text("#verdict")
    links = "#failures .names a" if count > 3 else "#failures .name"
    assert page.locator(links).all_text_contents() == names
    assert all(in_sight(page, links))


def test_filters_narrow_the_table_and_the_failures(show, record):
    page = show(record)
    assert specs(page) == ["softplus", "exp", "exp"]
    for choices, rows, failures in [
        ({"backend": "torch"}, ["softplus", "exp"], ["softplus"]),
        ({"status": "failing"}, ["softplus"], ["softplus"]),
        ({"check": "restore"}, [], []),
        ({"status": "skipped"}, ["exp"], []),
        ({"backend": "", "check": "", "status": "", "subject": "native"}, ["exp"], []),
        ({"subject": "", "family": "activations"}, ["softplus"], ["softplus"]),
        ({"family": "", "status": "inconclusive"}, ["exp", "exp"], []),  # One of these is a pass.
    ]:
        for name, value in choices.items():
            page.select_option(f"[name={name}]", value=value)
        assert (specs(page), specs(page, "#failures")) == (rows, failures)
    assert page.inner_text("#shown") == "2 of 3 rules"
    assert "The filters hide every failure." in page.inner_text("#failures")
    assert "One noisy example." in page.text_content("#doubts")


def test_a_search_takes_several_words_and_puts_an_exact_match_first(show, failure):
    names = ("add_layer_norm", "catalog", "layer_norm", "log", "log10", "pkg.ops.Log")
    page = show(Record({}, (*map(passing, names), replace(failure, spec="log1p", backend="jax"))))
    for words, expected in [
        ("LOG", ["log", "pkg.ops.Log", "log1p", "log10", "catalog"]),
        ("jax log", ["log1p"]),
        (" layer  norm torch", ["layer_norm", "add_layer_norm"]),
        ("true value", ["log1p"]),
    ]:
        page.fill("[name=q]", words)
        assert specs(page) == expected


def test_every_view_has_an_address_and_back_returns_to_the_last(show, record):
    page = show(record)
    page.locator("[name=q]").press_sequentially("soft")
    page.select_option("[name=status]", "failing")
    page.click("td.fail a")
    assert view(page) == "#q=soft&status=failing&open=softplus/torch/rule&cell=reverse"
    page.reload()
    assert page.inner_text("#detail-title") == "softplus · torch / rule · reverse"
    page.go_back()
    page.wait_for_selector("#detail", state="hidden")
    assert view(page) == "#q=soft&status=failing" and page.input_value("[name=q]") == "soft"
    for expected in ("#q=soft", ""):  # A whole word is one step.
        page.go_back()
        assert view(page) == expected
    page.wait_for_selector("#clear", state="hidden")
    assert page.is_hidden("#detail") and len(specs(page)) == 3


def test_a_closed_dialog_leaves_no_step_for_back(show, record):
    page = show(record)
    page.select_option("[name=status]", "failing")
    for _ in range(2):
        page.click("td.fail a")
        page.click("#detail a:text('All the checks')")
        with page.expect_navigation():
            page.click("#detail button:text('Close')")
        assert page.is_hidden("#detail") and view(page) == "#status=failing"
    page.go_back()
    assert page.is_hidden("#detail") and view(page) == ""


def test_closing_the_dialog_of_a_pasted_address_stays_on_the_page(show, record):
    page = show(record, "#open=softplus/torch/rule")
    page.keyboard.press("Escape")
    assert page.is_hidden("#detail") and view(page) == "" and len(specs(page)) == 3


@pytest.mark.parametrize(("link", "section"), [("#counts .waiver", "waivers"), ("#contents a:last-child", "run")])
def test_on_a_phone_the_first_tap_lands_on_its_section(show, link, section):
    results = tuple(passing(f"m{n}.f", check, waivers=("kink",)) for n in range(40) for check in CHECKS)
    environment = {f"fact {n}": n for n in range(40)}  # These make the last section taller than the screen.
    page = show(Record(environment, results), viewport=PHONE, is_mobile=True, has_touch=True)
    page.tap(link)
    page.wait_for_selector("#matrix .scrolls")
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    top = page.locator(f"#{section}").evaluate("e => e.getBoundingClientRect().top - visualViewport.offsetTop")
    assert top == pytest.approx(0, abs=2)


@pytest.mark.parametrize(
    ("status", "section", "fields"),
    [
        ("waiver", "waivers", {"waivers": ("kink: x",)}),
        ("warning", "warnings", {"warnings": ("It is fragile.",)}),
        ("inconclusive", "doubts", {"status": Status.INCONCLUSIVE, "reason": "Too noisy."}),
    ],
)
def test_a_remark_of_several_checks_is_said_once_and_found_under_each(show, status, section, fields):
    page = show(Record({}, tuple(replace(passing(f, c), **fields) for f in "fg" for c in ("forward", "reverse"))))
    assert page.locator(f"#{section} .remark").count() == 2
    page.select_option("[name=status]", status)
    for check in ("forward", "reverse"):
        page.select_option("[name=check]", check)
        assert specs(page, f"#{section}") == specs(page) == ["f", "g"]


@pytest.fixture
def audit():
    """One rule of six was called."""
    called = (passing("pkg.ops.Sin", check) for check in CHECKS)
    reason = "Never called. Defined at pkg/rest.py:9."
    uncalled = (replace(passing(f"pkg.ops.F{n}"), status=Status.SKIPPED, reason=reason) for n in range(5))
    return Record(
        {},
        (*called, *uncalled),
        notices=("Audit: 6 rules defined.",),
        items=(Item("pkg.ops.Sin", "torch", "rule", "pkg/trig.py"),),
    )


def test_a_share_bar_counts_the_rules_that_were_never_called(show, audit):
    page = show(audit)
    green, whole = (page.locator(f"#families tbody {part}").bounding_box()["width"] for part in (".bar-pass", ".bar"))
    assert green / whole == pytest.approx(1 / 6, abs=0.01)


def test_an_audited_rule_shows_its_file_and_is_found_by_it(show, audit):
    page = show(audit, "#q=trig.py")
    assert specs(page) == ["pkg.ops.Sin"]
    page.click(".matrix .name")
    assert "File\npkg/trig.py\n" in page.inner_text("#detail")


def test_a_spec_is_found_by_its_file(show, record):
    assert specs(show(record, "#q=specs/activations.py")) == ["softplus"]


@pytest.mark.parametrize(("check", "level"), [("forward", "quick"), ("layout", "standard"), ("compiled", "deep")])
def test_a_cell_that_was_not_run_names_the_level_that_runs_it(show, check, level):
    page = show(Record({"level": "quick"}, (passing("f"),)), f"#open=f/torch/rule&cell={check}")
    assert f"the {level} level" in page.inner_text("#detail .notice")


def test_a_pasted_address_leads_to_its_section_and_back_returns_to_the_place(show, record):
    page = show(record, viewport=PHONE)
    page.evaluate("scrollTo(0, 50)")
    page.goto(f"{page.url}#at=checks")
    page.wait_for_selector("#checks:focus")
    assert all(in_sight(page, "#checks h2"))
    page.go_back()
    page.wait_for_function("scrollY === 50")


def test_an_unverified_rule_is_listed_with_its_cause_and_counted_once(show):
    doubt = Result("f", "numpy", "rule", "reverse", Status.INCONCLUSIVE, reason="Noise hides it.", unverified=("x",))
    page = show(Record({}, (doubt,)))
    assert page.inner_text("h1") == "ruletest: unverified"
    assert page.inner_text(".gist").endswith("derivative in x.\nNoise hides it.")
    assert "1 unverified" in page.inner_text("#counts") and "inconclusive" not in page.inner_text("#counts")


def test_a_laptop_shows_every_column(show, record):
    skipped = tuple(Result("exp", "torch", "native", check, Status.SKIPPED) for check in CHECKS)
    page = show(replace(record, results=record.results + skipped), "#at=coverage", viewport=LAPTOP)
    assert all(in_sight(page, ".matrix thead th"))
    assert page.locator("#matrix .frame").evaluate("frame => frame.scrollWidth <= frame.clientWidth")


def test_a_link_to_what_the_report_lacks_says_so(show, record):
    page = show(record, "#open=gone/torch/rule&cell=%ZZ&page=-3&at=constructor")
    assert "gone/torch/rule, which this run does not have" in page.inner_text("#detail")
    assert len(specs(page)) == 3


def test_each_check_and_subject_is_explained_where_it_stands(show, record):
    assert set(CHECKS) <= set(_glossary.CHECKS)
    assert {waiver.name for waiver in WAIVERS} <= set(_glossary.WAIVERS)
    page = show(record)
    assert "reverse (the gradient)" in page.text_content("#failures")
    page.click(".matrix thead a:text('restore')")
    assert "puts back the memory" in page.inner_text("#detail")
    page.keyboard.press("Escape")
    page.click("td.known a")
    assert "forward-mode derivative" in page.inner_text("#detail")
    assert "the engine's own function" in page.inner_text("#detail")


def test_a_skipped_cell_leads_with_its_commonest_reason(show):
    rare = Result("f", "torch", "rule", "forward", Status.SKIPPED, reason="Every argument is empty.", count=2)
    usual = (replace(rare, reason="There is no jvp.", count=1, mode=mode) for mode in "abc")
    page = show(Record({}, (rare, *usual)), "#open=f/torch/rule&cell=forward")
    assert page.locator(".reasons li").all_inner_texts() == [
        "skipped There is no jvp. (3 examples)",
        "skipped Every argument is empty. (2 examples)",
    ]
    page.click("#detail a")
    assert "There is no jvp." in page.text_content("#detail") and "empty" not in page.text_content("#detail")


def test_what_a_run_did_not_show_is_counted_and_listed(show):
    quick = [passing("pkg.ops.Sin", check) for check in ("primal", "forward")]
    caveats = passing("pkg.ops.Sin", warnings=("It is fragile.",), waivers=("kink: x",))
    uncalled = replace(passing("pkg.ops.Cos"), status=Status.SKIPPED, reason="Never called. Defined at pkg/ops.py:9.")
    page = show(Record({"level": "quick"}, (*quick, caveats, uncalled)))
    rest = len(CHECKS) - 3
    counts = ["0 failed", "3 passed", f"{rest} not run", "1 warning", "1 waiver", "1 rule never called"]
    assert page.locator("#counts a").all_inner_texts() == counts
    assert page.inner_text("#left-out").startswith(f"The quick level did not run {rest} checks: mutation, ")
    assert page.locator("#families tbody tr > *").all_inner_texts()[:5] == ["pkg.ops", "2", "0", "1", "1"]
    lists = {"warnings": "It is fragile.", "waivers": "kink: x. The function is not smooth", "uncalled": "pkg/ops.py:9"}
    for section, words in lists.items():
        assert words in page.text_content(f"#{section}")
    assert page.inner_text("td.warning") == "pass ! *"
    page.click("#counts .never-called")
    assert specs(page) == ["pkg.ops.Cos"]


def test_families_and_times(show, record):
    page = show(record)
    cells = [row.locator("th, td").all_inner_texts() for row in page.locator("#families tbody tr").all()]
    headings = ["family", "rules", "failed", "known", "passed", "time", "share"]
    assert page.locator("#families thead th").all_inner_texts() == headings
    assert [row[:-1] for row in cells] == [  # Each rule counts once.
        ["activations", "1", "1", "0", "0", "1.50 s"],
        ["exponentials", "2", "0", "1", "1", "3.25 s"],
    ]
    page.click("#by-time")
    assert page.locator(".matrix .time").all_inner_texts() == ["3.00 s", "1.50 s", "0.25 s"]
    page.click("#families a:text('exponentials')")
    assert specs(page) == ["exp", "exp"]


def test_the_replay_command_can_be_copied_with_or_without_a_clipboard_api(show, failure):
    commands = ("ruletest run 'a b.py' -k softplus", "pytest test_a.py::test_b")
    results = tuple(replace(failure, spec=f"f{n}", replay=command) for n, command in enumerate(commands))
    page = show(Record({}, results), permissions=["clipboard-read", "clipboard-write"])
    page.evaluate("() => { window.clipboard = navigator.clipboard; }")
    for n, command in enumerate(commands):
        page.click(f"#failures a:text('f{n}')")
        page.click(".replay button")
        page.wait_for_selector(".replay button:text('Copied')")
        assert page.evaluate("clipboard.readText()") == command
        page.keyboard.press("Escape")
        page.evaluate("Object.defineProperty(navigator, 'clipboard', {value: undefined}) && null")


def test_a_failure_shows_its_plot_and_its_map(show, record):
    page = show(record)
    page.click("td.fail")
    assert "0.5 times the true value" in page.inner_text("#detail")
    assert "0.365, which is 50% of the expected value" in page.inner_text("#detail")
    heights = page.locator("circle").evaluate_all("dots => dots.map(dot => dot.cy.baseVal.value)")
    line = float(page.get_attribute("line.discrepancy", "y1"))
    # The errors are 1e-4, 1e-8, 1e-10 and 1e-8, on a logarithmic axis that points up.
    decade = (heights[1] - heights[0]) / 4
    assert decade > 0
    assert heights[2] - line == pytest.approx(decade * math.log10(0.5 / 1e-10), rel=1e-4)
    assert page.locator("rect.wrong title").all_text_contents() == ["x[0,2]", "x[1,1]"]
    assert page.locator("rect.right").count() == 4


def test_the_error_follows_from_the_numbers_beside_it(show, failure):
    evidence = replace(failure.evidence, got=0.0, expected=0.12499999999999985, bar=4e-15, discrepancy=9.7e-3)
    page = show(Record({}, (replace(failure, evidence=evidence),)), "#open=softplus/torch/rule&cell=reverse")
    text = page.text_content("#detail")
    assert "0.125 ± 4.0e-15" in text and "100% of the expected value" in text and "9.7e-3" not in text


def test_a_heat_map_has_its_ranges_and_a_legend(show, failure):
    heat = ((1.0, 0.7, 3.0), (1.2, 300.0, math.nan))
    evidence = Evidence(leaf="w", shape=(3, 5, 100), heat=heat, heat_unit="times the error of plain code")
    page = show(Record({}, (replace(failure, evidence=evidence),)), "#open=softplus/torch/rule&cell=reverse")
    titles = page.locator(".heat title").all_text_contents()
    assert titles[0] == "rows 0 to 6, columns 0 to 32: 1 times the error of plain code"
    assert titles[-1] == "rows 7 to 14, columns 66 to 99: not finite"
    fills = page.locator(".heat").evaluate_all("all => all.map(cell => getComputedStyle(cell).fill)")
    swatches = page.locator(".swatch").evaluate_all("all => all.map(one => getComputedStyle(one).backgroundColor)")
    legend = dict(zip(swatches, page.locator(".scale > span").all_inner_texts(), strict=True))
    assert [legend[fill] for fill in fills] == ["under 2", "under 2", "2 to 4", "under 2", "over 256", "not finite"]
    assert titles[-1] in page.inner_text("figcaption")


def test_the_keyboard_searches_and_reaches_a_pass_and_its_inconclusive_example(show, record):
    page = show(record)
    page.keyboard.press("/")
    page.keyboard.type("torch")
    for _ in range(40):
        page.keyboard.press("Tab")
        if page.locator(".matrix :focus").count():
            break
    for key in ("ArrowDown", "End", "Home", "ArrowRight", "ArrowRight", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    assert page.inner_text("#detail-title") == "exp · torch / rule · reverse"
    assert "3.0e-7" in page.inner_text("#detail")
    assert "One noisy example." in page.inner_text("#detail")
    page.keyboard.press("Escape")
    assert page.is_hidden("#detail") and view(page) == "#q=torch"
    assert page.inner_text(":focus") == "pass ?"
    page.keyboard.press("Tab")
    assert page.locator(".matrix :focus").count() == 0


def test_awkward_evidence_is_drawn_honestly(show, failure):
    ladder = ((1.0, math.nan), (0.1, 0.0), (0.01, 1e-300), (0.0, 1.0))
    evidence = Evidence("", math.nan, 1.0, None, math.inf, ladder, "w", (3000, 3000), (8_999_999,))
    scalar = Evidence(discrepancy=0.0, ladder=((0.1, 0.0),), leaf="s", wrong=(0,))
    page = show(Record({}, (replace(failure, evidence=evidence), replace(failure, evidence=scalar))))
    page.click("td.fail")
    page.click("#detail details:not([open]) summary")
    page.wait_for_selector("figure:has-text('of s,')")
    text = page.text_content("#detail")
    assert "the rule's error NaN" in text
    assert "at least 1 of 9000000 wrong, at [2999,2999]. The others were not judged" in text
    assert page.locator("rect.wrong").count() == 2
    assert page.locator("rect.right").count() == 0


def test_hostile_text_stays_text(show, hostile, hostile_text):
    page = show(hostile)
    assert specs(page) == [hostile_text[1]]
    page.select_option("[name=backend]", index=1)
    page.click("td.fail a")
    assert hostile_text[1].partition(r"\n")[0] in page.inner_text("#detail pre >> nth=0")
    assert page.locator("img").count() == 0
    assert page.title() == "ruletest: failed"


def luminance(colour):
    channels = [int(part) / 255 for part in colour.removeprefix("rgb(").removesuffix(")").split(",")]
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


def test_statuses_differ_in_words_and_are_readable_in_light_and_dark(show, record):
    page = show(record)
    assert {"pass", "FAIL", "ERROR", "known", "?", "skipped"} < set(page.locator(".matrix td").all_text_contents())
    colours = "all => all.map(e => getComputedStyle(e)).map(style => [style.color, style.backgroundColor])"
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        pairs = page.locator("body, .matrix td[class], #counts a, .whose").evaluate_all(colours)
        paper = pairs[0][1]
        assert (luminance(paper) > 0.5) == (scheme == "light")
        for ink, fill in pairs:
            darker, lighter = sorted(map(luminance, (ink, paper if fill.startswith("rgba") else fill)))
            assert (lighter + 0.05) / (darker + 0.05) >= READABLE_CONTRAST


def test_a_phone_scrolls_the_table_and_keeps_its_labels_in_sight(show):
    page = show(Record({}, tuple(passing(f"f{n:02}", c) for n in range(40) for c in CHECKS)), viewport=PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    page.wait_for_selector("#matrix .scrolls")
    page.locator("#matrix .frame").evaluate("frame => { frame.scrollIntoView(); frame.scrollTo(9999, 9999); }")
    corner = ".matrix tbody tr:last-child :is(th, td:last-child), .matrix thead th:last-child"
    assert in_sight(page, corner) == [True] * 3
    assert page.is_hidden("[name=status]")
    page.click("#unfold")
    assert page.is_visible("[name=status]")


def test_tables_and_failures_need_no_script(show, record):
    page = show(record, java_script_enabled=False)
    assert page.inner_text("td.fail") == "FAIL"
    page.click("#failures summary")
    assert "0.5 times" in page.inner_text("#failures")
    assert page.is_hidden("#filters")


def test_a_large_report_stays_small_and_draws_one_page_of_rows(show, large, tmp_path):
    page = show(large)
    assert (tmp_path / RENDERER.filename).stat().st_size < 2 * 2**20
    assert len(specs(page)) == 100
    page.click("#next")
    assert specs(page)[0] == "linalg_function_020" and "page=2" in view(page)
    page.fill("[name=q]", "_269")
    assert specs(page) == ["linalg_function_269"] * 5
    page.click(".matrix tbody tr:last-child td:last-child a")
    assert page.inner_text("#detail-title") == "linalg_function_269 · torch / native · compiled"
    assert "8.1e-5" in page.inner_text("#detail")
