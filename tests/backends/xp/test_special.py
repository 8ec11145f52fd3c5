"""`xp.special` agrees with SciPy, and what runs on the host refuses to be differentiated."""

import mpmath
import numpy as np
import pytest
import scipy.special

from ruletest import Unsupported, engine
from ruletest.backends._portable.names import SPECIAL

RANDOM = np.random.default_rng(0)
SIZE = 64
DOMAINS = {
    "r": RANDOM.permutation(np.linspace(-24.9, 25.3, SIZE)) * RANDOM.choice([1, 1, 0.01], SIZE),  # real
    "p": RANDOM.permutation(np.geomspace(0.01, 60, SIZE)),  # positive
    "q": RANDOM.permutation(np.geomspace(1.1, 50, SIZE)),  # above one
    "u": RANDOM.uniform(0, 1, SIZE),  # unit interval
    "w": RANDOM.permutation(np.geomspace(1e-8, 1e8, SIZE)) * RANDOM.choice([-1, 1], SIZE),  # wide
}
SIGNATURES = {
    "r": "airy dawsn digamma erfi exprel expi fresnel gamma gammaln i0 i1 j0 j1 rgamma shichi sici sinc",
    "w": "dawsn erf erfc erfcx expit i0e i1e log_expit log_ndtr ndtr",
    "p": "entr exp1 k0 k0e k1 k1e loggamma spence y0 y1",
    "q": "zeta",
    "u": "ellipe ellipk erfcinv erfinv logit ndtri",
    "qp": "beta betaln binom gammainc gammaincc hyp0f1 iv ive jv kl_div kv kve poch rel_entr xlog1py xlogy yv zeta",
    "pu": "boxcox boxcox1p owens_t",
    "qpu": "betainc betaincc hyp1f1",
    "uuqu": "hyp2f1",
    "3r": "eval_chebyt eval_chebyu eval_hermite eval_hermitenorm eval_laguerre eval_legendre polygamma spherical_jn",
    "2p": "expn spherical_yn",
    "1r": "polygamma",
    "z": "erf loggamma wofz",
}
CALLS = [(name, signature) for signature, listed in SIGNATURES.items() for name in listed.split()]
CALLS += [(name, "r") for name in ("erfcx", "log_ndtr", "ndtr")]


def call_all(special, *arrays):
    values = dict(zip(DOMAINS, arrays, strict=True))
    values |= {"z": values["u"] + 1j * values["r"], "1": 1, "2": 2, "3": 3}
    return {f"{name}({letters})": getattr(special, name)(*map(values.get, letters)) for name, letters in CALLS}


def test_every_function_is_called():
    assert {name for name, _ in CALLS} == set(SPECIAL)


def test_values_match_scipy(on):
    got = on.run(lambda xp, *arrays: call_all(xp.special, *arrays), *DOMAINS.values())
    expected = call_all(scipy.special, *DOMAINS.values())
    assert not [call for call in got if not np.allclose(got[call], expected[call], rtol=2e-12, atol=1e-300)]


@pytest.mark.parametrize("order", [0, 1])
def test_polygamma_differentiates_to_the_next_order_below_zero_too(on_ad, order):
    def slope(xp, x):
        return on_ad.transforms.grad(lambda x: xp.sum(xp.special.polygamma(order, x)))(x)

    expected = scipy.special.polygamma(order + 1, DOMAINS["r"])
    np.testing.assert_allclose(on_ad.run(slope, DOMAINS["r"]), expected, rtol=1e-8)


# Smooth points where an engine's own first or second derivative is wrong, or was lost to cancellation.
DELICATE = {
    "i0": (lambda x: mpmath.besseli(0, x), [0, 1e-6, 0.06, 0.07]),
    "i1": (lambda x: mpmath.besseli(1, x), [0, 1e-6, -0.06, 0.07]),
    "sinc": (mpmath.sincpi, [0, 1e-6, 0.06, 0.07, 1]),
    "spence": (lambda x: mpmath.polylog(2, 1 - x), [1, 0.94, 1.07]),
    "digamma": (mpmath.digamma, [-0.5, -9.7, 1]),
    "gamma": (mpmath.gamma, [-0.5, -9.7, 1]),
    "gammaln": (lambda x: mpmath.log(abs(mpmath.gamma(x))), [-0.5, -9.7, 1]),
    "log_ndtr": (lambda x: mpmath.log(mpmath.ncdf(x)), [0, -30, 8]),
}


