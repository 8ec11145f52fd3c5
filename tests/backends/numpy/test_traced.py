"""Every traced operation against central differences: both modes, chunks, and second order."""

import copy
import pickle
import zlib

import numpy as np
import pytest
import scipy.linalg
import scipy.special

from ruletest import Unsupported
from ruletest._backend.registry import load
from ruletest.backends.numpy._traced import elementwise, special
from ruletest.backends.numpy._traced.namespace import OPERATIONS

backend = load("numpy")
xp = backend.xp
INDEX = np.array([2, 0, 2])
SHIFT = 3 * np.eye(3)
V, M, S, B = (3,), (2, 3), (3, 3), (2, 3, 3)

# name: (function, shapes...). Entries lie between 0.2 and 0.8.
ANY_DTYPE = {
    "arithmetic": (lambda a, b: (2 - a) * b / (+b + 1) - 1 / a + (-b), M, V),
    "pow": (lambda a, b: a**b + 2**a + a**3 + a**0, M, V),
    "parts": (lambda a: abs(a) * xp.conj(a) + a.real * a.imag + xp.sign(a) * xp.angle(a), V),
    "where": (lambda a, b: xp.where(INDEX > 0, a * a, b) * xp.where(INDEX > 0, 1.0, b), M, ()),
    "astype": (lambda a: xp.astype(a * a, xp.complex128) * 1j, V),
    "asarray": (lambda a: xp.asarray([[a[0], 1.0], [a[1] * a[2], a[0]]]) * xp.full((2,), a[1]), V),
    "full_like": (lambda a: xp.full_like(a, a[0]) * a * xp.full_like(a, 2.0) + xp.ones_like(a), V),
    "reshape": (lambda a: xp.squeeze(xp.expand_dims(a.reshape(3, -1).T, axis=1), axis=1).flatten() ** 2, M),
    "permute": (lambda a: xp.moveaxis(xp.permute_dims(a, (2, 0, 1)), 0, 1).mT.transpose(1, 2, 0) ** 2, (2, 3, 4)),
    "broadcast": (lambda a, b: xp.broadcast_to(a, B) * xp.broadcast_arrays(a, b)[1], (3, 1), V),
    "index": (
        lambda a: a[0, ::-1] * a[1, INDEX] * a[..., None, 0][0] * a[:, 1:, 0][INDEX > 0].sum(),
        (3,) * 3,
    ),
    "split index": (lambda a: a[INDEX, :, INDEX] ** 2, (3, 2, 3)),
    "gathers": (lambda a: xp.take(xp.roll(xp.flip(xp.tile(a, (2, 1))), 1), INDEX, axis=1).repeat(2, 0) ** 2, M),
    "take_along_axis": (lambda a: xp.take_along_axis(a, INDEX[None], axis=1) ** 2, M),
    "concat": (lambda a, b: xp.concat([a, np.ones(M), b[None]]) ** 2 * xp.concat([a, b], axis=None)[0], M, V),
    "stack": (lambda a: xp.stack([*xp.unstack(a), np.ones(3)], axis=1) ** 2, M),
    "triangles": (lambda a: xp.tril(a, k=-1) * a + xp.triu(a, k=1) + np.diag(np.diag(a[0])), B),
    "diff": (lambda a, b: xp.diff(a, n=2, prepend=b) ** 2, M, (2, 1)),
    "pad": (lambda a: xp.pad(a, [(1, 0), (2, 1)], value=2) ** 2, M),
    "scatter": (lambda a, b: xp.scatter_add(a, INDEX, b, axis=1) ** 2 * xp.diag_embed(b)[:2], M, V),
    "sum": (lambda a: xp.sum(a * a, axis=(0, 2)) * xp.mean(a) * a.sum(1, keepdims=True), B),
    "prod": (lambda a: xp.prod(a, axis=(0, 2), keepdims=True) * xp.prod(a[0, 0]) * xp.prod(a[:0]), B),
    "running": (lambda a: xp.cumulative_prod(a, axis=1, include_initial=True) * xp.cumulative_sum(a[0]).sum(), (2, 5)),
    "matmul": (lambda a, b, v: (a @ b @ v) * (v @ b) * (v @ v), S, B, V),
    "tensordot": (lambda a, b: xp.tensordot(a, b, axes=([0, 1], [0, 2])) * np.dot(a[0], b[0]), M, B),
    "vecdot": (lambda a, b: xp.vecdot(a, b) * np.vdot(b, b) * xp.linalg.outer(b, a[0])[0, :2], M, V),
    "einsum": (lambda a, b: xp.einsum("...ii,...ij->j...", a, b) * xp.einsum("ij,j", b, a[0, 0])[:, None], B, S),
    "cross": (lambda a, b: xp.linalg.cross(a, b), M, V),
    "trace": (lambda a: xp.linalg.trace(a @ a) * xp.linalg.diagonal(a, offset=1)[0], B),
    "norms": (lambda a: xp.linalg.vector_norm(a, axis=0, ord=3) * xp.linalg.matrix_norm(a) * np.linalg.norm(a), M),
    "solve": (lambda a, b, v: xp.linalg.solve(a + SHIFT, b) * xp.linalg.solve(b + SHIFT, v)[..., None], S, B, V),
    "triangular": (lambda a, b: xp.linalg.solve_triangular(a, b, lower=True, unit_diagonal=True), S, V),
    "inv": (lambda a: xp.linalg.matrix_power(a + SHIFT, -3) * 30, S),
    "det": (lambda a: xp.linalg.det(a) * np.prod(xp.linalg.slogdet(a + SHIFT).logabsdet), B),
    "slogdet sign": (lambda a: xp.linalg.slogdet(a + SHIFT).sign * a, S),
    "cholesky": (
        lambda a: xp.linalg.cholesky(a @ xp.conj(a.mT) + SHIFT, upper=True) * xp.linalg.cholesky(a + SHIFT),
        B,
    ),
    "fft": (lambda a: xp.fft.ifft(xp.fft.fft(a, n=4, norm="ortho") ** 2, axis=0) * xp.fft.fftn(a)[0, 1], M),
    "irfft": (lambda a: xp.fft.irfft(a * a + 0j, n=5) * xp.fft.irfft(a + 0j)[0, 1], M),
}
REAL = {
    "extremes": (lambda a: xp.max(a, axis=0) * xp.min(a) * xp.linalg.vector_norm(a, ord=np.inf), M),
    "running extremes": (lambda a: xp.cumulative_max(a) * xp.cumulative_min(a, axis=0) * xp.cumulative_logsumexp(a), M),
    "clip": (lambda a, b: xp.clip(a, min=0.4, max=b + 0.3) ** 2, M, V),
    "sort": (lambda a: xp.sort(a, descending=True) ** 2 * np.sort(a, 0), M),
    "moments": (lambda a: xp.std(a, axis=1, correction=1) * a.var(), M),
    "softmax": (lambda a: xp.special.softmax(a, axis=1) * xp.special.logsumexp(a), M),
    "rfft": (lambda a: xp.fft.rfft(a * a, n=5), M),
    "acosh": (lambda a: xp.acosh(a + 1), V),
    "cbrt": (xp.cbrt, V),
    "polygamma": (lambda a: xp.special.polygamma(2, a) * xp.special.zeta(2.5, a), V),
    "scipy": (lambda a: scipy.special.erf(a) * scipy.special.psi(a), V),
}
ANY_DTYPE |= {name: (getattr(xp, name), V) for name in elementwise.UNARY.keys() - REAL.keys()}
REAL |= {name: (getattr(xp, name), M, V) for name in elementwise.BINARY}
for _name, _partials in special.PARTIALS.items():
    if _name not in ("polygamma", "zeta"):
        _function = getattr(xp.special, _name)
        REAL[_name] = (_function, *[V] * len(_partials)) if _partials[0] else (lambda x, f=_function: f(1.5, x), V)

