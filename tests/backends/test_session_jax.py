"""What the backend does to make JAX cheap changes no result."""

from contextlib import nullcontext

import numpy as np
import pytest

from ruletest._backend.registry import load

jax = pytest.importorskip("jax")
transfer = pytest.importorskip("ruletest.backends.jax._transfer")


@pytest.mark.parametrize("setting", [nullcontext, jax.disable_jit, lambda: jax.transfer_guard("disallow")])
@pytest.mark.parametrize("dtype", ["float64", "bfloat16", "complex64", "int32", "bool"])
def test_a_frequent_transfer_gives_what_a_rare_one_does(monkeypatch, setting, dtype):
    backend, host = load("jax"), np.array([1e-310, -0.0, 3.0])

    def transferred(plain_transfers):
        monkeypatch.setattr(transfer, "PLAIN_TRANSFERS", plain_transfers)
        with backend.session(wide=True), setting():
            array = backend.from_host(host, dtype)
        return type(array), array.aval, array.committed, np.asarray(array).tobytes()

    assert transferred(0) == transferred(float("inf"))


@pytest.mark.parametrize("transform", [jax.jit, jax.vmap, jax.jacfwd])
def test_a_frequent_transfer_gives_an_array_under_a_transformation(monkeypatch, transform):
    backend = load("jax")
    monkeypatch.setattr(transfer, "PLAIN_TRANSFERS", 0)

    def f(x):
        assert backend.owns(backend.from_host(np.ones(2), "float32"))
        return x

    transform(f)(jax.numpy.ones(2))
