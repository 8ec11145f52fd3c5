"""Faults in the elementwise and special functions of JAX 0.10, against closed forms or mpmath, without ruletest."""

import math

import mpmath
import pytest

from ._jax import assert_right, assert_wrong, forward, jax, release, reverse
from ._proofs import proves

jnp = jax.numpy
special = pytest.importorskip("jax.scipy.special")
pytestmark = release


@proves("ldexp")
def test_ldexp_slope_at_zero():
    assert_wrong(reverse(lambda x: jnp.ldexp(x, 4)), 0, true=16)


@proves("monomials")
def test_slope_of_a_zeroth_power_at_zero():
    assert_wrong(reverse(lambda x: jnp.pow(x, jnp.zeros_like(x))), 0, true=0)


@proves("vander")
def test_vander_at_zero():
    assert_wrong(reverse(lambda x: jnp.vander(x[None], 2)[0, 0]), 0, true=1)  # x


@proves("acosh")
def test_acosh_left_of_the_imaginary_axis():
    true = mpmath.diff(lambda t: mpmath.acosh(t + 1j).real, -2)
    assert_wrong(reverse(lambda t: jnp.acosh(t + 1j).real), -2, true)


@proves("hypot")
def test_hypot_curvature_at_equal_arguments():
    assert_wrong(reverse(reverse(lambda a: jnp.hypot(a, 1.0))), 1, true=2**-1.5)


@proves("expn")
def test_expn_at_zero():
    assert_wrong(lambda x: special.expn(5, x), 0, true=1 / 4)


@proves("expn")
def test_expn_slope_at_order_zero():
    assert_wrong(reverse(lambda x: special.expn(0, x)), 1, true=-2 / math.e)  # of exp(-x) / x


@proves("sph_harm_y")
def test_spherical_harmonic_at_a_pole():
    def harmonic(theta):  # a multiple of cos(theta)
        return special.sph_harm_y(jnp.array([1]), jnp.array([0]), theta[None], jnp.zeros(1), n_max=1)[0].real

    assert_wrong(reverse(harmonic), 0, true=0)


@proves("sign")
def test_sign_of_a_complex_number():
    assert_wrong(reverse(lambda t: jnp.sign(1 + 1j * t).imag), 0, true=1)  # t / hypot(1, t)


@proves("bessel_jn")
@pytest.mark.parametrize("x", [0, 1e-9])
def test_bessel_jn_near_zero(x):
    assert_wrong(lambda x: special.bessel_jn(x, v=0)[0], x, true=1)


@proves("bessel_jn")
def test_bessel_jn_in_float32():
    assert_wrong(lambda x: special.bessel_jn(x.astype("float32"), v=0)[0], 0.5, mpmath.j0(0.5))


@proves("bessel_jn")
def test_bessel_jn_third_derivative():
    third = reverse(reverse(reverse(lambda x: special.bessel_jn(x, v=0)[0])))
    assert_wrong(third, 0.5, mpmath.besselj(0, 0.5, derivative=3))


@proves("beta")
def test_beta_at_a_root():
    assert_wrong(lambda a: special.beta(a, -0.75), -0.25, true=0)


@proves("beta")
def test_beta_with_an_argument_just_above_eight():
    assert_wrong(lambda a: special.beta(a, 8.1), 4, mpmath.beta(4, 8.1), rel=3e-7)


@proves("beta", "betaln")
def test_betaln_gradient_at_a_negative_argument():
    def betaln(a):  # -log |a|
        return special.betaln(a, 1.0)

    assert_right(forward(betaln), -1.7, true=1 / 1.7)
    assert_wrong(reverse(betaln), -1.7, true=1 / 1.7)
    assert_wrong(reverse(lambda tangent: jax.jvp(betaln, (-1.7,), (tangent,))[1]), 1, true=1 / 1.7)


@proves("beta", "betaln")
@pytest.mark.parametrize(("name", "true"), [("betaln", 1), ("beta", 2)])  # -log a, and 1 / a
def test_beta_curvature_at_equal_arguments(name, true):
    assert_wrong(reverse(reverse(lambda a: getattr(special, name)(a, 1.0))), 1, true)


@proves("polygamma", "digamma", "gammaln", "gamma")
@pytest.mark.parametrize(
    "trigamma", [lambda x: special.polygamma(1, x), reverse(special.digamma), reverse(reverse(special.gammaln))]
)
def test_trigamma_far_to_the_left(trigamma):
    assert_wrong(trigamma, -15.3, mpmath.psi(1, -15.3))


