"""A long run on JAX drops its compiled programs before they fill the process."""

import sys

import numpy as np
import pytest

from ruletest import Level, array, spec
from ruletest._spec.running import run_item

jax = pytest.importorskip("jax")
programs = pytest.importorskip("ruletest.backends.jax._programs")


@pytest.fixture
def cleared(monkeypatch):
    """Counts instead of clearing, which would make the other tests compile everything again."""
    calls = []
    monkeypatch.setattr(jax, "clear_caches", lambda: calls.append(True))
    monkeypatch.setattr(programs, "MOST_PROGRAMS", 10**9)
    return calls


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells its mappings")
def test_a_few_programs_are_dropped_if_they_take_too_many_mappings(cleared, monkeypatch):
    monkeypatch.setattr(programs, "STRIDE", 1)
    kept = programs.Programs()
    monkeypatch.setattr(programs, "MOST_MAPPINGS", programs.mappings() + 1000)
    first, second = (jax.jit(lambda x, c=c: jax.numpy.sin(c * x)) for c in (2, 3))
    first(np.ones(3))
    kept.trim()
    assert not cleared
    monkeypatch.setattr(programs, "MOST_MAPPINGS", 10)
    second(np.ones(3))
    kept.trim()
    assert cleared


def test_programs_are_dropped_within_one_spec(cleared, monkeypatch):
    @spec(x=array("n"), native=False)
    def sine(xp, x):
        return xp.sin(x)

    sine.derivative(lambda xp, x: xp.cos(x))
    monkeypatch.setattr(programs, "MOST_PROGRAMS", 0)
    run_item(sine, "jax", "rule", level=Level.QUICK, seed=0)
    assert len(cleared) > 1
