"""Rules that are right at the given input and wrong at one that follows from it, each with a mended twin."""

import numpy as np
import pytest

import ruletest


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def explore(fn, args, **options):
    return ruletest.examine(fn, args, level="quick", explore=True, **options)


def chunked_scan(broken):
    def vjp(x, w):
        parts = np.split(w, range(128, len(w), 128)) if broken else [w]
        return np.concatenate([part[::-1].cumsum()[::-1] for part in parts])

    return (lambda x: x.cumsum()), (normal(5),), {"vjp": vjp}, "axis 0 of x at length 129 instead of 5"


def mean_over_the_wrong_axis(broken):
    def vjp(x, w):
        return np.broadcast_to(w[:, None] / x.shape[0 if broken else 1], x.shape)

    return (lambda x: x.mean(1)), (normal(3, 3),), {"vjp": vjp}, "of x at length 1 instead of 3"


def squeezed_batch(broken):
    def vjp(x, b, w):
        return w, (w.squeeze() if broken else w).sum(0) * np.ones_like(b)

    return (lambda x, b: x + b), (normal(4, 3), normal(3)), {"vjp": vjp}, "axis 0 of x at length 1 instead of 4"


def halves_of_one_axis(broken):
    def fn(x, b):
        return x.reshape(2, -1)[0] * b

    def vjp(x, b, w):
        return np.concatenate([w * b, 0 * w]), (w * x[: len(b)]) * (np.arange(len(b)) < (8 if broken else np.inf))

    return fn, (normal(8), normal(4)), {"vjp": vjp}, "b (and axis 0 of x) at length 9 instead of 4"


def stated_length(broken):
    def vjp(x, n, w):
        return np.broadcast_to(w / (4 if broken else n), x.shape)

    return (lambda x, n: x.reshape(n).mean()), (normal(4), 4), {"vjp": vjp}, "(and n) at length 1"


def zero_bias(broken):
    def vjp(x, b, w):
        return (w * np.cos(x + b * (not broken)),) * 2

    return (lambda x, b: np.sin(x + b)), (normal(3), np.zeros(3)), {"vjp": vjp}, "other values in b"


def positive_example(broken):
    options = {"grad": lambda x: 2 * (x if broken else abs(x))}
    return (lambda x: x * abs(x)), (abs(normal(4)),), options, "some signs of x flipped"


def soft_cap(broken):
    options = {"grad": lambda x: 1.0 * (abs(x) < (np.inf if broken else 500))}
    return (lambda x: x.clip(-500, 500)), (normal(4),), options, "x 1,000 times larger"


def quotient_for_a_product(broken):
    def grad(x):
        return x.prod() / x if broken else np.array([np.delete(x, i).prod() for i in range(len(x))])

    return (lambda x: x.prod()), (normal(3),), {"grad": grad}, "some zeros in x"


def every_maximum(broken):
    def grad(x):
        return (x == x.max()) / (1 if broken else (x == x.max()).sum())

    return (lambda x: x.max()), (np.array([0.3, 0.9, -0.2]),), {"grad": grad}, "ties in x"


def equal_arguments(broken):
    def vjp(a, b, w):
        slope = 2 * (a - b) * (np.linalg.norm(a - b) / np.linalg.norm(a - b) if broken else 1)
        return w * slope, -w * slope

    args = (normal(2, 3), normal(2, 3, seed=1))
    return (lambda a, b: np.sum((a - b) ** 2)), args, {"vjp": vjp}, "b equal to a"


def transposed_solve(broken):
    m = normal(3, 3)
    options = {"vjp": lambda a, b, w: np.linalg.solve(a if broken else a.T, w), "wrt": "b"}
    return (lambda a, b: np.linalg.solve(a, b)), (m @ m.T + np.eye(3), normal(3)), options, "symmetry of a"


def assigned_scatter(broken):
    def vjp(table, index, w):
        found = np.zeros_like(table)
        (np.put if broken else np.add.at)(found, index, w)
        return found

    return (lambda table, index: table[index]), (normal(6), np.array([4, 0, 2])), {"vjp": vjp}, "repeats in index"


