"""The shipped known failures, their proofs and the page of findings keep in step."""

import importlib
import runpy
from pathlib import Path

import pytest

HERE = Path(__file__).parent
PAGES = runpy.run_path(str(HERE.parents[1] / "benchmarks" / "conformance.py"))


@pytest.mark.parametrize("backend", ["torch", "jax"])
def test_each_known_failure_has_a_proof_and_each_proof_an_entry(backend):
    modules = [importlib.import_module(f".{file.stem}", __package__) for file in HERE.glob(f"test_*_{backend}.py")]
    tests = [test for module in modules for name, test in vars(module).items() if name.startswith("test_")]
    marks = [mark for test in tests for mark in getattr(test, "pytestmark", ()) if mark.name == "proves"]
    listed = {entry.spec for entry in PAGES["entries"]() if entry.backend == backend}
    assert listed == {spec for mark in marks for spec in mark.args}


def test_the_suite_excuses_only_the_engines_and_only_for_one_release():
    assert all(entry.subject == "native" and entry.versions for entry in PAGES["entries"]())


def test_the_page_of_findings_is_current():
    page = (HERE.parents[1] / "docs" / "findings.md").read_text(encoding="utf-8")
    assert page == PAGES["findings"](), "run: python benchmarks/conformance.py"
