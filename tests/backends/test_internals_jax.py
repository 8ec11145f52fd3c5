"""What `_internals` says of JAX holds on this release. A failure here names the part to mend."""

import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

jax = pytest.importorskip("jax")
internals = pytest.importorskip("ruletest.backends.jax._internals")
jnp = jax.numpy

ONE = np.float32(1)


def equations(f, *args):
    return internals.program_parts(jax.make_jaxpr(f)(*args))[0].eqns


def names(jaxpr):
    """Every primitive, in inner programs too."""
    inner = (name for each in jaxpr.eqns for body in internals.inner_jaxprs(each) for name in names(body))
    return {*(equation.primitive.name for equation in jaxpr.eqns), *inner}


def test_float64_can_be_turned_on_for_a_while():
    for wide, dtype in (True, "float64"), (False, "float32"):
        with internals.enable_x64(wide):
            assert jnp.asarray(1.0).dtype == dtype


@pytest.mark.parametrize(
    "call", [jax.jit, jax.checkpoint, lambda f: lambda x: jax.lax.scan(lambda y, _: (f(y), None), x, length=2)[0]]
)
def test_the_primitives_that_call_a_program_on_their_operands(call):
    [equation] = equations(call(jax.lax.sin), ONE)
    [inner] = internals.inner_jaxprs(equation)
    assert equation.primitive.name in internals.CALLS
    assert len(inner.invars) == len(equation.invars) and names(inner) == {"sin"}


@pytest.mark.parametrize("draw", [jax.random.normal, lambda key: jax.random.gamma(key, 2.0)])
def test_the_primitives_that_draw(draw):
    assert names(internals.program_parts(jax.make_jaxpr(draw)(jax.random.key(0)))[0]) & internals.DRAWS


@pytest.mark.parametrize("module", internals.CLOSED_INTERPRETERS)
def test_the_modules_of_the_closed_interpreters_exist(module):
    assert find_spec(module)


def test_a_program_is_taken_apart_and_put_together_with_its_constants():
    weights = jnp.array([2.0, 3.0])
    program = jax.make_jaxpr(lambda x: jax.lax.sin(x) * weights)(weights)
    jaxpr, constants = internals.program_parts(program)
    assert internals.is_program(program) and internals.is_program(jaxpr) and not internals.is_program(constants)
    assert len(constants) == len(jaxpr.constvars) and len(jaxpr.invars) == 1
    assert internals.program_parts(jaxpr)[0] is jaxpr

    def cosine(equation):
        return equation.replace(primitive=jax.lax.cos_p) if equation.primitive is jax.lax.sin_p else equation

    from jax.extend.core import jaxpr_as_fun

    assert jaxpr_as_fun(internals.with_equations(program, cosine))(0 * weights)[0].tolist() == [2, 3]


@pytest.mark.parametrize("kind", [jax.custom_jvp, jax.custom_vjp])
def test_the_function_inside_a_custom_rule(kind):
    rule = kind(jax.lax.sin)
    if kind is jax.custom_jvp:
        rule.defjvps(lambda tangent, y, x: tangent)
    else:
        rule.defvjp(lambda x: (x, None), lambda _, cotangent: (cotangent,))
    [equation] = equations(rule, ONE)
    function = internals.function_of_rule(equation)
    assert names(internals.program_parts(function)[0]) == {"sin"}
    assert internals.as_plain_call(equation, function).primitive.name in internals.CALLS
    assert internals.function_of_rule(*equations(jax.jit(jax.lax.sin), ONE)) is None


@pytest.mark.skipif(not hasattr(jax, "new_ref"), reason="This release has no Refs.")
@pytest.mark.parametrize("constant", [2, 2.0])
def test_a_new_ref_under_jvp(constant):
    assert jax.jvp(lambda x: x * internals.new_ref(jnp.asarray(constant))[...], (ONE,), (ONE,))[1] == 2


@pytest.mark.parametrize("derive", [jax.grad, lambda f: lambda x: jax.jvp(f, (x,), (x,))])
def test_the_tracers_of_an_eager_derivative_hold_its_value(derive):
    seen = []
    derive(lambda x: seen.append((internals.is_eager_derivative(x), float(x.primal), hasattr(x, "tangent"))) or x)(ONE)
    assert seen == [(True, 1, True)]
    assert not internals.is_eager_derivative(jnp.ones(1))


@pytest.mark.medium
def test_jax_starts_with_its_first_array_and_not_with_an_audit():
    program = (
        "import jax, ruletest; from ruletest.backends.jax._internals import has_started\n"
        "with ruletest.audit(): pass\n"
        "print(has_started(), jax.numpy.ones(()), has_started())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["False", "1.0", "True"]


def test_a_debug_callback_has_one_effect():
    assert len(internals.callback_effects()) == 1


@pytest.mark.parametrize(("stated", "meant"), [(None, 2e-3), (0.5, 0.5), ({np.float32: 0.25}, 0.25)])
def test_the_tolerances_of_check_grads(stated, meant):
    assert internals.gradient_tolerance(stated, np.dtype("float32")) == meant


def test_an_equation_tells_whose_rule_it_calls_and_in_which_mode():
    reverse, both = jax.custom_vjp(lambda x: 2 * x), jax.custom_jvp(lambda x: 2 * x)
    reverse.defvjp(lambda x: (2 * x, None), lambda _, w: (2 * w,))
    both.defjvps(lambda t, y, x: 2 * t)
    calls = [equations(rule, ONE)[0] for rule in (reverse, both, jax.nn.relu)]
    assert [internals.has_reverse_rule_only(call) for call in calls] == [True, False, False]
    assert [internals.is_built_in(internals.function_of_rule(call)) for call in calls] == [False, False, True]


def test_one_equation_can_be_applied_alone_and_keeps_its_rule():
    rule = jax.custom_jvp(lambda x: 2 * x)
    rule.defjvps(lambda t, y, x: 5 * t)
    jaxpr = internals.program_parts(jax.make_jaxpr(lambda x: rule(jnp.sin(x)))(ONE))[0]
    assert jax.jvp(lambda x: internals.bind_alone(jaxpr, jaxpr.eqns[1], [x])[0], (ONE,), (ONE,)) == (2, 5)


def test_a_callback_and_a_bitcast_are_opaque():
    def f(x):
        return jax.lax.bitcast_convert_type(jax.pure_callback(np.sin, jax.ShapeDtypeStruct((), "float32"), x), "int32")

    assert {equation.primitive.name for equation in equations(f, ONE)} < internals.OPAQUE


@pytest.mark.parametrize("module", internals.PURE_TRACERS)
def test_the_modules_that_refuse_effects_exist(module):
    assert find_spec(module)


def test_a_tracer_is_local_only_to_its_own_program_and_the_derivatives_in_that():
    def outer(x):
        def inner(y):
            seen.append(internals.is_local(x))
            return y

        kept.append(x)
        return inner(x), jax.grad(inner)(x), jax.jit(inner)(x)

    seen, kept = [], []
    jax.make_jaxpr(outer)(ONE)
    assert [*seen, internals.is_local(kept[0])] == [True, True, False, False]


def test_a_stream_of_its_own_computes_as_any_other():
    with internals.own_stream():
        assert jnp.sin(ONE) == pytest.approx(np.sin(ONE))
