"""JAX rules that are wrong at the given arguments."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from scipy import special

from ._jax import integers, normal, on_host, uniform
from ._labels import wrong


@wrong
def layer_norm_drops_variance_term():
    """The backward rule treats the variance as a constant."""

    def fwd(x, gain):
        inv = lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)
        unit = (x - x.mean(-1, keepdims=True)) * inv
        return unit * gain, (unit, inv, gain)

    def bwd(saved, g):
        unit, inv, gain = saved
        h = g * gain
        return inv * (h - h.mean(-1, keepdims=True)), (g * unit).sum(0)

    fn = jax.custom_vjp(lambda x, gain: fwd(x, gain)[0])
    fn.defvjp(fwd, bwd)
    return fn, (normal(1, 4, 8), uniform(2, 0.5, 1.5, 8))


@wrong
def solve_forgets_transpose():
    """The adjoint system is solved with A where it needs the transpose of A."""

    def fwd(a, b):
        x = jnp.linalg.solve(a, b)
        return x, (a, x)

    def bwd(saved, g):
        a, x = saved
        adjoint = jnp.linalg.solve(a, g)
        return -jnp.outer(adjoint, x), adjoint

    fn = jax.custom_vjp(lambda a, b: jnp.linalg.solve(a, b))
    fn.defvjp(fwd, bwd)
    return fn, (normal(3, 5, 5) + 5 * jnp.eye(5), normal(4, 5))


@wrong
def embedding_overwrites_repeats():
    """Rows looked up more than once keep one cotangent instead of the sum."""

    def bwd(saved, g):
        table, ids = saved
        return jnp.zeros_like(table).at[ids].set(g), None

    fn = jax.custom_vjp(lambda table, ids: table[ids])
    fn.defvjp(lambda table, ids: (table[ids], (table, ids)), bwd)
    return fn, (normal(5, 7, 3), jnp.array([4, 0, 2, 4, 6, 0]))


@wrong
def bessel_k0_sign():
    """The derivative of K0 is taken as +K1, by analogy with I0; it is -K1."""
    fn = jax.custom_jvp(lambda x: on_host(special.k0, x, x))
    fn.defjvps(lambda t, y, x: t * on_host(special.k1, x, x))
    return fn, (uniform(6, 0.5, 3, 6),)


@wrong
def rbf_kernel_misses_factor():
    """The length scale's tangent lacks the 2 from differentiating its square."""

    @jax.custom_jvp
    def fn(x, length):
        return jnp.exp(-(((x[:, None] - x) / length) ** 2))

    fn.defjvps(
        lambda t, k, x, length: -2 * k * (x[:, None] - x) * (t[:, None] - t) / length**2,
        lambda t, k, x, length: k * (x[:, None] - x) ** 2 * t / length**3,
    )
    return fn, (normal(7, 5), jnp.array(1.3))


@wrong
def gelu_rounded_constant():
    """1/sqrt(2 pi) is typed as 0.39894, which moves the derivative by about 1e-6."""

    def cdf(x):
        return 0.5 * (1 + lax.erf(x / 2**0.5))

    fn = jax.custom_jvp(lambda x: x * cdf(x))
    fn.defjvps(lambda t, y, x: t * (cdf(x) + 0.39894 * x * jnp.exp(-(x**2) / 2)))
    return fn, (normal(8, 12),)


@wrong
def blocked_silu_skips_tail():
    """The backward pass covers whole blocks of 128, so one entry of 32769 gets no gradient."""

    def bwd(x, g):
        s = jax.nn.sigmoid(x)
        covered = jnp.arange(x.size) < x.size // 128 * 128
        return (jnp.where(covered, g * s * (1 + x * (1 - s)), 0),)

    fn = jax.custom_vjp(lambda x: x * jax.nn.sigmoid(x))
    fn.defvjp(lambda x: (fn(x), x), bwd)
    return fn, (uniform(9, 0, 2, 32769),)


@wrong
def softplus_flushes_tail():
    """The slope is set to zero below -15, where both value and slope are about 1e-8."""
    fn = jax.custom_jvp(lambda x: jnp.log1p(jnp.exp(x)))
    fn.defjvps(lambda t, y, x: t * jnp.where(x < -15, 0, jax.nn.sigmoid(x)))
    return fn, (uniform(10, -19, -17.5, 8),)


@wrong
def stiff_spring_hides_torsion():
    """The angles' gradient, of order 1, is half what it should be beside one of order 1e7."""

    @jax.custom_vjp
    def fn(stretch, angle):
        return 0.5e7 * jnp.sum(stretch**2) + jnp.sum(1 - jnp.cos(2 * angle))

    def bwd(saved, g):
        stretch, angle = saved
        return g * 1e7 * stretch, g * jnp.sin(2 * angle)

    fn.defvjp(lambda *args: (fn(*args), args), bwd)
    return fn, (normal(11, 6), normal(12, 4))


