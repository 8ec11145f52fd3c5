"""The code in the manual runs, and its links lead somewhere."""

import re
import runpy
from pathlib import Path

import pytest

import ruletest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FINDINGS = sorted((ROOT / "docs" / "findings").glob("*.md"))  # tests/findings runs the engines' scripts.


def code(page):
    return "\n\n".join(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


def run(page, folder):
    pytest.importorskip("torch")
    pytest.importorskip("jax")
    script = folder / "page.py"
    script.write_text(code(page), encoding="utf-8")
    return runpy.run_path(str(script))


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES[1:] if code(page)], ids=lambda page: page.name)
def test_the_code_of_a_page_runs_from_top_to_bottom(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run(page, tmp_path)
    assert any(not name.startswith("__") for name in names)
    for name, test in names.items():
        if name.startswith("test_"):
            test()


@pytest.mark.parametrize("page", [*PAGES, *FINDINGS, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def examples(page):
    """Each program that is followed by its output, with that output."""
    return re.findall(r"```python\n([^`]*)```\s*```text\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "shown"),
    [*examples(ROOT / "README.md"), *examples(ROOT / "docs" / "trains-badly.md")],
    ids=["a model", "a formula", "a loss"],
)
def test_a_page_shows_the_failure_that_its_program_gives(program, shown, tmp_path, capsys):
    pytest.importorskip("torch")
    script = tmp_path / "model.py"
    script.write_text(program, encoding="utf-8")
    try:
        runpy.run_path(str(script))
    except ruletest.CheckFailed as failure:
        print(failure)
    pattern = ".*".join(map(re.escape, shown.split("...")))
    assert re.search(pattern, capsys.readouterr().out, re.DOTALL)
