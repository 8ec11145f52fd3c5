"""The example for each kind of user runs as its own words say."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"


def python(folder, *arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], cwd=folder, capture_output=True, text=True)


def test_rule_author(tmp_path):
    pytest.importorskip("torch")
    pytest.importorskip("jax")
    done = python(tmp_path, EXAMPLES / "rule_author.py")
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("FAIL  tanh  numpy  reverse")


def test_a_model_that_trains_badly(tmp_path):
    pytest.importorskip("torch")
    done = python(tmp_path, EXAMPLES / "trains_badly.py")
    assert done.returncode == 0, done.stderr
    cut, hook = (line for line in done.stdout.splitlines() if line.startswith("  Blame: "))
    assert "`.item()`" in cut and cut.endswith("trains_badly.py:15, in student.1 (Block).")
    assert "hook damp" in hook and hook.endswith("in student.2 (Linear).")
    assert "Waivers: stop_gradients: a `no_grad` block" in done.stdout.rpartition("PASS")[2]


def test_library_maintainer(tmp_path):
    project = shutil.copytree(EXAMPLES / "library", tmp_path / "library")
    done = python(project, "-m", "pytest", "--ruletest-level", "quick")
    assert done.returncode == 0, done.stdout
    results = json.loads((project / "ruletest-report" / "report.json").read_text())["results"]
    assert {result["spec"] for result in results if result["status"] == "pass"} == {"swish", "quadratic", "swish_into"}


def test_engine_upgrade(tmp_path):
    command = EXAMPLES / "engine_upgrade.py", "numpy", "-n", "0", "-k"
    assert python(tmp_path, *command, ":sin: or :cos:").returncode == 0
    after = python(tmp_path, *command, ":sin:")
    assert after.returncode == 0, after.stderr
    assert "cos" in after.stdout.lower().partition("lost coverage")[2]
