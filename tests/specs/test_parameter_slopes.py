"""The series and integrals behind the special functions' rules, far from the points that the suite draws."""

import mpmath
import numpy as np
import pytest

from ruletest.specs import _parameter_slopes as slopes

ORDERS = [(0.0, 1.3), (1e-4, 0.02), (-2.0, 0.5), (-11.3, 40.0), (40.0, 1e-2), (1.3, 90.0)]


def gammainc(a, x):
    return -mpmath.gammainc(a, x, mpmath.inf, regularized=True) if x > a else mpmath.gammainc(a, 0, x, regularized=True)


def betainc(a, b, x):
    return mpmath.betainc(a, b, 0, x, regularized=True)


CASES = [
    *[(slopes.bessel, {"kind": "j"}, mpmath.besselj, 0, point) for point in ORDERS],
    *[(slopes.bessel, {"kind": "y"}, mpmath.bessely, 0, point) for point in ORDERS],
    *[(slopes.ive, {}, lambda v, x: mpmath.besseli(v, x) * mpmath.exp(-x), 0, point) for point in ORDERS],
    *[(slopes.kve, {}, lambda v, x: mpmath.besselk(v, x) * mpmath.exp(x), 0, point) for point in ORDERS[1:]],
    *[(slopes.gammainc, {}, gammainc, 0, point) for point in [(1e-4, 0.5), (0.3, 90.0), (40.0, 1.0), (90.5, 92.0)]],
    *[(slopes.betainc, {"by": by}, betainc, i, (40.0, 0.02, x)) for i, by in enumerate("ab") for x in (0.3, 0.9999)],
    *[(slopes.riemann_zeta, {}, mpmath.zeta, 0, (s,)) for s in (-40.0, -2.0, -0.4, 0.0, 0.999, 40.0)],
    *[(slopes.hurwitz_zeta, {}, mpmath.zeta, 0, point) for point in [(1.001, 1e-4), (11.0, 11.0), (40.0, 3.0)]],
    (slopes.hyp0f1, {}, mpmath.hyp0f1, 0, (-1.3, -1e3)),
    *[(slopes.hyp1f1, {"by": "a"}, mpmath.hyp1f1, 0, point) for point in [(0.0, 1.5, 2.0), (-3.0, 0.7, -90.0)]],
    (slopes.hyp1f1, {"by": "b"}, mpmath.hyp1f1, 1, (-90.5, -11.3, 11.0)),
    *[
        (slopes.hyp2f1, {"by": by}, mpmath.hyp2f1, i, (-2.0, 1.3, 0.4, x))
        for i, by in enumerate("abc")
        for x in (-0.99, 0.9)
    ],
]


@pytest.mark.parametrize(("slope", "options", "function", "index", "point"), CASES)
def test_matches_mpmath(slope, options, function, index, point):
    with mpmath.workdps(60):
        exact = mpmath.diff(lambda t: function(*point[:index], t, *point[index + 1 :]), point[index], h=1e-20)
    with np.errstate(all="ignore"):  # as under xp.on_host
        assert slope(*map(np.asarray, point), **options) == pytest.approx(float(exact), rel=1e-11, abs=0)


def test_a_series_is_nan_at_a_pole():
    assert np.isnan(slopes.hyp0f1(np.asarray(-2.0), np.asarray(1.0)))