@wrong
def float32_rms_norm_stale_eps():
    """The backward rule uses eps 1e-2 and the forward 1e-6: about 0.5%, far above rounding."""

    def bwd(x, g):
        inv = lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-2)
        return (inv * g - x * inv**3 * (g * x).mean(-1, keepdims=True),)

    fn = jax.custom_vjp(lambda x: x * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6))
    fn.defvjp(lambda x: (fn(x), x), bwd)
    return fn, (normal(13, 3, 16, dtype="float32"),)


@wrong
def bfloat16_softmax_temperature():
    """The backward rule omits the inverse temperature of 1.5."""
    fn = jax.custom_vjp(lambda x: jax.nn.softmax(1.5 * x))
    fn.defvjp(
        lambda x: (fn(x),) * 2,
        lambda p, g: (p * (g - (p * g).sum(-1, keepdims=True)),),
    )
    return fn, (normal(14, 4, 6, dtype="bfloat16"),)


@wrong
def float32_only_scan():
    """The carry is fixed to float32, and the reverse scan decays once too often: 3% off."""

    def scan(step, reverse=False):
        def body(h, x):
            return (step(h, x),) * 2

        return lambda xs: lax.scan(body, jnp.zeros(xs.shape[1:], "float32"), xs, reverse=reverse)[1]

    fn, backwards = jax.custom_vjp(scan(lambda h, x: 0.97 * h + x)), scan(lambda h, g: 0.97 * (h + g), reverse=True)
    fn.defvjp(lambda xs: (fn(xs), None), lambda _, gs: (backwards(gs),))
    return fn, (normal(15, 10, 3, dtype="float32"),)


@wrong
def matmul_conjugate_transpose():
    """Cotangents go through conjugate transposes as in PyTorch; JAX wants plain transposes."""
    fn = jax.custom_vjp(lambda a, b: a @ b)
    fn.defvjp(
        lambda a, b: (a @ b, (a, b)),
        lambda saved, g: (g @ saved[1].conj().T, saved[0].conj().T @ g),
    )
    return fn, (normal(16, 3, 4) + 1j * normal(17, 3, 4), normal(18, 4, 2) + 1j * normal(19, 4, 2))


@wrong
def logsumexp_loses_shift():
    """The tangent is right, but the rule's primal never gets the maximum added back."""
    fn = jax.custom_jvp(lambda x: jax.nn.logsumexp(x, -1))

    @fn.defjvp
    def rule(primals, tangents):
        (x,), (t,) = primals, tangents
        e = jnp.exp(x - x.max(-1, keepdims=True))
        return jnp.log(e.sum(-1)), (e * t).sum(-1) / e.sum(-1)

    return fn, (normal(20, 3, 7),)


def linear_primitive(name, impl):
    """A primitive that keeps its operand's shape and dtype, evaluated and lowered by impl."""
    p = Primitive(name)
    p.def_impl(impl)
    p.def_abstract_eval(lambda x, **params: jax.core.ShapedArray(x.shape, x.dtype))
    mlir.register_lowering(p, mlir.lower_fun(impl, multiple_results=False))
    return p


@wrong
def prefix_sum_over_batch():
    """The batching rule does not shift the axis, so the sum runs across the batch."""
    p = linear_primitive("prefix_sum", lambda x, *, back: lax.cumsum(x, 0, reverse=back))
    ad.deflinear2(p, lambda g, x, *, back: [p.bind(g, back=not back)])
    batching.primitive_batchers[p] = lambda xs, dims, *, back: (p.bind(*xs, back=back), dims[0])
    return lambda x: p.bind(x, back=False), (normal(21, 6),)


@wrong
def log_softmax_pooled():
    """The backward kernel's custom_vmap rule sums the cotangents of the whole batch."""

    @custom_vmap
    def kernel(y, g):
        return g - jnp.exp(y) * g.sum()

    @kernel.def_vmap
    def batched(size, is_batched, y, g):
        return g - jnp.exp(y) * g.sum(), True

    fn = jax.custom_vjp(lambda x: x - jax.nn.logsumexp(x))
    fn.defvjp(lambda x: (fn(x),) * 2, lambda y, g: (kernel(y, g),))
    return fn, (normal(22, 5),)


@wrong
def swiglu_detached_gate():
    """The saved sigmoid is detached, so the backward pass has the wrong derivative."""

    def fwd(x, up):
        s = jax.nn.sigmoid(x)
        return x * s * up, (x, up, lax.stop_gradient(s))

    def bwd(saved, g):
        x, up, s = saved
        return g * up * s * (1 + x * (1 - s)), g * x * s

    fn = jax.custom_vjp(lambda x, up: x * jax.nn.sigmoid(x) * up)
    fn.defvjp(fwd, bwd)
    return fn, (normal(23, 7), normal(24, 7))


