"""Everything outside `special` gives NumPy's or SciPy's values and dtypes on each engine."""

import warnings

import numpy as np
import pytest
import scipy.linalg

from ruletest.backends._portable import names
from ruletest.backends.numpy._xp import xp as numpy_xp

RANDOM = np.random.default_rng(0)
A, B = RANDOM.uniform(0.1, 0.9, (2, 3, 3))
REPEATS = np.array([[2, 0, 2], [1, 1, -1], [0, 0, 0]])

BINARY = """add atan2 copysign divide equal floor_divide fmod greater greater_equal hypot less less_equal logaddexp
    maximum minimum multiply not_equal pow remainder subtract"""
UNARY = """abs acos angle asin asinh atan atanh cbrt ceil conj cos cosh exp exp2 expm1 floor imag isfinite isinf isnan
    log log10 log1p log2 negative positive real reciprocal round sign signbit sin sinh sqrt square tan tanh trunc"""
REAL_ONLY = ("cbrt", "ceil", "floor", "signbit", "trunc")
REDUCTIONS = "max mean min prod std sum var argmax argmin count_nonzero all any"

# Expressions in the real matrices a and b, complex z, positive definite h, and indices i. NumPy is the reference.
STANDARD = [
    *(f"xp.{name}(a)" for name in UNARY.split()),
    *(f"xp.{name}(z)" for name in UNARY.split() if name not in REAL_ONLY),
    *(f"xp.{name}({args})" for name in BINARY.split() for args in ("a, b[0]", "0.3, a", "a, 2")),
    *(f"xp.{name}(a{rest})" for name in REDUCTIONS.split() for rest in ("", ", axis=-1, keepdims=True")),
    *(f"xp.{name}(a, axis=(0, 1))" for name in ("max", "mean", "prod", "std", "sum")),
    *(f"xp.bitwise_{name}(i + 1, 1)" for name in ("and", "or", "xor", "left_shift", "right_shift")),
    *(f"xp.logical_{name}(a > b, True)" for name in ("and", "or", "xor")),
    *(f"xp.{name}_like(a)" for name in ("ones", "zeros")),
    *(f"xp.{name}(a, z)" for name in ("matmul", "tensordot", "vecdot", "linalg.matmul", "linalg.cross")),
    *(f"xp.fft.{name}(z)" for name in names.TRANSFORMS if name not in ("ihfft", "rfft", "rfftn")),
    *(f"xp.fft.{name}(a, norm='ortho')" for name in ("fft", "ihfft", "rfft", "rfftn")),
    *(f"xp.linalg.{name}(z)" for name in ("det", "inv", "pinv", "slogdet", "svdvals", "trace", "matrix_rank")),
    *(f"xp.linalg.matrix_norm(z, ord={order})" for order in ("'fro'", "'nuc'", 1, 2, "xp.inf")),
    *"""
    xp.acosh(1 + a); xp.sign(z * 0); xp.sign(a * xp.nan); xp.cbrt(-1e200 * a); xp.pow(z, 0.5); xp.pow(a, 1j)
    xp.logical_not(a > b); xp.bitwise_invert(i); xp.nextafter(xp.ones(2), 2.0) > 1; xp.imag(xp.conj(z))
    xp.sqrt(xp.abs(i)); xp.divide(i, 3); xp.multiply(i, 0.1); xp.mean(i); xp.sum(a > b); xp.sqrt(2.0) * a
    xp.where(a > b, 0.1, 0.0); xp.where(a > b, a, 0); xp.where(a > b, 1j, a); xp.where(a > b, a, z)
    xp.clip(a, 0.3, b + 0.3); xp.clip(a, max=0.5); xp.clip(a, min=b); xp.clip(i, 0, 1); xp.clip(a)
    xp.zeros(2); xp.ones((2, 1)); xp.eye(2, 3, k=1); xp.full((2,), 0.1); xp.full(2, 1j); xp.full((), a[0, 0])
    xp.full_like(a, 0.1); xp.arange(3); xp.arange(0.1, 1, 0.3); xp.linspace(0, 1, 4); xp.empty(0); xp.empty_like(a[:0])
    xp.asarray(0.1); xp.asarray([[1, 2]]); xp.asarray([a[0, 0], 0.1]); xp.asarray(a, dtype=xp.complex128)
    xp.astype(a > b, a.dtype); xp.broadcast_arrays(a, b[0]); xp.broadcast_to(a, (2, 3, 3)); xp.meshgrid(a[0], b[1])
    xp.concat([a, z], axis=1); xp.stack([a, z], axis=-1); xp.unstack(a, axis=1); xp.expand_dims(a, axis=1)
    xp.squeeze(a[:1], axis=0); xp.reshape(a, (-1,)); xp.permute_dims(a, (1, 0)); xp.moveaxis(a, 0, -1)
    xp.swapaxes(a, 0, 1); xp.matrix_transpose(z); xp.flip(a); xp.flip(a, axis=0); xp.roll(a, 1); xp.roll(a, -1, axis=0)
    xp.repeat(a, 2, axis=1); xp.tile(a, (2, 1)); xp.tril(a, k=-1); xp.triu(z, k=1); xp.diff(a, axis=0, prepend=b)
    xp.cumulative_sum(a, axis=0, include_initial=True); xp.cumulative_prod(z, axis=1); xp.cumulative_sum(a[0])
    xp.sort(a, axis=0); xp.argsort(a); xp.searchsorted(xp.sort(a[0]), b, side='right') + i; xp.isin(i, i[2])
    xp.var(z, axis=0, correction=1); xp.std(a, correction=0.5); xp.einsum('ij,kj->ik', a, z)
    xp.take(a, i, axis=1); xp.take(a[0], i[1]); xp.take_along_axis(a, i, axis=0); xp.take_along_axis(a, i[:1], axis=1)
    xp.fft.fftfreq(4, d=0.1); xp.fft.rfftfreq(5); xp.fft.fftshift(a, axes=0); xp.fft.ifftshift(a)
    xp.fft.irfft(z, n=5, axis=0); xp.fft.fftn(a, s=(2, 4), axes=(0, 1))
    xp.linalg.solve(a, z); xp.linalg.solve(z, b[0]); xp.linalg.solve(xp.stack([a, b, a]), b); xp.linalg.eigvalsh(h)
    xp.linalg.cholesky(h); xp.linalg.cholesky(h, upper=True); xp.linalg.matrix_power(a, -2); xp.linalg.pinv(a[:2])
    xp.linalg.diagonal(a, offset=1); xp.linalg.trace(a, offset=-1); xp.linalg.outer(a[0], z[1])
    xp.linalg.vector_norm(z); xp.linalg.vector_norm(a, axis=0, ord=1, keepdims=True); xp.linalg.vecdot(z, a, axis=0)
    xp.abs(xp.linalg.eigh(h).eigenvectors); xp.abs(xp.linalg.qr(z[:, :2]).Q)
    xp.abs(xp.linalg.svd(z[:2], full_matrices=False).Vh); xp.linalg.qr(a[:, :2], mode='complete').R ** 2
    xp.sort(xp.abs(xp.linalg.eig(z).eigenvalues)); xp.argmax(a > b, axis=1)
    """.strip()
    .replace("\n    ", "; ")
    .split("; "),
]

