"""Faults in the elementwise and special functions of torch 2.13, against closed forms or mpmath, without ruletest."""

import math

import mpmath
import pytest

from ._proofs import proves
from ._torch import assert_right, assert_wrong, backward, forward, release, reverse, tensor, torch

pytestmark = release
special = torch.special

POLYNOMIALS = {
    "chebyshev_t": "chebyshev_polynomial_t",
    "chebyshev_u": "chebyshev_polynomial_u",
    "chebyshev_v": "chebyshev_polynomial_v",
    "chebyshev_w": "chebyshev_polynomial_w",
    "shifted_chebyshev_t": "shifted_chebyshev_polynomial_t",
    "hermite": "hermite_polynomial_h",
    "hermite_e": "hermite_polynomial_he",
    "laguerre": "laguerre_polynomial_l",
    "legendre": "legendre_polynomial_p",
}
BESSEL = {
    "airy_ai": "airy_ai",
    "j0": "bessel_j0",
    "j1": "bessel_j1",
    "y0": "bessel_y0",
    "y1": "bessel_y1",
    "k0": "modified_bessel_k0",
    "k1": "modified_bessel_k1",
    "k0e": "scaled_modified_bessel_k0",
    "k1e": "scaled_modified_bessel_k1",
    "modified_bessel_i0": "modified_bessel_i0",
    "spherical_j0": "spherical_bessel_j0",
}


@proves(*POLYNOMIALS, *BESSEL)
@pytest.mark.parametrize("name", [*POLYNOMIALS.values(), *BESSEL.values()])
def test_a_function_that_cuts_the_graph_silently(name):
    def f(x):
        return getattr(special, name)(x, 3) if "polynomial" in name else getattr(special, name)(x)

    slope = (f(tensor(0.7 + 1e-6)) - f(tensor(0.7 - 1e-6))).item() / 2e-6
    assert_wrong(backward(lambda x: x + f(x)), 0.7, 1 + slope)


@proves("ldexp")
@pytest.mark.parametrize("mode", [forward, reverse])
def test_ldexp_with_a_negative_exponent(mode):
    assert_wrong(mode(lambda x: torch.ldexp(x, torch.tensor(-1))), 1, true=0.5)


@proves("clip")
def test_clip_gradient_with_bounds_that_broadcast():
    low, high = tensor([[0.0], [0.1]]).requires_grad_(), tensor([1.0, 2.0, 3.0]).requires_grad_()
    clipped = torch.clip(tensor([0.5, 0.5, 0.5]), low, high)
    with pytest.raises(RuntimeError, match="doesn't match the broadcast shape"):
        clipped.sum().backward()


@proves("clip")
def test_clip_slope_below_two_equal_bounds():
    assert_wrong(reverse(lambda t: torch.clip(tensor(0), t, t)), 1, true=1)


@proves("polar")
@pytest.mark.parametrize("radius", [0, -1])
def test_polar_slope_in_a_radius_that_is_not_positive(radius):
    assert_wrong(reverse(lambda r: torch.polar(r, tensor(0)).real), radius, true=1)


@proves("monomials")
def test_curvature_of_a_zeroth_power_at_zero():
    assert_wrong(reverse(reverse(lambda x: torch.pow(x, tensor(0)))), 0, true=0)


@proves("monomials")
def test_square_of_a_negative_number_in_reverse_over_forward_mode():
    assert_wrong(reverse(forward(lambda x: torch.pow(x, tensor(2)))), -1.5, true=2)


@proves("pow")
def test_mixed_derivative_of_a_power_at_a_zero_exponent():
    assert_wrong(reverse(lambda b: reverse(lambda a: a**b)(tensor(2))), 0, true=0.5)  # 1 / a


@proves("sinc")
@pytest.mark.parametrize("outer", [forward, reverse])
def test_sinc_curvature_at_zero(outer):
    assert_wrong(outer(reverse(torch.sinc)), 0, true=-(math.pi**2) / 3)


@proves("sinc")
def test_sinc_curvature_near_zero():
    assert_wrong(reverse(reverse(torch.sinc)), 1e-9, true=-(math.pi**2) / 3)


@proves("logaddexp")
def test_logaddexp_curvature_far_out():
    assert_wrong(reverse(reverse(lambda a: torch.logaddexp(a, tensor(0)))), -1000, true=0)


@proves("ndtr")
def test_ndtr_in_the_lower_tail():
    assert_wrong(special.ndtr, -10, mpmath.ncdf(-10))


@proves("i1")
def test_i1_third_derivative_at_zero():
    assert_wrong(reverse(reverse(reverse(special.i1))), 0, true=3 / 8)  # x / 2 + x^3 / 16


@proves("clamped_logit")
def test_logit_curvature_where_it_is_clamped():
    assert_right(reverse(lambda p: special.logit(p, 0.25)), 0, true=0)
    assert_wrong(reverse(reverse(lambda p: special.logit(p, 0.25))), 0, true=0)