def masked_row(broken):
    def fn(x, keep):
        return (x * keep).sum(1) / keep.sum(1).clip(1)

    def vjp(x, keep, w):
        return keep * (w / keep.sum(1).clip(0 if broken else 1))[:, None]

    return fn, (normal(2, 3), np.ones((2, 3), bool)), {"vjp": vjp}, "a row of keep all off"


def padding_index(broken):
    def fn(table, index, padding_idx):
        return table[index] * (index != padding_idx)

    def vjp(table, index, padding_idx, w):
        return np.bincount(index, w * (broken or index != padding_idx), len(table))

    return fn, (normal(9), np.array([5, 3, 3]), 0), {"vjp": vjp}, "some entries of index set to 0"


def pair_of_options(broken):
    def fn(x, centred, doubled):
        return (x - centred * x.mean()) * (1 + doubled)

    def vjp(x, centred, doubled, w):
        return w * (1 + doubled) - centred * w.mean() * (1 if broken else 1 + doubled)

    return (
        fn,
        (normal(3), False, False),
        {"vjp": vjp, "level": "standard"},
        "centred = True instead of False, and doubled",
    )


def reduction(broken):
    def fn(x, reduction):
        return {"sum": x.sum(), "mean": x.mean()}[reduction]

    def grad(x, reduction):
        return np.ones_like(x) / (len(x) if reduction == "mean" and not broken else 1)

    return fn, (normal(3), "sum"), {"grad": grad}, "reduction = 'mean' instead of 'sum'"


def gates_at_least_as_long(broken):
    def vjp(gate, x, w):
        return w * gate[: len(x)] * (np.arange(len(x)) < (32 if broken else np.inf))

    options = {"vjp": vjp, "wrt": "x"}
    return (lambda gate, x: gate[: len(x)] * x), (normal(3), normal(3)), options, "(and axis 0 of x) at length 33"


def power_of_two(broken):
    def fn(x):
        assert len(x).bit_count() == 1
        return 2 * x

    return fn, (normal(4),), {"vjp": lambda x, w: 2 * w * (len(x) <= 64 or not broken)}, "axis 0 of x at length"


def empty_tail(broken):
    options = {"vjp": lambda x, w: 2 * w * (len(x) % 32 > 0 or not broken), "level": "standard"}
    return (lambda x: 2 * x), (normal(3),), options, "axis 0 of x at length"


def corner_of_a_tiling(broken):
    def vjp(x, w):
        found = 2 * w
        found[16:, 16:] *= not broken
        return found

    return (lambda x: 2 * x), (normal(2, 3),), {"vjp": vjp, "level": "standard"}, "axis 1 of x at length 17"


def narrow_index(broken):
    def vjp(table, index, w):
        return np.bincount(index % (128 if broken else len(table)), w, len(table))

    def fn(table, index):
        assert index.min() >= 0
        return table[index]

    return fn, (normal(6), np.array([4, 0, 2])), {"vjp": vjp}, "axis 0 of table at length 129"


def unnamed_axis(broken):
    def vjp(x, d, w):
        d = -1 if broken else d
        return np.flip(np.flip(w, d).cumsum(d), d)

    return (lambda x, d: x.cumsum(d)), (normal(2, 3), 1), {"vjp": vjp}, "d = 0 instead of 1"


RULES = [
    *(chunked_scan, mean_over_the_wrong_axis, squeezed_batch, halves_of_one_axis, stated_length, zero_bias),
    *(positive_example, soft_cap, quotient_for_a_product, every_maximum, equal_arguments, transposed_solve),
    *(assigned_scatter, masked_row, padding_index, pair_of_options, reduction, gates_at_least_as_long, power_of_two),
    *(empty_tail, corner_of_a_tiling, narrow_index, unnamed_axis),
]


@pytest.mark.slow
@pytest.mark.parametrize("rule", RULES)
def test_a_fault_at_another_input_is_found_and_its_cause_named(rule):
    fn, args, options, cause = rule(broken=True)
    options = {"level": "quick", **options}
    assert ruletest.examine(fn, args, **options)
    [failure] = ruletest.examine(fn, args, explore=True, **options).failures
    assert failure.example == "explored" and cause in failure.reason.splitlines()[0]