# The extension, each beside a reference that does not use it.
EXTENSION = {
    "xp.pad(z, [(1, 0), (0, 2)])": "np.pad(z, [(1, 0), (0, 2)])",
    "xp.pad(a, [(0, 0), (1, 1)], value=-xp.inf)": "np.pad(a, [(0, 0), (1, 1)], constant_values=-np.inf)",
    "xp.pad(a[0, 0], [])": "a[0, 0]",
    "xp.diag_embed(z, offset=1)": "np.stack([np.diag(row, 1) for row in z])",
    "xp.diag_embed(a[0], offset=-2)": "np.diag(a[0], -2)",
    "xp.scatter_add(a, i[0], z)": "a + np.eye(3)[i[0]].T @ z",
    "xp.scatter_add(a, i[1], 1.0, axis=-1)": "a + np.array([0, 2, 1])",
    "xp.scatter_add(xp.zeros(3), i, a)": "np.bincount(i.ravel() % 3, a.ravel())",
    "xp.scatter_add_along_axis(a, i, b)": "a + np.einsum('rk,rkc->rc', b, np.eye(3)[i])",
    "xp.scatter_add_along_axis(a, i, b, axis=0)": "a + np.einsum('kc,kcr->rc', b, np.eye(3)[i])",
    "xp.cumulative_max(a, axis=0)": "np.maximum.accumulate(a, axis=0)",
    "xp.cumulative_min(a)": "np.minimum.accumulate(a, axis=1)",
    "xp.cumulative_logsumexp(a)": "np.log(np.cumsum(np.exp(a), axis=1))",
    "xp.linalg.solve_triangular(a, z)": "np.linalg.solve(np.triu(a), z)",
    "xp.linalg.solve_triangular(xp.stack([a, b]), b[0], lower=True)": "np.linalg.solve(np.tril([a, b]), b[0])",
    "xp.linalg.solve_triangular(z, a[None], unit_diagonal=True)": "np.linalg.solve(np.triu(z, 1) + np.eye(3), [a])",
    "xp.linalg.lu(xp.stack([a, b]))": "scipy.linalg.lu(np.stack([a, b]))",
    "xp.linalg.lu(z[:, :2])[1:]": "scipy.linalg.lu(z[:, :2])[1:]",
    "xp.linalg.lu(a[:2])": "scipy.linalg.lu(a[:2])",
    "xp.linalg.expm(xp.stack([a, z]))": "scipy.linalg.expm(np.stack([a, z]))",
    "xp.linalg.expm(a / 45)": "scipy.linalg.expm(a / 45)",
    "xp.sum(xp.linalg.eigvals(a + a.mT) ** 2)": "np.sum((a + a.T) ** 2) + 0j",
    "xp.linalg.lstsq(a[:, :2], z[0])": "np.linalg.lstsq(a[:, :2], z[0])[0]",
    "xp.special.logsumexp(1000 * a)": "scipy.special.logsumexp(1000 * a)",
    "xp.special.logsumexp(z, axis=0, keepdims=True)": "np.log(np.exp(z).sum(0, keepdims=True))",
    "xp.special.softmax(a, axis=-1)": "scipy.special.softmax(a, axis=-1)",
    "xp.special.log_softmax(a)": "scipy.special.log_softmax(a)",
    "xp.special.multigammaln(a + 2, 3)": "scipy.special.multigammaln(a + 2, 3)",
    "xp.special.gammasgn(9 * a - 6)": "scipy.special.gammasgn(9 * a - 6)",
}
REFERENCES = {text: text for text in STANDARD} | EXTENSION


