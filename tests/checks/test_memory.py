"""`mutation`, `layout` and `repeat`: a broken rule fails each, and its mended twin passes."""

import numpy as np
import pytest

MUTABLE = pytest.mark.parametrize("on", ["numpy", "torch"], indirect=True)
JAX = pytest.mark.parametrize("on", ["jax"], indirect=True)
MODES = pytest.mark.parametrize(("mode", "kind"), [("forward", "jvp"), ("reverse", "vjp")])


def memory(array):
    """The array's memory as a kernel gets it, behind the engine's back."""
    return array if isinstance(array, np.ndarray) else array.detach().numpy()


@MUTABLE
def test_mutation_of_an_argument_in_the_call(on):
    def rule(copy):
        def primal(x):
            work = copy(memory(x))
            return on.array(np.multiply(work, 2, out=work))

        return on.rule(primal, vjp=lambda x, g: 2 * g)

    on.passes(rule(np.copy), "mutation")
    assert "The call overwrites x without declaring it" in on.fails(rule(np.asarray), "mutation")
    on.passes(rule(np.asarray), "mutation", mutates="x")


@MUTABLE
@MODES
@pytest.mark.parametrize("victim", ["argument", "seed", None])
def test_mutation_in_the_derivative(on, mode, kind, victim):
    def formula(x, seed):
        derivative = on.xp.cos(x) * seed
        if victim:
            memory(x if victim == "argument" else seed)[0, 0] *= 1 + 2**-52  # the last bit is enough
        return derivative

    rule = on.rule(on.xp.sin, **{kind: formula})
    if victim is None:
        on.passes(rule, "mutation", mode=mode)
    else:
        seed = "the tangent of x" if mode == "forward" else "the cotangent of out"
        assert f"overwrites {'the argument x' if victim == 'argument' else seed}" in on.fails(rule, "mutation")


@pytest.mark.parametrize("on", ["torch"], indirect=True)
def test_mutation_of_a_saved_result(on):
    import torch

    def rule(multiply):
        class Exp(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(y := x.exp())
                return y

            backward = staticmethod(lambda ctx, g: multiply(ctx.saved_tensors[0].data, g))

        return Exp.apply

    on.passes(rule(torch.mul), "mutation")
    assert "overwrites the result out" in on.fails(rule(torch.Tensor.mul_), "mutation")


@JAX
def test_jax_arrays_have_no_memory_to_write_or_lay_out(on):
    assert "cannot be written to" in on.skips(on.xp.sin, "mutation")
    assert "no layout to vary" in on.skips(on.xp.sin, "layout")


def in_memory_order(array):
    """The entries as they lie, which is what a kernel reads that ignores strides."""
    return memory(array).ravel("K").reshape(array.shape)


@MUTABLE
@MODES
@pytest.mark.parametrize("read", [memory, in_memory_order])
def test_layout_of_the_inputs(on, mode, kind, read):
    rule = on.rule(on.xp.sin, **{kind: lambda x, seed: on.array(np.cos(read(x)) * memory(seed))})
    if read is memory:
        on.passes(rule, "layout")
    else:
        reason = on.fails(rule, "layout", mode=mode)
        assert "with transposed inputs" in reason and "takes memory to be contiguous" in reason


@MUTABLE
@pytest.mark.parametrize(
    ("label", "recognise"),
    [
        ("transposed", lambda host: host.flags.f_contiguous),
        ("strided", lambda host: min(host.strides) > host.itemsize),
        ("channels-last", lambda host: host.strides[1] == host.itemsize),
    ],
)
def test_each_layout_reaches_the_function(on, label, recognise):
    rule = on.rule(lambda x: (3 if recognise(memory(x)) else 2) * x, vjp=lambda x, g: 2 * g)
    images = on.array(np.linspace(1, 2, 24).reshape(2, 3, 2, 2))
    assert f"with {label} inputs" in on.fails(rule, "layout", images)


@MUTABLE
@pytest.mark.parametrize(
    ("label", "recognise"),
    [
        ("transposed", lambda host: host.flags.f_contiguous),
        ("strided", lambda host: min(host.strides) > host.itemsize),
        ("expanded", lambda host: not any(host.strides)),
    ],
)
def test_each_layout_reaches_the_pullback(on, label, recognise):
    rule = on.rule(lambda x: 2 * x, vjp=lambda x, g: (3 if recognise(memory(g)) else 2) * g)
    assert f"with {label} cotangents" in on.fails(rule, "layout")


@MUTABLE
def test_a_scalar_has_one_layout(on):
    assert "too small" in on.skips(on.rule(lambda x: 2 * x, vjp=lambda x, g: 2 * g), "layout", on.array(0.5))


def test_repeat_with_a_value_kept_outside_the_call(on):
    def rule(shared):
        last = {}

        def primal(x):
            last["x"] = x
            return on.xp.sin(x)

        def vjp(x, g):
            return on.xp.cos(last["x"] if shared else x) * g

        if on.name != "jax":
            return on.rule(primal, vjp=vjp)
        import jax

        f = jax.custom_vjp(primal)
        f.defvjp(lambda x: (primal(x), x), lambda x, g: (vjp(x, g),))
        return f

    on.passes(rule(False), "repeat")
    reason = on.fails(rule(True), "repeat")
    assert "with another call before the pullback" in reason and "keeps state" in reason


@MUTABLE
def test_repeat_with_a_pullback_that_uses_up_what_was_saved(on):
    def rule(copy):
        def vjp(x, g):
            work = copy(memory(x))
            return on.array(np.cos(work, out=work)) * g

        return on.rule(on.xp.sin, vjp=vjp)

    on.passes(rule(np.copy), "repeat")
    assert "from a second pullback" in on.fails(rule(np.asarray), "repeat")


@MUTABLE
@pytest.mark.parametrize("reused", [None, "value", "gradient"])
def test_repeat_with_a_buffer_that_is_returned_twice(on, reused):
    buffer = on.array()

    def result(what, array):
        if what != reused:
            return array
        memory(buffer)[...] = memory(array)
        return buffer

    rule = on.rule(lambda x: result("value", on.xp.sin(x)), vjp=lambda x, g: result("gradient", on.xp.cos(x) * g))
    if reused is None:
        on.passes(rule, "repeat")
    else:
        assert "overwrote an earlier result" in on.fails(rule, "repeat")


@MODES
@pytest.mark.parametrize(("drift", "holds"), [(1e-16, True), (1e-3, False)], ids=["last bits", "a drift"])
def test_repeat_allows_only_last_bit_noise(on, mode, kind, drift, holds):
    calls = []

    def formula(x, seed):
        calls.append(None)
        return (1 + drift * len(calls)) * on.xp.cos(x) * seed

    (on.passes if holds else on.fails)(on.rule(on.xp.sin, **{kind: formula}), "repeat", mode=mode)