@pytest.mark.slow
@pytest.mark.parametrize("rule", RULES)
def test_its_mended_twin_passes(rule):
    fn, args, options, _ = rule(broken=False)
    report = ruletest.check(fn, args, explore=True, **{"level": "quick", **options})
    assert "other inputs" in str(report)


@pytest.mark.medium
def test_the_failure_shows_the_smallest_input_and_is_the_same_each_time():
    def vjp(x, w):
        return w * (np.arange(len(x)) < 8)[:, None]

    first, second = (explore(lambda x: 1.0 * x, (normal(7, 2),), vjp=vjp) for _ in range(2))
    assert first.failures[0].input.count("[") == 1 + 9 and "Smallest input: x = [[" in str(first)
    assert first.results == second.results


def test_an_input_that_the_function_refuses_is_not_held_against_the_rule():
    def fn(p):
        assert len(p) == 3
        return np.log(p)

    report = explore(fn, (np.array([0.2, 1.5, 0.7]),), grad=lambda p: 1 / abs(p))
    assert report and "the function takes no other length for axis 0 of p" in report.results[-1].notes


@pytest.mark.medium
def test_distributions_permutations_and_definite_matrices_stay_what_they_are():
    def fn(x, p, order, a):
        assert sorted(order) == list(range(len(x)))
        return (p * (x[order] - x.sum())).sum() + x @ np.linalg.cholesky(a)[0]

    seen = []

    def grad(x, p, order, a):
        seen.append((len(order), np.isclose(p.sum(), 1), len(set(order)) == len(x), (a == a.T).all()))
        return np.bincount(order, p, len(x)) - p.sum() + np.linalg.cholesky(a)[0]

    m = normal(4, 4)
    assert explore(fn, (normal(4), np.array([0.1, 0.2, 0.3, 0.4]), np.array([2, 0, 3, 1]), m @ m.T), grad=grad, wrt="x")
    assert {row for row in seen if row[0] == 257} == {(257, True, True, True)}


def test_axes_stay_together_where_the_function_would_read_past_an_argument():
    def unchecked(x, y):
        return x * np.lib.stride_tricks.as_strided(y, x.shape)

    lengths = set()

    def vjp(x, y, w):
        lengths.add((len(x), len(y)))
        return w * y, w * x

    assert explore(unchecked, (normal(4), normal(4, seed=1)), vjp=vjp)
    assert (257, 257) in lengths and all(m == n for m, n in lengths)


def test_a_reference_is_held_against_the_function_at_the_other_inputs():
    options = {"vjp": lambda x, w: w * (np.arange(len(x)) < 64), "reference": lambda x: x.sum()}
    [failure] = explore(lambda x: x[:64].sum(), (normal(4),), **options).failures
    assert failure.check == "primal" and "at length 65" in failure.reason


def test_the_checks_of_memory_run_at_the_other_sizes():
    def vjp(x, w):
        return np.multiply(2, w, out=w if len(w) > 32 else None)

    [failure] = ruletest.examine(lambda x: 2 * x, (normal(4),), vjp=vjp, explore=True).failures
    assert failure.check == "mutation" and "at length 33" in failure.reason


def test_exploring_that_falls_short_says_so():
    x = normal(3)

    def only_here(y):
        assert y.shape == x.shape and np.allclose(y, x, rtol=1e-2)
        return y**2

    report = explore(only_here, (x,), grad=lambda y: 2 * y)
    assert report and "accepts no other input" in report.warnings[0]
    assert explore(only_here, (x,), grad=lambda y: 2 * y, strict=True).verdict == "fail"


def test_a_rule_that_fails_at_the_given_input_is_not_explored():
    report = explore(np.sin, (normal(3),), grad=np.sin)
    assert report.failures and all(result.example != "explored" for result in report.results)


def test_exploring_needs_a_first_derivative():
    with pytest.raises(ruletest.UsageError, match="leave both out"):
        ruletest.examine(np.sin, (normal(3),), grad=np.cos, only="layout", explore=True)