CASES = [(name, dtype) for name in sorted(ANY_DTYPE) for dtype in (float, complex)]
CASES += [(name, float) for name in sorted(REAL)]
STEP = 1e-6


def draw(rng, shape, dtype):
    values = rng.uniform(0.2, 0.8, shape) + (1j * rng.uniform(0.2, 0.8, shape) if dtype is complex else 0)
    return np.asarray(values)


def like(rng, arrays, lanes=()):
    return [draw(rng, lanes + a.shape, complex if a.dtype.kind == "c" else float) for a in arrays]


def inner(left, right):
    return sum(np.sum(np.real(np.conj(u) * v)) for u, v in zip(left, right, strict=True) if u is not None)


def dense(tangents, arrays, lanes=()):
    return [np.zeros(lanes + a.shape, a.dtype) if t is None else t for t, a in zip(tangents, arrays, strict=True)]


def assert_first_order(f, xs, rng):
    ys = f(xs)
    vs, ws = like(rng, xs, (3,)), like(rng, ys, (3,))
    values, pushed = backend.jvp(f, xs, vs, chunked=True)
    pullback = backend.vjp(f, xs)[1]
    pushed, pulled = dense(pushed, ys, (3,)), dense(pullback(ws, chunked=True), xs, (3,))
    v, w = [t[1, ...] for t in vs], [t[1, ...] for t in ws]
    above, below = (f([np.asarray(x + step * t) for x, t in zip(xs, v, strict=True)]) for step in (STEP, -STEP))
    single = dense(backend.jvp(f, xs, v)[1], ys)
    for i, y in enumerate(ys):
        np.testing.assert_allclose(values[i], y, rtol=1e-12, atol=1e-13, strict=True)
        np.testing.assert_allclose(single[i], (above[i] - below[i]) / (2 * STEP), rtol=1e-6, atol=1e-7, strict=True)
        np.testing.assert_allclose(pushed[i][1], single[i], rtol=1e-11, atol=1e-12, strict=True)
    gradients = dense(pullback(w), xs)
    assert inner(gradients, v) == pytest.approx(inner(single, w), rel=1e-10, abs=1e-12)
    for x, many, one in zip(xs, pulled, gradients, strict=True):
        assert (one.shape, one.dtype) == (x.shape, x.dtype)
        np.testing.assert_allclose(many[1], one, rtol=1e-11, atol=1e-12, strict=True)


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_first_and_second_derivatives(name, dtype):
    function, *shapes = ANY_DTYPE.get(name) or REAL[name]
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    xs = [draw(rng, shape, dtype) for shape in shapes]

    def f(xs):
        return [function(*xs)]

    vs, ws = like(rng, xs, (2,)), like(rng, f(xs), (2,))
    assert_first_order(f, xs, rng)
    assert_first_order(lambda xs: dense(backend.vjp(f, xs)[1](ws, chunked=True), xs), xs, rng)
    assert_first_order(lambda xs: dense(backend.jvp(f, xs, vs, chunked=True)[1], ws), xs, rng)


