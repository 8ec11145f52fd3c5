"""Random formulas over entries of very different sizes: the exact rule passes, and one wrong Jacobian entry fails."""

import random

import numpy as np
import pytest

import ruletest

# Each function comes with its slope.
UNARY = [
    (np.exp, np.exp),
    (np.log, np.reciprocal),
    (np.log1p, lambda u: 1 / (1 + u)),
    (np.sqrt, lambda u: 0.5 / np.sqrt(u)),
    (np.sin, np.cos),
    (np.tanh, lambda u: np.cosh(u) ** -2.0),
    (np.arctan, lambda u: 1 / (1 + u * u)),
    (np.abs, np.sign),
    (lambda u: u**3, lambda u: 3 * u * u),
    (lambda u: u**-2.0, lambda u: -2 * u**-3.0),
]
BINARY = [
    (np.add, lambda u, v: (1, 1)),
    (np.subtract, lambda u, v: (1, -1)),
    (np.multiply, lambda u, v: (v, u)),
    (np.divide, lambda u, v: (1 / v, -u / v / v)),
]


def expression(rng, depth, size):
    """A function that gives its value and its gradient, in the precision of its argument."""
    if depth == 0:
        entry = rng.randrange(size)
        return lambda x: (x[entry], np.eye(size, dtype=x.dtype)[entry])
    first = expression(rng, depth - 1, size)
    if rng.random() < 0.45:
        f, slope = rng.choice(UNARY)
        return lambda x: (f((u := first(x))[0]), slope(u[0]) * u[1])
    second, (f, slopes) = expression(rng, rng.randrange(depth), size), rng.choice(BINARY)

    def combined(x):
        (u, du), (v, dv) = first(x), second(x)
        return f(u, v), slopes(u, v)[0] * du + slopes(u, v)[1] * dv

    return combined


def formula(rng, size, decades):
    """A function, its Jacobian, a point, and an entry in which a plain central difference is good to four digits."""
    while True:
        rows = [expression(rng, rng.randint(1, 4), size) for _ in range(rng.choice([1, 3]))]
        x = np.array([rng.choice([1, 1, -1]) * 10 ** rng.uniform(-decades, decades) for _ in range(size)])

        def fn(x, rows=rows):
            return np.array([row(x)[0] for row in rows])

        def jacobian(x, rows=rows):
            return np.array([row(x)[1] for row in rows])

        exact = jacobian(x)
        sound = np.allclose(exact, jacobian(x.astype(np.longdouble)), rtol=1e-10, atol=0)
        if not (sound and np.abs([*exact.flat, *fn(x)]).max() < 1e30):
            continue
        visible = np.abs(exact) > 1e-30
        for step in (3e-6, 1e-5, 3e-5):
            quotients = np.array([(fn(x + d) - fn(x - d)) / (2 * d.sum()) for d in np.diag(step * x)]).T
            visible &= np.abs(quotients - exact) < 1e-4 * np.abs(exact)
        if visible.any():
            return fn, jacobian, x, tuple(rng.choice(np.argwhere(visible).tolist()))


def verdict(fn, jacobian, x, mode):
    rule = {"jvp": lambda x, v: jacobian(x) @ v, "vjp": lambda x, w: w @ jacobian(x)}[mode]
    return ruletest.examine(fn, (x,), level="quick", **{mode: rule}).verdict


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["jvp", "vjp"])
@pytest.mark.parametrize("decades", [0.5, 2.5, 8])
@pytest.mark.parametrize("size", [3, 40], ids=["entry by entry", "by directions"])
def test_one_wrong_entry_fails(size, decades, mode):
    rng = random.Random(f"{size} {decades} {mode}")
    for _ in range(12):
        with np.errstate(all="ignore"):
            fn, jacobian, x, entry = formula(rng, size, decades)
        factors = np.ones((len(fn(x)), size))
        factors[entry] = rng.choice([-1, 0, 2, 1.01])
        assert verdict(fn, jacobian, x, mode) == "pass", x
        assert verdict(fn, lambda x, j=jacobian, c=factors: c * j(x), x, mode) == "fail", (x, entry)
