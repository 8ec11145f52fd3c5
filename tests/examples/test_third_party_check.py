"""The example check, really installed, found by its entry point and treated like a built-in one."""

import ast
import json
import re
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

import pytest

from ruletest._backend.registry import check_names
from ruletest._cli import main

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"

NUMPY = """
import numpy as np
import pytest
import ruletest

history, latest, x = [], {}, np.array([0.3, -0.7, 1.1])


def vjp(remember):
    return lambda x, dy: remember(x) or np.cos(x) * dy


with pytest.raises(ruletest.CheckFailed, match="keeps x of every call alive"):
    ruletest.check(np.sin, (x,), vjp=vjp(history.append), only="leak")
ruletest.check(np.sin, (x,), vjp=vjp(history.append), skip="leak")
report = ruletest.check(np.sin, (x,), vjp=vjp(lambda x: latest.update(x=x)), only="leak")
assert [(result.check, result.status) for result in report.results] == [("leak", "pass")], report
"""

TORCH = """
import torch
import ruletest

history = []


class Sine(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, leaks):
        ctx.save_for_backward(x)
        history.extend([x] * leaks)
        return x.sin()

    @staticmethod
    def backward(ctx, dy):
        return ctx.saved_tensors[0].cos() * dy, None


x = torch.tensor([0.3, -0.7], dtype=torch.float64, requires_grad=True)
assert ruletest.examine(Sine.apply, (x, True), only="leak").verdict == "fail"
assert ruletest.examine(Sine.apply, (x, False), only="leak").verdict == "pass"
"""

SPEC = """
@spec(a=array("n"), require=["leak"])
def {name}(xp, a):
    return a * a


@{name}.{mode}
def _(x, {direction}):
    {body}
"""
SPECS = {
    "leaking": {"mode": "vjp", "direction": "dy", "body": 'return history.append(x.a) or {"a": 2 * x.a * dy}'},
    "mended": {"mode": "vjp", "direction": "dy", "body": 'return {"a": 2 * x.a * dy}'},
    "forward_only": {"mode": "jvp", "direction": "dx", "body": "return 2 * x.a * dx.a"},
}
KNOWN = """
format = 1

[[known]]
spec = "leaking"
backend = "numpy"
subject = "rule"
check = "leak"
reason = "The rule logs its arguments."
"""


@pytest.fixture(scope="module")
def python(install):
    return install("third_party_check")


def run(python, folder, *names, expect):
    """Runs the specs, and gives the output and each spec's statuses in the added check."""
    specs = "".join(SPEC.format(name=name, **SPECS[name]) for name in names)
    (folder / "rules.py").write_text(f"from ruletest import array, spec\n\nhistory = []\n{specs}")
    done = python("-m", "ruletest", "run", "rules.py", "--backend", "numpy", "-k", "not native", cwd=folder)
    assert done.returncode == expect, done.stdout + done.stderr
    results = json.loads((folder / "ruletest-report" / "report.json").read_text())["results"]
    assert all(result["check"] == "leak" for result in results if result["status"] in ("fail", "error"))
    return done.stdout, {n: {r["status"] for r in results if (r["spec"], r["check"]) == (n, "leak")} for n in names}


@pytest.mark.parametrize("file", ["third_party_check/ruletest_leak.py", "autograd_backend/ruletest_autograd.py"])
def test_an_extension_needs_only_public_names(file):
    source = (EXAMPLES / file).read_text()
    nodes = list(ast.walk(ast.parse(source)))
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    assert {module for module in modules if module.startswith("ruletest.")} == {"ruletest.extend"}
    assert not re.search(r"ruletest(\.extend)?(\.| import )_", source)


@pytest.mark.parametrize(("engine", "program"), [("numpy", NUMPY), ("torch", TORCH)], ids=["numpy", "torch"])
def test_check_catches_a_leak_and_passes_the_mended_rule(python, tmp_path, engine, program):
    if not find_spec(engine):
        pytest.skip(f"{engine} is not installed")
    done = python("-c", program, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr


def test_it_has_a_column_in_every_format_even_where_it_is_not_installed(python, tmp_path, capsys):
    output, statuses = run(python, tmp_path, "leaking", "mended", expect=1)
    assert statuses == {"leaking": {"fail"}, "mended": {"pass"}}
    assert "leak" not in check_names()
    assert main(["report", str(tmp_path / "ruletest-report"), "--out", str(tmp_path / "again")]) == 0
    for terminal, folder in ((output, tmp_path / "ruletest-report"), (capsys.readouterr().out, tmp_path / "again")):
        assert re.search(r"^ +leak\nleaking +numpy / rule +FAIL$", terminal, re.MULTILINE)
        assert re.search(r"\| leak \|\n.*\n\| leaking .*\*\*FAIL\*\* \|\n", (folder / "report.md").read_text())
        assert re.search(r"<th>leak</thead>\s*<tr><th>leaking.*>FAIL\n", (folder / "report.html").read_text())
        case = ElementTree.parse(folder / "junit.xml").find(".//testcase[@name='leak'][failure]")
        assert case.get("classname") == "numpy.rule.leaking"


def test_its_failure_can_be_a_known_one(python, tmp_path):
    (tmp_path / "known-failures.toml").write_text(KNOWN)
    output, statuses = run(python, tmp_path, "leaking", expect=0)
    assert statuses == {"leaking": {"known"}}
    assert "Notice" not in output


def test_a_spec_can_require_it(python, tmp_path):
    output, statuses = run(python, tmp_path, "forward_only", expect=1)
    assert statuses == {"forward_only": {"error"}}
    assert "The check is required, but reverse mode does not run" in output


def test_the_idle_plugin_imports_neither_the_check_nor_numpy(python, tmp_path):
    test = "import sys\n\ndef test_idle():\n    assert not {'numpy', 'ruletest_leak'} & set(sys.modules)\n"
    (tmp_path / "test_idle.py").write_text(test + "    assert 'ruletest._runner.plugin' in sys.modules\n")
    # Other installed plugins import NumPy.
    done = python("-m", "pytest", "--disable-plugin-autoload", "-p", "ruletest", cwd=tmp_path)
    assert done.returncode == 0, done.stdout
