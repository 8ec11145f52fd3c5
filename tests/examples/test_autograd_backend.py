"""The example backend, really installed, found by its entry point and driven through ruletest's public interface."""

import json

import pytest

pytestmark = pytest.mark.slow

pytest.importorskip("autograd")

SPECS = """
from ruletest import array, spec


@spec(a=array("m k", complex=True), b=array("k n", complex=True))
def product(xp, a, b):
    return a @ b


@product.jvp(chunked=True)
def _(x, dx):
    return dx.a @ x.b + x.a @ dx.b


@product.vjp
def _(xp, x, dy):
    return {"a": dy @ xp.conj(x.b.mT), "b": FACTOR * xp.conj(x.a.mT) @ dy}
"""

CHECK = """
import autograd.numpy as anp
import numpy as np
import pytest
from autograd.extend import defvjp, primitive

import ruletest


def sine(slope):
    function = primitive(lambda x: np.sin(x))
    defvjp(function, lambda y, x: lambda w: w * slope(x))
    return function


x = np.array([0.3, -0.7, 1.1])
report = ruletest.check(sine(anp.cos), (x,), backend="autograd")
statuses = {(result.backend, result.check): result.status for result in report.results}
assert statuses["autograd", "reverse"] == "pass", report
assert statuses["autograd", "forward"] == "skipped", report
with pytest.raises(ruletest.CheckFailed, match="reverse"):
    ruletest.check(sine(lambda x: 1.00001 * anp.cos(x)), (x,), backend="autograd")

engine = ruletest.engine("autograd")
assert not engine.offers("chunks")
np.testing.assert_allclose(engine.jvp_many(anp.sin, (x,), (np.eye(3),))[1], np.diag(np.cos(x)))
np.testing.assert_allclose(engine.grad(lambda z: anp.sum(anp.abs(z) ** 2))(1j * x), 2j * x)
np.testing.assert_allclose(engine.grad(engine.xp.linalg.det)(np.eye(2)), np.eye(2))
with pytest.raises(ruletest.Unsupported, match="expm"):
    engine.vjp(engine.xp.linalg.expm, (np.eye(2),))
"""


@pytest.fixture(scope="module")
def python(install):
    return install("autograd_backend")


@pytest.mark.parametrize(("factor", "code", "reverse"), [("1", 0, "pass"), ("1.00001", 1, "fail")])
def test_run_judges_a_spec(python, tmp_path, factor, code, reverse):
    (tmp_path / "rules.py").write_text(SPECS.replace("FACTOR", factor))
    done = python("-m", "ruletest", "run", "rules.py", "--backend", "autograd", cwd=tmp_path)
    assert done.returncode == code, done.stdout + done.stderr
    results = json.loads((tmp_path / "ruletest-report" / "report.json").read_text())["results"]
    assert {result["backend"] for result in results} == {"autograd"}

    def statuses(subject, check):
        return {result["status"] for result in results if (result["subject"], result["check"]) == (subject, check)}

    assert reverse in statuses("rule", "reverse")
    assert "pass" in statuses("rule", "forward") & statuses("native", "reverse") & statuses("native", "forward")
    assert "fail" not in statuses("rule", "forward") | statuses("native", "reverse")
    assert statuses("rule", "chunks") == {"skipped"}
    assert "error" not in {result["status"] for result in results}


def test_check_judges_a_primitive(python, tmp_path):
    done = python("-c", CHECK, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