def gradient(f, x):
    (y,), pullback = backend.vjp(lambda xs: [f(xs[0])], [x])
    return pullback([np.ones_like(y)])[0]


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (xp.prod, [0.0, 2.0, 3.0], [6, 0, 0]),
        (xp.cumulative_prod, [2.0, 0.0, 3.0], [1, 8, 0]),
        (lambda x: x ** np.array([0.0, 1.0, 2.0]), [0.0, 0.0, 0.0], [0, 1, 0]),
        (lambda x: 0.0**x, [2.0], [0]),
        (xp.linalg.det, [[1.0, 2.0], [2.0, 4.0]], [[4, -2], [-2, 1]]),
        (xp.tanh, [30.0, -1000.0], [4 * np.exp(-60), 0]),
        (xp.max, [1.0, 1.0, 0.0], [0.5, 0.5, 0]),
        (lambda x: x * xp.stop_gradient(x) + xp.floor(x), [2.5], [2.5]),
    ],
)
def test_special_points(f, x, expected):
    np.testing.assert_allclose(gradient(f, np.array(x)), expected, rtol=1e-14)


def test_a_narrow_dtype_is_kept():
    def f(x):
        return xp.sum(xp.maximum(x, 0.5) * 2**x * np.float64(2))

    assert gradient(f, np.ones(3, np.float32)).dtype == np.float32


def write(x):
    x[0] = 1


def add_into(x):
    np.zeros(S).__iadd__(x)


@pytest.mark.parametrize(
    ("f", "named"),
    [
        (np.asarray, "conversion to ndarray"),
        (lambda x: np.array([x[0, 0]]), "conversion to ndarray"),
        (scipy.linalg.expm, "conversion to ndarray"),
        (lambda x: float(x[0, 0]), "float"),
        (lambda x: complex(x[0, 0]), "complex"),
        (lambda x: x[0, 0].item(), "item"),
        (lambda x: x.tolist(), "tolist"),
        (pickle.dumps, "pickling"),
        (write, "assignment"),
        (add_into, "add written into"),
        (np.add.reduce, "add.reduce"),
        (np.median, "median"),
        (lambda x: np.sum(x, where=True), "this call of sum"),
        (xp.linalg.eig, "linalg.eig"),
        (xp.special.spence, "special.spence"),
        (lambda x: xp.special.jv(x, 1.0), "argument 1 of special.jv"),
        (xp.on_host(np.sin), "on_host"),
    ],
)
def test_a_tracer_never_becomes_a_constant(f, named):
    with pytest.raises(Unsupported, match=named):
        gradient(f, np.eye(3))


def test_plain_calls_keep_their_options():
    assert xp.on_host(lambda x, *, by: x * len(by))(np.array(2.0), by="abc") == 6


def test_a_copy_is_still_traced():
    assert gradient(lambda x: copy.deepcopy(x) * copy.copy(x) * x.copy(), np.array(2.0)) == 12


def test_every_operation_is_a_function_of_xp_or_numpy():
    def has(namespace, name):
        head, _, tail = name.partition(".")
        return hasattr(namespace, head) and (not tail or has(getattr(namespace, head), tail))

    assert [name for name in OPERATIONS if not has(xp, name) and not has(np, name)] == ["getitem"]