@pytest.mark.parametrize("name", DELICATE)
def test_two_derivatives_are_right_at_delicate_points(on_ad, name):
    if on_ad.name == "torch" and name in ("gamma", "spence"):
        pytest.skip("on the host")
    exact, points = DELICATE[name]

    def derivatives(xp, x):
        first = on_ad.transforms.grad(lambda x: xp.sum(getattr(xp.special, name)(x)))
        return [first(x), on_ad.transforms.grad(lambda x: xp.sum(first(x)))(x)]

    with mpmath.workdps(40):
        expected = [[float(mpmath.diff(exact, point, order)) for point in points] for order in (1, 2)]
    np.testing.assert_allclose(on_ad.run(derivatives, np.array(points, float)), expected, rtol=1e-8, atol=1e-20)


def test_no_derivative_on_torch_is_silently_missing(on_torch):
    arrays = [on_torch.xp.asarray(array).requires_grad_() for array in DOMAINS.values()]
    results = call_all(on_torch.xp.special, *arrays)
    assert all(part.requires_grad for r in results.values() for part in (r if isinstance(r, tuple) else [r]))


def test_the_host_is_reached_under_vmap(on_ad):
    def mapped(xp, x, y):
        return on_ad.transforms.vmap(lambda column: xp.on_host(np.hypot)(column, y), 1)(x)

    x, y = DOMAINS["r"].reshape(8, 8), DOMAINS["p"][:16].reshape(2, 8)
    np.testing.assert_array_equal(on_ad.run(mapped, x, y), np.hypot(x.T[:, None], y))


@pytest.mark.parametrize(("function", "shape"), [(np.dot, (2,)), (np.kron, (2, 9)), (lambda a, x: a.sum(), ())])
def test_a_host_function_of_whole_arrays_is_called_for_each_lane(on_ad, function, shape):
    def mapped(xp, a, xs):
        return on_ad.transforms.vmap(lambda x: xp.on_host(function, shape=shape)(a, x), 1)(xs)

    a, xs = DOMAINS["r"][:6].reshape(2, 3), DOMAINS["p"][:12].reshape(3, 4)
    np.testing.assert_allclose(on_ad.run(mapped, a, xs), [function(a, x) for x in xs.T], rtol=1e-15)


def test_a_host_function_with_another_shape_than_stated_is_refused(on):
    with pytest.raises(ValueError, match=r"gave shape \(2,\), but on_host was told shape=\(3,\)"):
        on.xp.on_host(np.sort, shape=(3,))(on.xp.asarray([1.0, 2.0]))


@pytest.mark.parametrize("mode", ["forward", "reverse", "mapped"])
def test_differentiating_on_the_host_is_refused(on_ad, mode):
    xp, transforms = on_ad.xp, on_ad.transforms
    x = xp.asarray(0.5)
    attempts = {
        "forward": lambda: transforms.jvp(xp.special.k0, (x,), (x,)),
        "reverse": lambda: transforms.grad(xp.special.k0)(x),
        "mapped": lambda: transforms.grad(lambda x: transforms.vmap(xp.special.k0)(x[None])[0])(x),
    }
    with pytest.raises(Unsupported, match=r"xp\.special\.k0 is evaluated on the host"):
        attempts[mode]()


def test_a_host_value_may_be_a_constant_of_what_is_differentiated(on_ad):
    def gradient(xp, x):
        return on_ad.transforms.grad(lambda t: t * xp.special.k0(x))(x)

    assert on_ad.run(gradient, 0.5) == scipy.special.k0(0.5)


def test_a_host_function_gets_copies_and_options(on):
    def scale(x, *, factor):
        x *= factor
        return x

    x = on.xp.asarray([1.0, 2.0])
    assert on.host(on.xp.on_host(scale)(x, factor=3)).tolist() == [3, 6]
    assert on.host(x).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [(np.sum, ValueError, "sum is not elementwise"), (scipy.special.wofz, TypeError, "pass a complex argument")],
)
def test_a_host_function_that_does_not_fit_is_refused(on, function, error, message):
    with pytest.raises(error, match=message):
        on.xp.on_host(function)(on.xp.asarray([1.0, 2.0]))


@pytest.mark.parametrize(("dtype", "x", "rel"), [("float64", 26.6, 1e-14), ("float32", 9.3, 1e-6)])
def test_erfcx_on_jax_where_erfc_underflows(dtype, x, rel):
    jax = pytest.importorskip("jax")
    with jax.enable_x64(True):
        got = engine("jax").xp.special.erfcx(jax.numpy.asarray(x, dtype))
    assert float(got) == pytest.approx(scipy.special.erfcx(x), rel=rel)