@wrong
def log_gamma_order():
    """Digamma, used by the rule, is itself given polygamma(2) as derivative, not polygamma(1)."""
    digamma = jax.custom_jvp(lambda x: on_host(special.digamma, x, x))
    tetragamma = partial(special.polygamma, 2)
    digamma.defjvps(lambda t, y, x: t * on_host(tetragamma, x, x))
    fn = jax.custom_jvp(lambda x: on_host(special.gammaln, x, x))
    fn.defjvps(lambda t, y, x: t * digamma(x))
    return fn, (uniform(25, 0.7, 4, 5),)


def rope(x):
    tokens, half = x.shape[-2], x.shape[-1] // 2
    angle = (jnp.arange(tokens)[:, None] * 100.0 ** (-jnp.arange(half) / half)).astype(x.dtype)
    a, b, cos, sin = x[..., :half], x[..., half:], jnp.cos(angle), jnp.sin(angle)
    return jnp.concatenate([a * cos - b * sin, a * sin + b * cos], -1)


@wrong
def rope_self_adjoint():
    """The transpose rule rotates forwards again instead of backwards."""
    p = linear_primitive("rope", rope)
    ad.deflinear2(p, lambda g, x: [p.bind(g)])
    batching.primitive_batchers[p] = lambda xs, dims: (p.bind(jnp.moveaxis(*xs, *dims, 0)), 0)
    return lambda x: p.bind(x), (normal(26, 5, 6),)


@wrong
def gather_dirty_workspace():
    """The host scatter adds into a workspace that is never cleared: only its first use is right."""
    workspace = np.zeros(6)

    def scatter(ids, g):
        np.add.at(workspace, ids, g)
        return workspace.copy()

    fn = jax.custom_vjp(lambda x, ids: x[ids])
    fn.defvjp(
        lambda x, ids: (x[ids], (x, ids)),
        lambda saved, g: (on_host(scatter, *saved, g), None),
    )
    return fn, (normal(27, 6), integers(28, 6, 9))


@wrong
def dict_filled_in_written_order():
    """Gradients are unflattened as (weight, bias), but dict leaves are sorted by key."""

    def bwd(saved, g):
        params, x = saved
        grads = jax.tree.structure(params).unflatten([(g * x).sum(0), g.sum(0)])
        return grads, g * params["weight"]

    fn = jax.custom_vjp(lambda params, x: x * params["weight"] + params["bias"])
    fn.defvjp(lambda *args: (fn(*args), args), bwd)
    return fn, ({"weight": normal(29, 4), "bias": normal(30, 4)}, normal(31, 3, 4))


@wrong
def sinc_where_trap():
    """The tangent passes through the unselected 0/0 branch, so reverse mode gives NaN at 0."""
    fn = jax.custom_jvp(lambda x: jnp.where(x == 0, 1, jnp.sin(x) / x))
    fn.defjvps(lambda t, y, x: jnp.where(x == 0, 0, t * (jnp.cos(x) - y) / x))
    return fn, (jnp.array([-1.7, -0.4, 0.0, 0.9, 2.3]),)


@wrong
def cross_entropy_ignores_cotangent():
    """The backward rule assumes it is the final loss and never multiplies by the cotangent."""

    @jax.custom_vjp
    def fn(logits, labels):
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()

    def bwd(saved, g):
        logits, labels = saved
        target = jax.nn.one_hot(labels, logits.shape[1], dtype=logits.dtype)
        return (jax.nn.softmax(logits) - target) / len(labels), None

    fn.defvjp(lambda *args: (fn(*args), args), bwd)
    return fn, (normal(32, 4, 5), integers(33, 5, 4))


@wrong
def tanh_clips():
    """The cotangent is clipped to [-10, 10], so the rule is right only for small ones."""
    fn = jax.custom_vjp(lambda x: jnp.tanh(x))
    fn.defvjp(lambda x: (jnp.tanh(x),) * 2, lambda y, g: (jnp.clip(g, -10, 10) * (1 - y * y),))
    return fn, (normal(34, 9),)


@wrong
def log1p_ratio_guard():
    """Within 1e-9 of 0 the slope of log1p(x)/x is the constant -1/2, so its curvature is 0, not 2/3."""

    def unless_tiny(x, limit, f):
        tiny = jnp.abs(x) < 1e-9
        return jnp.where(tiny, limit, f(jnp.where(tiny, 1, x)))

    fn = jax.custom_jvp(lambda x: unless_tiny(x, 1, lambda x: jnp.log1p(x) / x))
    fn.defjvps(lambda t, y, x: t * unless_tiny(x, -0.5, lambda x: (1 / (1 + x) - y) / x))
    return fn, (jnp.array([0.4, -0.2, 0.0]),)
