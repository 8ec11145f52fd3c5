"""`primal`, `forward`, `reverse` and `adjoint`: a broken rule fails each, and its mended twin passes."""

import numpy as np
import pytest

import ruletest
from ruletest import Level, array, spec
from ruletest._spec.running import run_item

MODES = pytest.mark.parametrize(("mode", "kind"), [("forward", "jvp"), ("reverse", "vjp")])


def sine(on, jvp=1.0, vjp=1.0):
    cos = on.xp.cos
    return on.rule(on.xp.sin, jvp=lambda x, t: jvp * cos(x) * t, vjp=lambda x, g: vjp * cos(x) * g)


def test_primal_holds_the_value_against_the_reference(on):
    on.passes(sine(on), "primal", reference=lambda x: 2 * on.xp.sin(x / 2) * on.xp.cos(x / 2))
    reason = on.fails(sine(on), "primal", reference=lambda x: on.xp.sin(x) * (1 + 1e-6))
    assert "out[" in reason and "function" in reason and "reference" in reason


def test_primal_holds_the_derivative_against_the_reference_s(on):
    assert "gradient of x[" in on.fails(sine(on, vjp=1 + 1e-6), "primal", reference=on.xp.sin)


def test_primal_refuses_a_reference_of_another_shape(on):
    assert "has shape (3,), not (3, 3)" in on.fails(sine(on), "primal", reference=lambda x: on.xp.sin(x)[0])


@pytest.mark.parametrize("on", ["jax"], indirect=True)
def test_primal_notices_a_rule_that_returns_another_value(on):
    import jax

    def rule(offset):
        f = jax.custom_vjp(lambda x: on.xp.sin(x))
        f.defvjp(lambda x: (on.xp.sin(x) + offset, x), lambda x, g: (on.xp.cos(x) * g,))
        return f

    on.passes(rule(0.0), "primal")
    assert "The rule returns another value" in on.fails(rule(1e-5), "primal")


@pytest.mark.parametrize("on", ["numpy"], indirect=True)  # the other engines cast or refuse these themselves
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda g: g.astype("float32"), "The gradient of x is float32, but x is float64"),
        (lambda g: g[0], "The gradient of x has shape (3,), not (3, 3)"),
        (lambda g: g + 0j, "The gradient of x is complex, but belongs to a real array"),
    ],
)
def test_primal_notices_a_gradient_that_does_not_fit(on, spoil, message):
    assert message in on.fails(on.rule(np.sin, vjp=lambda x, g: spoil(np.cos(x) * g)), "primal")


@MODES
def test_one_part_in_a_million_fails_in_its_own_mode_alone(on, mode, kind):
    wrong = sine(on, **{kind: 1 + 1e-6})
    assert "1.000001 times the true value" in on.fails(wrong, mode)
    on.passes(wrong, "reverse" if mode == "forward" else "forward")
    assert on.passes(sine(on), mode) == ""


@MODES
def test_one_part_in_a_million_of_one_entry_fails(on, mode, kind):
    factor = np.ones((3, 3))
    factor[0, 0] += 1e-6
    assert "d out[0, 0] / d x[0, 0]" in on.fails(sine(on, **{kind: on.array(factor)}), mode)


@pytest.mark.parametrize(("factor", "failing"), [(1.0, set()), (1 + 1e-6, {"forward", "reverse"})])
def test_one_part_in_a_million_fails_through_a_spec(on, factor, failing):
    @spec(a=array("n"))
    def cube(xp, a):
        return a * a * a

    cube.derivative(lambda a: factor * 3 * a * a)
    results = run_item(cube, on.name, "rule", level=Level.QUICK, seed=0, is_known=lambda _: True)
    assert {result.check for result in results if result.status.failed} == failing
    assert {result.check for result in results if result.status == "pass"} | failing == {"primal", "forward", "reverse"}


def test_one_part_in_a_million_fails_through_check(on):
    options = {"wrt": 0, "level": "quick"}
    ruletest.check(on.xp.sin, (on.array(),), vjp=lambda x, g: on.xp.cos(x) * g, **options)
    with pytest.raises(ruletest.CheckFailed, match=r"1\.000001 times"):
        ruletest.check(on.xp.sin, (on.array(),), vjp=lambda x, g: 1.000001 * on.xp.cos(x) * g, **options)


@MODES
def test_a_float32_constant_passes_with_a_note(on, mode, kind):
    rounded = float(np.float32(np.pi))
    rule = on.rule(lambda x: np.pi * on.xp.sin(x), **{kind: lambda x, seed: rounded * on.xp.cos(x) * seed})
    assert "float32" in on.passes(rule, mode)


@MODES
def test_a_huge_gradient_does_not_hide_a_small_one(on, mode, kind):
    def rule(factor):
        return on.rule(
            lambda x, y: (1e9 * x, 1e-9 * y),
            **{kind: lambda x, y, s, t: (s if s is None else 1e9 * s, t if t is None else factor * 1e-9 * t)},
        )

    on.passes(rule(1.0), mode, on.array(), on.array())
    assert "/ d y[" in on.fails(rule(1.0001), mode, on.array(), on.array())


@MODES
def test_nan_at_a_smooth_point_fails(on, mode, kind):
    def rule(slope):
        return on.rule(lambda x: x * x, **{kind: lambda x, seed: slope(x) * seed})

    point = on.array(np.eye(3))
    on.passes(rule(lambda x: 2 * x), mode, point)
    assert "0/0" in on.fails(rule(lambda x: 2 * x * x / x), mode, point)


@MODES
def test_a_missing_mode_is_skipped(on, mode, kind):
    other = on.rule(on.xp.sin, **{"vjp" if kind == "jvp" else "jvp": lambda x, seed: on.xp.cos(x) * seed})
    assert kind in on.skips(other, mode).lower()
    assert "it needs both modes" in on.skips(other, "adjoint")


def test_adjoint_notices_modes_that_disagree(on):
    on.passes(sine(on), "adjoint")
    reason = on.fails(sine(on, vjp=1.0001), "adjoint")
    assert "In x:" in reason and "The two modes disagree" in reason


def test_adjoint_does_no_differencing(on):
    on.passes(sine(on, jvp=2.0, vjp=2.0), "adjoint")


def test_adjoint_notices_a_missing_conjugate(on):
    def rule(c):
        return on.rule(lambda z: (1 + 2j) * z, jvp=lambda z, t: (1 + 2j) * t, vjp=lambda z, g: c * g)

    z = on.array(dtype="complex128")
    on.passes(rule(1 - 2j), "adjoint", z)
    on.fails(rule(1 + 2j), "adjoint", z)
