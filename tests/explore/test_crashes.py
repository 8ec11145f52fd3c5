"""What is left out and what fails, where the function or its rule gives no numbers at another input."""

from dataclasses import dataclass

import numpy as np
import pytest

import ruletest

X = np.linspace(1, 2, 4)


def explore(fn, *args, vjp=lambda x, w: 2 * x * w, **options):
    return ruletest.examine(fn, args or (X,), vjp=vjp, level="quick", explore=True, **options)


def unwritten(x):
    y = np.full_like(x, np.nan)
    y[:64] = x[:64] ** 2
    return y


def overruns(x):
    block = np.zeros(64)
    block[: len(x)] = x
    return block[: len(x)] ** 2


def raises_again(x):
    block = np.zeros(64)
    try:
        block[: len(x)] = x
    except ValueError as error:
        raise error  # This passes a crash on, and so is no refusal.
    return block[: len(x)] ** 2


def refuses(x):
    if len(x) > 64:
        raise ValueError("One block only.")
    return x**2


@pytest.mark.parametrize("fn", [unwritten, overruns, raises_again])
def test_a_function_without_a_value_fails_where_its_reference_has_one(fn):
    assert "at length 65" in explore(fn, reference=lambda x: x * x).failures[0].reason


@pytest.mark.parametrize(("fn", "reference"), [(refuses, lambda x: x * x), (overruns, None)])
def test_an_input_that_is_refused_is_counted(fn, reference):
    report = explore(fn, reference=reference)
    assert report.verdict == "pass"
    assert "refused or without a finite value, as with axis 0 of x at length 257" in str(report.results[-1].notes)


@pytest.mark.parametrize("error", [NotImplementedError("one block only"), RuntimeError("CUDA out of memory")])
def test_a_rule_that_gives_up_at_another_size_fails(error):
    def vjp(x, w):
        if len(x) > 64:
            raise error
        return 2 * x * w

    reason = explore(lambda x: x * x, vjp=vjp).failures[0].reason
    assert "at length 65" in reason and str(error) in reason


def test_a_saturated_softmax_agrees_with_its_reference():
    def softmax(x):
        return (e := np.exp(x - x.max())) / e.sum()

    def vjp(x, w):
        return (y := softmax(x)) * (w - w @ y)

    assert explore(softmax, np.array([0.3, -1.2, 0.7, 2.1]), vjp=vjp, reference=softmax)


def test_the_smallest_input_has_no_words_or_records_of_the_caller():
    @dataclass
    class Settings:
        token: str
        age: int
        twice: bool

    def vjp(x, settings, w):
        return (2 + settings.twice) * x * w

    shown = explore(lambda x, settings: x * x, X, Settings("private", 4321, False), vjp=vjp).failures[0].input
    assert "settings.twice = True" in shown and "private" not in shown and "4321" not in shown
