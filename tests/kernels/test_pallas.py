"""A Pallas kernel in interpret mode, whose last block is not full."""

import jax
import jax.numpy as jnp
import pytest
from jax.experimental import pallas

import ruletest

pytestmark = pytest.mark.slow

BLOCK = 32


def plain(a, b):
    return jax.nn.silu(a) * b


def forward(a, b, y):
    y[...] = plain(a[...].astype("float32"), b[...].astype("float32")).astype(y.dtype)


def backward(a, b, dy, da, db):
    x, gate, g = (ref[...].astype("float32") for ref in (a, b, dy))
    s = jax.nn.sigmoid(x)
    da[...] = (g * gate * s * (1 + x * (1 - s))).astype(da.dtype)
    db[...] = (g * x * s).astype(db.dtype)


def launch(body, blocks, count, *arrays):
    block = pallas.BlockSpec((BLOCK, arrays[0].shape[1]), lambda i: (i, 0))
    shapes = [jax.ShapeDtypeStruct(arrays[0].shape, arrays[0].dtype)] * count
    options = {"grid": (blocks,), "in_specs": [block] * len(arrays), "out_specs": [block] * count, "interpret": True}
    return pallas.pallas_call(body, shapes, **options)(*arrays)


def swiglu(backward_blocks):
    @jax.custom_vjp
    def kernel(a, b):
        return launch(forward, 3, 1, a, b)[0]

    kernel.defvjp(
        lambda a, b: (kernel(a, b), (a, b)), lambda saved, dy: tuple(launch(backward, backward_blocks, 2, *saved, dy))
    )
    return jax.jit(kernel)


@pytest.fixture
def args():
    return tuple(jax.random.normal(jax.random.key(0), (2, 2 * BLOCK + 5, 128), jnp.bfloat16))


def test_a_right_kernel_passes(args):
    report = ruletest.check(swiglu(3), args, reference=plain)
    assert (report.differentiated, report.warnings) == (("a", "b"), ())


def test_a_grid_that_rounds_down_loses_the_last_rows(args):
    report = ruletest.examine(swiglu(2), args, reference=plain, level="quick")
    assert report.verdict == "fail"
    assert "rows 64 to 68 of d/da" in str(report)
