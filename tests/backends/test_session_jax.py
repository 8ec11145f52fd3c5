"""What the backend does to make JAX cheap changes no result, and ends with the session."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest

from ruletest._registry import load

jax = pytest.importorskip("jax")
lowering = pytest.importorskip("ruletest.backends.jax._lowering")
transfer = pytest.importorskip("ruletest.backends.jax._transfer")

sharing = pytest.mark.skipif(jax.__version_info__[:2] not in lowering.TESTED_RELEASES, reason="JAX is not patched")


def context():
    """The MLIR context that a new program is lowered in."""
    return jax.jit(lambda x: x + 1).lower(1.0).compiler_ir().context


@sharing
def test_the_programs_of_a_session_share_a_context_that_no_other_has():
    backend = load("jax")
    with backend.session(wide=True):
        first = context()
        with backend.session(wide=False):
            assert context() is first
        assert context() is first
        with ThreadPoolExecutor(1) as other_thread:
            assert other_thread.submit(context).result() is not first
    with backend.session(wide=True):
        assert context() is not first


def test_a_session_that_raises_leaves_jax_as_it_was():
    with pytest.raises(ZeroDivisionError), load("jax").session(wide=True):
        raise ZeroDivisionError
    assert context() is not context()


def test_an_untested_release_is_left_alone(monkeypatch):
    monkeypatch.setattr(lowering, "SHARES_CONTEXT", False)
    with load("jax").session(wide=True):
        assert context() is not context()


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
