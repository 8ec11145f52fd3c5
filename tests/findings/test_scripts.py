"""The scripts in docs/findings/ show what they claim, and the pages keep in step with the known failures."""

import runpy
import shutil
import warnings
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
import pytest

from ruletest._backend.registry import CURRENT, OLDEST, release

ROOT = Path(__file__).parents[2]
PAGES = runpy.run_path(str(ROOT / "benchmarks" / "findings.py"))
SCRIPTED = [finding for engine in PAGES["ENGINES"] for finding in PAGES["findings"](engine) if finding.kind != "limit"]
OFFSETS = np.array([-3.0, -2.0, -1.0, 1.0, 2.0, 3.0])  # The point itself is left out, since the value may be NaN there.


@contextmanager
def engine_of(finding):
    """Gives the function that makes a scalar. A script sets float64 for the whole process, which is undone here."""
    engine = pytest.importorskip(finding.engine)
    if release(finding.engine).partition("+")[0] not in (CURRENT[finding.engine], PAGES["NEWEST"][finding.engine]):
        pytest.skip("The findings were not tried on this release.")
    is_torch = finding.engine == "torch"
    before = engine.get_default_dtype() if is_torch else engine.config.jax_enable_x64
    try:
        with warnings.catch_warnings(action="ignore"):
            yield engine.tensor if is_torch else float
    finally:
        engine.set_default_dtype(before) if is_torch else engine.config.update("jax_enable_x64", before)


def differenced(f, finding):
    """The derivative of the polynomial through the function's own values, which no rule has a part in."""
    values = [float(f(finding.at + offset * finding.step)) for offset in OFFSETS.tolist()]
    polynomial = np.polynomial.Polynomial.fit(OFFSETS, values, OFFSETS.size - 1)
    return polynomial.deriv(finding.order)(0) / finding.step**finding.order


def marked(finding):
    """Inductor takes seconds, and a C++ compiler."""
    marks = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("g++"), reason="There is no C++ compiler.")]
    return pytest.param(finding, marks=marks if "Inductor" in finding.title else [])


@pytest.mark.slow
@pytest.mark.parametrize(
    "finding", list(map(marked, SCRIPTED)), ids=lambda finding: f"{finding.engine}: {finding.title}"
)
def test_a_script_shows_its_fault_except_where_it_is_mended(finding):
    printed = []
    names = {"print": printed.append}
    with engine_of(finding) as scalar:
        holds = finding.holds_for(release(finding.engine))
        if finding.raises:
            with pytest.raises(RuntimeError, match=finding.raises) if holds else nullcontext():
                exec(finding.script, names)
            return
        exec(finding.script, names)
        true = finding.true_value
        close = pytest.approx(true, rel=finding.tolerance, abs=0 if true else finding.tolerance)
        print(f"{finding.engine} gives {float(printed[0])}, and the true value is {true}")
        assert (float(printed[0]) != close) == holds
        if finding.order:
            assert differenced(lambda t: names["f"](scalar(t)), finding) == close


def test_the_pages_are_current():
    for page, text in PAGES["pages"]().items():
        assert page.read_text(encoding="utf-8") == text, "run: python benchmarks/findings.py"


def test_what_does_not_count_as_a_bug_says_why():
    for engine in PAGES["ENGINES"]:
        assert all(finding.note for finding in PAGES["findings"](engine) if finding.kind in ("borderline", "limit"))


def test_the_suite_excuses_only_the_engines():
    entries = [entry for file in (ROOT / "specs" / "known").glob("*.toml") for entry in PAGES["known"].read(file)]
    assert {entry.subject for entry in entries} == {"native"}


@pytest.mark.parametrize("engine", PAGES["ENGINES"])
def test_an_entry_holds_on_every_release_in_which_its_fault_was_not_seen_to_be_absent(engine):
    """So an upgrade does not fail the suite for a fault that is already known."""
    for fault in PAGES["faults"](engine):
        [finding] = [finding for finding in PAGES["findings"](engine) if finding.covers(fault) and not finding.fault]
        for version in OLDEST[engine], CURRENT[engine], PAGES["NEWEST"][engine], "99":
            assert any(entry.holds_for(version) for entry in fault) or not finding.holds_for(version), fault[0].place
        assert finding.versions in ("", f"<{PAGES['NEWEST'][engine]}", f">{CURRENT[engine]}")
