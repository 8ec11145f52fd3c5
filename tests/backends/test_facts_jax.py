"""The behaviour of JAX that the backend relies on. A failure here after an upgrade says what to look at."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ruletest import Unsupported
from ruletest._backend.registry import load

jax = pytest.importorskip("jax")
jnp = jax.numpy


@pytest.fixture
def x():
    return jnp.array([0.3, -1.2, 0.7, 2.1])


def reverse_only(x):
    f = jax.custom_vjp(lambda x: 2 * x)
    f.defvjp(lambda x: (2 * x, None), lambda _, g: (2 * g,))
    return f(x)


def looped(x):
    return jax.lax.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, 2 * s[1]), (0, x))[1]


def called_back(x):
    return jax.pure_callback(np.sin, jax.ShapeDtypeStruct(x.shape, x.dtype), x)


def nonlinear(x):
    f = jax.custom_jvp(lambda x: 2 * x)
    f.defjvps(lambda t, y, x: jnp.sin(t))
    return f(x)


@pytest.mark.parametrize(
    ("fn", "mode", "kind"),
    [
        (reverse_only, "forward", TypeError),
        (looped, "reverse", ValueError),
        (called_back, "forward", ValueError),
        (called_back, "reverse", ValueError),
        (nonlinear, "reverse", NotImplementedError),
    ],
)
def test_each_way_of_saying_not_offered_is_recognised(x, fn, mode, kind):
    backend = load("jax")
    with pytest.raises(Unsupported) as raised:
        if mode == "forward":
            backend.jvp(lambda xs: [fn(*xs)], [x], [x])
        else:
            backend.vjp(lambda xs: [fn(*xs)], [x])[1]([x])
    assert type(raised.value.__cause__) is kind


def test_an_ordinary_error_is_not_taken_for_a_refusal(x):
    with pytest.raises(TypeError, match="incompatible shapes"):
        load("jax").vjp(lambda xs: [xs[0] + xs[0][:2]], [x])


@pytest.mark.parametrize("chunked", [False, True])
def test_forward_mode_is_not_offered_by_a_custom_vjp_in_a_shard_map_outside_jit(x, chunked):
    mesh, rows = jax.sharding.Mesh(jax.devices()[:1], "rows"), jax.sharding.PartitionSpec("rows")
    sharded = jax.shard_map(reverse_only, mesh=mesh, in_specs=rows, out_specs=rows)
    with pytest.raises(Unsupported, match="custom_vjp"):
        load("jax").jvp(lambda xs: [sharded(xs[0])], [x], [x[None] if chunked else x], chunked=chunked)


def test_a_rule_that_hashes_a_list_has_crashed(x):
    rule = jax.custom_jvp(lambda x: x)
    rule.defjvp(lambda primals, tangents: {primals[0].tolist(): tangents})
    with pytest.raises(TypeError, match="unhashable"):
        load("jax").jvp(lambda xs: [rule(xs[0])], [x], [x])


def test_a_custom_jvp_around_a_custom_vjp_silently_ignores_the_vjp():
    inner = jax.custom_vjp(lambda x: 2 * x)
    inner.defvjp(lambda x: (2 * x, None), lambda _, g: (7 * g,))
    outer = jax.custom_jvp(lambda x: inner(x))
    outer.defjvps(lambda t, y, x: 3 * t)
    assert jax.grad(outer)(1.0) == 3


def test_complex_gradients_are_conjugated_at_the_border():
    def squared_modulus(z):
        return (z * z.conj()).real

    backend, z = load("jax"), jnp.asarray(1 + 1j)
    assert jax.grad(squared_modulus)(z) == 2 - 2j
    assert backend.vjp(lambda zs: [squared_modulus(*zs)], [z])[1]([jnp.ones(())]) == [2 + 2j]
    assert backend.vjp(lambda zs: [(1 + 2j) * zs[0]], [z])[1]([z]) == [(1 - 2j) * (1 + 1j)]


def test_integers_have_float0_tangents_which_the_backend_hides(x):
    tangent = jax.jvp(jnp.argmax, (x,), (x,))[1]
    assert tangent.dtype == jax.dtypes.float0
    with pytest.raises(TypeError):
        tangent + tangent
    backend, xs = load("jax"), [x, jnp.arange(4)]
    assert backend.jvp(list, xs, [x, None])[1][1] is None
    assert backend.vjp(list, xs)[1]([x, None])[1] is None


def test_x64_is_a_thread_local_context():
    def default_dtype():
        return jax.dtypes.canonicalize_dtype(float)

    with load("jax").session(wide=True), ThreadPoolExecutor(1) as pool:
        assert (default_dtype(), pool.submit(default_dtype).result()) == (np.float64, np.float32)
    assert default_dtype() == np.float32


def test_a_closed_over_float32_constant_stays_rounded():
    tenth = jnp.asarray(0.1)
    with load("jax").promotion():
        assert jnp.ones((), "float64") * tenth == float(np.float32(0.1)) != 0.1


def test_an_array_that_a_jit_captured_in_32_bits_enters_as_float64_through_the_backend(x):
    host = np.array([0.1, 0.2, 0.3, 0.4])
    captures = jax.jit(lambda x: x * host)
    captures(x)
    with load("jax").promotion():
        assert jnp.asarray(host).dtype == np.float32
        assert (np.asarray(load("jax").from_host(host, "float64")) == host).all()


def test_subnormals_flush_to_zero(x):
    assert not (x * 1e-20 * 1e-20).any()


def test_bfloat16_and_keys_reach_the_host():
    backend, narrow = load("jax"), jnp.asarray([0.1, 3e38], "bfloat16")
    assert backend.to_host(narrow).dtype == np.float32
    assert (backend.from_host(backend.to_host(narrow), "bfloat16") == narrow).all()
    assert backend.to_host(jax.random.key(5)).tolist() == [0, 5]


def test_a_primitive_that_runs_an_eager_operation_while_it_is_lowered():
    """lineax does so. It needs each program to be lowered in an MLIR context of its own."""
    from jax.extend.core import Primitive
    from jax.interpreters import mlir

    def double(x):
        with jax.ensure_compile_time_eval():
            two = jnp.ones(37).sum() / 37 * 2  # No other test has this shape, so nothing is compiled yet.
        return two * x

    primitive = Primitive("double")
    primitive.def_abstract_eval(lambda x: x)
    mlir.register_lowering(primitive, mlir.lower_fun(double, multiple_results=False))
    with load("jax").session(wide=False):
        assert jax.jit(primitive.bind)(jnp.ones(2)).tolist() == [2, 2]


@pytest.mark.skipif(not hasattr(jax.sharding, "use_abstract_mesh"), reason="this release cannot set an empty mesh")
def test_in_a_session_an_operation_is_compiled_once_whether_or_not_a_rule_runs_it(x):
    backend, traces = load("jax"), []

    @jax.jit
    def doubled(x):
        traces.append(x)
        return 2 * x

    f = jax.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, None), lambda _, g: (doubled(g),))
    with backend.session(wide=False):
        doubled(x)
        backend.vjp(lambda xs: [f(*xs)], [x])[1]([x])
    assert len(traces) == 1
