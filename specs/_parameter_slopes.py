"""Derivatives in an order or a parameter that have no closed form: series and integrals, for `xp.on_host`."""

import itertools
import math
from collections.abc import Sequence
from decimal import Decimal, localcontext
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import special

Host = NDArray[np.float64]

NEGLIGIBLE = Decimal("1e-25")  # a term this small is lost in float64, even beside a first term of 1e-9
SPARE_DIGITS = 40  # kept beyond what cancellation takes: float64's 17, and room for a small sum
HARMLESS_DIGITS = 10  # a loss that the spare digits absorb
MAX_TERMS = 200_000  # enough for a ratio of 0.9997; beyond it the answer is NaN
CACHED_SUMS = 4096  # the checks ask for every partial derivative at one point many times

# The trapezoidal rule on (0, inf) after t = softplus(s - exp(-s)). The nodes crowd towards 0, where an integrand may
# have a logarithm, and are even from there to t = 32, past the peak of exp(v t - x cosh t) for any x above 1e-11.
STEP = 1 / 32  # resolves a peak of width 1 / sqrt(v) up to the orders at which the Bessel functions overflow
_S = np.arange(-4, 32, STEP)
NODES = np.logaddexp(0, _S - np.exp(-_S))
WEIGHTS = STEP * (1 + np.exp(-_S)) * special.expit(_S - np.exp(-_S))

ZETA_TERMS = 10  # summed directly, and as many corrections: each of those then gains more than a digit
NEUMANN_MARGIN = 12  # J(v + 2k, x) is negligible once k exceeds x / 2 by this many times (1 + x^(1/3) / 2)


def _sum(upper: Sequence[Decimal], lower: Sequence[Decimal], x: Decimal) -> tuple[list[Decimal], Decimal]:
    """The sums of the terms and of their derivatives, and the largest term."""
    if len(upper) > len(lower) and abs(x) >= 1:
        raise ArithmeticError("the series diverges")
    terms = [Decimal(1), *[Decimal(0)] * (len(upper) + len(lower))]
    totals, peak = terms, Decimal(1)
    last_pole = -min(lower)  # up to there, the terms may grow again
    for k in range(MAX_TERMS):
        above = [a + k for a in upper]
        scale = x / math.prod((b + k for b in lower), start=Decimal(k + 1))
        ratio = math.prod(above, start=scale)
        # By the product rule, not the logarithmic derivative, which is 0 * inf where the series terminates.
        slopes = [math.prod(above[:i] + above[i + 1 :], start=scale) for i in range(len(upper))]
        slopes += [-ratio / (b + k) for b in lower]
        terms = [terms[0] * ratio, *(d * ratio + terms[0] * s for d, s in zip(terms[1:], slopes, strict=True))]
        totals = [total + term for total, term in zip(totals, terms, strict=True)]
        size = max(map(abs, terms))
        peak = max(peak, size)
        if size * peak < NEGLIGIBLE and k > last_pole:
            return totals, peak
    raise ArithmeticError("the series converges too slowly")


@lru_cache(maxsize=CACHED_SUMS)
def _series(upper: tuple[float, ...], lower: tuple[float, ...], x: float) -> tuple[float, ...]:
    arguments = [Decimal(a) for a in upper], [Decimal(b) for b in lower], Decimal(x)
    try:
        with localcontext(prec=SPARE_DIGITS) as context:
            totals, peak = _sum(*arguments)
            # An alternating sum can be as small as the reciprocal of its largest term, as that of exp(-x) is.
            if (lost := 2 * peak.adjusted()) > HARMLESS_DIGITS:
                context.prec += lost
                totals, _ = _sum(*arguments)
    except ArithmeticError:  # at a pole or a NaN, too
        return (math.nan,) * (1 + len(upper) + len(lower))
    return tuple(map(float, totals))


