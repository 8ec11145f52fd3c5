"""Every wrong JAX rule fails, and under the defaults every right one passes. The labels are model-labelled."""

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
def test_a_wrong_rule_fails(build, as_recorded):
    # The standard level only adds checks, whose compiling is wasted on a rule that has failed already.
    report = ruletest.examine(*build(), level="quick") and ruletest.examine(*build())
    as_recorded(f"jax {build.__name__}", report)
    assert report.verdict == "fail", str(report)


@pytest.mark.parametrize("build", labelled("jax", "right"))
def test_a_right_rule_passes(build, as_recorded):
    report = ruletest.examine(*build())
    as_recorded(f"jax {build.__name__}", report)
    assert report.verdict == "pass", str(report)
