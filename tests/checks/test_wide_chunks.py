"""Chunks past a block of lanes and as wide as the Jacobian, and maps over some of the inputs, in a plain call."""

import numpy as np
import pytest

pytestmark = pytest.mark.parametrize("on", ["torch"], indirect=True)

FAULTS = {
    "eight at a time": (lambda xp, g: g * (xp.arange(len(g)) < (len(g) // 8 * 8 or 8))[:, None, None], "of 9"),
    "the first sixteen again": (lambda xp, g: g[xp.arange(len(g)) % 16], "in lane 1"),
    "NaN in the last lane": (lambda xp, g: xp.concat([g[:18], g[18:] * np.nan]), "in lane 18 of 19"),
}


def doubled(on, chunked):
    return on.rule(lambda x: 2 * x, vjp=lambda x, g: 2 * g, chunked_vjp=lambda x, g: 2 * chunked(on.xp, g))


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_past_a_block_of_lanes(on, fault):
    assert FAULTS[fault][1] in on.fails(doubled(on, FAULTS[fault][0]), "chunks", mode="reverse")


def test_a_fault_at_the_jacobians_own_width(on):
    x = on.array(np.linspace(1, 2, 35).reshape(5, 7))
    on.passes(doubled(on, lambda xp, g: g), "chunks", x, mode="reverse")
    wrong = doubled(on, lambda xp, g: xp.flip(g, axis=0) if len(g) == 35 else g)
    assert "of 35" in on.fails(wrong, "chunks", x, mode="reverse")


def test_a_jacobian_that_is_too_wide_is_noted(on):
    x = on.array(np.linspace(1, 2, 1000))
    assert "not to the Jacobian's 1000" in on.passes(doubled(on, lambda xp, g: g), "chunks", x, mode="reverse")


@pytest.mark.parametrize("fault", [None, "value", "gradient"])
def test_a_map_over_one_input(on, fault):
    import torch

    class Product(torch.autograd.Function):
        forward = staticmethod(lambda x, y: x * y)
        setup_context = staticmethod(lambda ctx, inputs, output: ctx.save_for_backward(*inputs))
        backward = staticmethod(lambda ctx, g: (g * ctx.saved_tensors[1], g * ctx.saved_tensors[0]))

        @staticmethod
        def vmap(info, dims, *inputs):
            x, y = (z if dim is None else z.movedim(dim, 0) for z, dim in zip(inputs, dims, strict=True))
            if dims[1] is None:
                y = y[:, None] if fault == "value" else y.detach() if fault == "gradient" else y
            return x * y, 0

    arguments = (Product.apply, "chunks", on.array(), on.array() + 3)
    if fault:
        assert "In a map over" in on.fails(*arguments, mode="vmap")
    else:
        assert "raises" not in on.passes(*arguments, mode="vmap")
