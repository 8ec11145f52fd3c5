"""The audit of a JAX program, whose calls have values only once they are compiled and run."""

from functools import partial

import numpy as np
import pytest

import ruletest

jax = pytest.importorskip("jax")
jnp = jax.numpy
X = np.linspace(0.5, 0.9, 3, dtype="float32")


def by_vjp(factor):
    @jax.custom_vjp
    def cube(x):
        return x**3

    cube.defvjp(lambda x: (x**3, x), lambda x, grad: (factor(x) * x**2 * grad,))
    return cube


def by_jvp(factor):
    @jax.custom_jvp
    def cube(x):
        return x**3

    cube.defjvp(lambda xs, tangents: (cube(*xs), factor(*xs) * xs[0] ** 2 * tangents[0]))
    return cube


def gradient(f):
    return jax.grad(lambda x: f(x).sum())


def scanned(f):
    return lambda x: jax.lax.scan(lambda y, _: (f(y), None), x, length=3)[0]


def only(found):
    [report] = found.reports.values()
    return report


WAYS = {
    "eager": lambda f: f,
    "grad": gradient,
    "jit": jax.jit,
    "jit of grad of scan": lambda f: jax.jit(gradient(scanned(f))),
    "grad of jit": lambda f: gradient(jax.jit(f)),
    "vmap": lambda f: lambda x: jax.jit(jax.vmap(gradient(f)))(jnp.stack([x, x])),
    "checkpoint": lambda f: gradient(jax.checkpoint(f)),
    "cond": lambda f: gradient(lambda x: jax.lax.cond(x[0] > 0, f, jnp.sin, x)),
    "while": lambda f: lambda x: jax.lax.while_loop(lambda y: y[0] > 0.1, f, x),
}


@pytest.mark.parametrize("make", [by_vjp, by_jvp])
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.slow
def test_a_wrong_rule_is_found_and_the_result_is_unchanged(make, way):
    program = WAYS[way](make(lambda x: 2))
    plain = program(jnp.asarray(X))  # This leaves a compiled program in JAX's cache, which must not hide the rule.
    with ruletest.audit(level="quick") as found:
        watched = program(jnp.asarray(X))
    assert np.array_equal(watched, plain)
    assert only(found).name == f"{__name__}.{make.__name__}.<locals>.cube"
    assert only(found).verdict == "fail"


@pytest.mark.parametrize("make", [by_vjp, by_jvp])
def test_a_right_rule_passes(make):
    with ruletest.audit() as found:
        jax.jit(gradient(scanned(make(lambda x: 3))))(X)
    assert found
    assert only(found).differentiated == ("x",)


def test_a_later_step_of_a_scan_is_checked():
    rule = by_vjp(lambda x: jnp.where(x < 0.4, 2, 3))
    with ruletest.audit(level="quick") as found:
        jax.jit(gradient(scanned(rule)))(X)
    assert only(found).verdict == "fail"


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (2, "fail")])
def test_keys_static_arguments_and_what_the_program_holds_constant(factor, verdict):
    def masked(scale, params, target, key):
        return scale * (params["w"] - target) * jax.random.bernoulli(key, 0.9, (3,))

    def backward(scale, key, grad):
        return {"w": factor * masked(scale, {"w": grad}, 0.0, key)}, None, None

    rule = jax.custom_vjp(masked, nondiff_argnums=(0,))
    rule.defvjp(lambda scale, *args: (masked(scale, *args), args[-1]), backward)
    with ruletest.audit(level="quick") as found:
        jax.jit(jax.grad(lambda w, t, key: rule(2.0, {"w": w}, t, key).sum()))(X, X / 2, jax.random.key(0))
    assert only(found).verdict == verdict


def test_a_closure_over_a_traced_value_is_no_leak_and_no_pass_while_jax_looks_for_leaks():
    def program(x, scale):
        rule = jax.custom_vjp(lambda x: scale * x)
        rule.defvjp(lambda x: (scale * x, None), lambda _, g: (scale * g,))
        return gradient(rule)(x)

    with ruletest.audit() as found, jax.checking_leaks():
        jax.jit(program)(X, 3.0)
    assert "Not checked: it closes over a traced value" in only(found).results[0].reason
    assert only(found).unverified
    assert not found


def test_the_engines_own_rules_are_left_out_and_no_callback_shows_or_stays_behind():
    program = jax.jit(lambda x: jax.nn.relu(by_vjp(lambda x: 3)(x)))
    with ruletest.audit(level="quick") as found:
        program(X)
        assert "callback" not in program.lower(X).as_text()
    assert only(found).name.endswith("cube")
    assert "callback" not in program.lower(X).as_text()


@pytest.mark.parametrize(("factor", "verdict"), [(3, "pass"), (2, "fail")])
def test_a_filtered_rule_of_equinox(factor, verdict):
    equinox = pytest.importorskip("equinox")

    @equinox.filter_custom_jvp
    def cube(x, act):
        return act(x) ** 3

    cube.def_jvp(lambda xs, tangents: (cube(*xs), factor * xs[0] ** 2 * tangents[0]))
    with ruletest.audit(level="quick") as found:
        equinox.filter_jit(gradient(lambda x: cube(x, jnp.abs)))(X)
    assert only(found).name.endswith("<locals>.cube")
    assert only(found).verdict == verdict


@pytest.mark.parametrize(("last", "verdict"), [(3, "pass"), (2, "fail")])
def test_every_lane_of_a_vmap_is_checked(last, verdict):
    rule = by_vjp(lambda x: jnp.where(x > 2, last, 3))
    with ruletest.audit(level="quick") as found:
        jax.jit(jax.vmap(gradient(rule), 1))(jnp.stack([X, X, X + 2], 1))
    assert only(found).verdict == verdict


