"""Sequences that are packed along one axis, and a backward that reads whole blocks of them."""

from itertools import pairwise

import numpy as np
import pytest

import ruletest
from ruletest._examine.explore.packing import packing_of

BLOCK = 4
FORMS = {
    "offsets": ([0, 8, 16, 24], lambda given: given),
    "ends": ([8, 16, 24], lambda given: [0, *given]),
    "lengths": ([8, 4, 12], lambda given: np.cumsum([0, *given])),
    "starts": ([0, 8, 16], lambda given: [*given, 24]),
}


def explore(fn, args, **options):
    x = np.random.default_rng(0).standard_normal((24, 2))
    return ruletest.examine(fn, (x, *args), level="quick", explore=True, **options)


def running_sums(x, offsets):
    """Like a kernel, it trusts the offsets, and leaves what they do not cover unwritten."""
    y = np.full_like(x, 7.0)
    for start, stop in pairwise(offsets):
        y[start:stop] = x[start:stop].cumsum(0)
    return y


def pullback(w, offsets, reach=lambda length: length):
    gradient = np.full_like(w, 7.0)
    for start, stop in pairwise(offsets):
        gradient[start:stop] = w[start : start + reach(stop - start)][::-1].cumsum(0)[::-1][: stop - start]
    return gradient


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("broken", [True, False])
def test_a_backward_that_runs_into_the_next_sequence(form, broken):
    given, offsets = FORMS[form]

    def fn(x, packing):
        assert form != "starts" or (len(x) == 24 and packing[0] == 0 and (np.diff(packing) >= 0).all())
        return running_sums(x, offsets(packing))

    def vjp(x, packing, w):
        return pullback(w, offsets(packing), lambda length: -(-length // BLOCK) * BLOCK if broken else length)

    report = explore(fn, [np.array(given, np.int32)], vjp=vjp)
    assert report.verdict == ("fail" if broken else "pass"), report
    assert not broken or "packing" in report.failures[0].reason.splitlines()[0]


@pytest.mark.medium
def test_the_offsets_follow_an_axis_that_grows():
    def fn(x, cu_seqlens):
        assert cu_seqlens[0] == 0 and cu_seqlens[-1] == len(x)
        return running_sums(x, cu_seqlens)

    def vjp(x, cu_seqlens, w):
        return pullback(w, cu_seqlens) * (np.diff(cu_seqlens).max() <= 64)

    report = explore(fn, [np.array([0, 7, 24])], vjp=vjp)
    assert "axis 0 of x at length" in report.failures[0].reason


@pytest.mark.medium
def test_an_empty_sequence():
    def vjp(x, offsets, w):
        return pullback(w, offsets) * np.diff(offsets).all()

    assert "an empty sequence" in explore(running_sums, [np.array([0, 7, 15, 24])], vjp=vjp).failures[0].reason


def test_an_option_that_states_the_longest_sequence_follows_it():
    def vjp(x, offsets, max_seqlen, w):
        return pullback(w, offsets) * (np.diff(offsets).max() == max_seqlen)

    report = explore(lambda x, offsets, max_seqlen: running_sums(x, offsets), [np.array([0, 8, 16, 24]), 8], vjp=vjp)
    assert report.verdict == "pass", report


def test_labels_that_add_up_to_a_length_are_no_packing():
    integers, floating = np.array([9, 8, 7]), {0: np.zeros((24, 2))}
    assert packing_of(integers, "labels", floating) is None
    assert packing_of(integers, "group_sizes", floating).form == "lengths"