def hypergeometric(upper: Sequence[Host], lower: Sequence[Host], x: Host) -> Host:
    """pFq and its derivative in each parameter, on a new first axis. Summed in decimal, to outlast cancellation."""
    rows = np.stack([*upper, *lower, x], axis=-1).reshape(-1, len(upper) + len(lower) + 1).tolist()
    sums = [_series(tuple(row[: len(upper)]), tuple(row[len(upper) : -1]), row[-1]) for row in rows]
    return np.array(sums).T.reshape(1 + len(upper) + len(lower), *x.shape)


def hyp0f1(b: Host, x: Host) -> Host:
    return np.asarray(hypergeometric([], [b], x)[1])


def hyp1f1(a: Host, b: Host, x: Host, *, by: str) -> Host:
    return np.asarray(hypergeometric([a], [b], x)[1 + "ab".index(by)])


def hyp2f1(a: Host, b: Host, c: Host, x: Host, *, by: str) -> Host:
    """For x < 0, by Pfaff's F(a, b; c; x) = (1 - x)^-a F(a, c - b; c; x / (x - 1))."""
    left = x < 0
    value, da, db, dc = hypergeometric([a, np.where(left, c - b, b)], [c], np.where(left, x / (x - 1), x))
    direct, mapped = {"a": (da, da - np.log1p(-x) * value), "b": (db, -db), "c": (dc, db + dc)}[by]
    return np.asarray(np.where(left, (1 - x) ** -a * mapped, direct))


def gammainc(a: Host, x: Host) -> Host:
    """dP/da: from P = x^a e^-x M(1, a + 1, x) / Gamma(a + 1) below the mean, and from the integral of Q above it."""
    below = x < a + 1
    value, _, slope = hypergeometric([np.ones_like(a)], [a + 1], np.where(below, x, 0))
    series = special.gammainc(a, x) * (np.log(x) - special.digamma(a + 1) + slope / value)
    order, log_t = a[..., None], np.log(x)[..., None] + NODES
    density = np.exp(order * log_t - np.exp(log_t) - special.gammaln(order))
    tail = (density * (log_t - special.digamma(order))) @ WEIGHTS
    return np.where(x == 0, 0, np.where(below, series, -tail))


def betainc(a: Host, b: Host, x: Host, *, by: str) -> Host:
    """From I = x^a (1 - x)^b F(a + b, 1; a + 1; x) / (a B(a, b)) below the mean, and 1 - I(b, a, 1 - x) above it."""
    above = x > (a + 1) / (a + b + 2)
    a, b, x = np.where(above, b, a), np.where(above, a, b), np.where(above, 1 - x, x)
    value, by_upper, _, by_lower = hypergeometric([a + b, np.ones_like(a)], [a + 1], x)
    first = np.log(x) - special.digamma(a + 1) + by_lower / value
    second = np.log1p(-x) - special.digamma(b)
    logarithmic = np.where(above == (by == "b"), first, second) + special.digamma(a + b) + by_upper / value
    return np.where(x == 0, 0, np.where(above, -1, 1) * special.betainc(a, b, x) * logarithmic)


def hurwitz_zeta(s: Host, q: Host) -> Host:
    """The Euler-Maclaurin formula, differentiated in s term by term."""
    bases, end = q[..., None] + np.arange(ZETA_TERMS), q + ZETA_TERMS
    tail, tail_slope = end / (s - 1) + 0.5, -end / (s - 1) ** 2
    rising, rising_slope = s / end, 1 / end  # (s)_(n-1) / end^(n-1)
    bernoulli = special.bernoulli(2 * ZETA_TERMS)
    for n in range(2, 2 * ZETA_TERMS + 1):
        weight = bernoulli[n] / math.factorial(n)
        tail, tail_slope = tail + weight * rising, tail_slope + weight * rising_slope
        rising, rising_slope = rising * (s + n - 1) / end, (rising_slope * (s + n - 1) + rising) / end
    head = np.sum(np.log(bases) * bases ** -s[..., None], axis=-1)
    return np.asarray(end**-s * (tail_slope - np.log(end) * tail) - head)


