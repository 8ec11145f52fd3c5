"""Every wrong JAX rule fails, and under the defaults no right one does. The labels are model-labelled."""

import pytest

import ruletest

from ._labels import labelled

pytestmark = pytest.mark.slow

jax = pytest.importorskip("jax")


@pytest.fixture(autouse=True)
def x64():
    """The rules need float64 in callbacks too, which run on threads that `jax.enable_x64` does not reach."""
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", before)


@pytest.mark.parametrize("build", labelled("jax", "wrong"))
def test_a_wrong_rule_fails(build):
    # The standard level only adds checks, whose compiling is wasted on a rule that has failed already.
    assert any(ruletest.examine(*build(), level=level).verdict == "fail" for level in ("quick", "standard"))


@pytest.mark.parametrize("build", labelled("jax", "right"))
def test_a_right_rule_does_not_fail(build):
    report = ruletest.examine(*build())
    assert report.verdict != "fail", str(report)
