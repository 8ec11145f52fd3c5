"""A cause is named when it is true, and only then."""

import numpy as np
import pytest

CAUSES = {
    "sign": "missing sign",
    "factor": "times the true value",
    "conjugate": "conjugate",
    "transpose": "transpose",
    "swapped": "swapped",
    "zero": "gives zero",
    "entries": "entries of the",
}
RNG = np.random.default_rng(0)
W = RNG.uniform(0.5, 2, (3, 3))
Z = RNG.uniform(0.3, 1, (3, 3)) + 1j * RNG.uniform(0.3, 1, (3, 3))
TWO_ENTRIES = np.array([[1, 1, 1.5], [1, 1, 1], [0.25, 1, 1]])
NEARLY = 1 + 1e-3 * W  # a factor that is not quite constant

pytestmark = pytest.mark.parametrize(("mode", "kind"), [("forward", "jvp"), ("reverse", "vjp")])


def named(reason):
    return {cause for cause, words in CAUSES.items() if words in reason}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spoil", "cause", "words"),
    [
        (lambda d, a: -d, "sign", "negative of the true value"),
        (lambda d, a: d / 2, "factor", "a missing factor of 2"),
        (lambda d, a: d * 3, "factor", "an extra factor of 3"),
        (lambda d, a: d * 1.234, "factor", "1.234 times"),
        (lambda d, a: d.mT, "transpose", "is the transpose of the true one"),
        (lambda d, a: d * 0, "zero", "zero for x"),
        (lambda d, a: d * a(TWO_ENTRIES), "entries", "2 are wrong: {0}[0, 2] and {0}[2, 0]."),
        (lambda d, a: -d * a(NEARLY), None, "Every entry"),
        (lambda d, a: d / 2 * a(NEARLY), None, "Every entry"),
        (lambda d, a: d.mT * a(NEARLY), None, "Every entry"),
        (lambda d, a: 1e-9 * d * a(W), None, "Every entry"),
        (lambda d, a: 1e18 * d * a(W), None, "Every entry"),
    ],
    ids=["sign", "half", "thrice", "odd", "transpose", "zero", "entries", *(f"not quite {n}" for n in "abcde")],
)
def test_real_causes(on, mode, kind, spoil, cause, words):
    rule = on.rule(on.xp.sin, **{kind: lambda x, seed: spoil(on.xp.cos(x) * seed, on.array)})
    reason = on.fails(rule, mode)
    assert named(reason) == {cause} - {None}, reason
    assert words.format("out" if mode == "forward" else "x") in reason


@pytest.mark.slow
@pytest.mark.parametrize("where", ["result", "seed", "coefficient"])
@pytest.mark.parametrize("exactly", [True, False])
def test_conjugate(on, mode, kind, where, exactly):
    xp = on.xp

    def formula(z, seed):
        slope = xp.cos(z) if mode == "forward" else xp.conj(xp.cos(z))
        slope = slope if exactly else slope * on.array(NEARLY)
        return {"result": xp.conj(slope * seed), "seed": slope * xp.conj(seed), "coefficient": xp.conj(slope) * seed}[
            where
        ]

    reason = on.fails(on.rule(xp.sin, **{kind: formula}), mode, on.array(Z))
    assert named(reason) == ({"conjugate"} if exactly else set()), reason


@pytest.mark.slow
@pytest.mark.parametrize("exactly", [True, False])
def test_swapped_arguments(on, mode, kind, exactly):
    blur = 1.0 if exactly else on.array(NEARLY)

    def jvp(x, y, s, t):
        return blur * ((0 if s is None else x * s) + (0 if t is None else y * t))

    formula = {"jvp": jvp, "vjp": lambda x, y, g: (blur * x * g, blur * y * g)}[kind]
    reason = on.fails(on.rule(lambda x, y: x * y, **{kind: formula}), mode, on.array(), on.array(W))
    assert named(reason) == ({"swapped"} if exactly else set()), reason


@pytest.mark.parametrize("on", ["numpy"], indirect=True)
def test_one_wrong_entry_among_many_is_found(on, mode, kind):
    x, factor = np.linspace(-1, 1, 20_000), np.ones(20_000)
    factor[12_345] = 1.01
    reason = on.fails(on.rule(np.sin, **{kind: lambda x, seed: factor * np.cos(x) * seed}), mode, x)
    assert "d out[12345] / d x[12345]" in reason and "1 is wrong" in reason


@pytest.mark.parametrize("on", ["numpy"], indirect=True)
def test_it_is_not_called_the_only_one_if_there_is_another(on, mode, kind):
    x, factor = np.linspace(-1, 1, 20_000), np.ones(20_000)
    factor[[77, 12_345]] = 1.01
    assert "1 is wrong" not in on.fails(on.rule(np.sin, **{kind: lambda x, s: factor * np.cos(x) * s}), mode, x)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda xp, d: xp.flip(d, axis=0), "Lane 0 holds what belongs in lane 2"),
        (lambda xp, d: xp.broadcast_to(d[:1], d.shape), "Lane 1 holds what belongs in lane 0"),
        (lambda xp, d: xp.cumulative_sum(d, axis=0), "in lane 1 of 3"),
    ],
    ids=["reversed", "the first for all", "added up"],
)
def test_which_lane(on, mode, kind, spoil, words):
    def plain(x, seed):
        return on.xp.cos(x) * seed

    rule = on.rule(on.xp.sin, **{kind: plain, f"chunked_{kind}": lambda x, seeds: spoil(on.xp, plain(x, seeds))})
    reason = on.fails(rule, "chunks", mode=mode)
    assert words in reason and ("belongs in" in reason) == ("belongs in" in words)
