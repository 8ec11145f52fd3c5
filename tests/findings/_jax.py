"""Judging a function of one number, on JAX."""

import pytest

from ._proofs import differs

jax = pytest.importorskip("jax")
release = pytest.mark.skipif(not jax.__version__.startswith("0.10."), reason="findings about JAX 0.10")
forward, reverse = jax.jacfwd, jax.grad


def value(f, at):
    with jax.enable_x64(True):
        return float(jax.jit(f)(float(at)))


def assert_wrong(f, at, true, rel=1e-3):
    assert differs("JAX", value(f, at), true, rel)


def assert_right(f, at, true):
    assert value(f, at) == pytest.approx(float(true))