@proves("poch")
def test_poch_curvature_far_to_the_left():
    true = mpmath.diff(lambda z: mpmath.rf(z, 0.5), -11.2, 2)
    assert_wrong(reverse(reverse(lambda z: special.poch(z, 0.5))), -11.2, true)


@proves("erfcx")
def test_erfcx_where_erfc_underflows():
    assert_wrong(special.erfcx, 26.6, mpmath.exp(26.6**2) * mpmath.erfc(26.6))


@proves("fresnel")
def test_fresnel_curvature_at_one():
    assert_wrong(reverse(reverse(lambda x: special.fresnel(x)[1])), 1, true=-math.pi)  # of cos(pi x^2 / 2)


@proves("i0")
def test_i0_slope_at_zero():
    assert_wrong(reverse(special.i0), 0, true=0)


@proves("i1")
def test_i1_curvature_at_zero():
    assert_wrong(reverse(reverse(special.i1)), 0, true=0)


@proves("modified_bessel_i0")
def test_numpy_i0_curvature_at_zero():
    assert_wrong(reverse(reverse(jnp.i0)), 0, true=0.5)


@proves("log_ndtr")
def test_log_ndtr_curvature_in_the_lower_tail():
    true = mpmath.diff(lambda x: mpmath.log(mpmath.ncdf(x)), -20.5, 2)
    assert_wrong(reverse(reverse(special.log_ndtr)), -20.5, true, rel=1e-6)


@proves("poch")
def test_poch_slope_at_zero():
    assert_wrong(reverse(lambda z: special.poch(z, 1.0)), 0, true=1)  # z


@proves("poch")
@pytest.mark.parametrize(("z", "m"), [(-1, -1), (1000, 1)])
def test_poch_where_gamma_is_infinite(z, m):
    assert_wrong(lambda z: special.poch(z, float(m)), z, mpmath.rf(z, m))


@proves("hyp1f1")
@pytest.mark.parametrize("a", [0, -1])
def test_hyp1f1_slope_where_the_series_ends(a):
    assert_wrong(reverse(lambda a: special.hyp1f1(a, 1.0, 1.0)), a, mpmath.diff(lambda a: mpmath.hyp1f1(a, 1, 1), a))


@proves("hyp1f1", "hyp2f1")
@pytest.mark.parametrize(("name", "others"), [("hyp1f1", [1.0]), ("hyp2f1", [1.5, 1.5])])
def test_hypergeometric_mixed_derivative_at_zero(name, others):
    slope = forward(lambda a, x: getattr(special, name)(a, *others, x))  # of 1 + a x + ...
    assert_wrong(forward(lambda x: slope(1.0, x)), 0, true=1)


@proves("hyp2f1")
def test_hyp2f1_with_a_large_parameter():
    assert_wrong(lambda x: special.hyp2f1(1000.0, 1.0, 2.0, x), 0.35, true=(0.65**-999 - 1) / (999 * 0.35))


@proves("hyp2f1")
@pytest.mark.parametrize(("a", "x"), [(0, 0.5), (-1, 0.5), (2, 0.98)])
def test_hyp2f1_slope_where_the_series_ends_or_is_long(a, x):
    true = mpmath.diff(lambda a: mpmath.hyp2f1(a, 2, 1, x), a)
    assert_wrong(reverse(lambda a: special.hyp2f1(a, 2.0, 1.0, x)), a, true)


@proves("hyp2f1")
def test_hyp2f1_outside_the_circle():
    assert_wrong(lambda x: special.hyp2f1(1.0, 1.0, 2.0, x), -3, true=math.log(4) / 3)


@proves("boxcox", "boxcox1p")
@pytest.mark.parametrize(("name", "x"), [("boxcox", math.e), ("boxcox1p", math.e - 1)])
def test_boxcox_slope_at_a_power_of_zero(name, x):
    assert_wrong(reverse(lambda power: getattr(special, name)(x, power)), 0, true=0.5)


@proves("weighted_logsumexp")
def test_logsumexp_slope_in_a_weight_of_zero():
    assert_wrong(reverse(lambda b: special.logsumexp(jnp.zeros(2), b=jnp.array([1.0, b]))), 0, true=1)  # log(1 + b)


@proves("spence")
@pytest.mark.parametrize("x", [1, 1.07])
def test_spence_gradient(x):
    assert_wrong(reverse(special.spence), x, true=-1 if x == 1 else math.log(x) / (1 - x))