def test_a_large_call_is_cut_down_inside_the_program():
    with ruletest.audit(level="quick", mebibytes=0.25) as found:
        jax.jit(gradient(by_vjp(lambda x: 2)))(jnp.ones((4000, 6)))
    assert only(found).failures[0].example == "at x=float32[128,6]"


def test_a_variable_is_read_as_it_was_when_the_rule_was_traced():
    factor = 2
    rule = by_vjp(lambda x: factor)
    with ruletest.audit(level="quick") as found:
        jax.jit(gradient(rule))(X)
        factor = 3
    assert only(found).verdict == "fail"
    assert factor == 3


def test_a_reduction_and_a_scatter_over_a_rule_still_run():
    add = jax.custom_jvp(lambda a, b: a + b)
    add.defjvps(lambda t, *_: t, lambda t, *_: t)
    with ruletest.audit(level="quick"):
        total = jax.lax.reduce(jnp.asarray(X), 0.0, lambda a, b: add(a, b), (0,))
        cubed = jnp.asarray(X).at[1].apply(by_jvp(lambda x: 3))
    assert np.allclose([total, cubed[1]], [X.sum(), X[1] ** 3])


def test_a_program_compiled_ahead_of_time_is_the_same_and_is_still_watched():
    from jax.experimental.serialize_executable import serialize

    program = jax.jit(gradient(by_vjp(lambda x: 2)))
    plain = program.lower(X).as_text()
    with ruletest.audit(level="quick") as found:
        lowered = program.lower(X)
        assert lowered.as_text() == plain
        compiled = lowered.compile()
        assert serialize(compiled)
        compiled(X)
    assert only(found).verdict == "fail"


@pytest.mark.parametrize("way", ["eager", "jit"])
def test_a_rule_under_shard_map(way):
    mesh, rows = jax.sharding.Mesh(jax.devices()[:1], "rows"), jax.sharding.PartitionSpec("rows")
    sharded = gradient(jax.shard_map(by_vjp(lambda x: 2), mesh=mesh, in_specs=rows, out_specs=rows))
    with ruletest.audit(level="quick") as found:
        (jax.jit(sharded) if way == "jit" else sharded)(jnp.asarray(X))
    assert only(found).verdict == "fail"


@pytest.mark.parametrize(("factor", "verdict"), [(3, "pass"), (2, "fail")])
@pytest.mark.parametrize("form", ["custom_gradient", "linen", "nnx"])
def test_the_other_forms_of_a_custom_vjp(form, factor, verdict):
    if form == "custom_gradient":

        @jax.custom_gradient
        def cube(x):
            return x**3, lambda g: factor * g * x**2

    elif form == "nnx":

        @pytest.importorskip("flax.nnx").custom_vjp
        def cube(x):
            return x**3

        cube.defvjp(lambda x: (x**3, x), lambda x, g: (factor * jax.tree.leaves(g)[-1] * x**2,))
    else:
        nn = pytest.importorskip("flax.linen")

        class Model(nn.Module):
            @nn.compact
            def __call__(self, x):
                def cube(module, x):
                    return x**3

                def backward(pullback, g):
                    return pullback(g * factor / 3)

                return nn.custom_vjp(cube, lambda module, x: nn.vjp(cube, module, x), backward)(self, x)

        cube = lambda x: Model().apply({}, x)  # noqa: E731
    with ruletest.audit(level="quick") as found:
        jax.jit(gradient(cube))(X)
    assert only(found).name.endswith("<locals>.cube")
    assert only(found).verdict == verdict


@pytest.mark.parametrize(("symbolic", "verdict"), [(True, "pass"), (False, "fail")])
def test_a_result_is_left_out_only_if_the_rule_declares_it_without_a_derivative(symbolic, verdict):
    solve = jax.custom_jvp(lambda x: (2 * x, x**2))

    @partial(solve.defjvp, symbolic_zeros=True)
    def _(xs, tangents):
        y, statistic = solve(*xs)
        zero = jax.custom_derivatives.zero_from_primal(statistic, symbolic_zeros=symbolic)
        return (y, statistic), (2 * tangents[0], zero)

    with ruletest.audit(level="quick") as found:
        jax.jit(gradient(lambda x: solve(x)[0]))(X)
    assert only(found).verdict == verdict


@pytest.mark.parametrize(("error", "verdict"), [(1, "pass"), (2, "fail")])
def test_a_rule_that_closes_over_traced_values_is_checked_at_those(error, verdict):
    def program(x, three, unused):
        weights = {"pair": (three, unused)}
        return gradient(by_vjp(lambda _: error * weights["pair"][0]))(x)

    with ruletest.audit(level="quick") as found:
        jax.jit(program)(X, 3.0, X)
    assert only(found).verdict == verdict


def test_a_rule_that_is_differentiated_only_in_an_exported_program_is_unverified():
    from jax import export

    with ruletest.audit(level="quick") as found:
        export.export(jax.jit(gradient(by_vjp(lambda x: 3))))(X).call(X)
    assert only(found).unverified


@pytest.mark.parametrize("check_vma", [True, False])
def test_a_backward_that_communicates_is_verified_only_where_jax_tracks_what_varies(check_vma):
    mesh, rows = jax.sharding.Mesh(jax.devices()[:1], "rows"), jax.sharding.PartitionSpec("rows")
    rule = by_vjp(lambda x: 3 + 0 * jax.lax.psum(x, "rows"))
    with ruletest.audit(level="quick") as found:
        jax.jit(gradient(jax.shard_map(rule, mesh=mesh, in_specs=rows, out_specs=rows, check_vma=check_vma)))(X)
    assert only(found).verdict == ("pass" if check_vma else "inconclusive")
    assert ("means nothing alone" in " ".join(str(found).split())) is not check_vma