def evaluate(xp, texts, a, b, i):
    z = a + 1j * b
    scope = {"xp": xp, "np": np, "scipy": scipy, "a": a, "b": b, "i": i, "z": z, "h": z @ xp.conj(z.mT)}
    return {text: eval(text, scope) for text in texts}


def parts(value):
    return list(value) if isinstance(value, tuple | list) else [value]


def assert_agree(got, expected, tolerance=1e-12):
    """Names every expression that differs, not only the first."""
    wrong = [
        text
        for text in got
        for ours, theirs in zip(parts(got[text]), map(np.asarray, parts(expected[text])), strict=True)
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype)
        or not np.allclose(ours, theirs, rtol=tolerance, atol=tolerance / 100, equal_nan=True)
    ]
    assert not wrong


def reference(a, b):
    values = evaluate(np, REFERENCES.values(), a, b, REPEATS)
    return {text: values[source] for text, source in REFERENCES.items()}


def test_values_and_dtypes(on):
    assert_agree(on.run(lambda xp, *arrays: evaluate(xp, REFERENCES, *arrays), A, B, REPEATS), reference(A, B))


def test_torch_maps_every_function(on_torch):
    def mapped(xp, a, b, i):
        return on_torch.transforms.vmap(lambda a, b: evaluate(xp, REFERENCES, a, b, i))(a, b)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "There is a performance drop")
        lanes = on_torch.run(mapped, np.stack([B, A]), np.stack([A, B]), REPEATS)
    last = {text: [p[1] for p in value] if isinstance(value, list) else value[1] for text, value in lanes.items()}
    assert_agree(last, reference(A, B))