def riemann_zeta(s: Host) -> Host:
    """Left of -1/2, where that sum cancels, from zeta(s) = 2 (2 pi)^-t cos(pi t / 2) Gamma(t) zeta(t), t = 1 - s."""
    left = s < -0.5
    t = np.where(left, 1 - s, s)
    value, slope = special.zeta(t), hurwitz_zeta(t, np.ones_like(t))
    even = special.cosdg(90 * t) * (slope + value * (special.digamma(t) - math.log(2 * math.pi)))
    odd = math.pi / 2 * special.sindg(90 * t) * value
    return np.where(left, 2 * (2 * math.pi) ** -t * special.gamma(t) * (odd - even), slope)


def _neumann(v: Host, x: Host, *, modified: bool) -> Host:
    """For v >= 0, the derivative of J, or of exp(-x) I, as a series in the same function at orders v + 2k."""
    function, sign = (special.ive, 1.0) if modified else (special.jv, -1.0)
    total = (np.log(x / 2) - special.digamma(v + 1)) * function(v, x)
    last = np.nan_to_num(x / 2 + NEUMANN_MARGIN * (1 + np.cbrt(x) / 2), posinf=0)
    for k in itertools.takewhile(lambda k: np.any(k < last), range(1, MAX_TERMS)):
        total = total - sign**k * (v + 2 * k) / (k * (v + k)) * function(v + 2 * k, x)
    return np.asarray(total)


def _nicholson(v: Host, x: Host) -> Host:
    """For v >= 0, dY/dv from the integrals for the modulus and the phase of J + iY (Nicholson's and Watson's)."""
    j, y = special.jv(v, x), special.yv(v, x)
    rate, z = 2 * v[..., None] * NODES, 2 * x[..., None] * np.sinh(NODES)
    modulus = np.hypot(j, y)
    kernel, decay = special.k0e(z), z + 2 * np.log(modulus)[..., None]
    growth = 4 / math.pi**2 * (kernel * NODES * -np.expm1(-2 * rate) * np.exp(rate - decay)) @ WEIGHTS
    turn = -4 / math.pi * (kernel * np.exp(-rate - decay)) @ WEIGHTS
    return np.asarray(y * growth + j * turn)


def bessel(v: Host, x: Host, *, kind: str) -> Host:
    """dJ/dv or dY/dv. At a negative order, from (J + iY)(-v) = exp(i pi v) (J + iY)(v)."""
    order = np.abs(v)
    dj, dy = _neumann(order, x, modified=False), _nicholson(order, x)
    first, second = dj - math.pi * special.yv(order, x), dy + math.pi * special.jv(order, x)
    cos, sin = special.cosdg(180 * order), special.sindg(180 * order)
    if kind == "j":
        return np.where(v < 0, sin * second - cos * first, dj)
    return np.where(v < 0, -sin * first - cos * second, dy)


def kve(v: Host, x: Host) -> Host:
    """From exp(x) K = the integral of cosh(v t) exp(-2 x sinh(t / 2)^2)."""
    rate, decay = np.abs(v)[..., None] * NODES, 2 * x[..., None] * np.sinh(NODES / 2) ** 2
    return np.asarray(np.sign(v) / 2 * ((NODES * -np.expm1(-2 * rate) * np.exp(rate - decay)) @ WEIGHTS))


def ive(v: Host, x: Host) -> Host:
    """At a negative order, from I(-v) = I(v) + 2 sin(pi v) K(v) / pi."""
    order = np.abs(v)
    slope = _neumann(order, x, modified=True)
    cos, sin = special.cosdg(180 * order), special.sindg(180 * order)
    reflection = 2 * np.exp(-2 * x) * (cos * special.kve(order, x) + sin / math.pi * kve(order, x))
    return np.where(v < 0, -slope - reflection, slope)