def test_torch_differentiates_every_function_twice(on_torch):
    xp, torch = on_torch.xp, on_torch.engine
    a, b, i = map(xp.asarray, (A, B, REPEATS))
    step = 1e-4  # second differences are then good to about 1e-6
    wrong = []
    for text in REFERENCES:
        if any(word in text for word in ("nan", "inf", "1e200", "z * 0", "complete")):
            continue

        def along(t, text=text):
            values = parts(evaluate(xp, [text], a + t * b**2 / 8, b - t * a / 8, i)[text])
            return t * 0 + sum(xp.sum(xp.sin(xp.real(v) + xp.imag(v)) if v.is_complex() else v * 1.0) for v in values)

        t = torch.zeros((), dtype=torch.float64, requires_grad=True)
        (first,) = torch.autograd.grad(along(t) + t**3, t, create_graph=True)
        (second,) = torch.autograd.grad(first, t)
        low, middle, high = (along(t.detach() + shift) for shift in (-step, 0, step))
        expected = [(high - low) / (2 * step), (high - 2 * middle + low) / step**2]
        if not np.allclose([first.item(), second.item()], expected, rtol=1e-3, atol=1e-4):
            wrong.append(text)
    assert not wrong


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_low_precision_is_kept(on, dtype):
    def narrow(xp, a):
        return [
            xp.sqrt(2.0) * a * xp.special.gammaln(3),
            xp.maximum(0.5, a),
            xp.where(a > 0.5, a, 0.0),
            xp.hypot(a[0, 0], 2),
            xp.cbrt(a),
            xp.pad(a, [(1, 1), (0, 0)], value=0.5),
            xp.diag_embed(a),
            xp.scatter_add(a, xp.arange(3), 1.0),
            xp.linalg.solve_triangular(a, a),
            xp.linalg.expm(a),
            *xp.linalg.lu(a),
            xp.special.erfcx(a),
            xp.special.polygamma(1, a),
            xp.special.jv(xp.arange(3), a),
            xp.special.logsumexp(a),
            xp.special.gammasgn(a),
        ]

    assert {str(result.dtype) for result in on.run(narrow, A.astype(dtype))} == {dtype}


def test_bfloat16_is_kept(on_ad):
    xp = on_ad.xp
    bfloat16 = on_ad.engine.numpy.bfloat16 if on_ad.name == "jax" else on_ad.engine.bfloat16
    a = xp.asarray(A, dtype=bfloat16)
    assert [f(a).dtype for f in (xp.special.j0, xp.special.erf, xp.linalg.inv)] == [bfloat16] * 3


def test_stop_gradient(on_ad):
    gradient = on_ad.run(lambda xp, x: on_ad.transforms.grad(lambda x: x * xp.stop_gradient(x))(x), 3.0)
    assert gradient == 3


def test_torch_keeps_its_default_dtype(on_torch):
    assert on_torch.xp.zeros(1).dtype == on_torch.engine.float64
    assert on_torch.engine.zeros(1).dtype == on_torch.engine.float32


def test_every_engine_has_the_same_names(on):
    assert dir(on.xp) == dir(numpy_xp)
    for section in ("linalg", "fft", "special"):
        assert dir(getattr(on.xp, section)) == dir(getattr(numpy_xp, section))


def test_a_name_that_is_not_portable_is_refused_with_the_one_that_is(on):
    with pytest.raises(AttributeError, match=r"xp has no 'concatenate'\. Did you mean 'concat'"):
        _ = on.xp.concatenate
