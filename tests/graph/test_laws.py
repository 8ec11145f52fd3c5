"""The tangents of any generated graph form a vector space with an inner product."""

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, find, given, settings
from hypothesis import strategies as st

from ruletest import UsageError
from ruletest._graph import flatten, memory
from ruletest._graph.strategies import CONTAINERS, graphs
from ruletest.tangents import accumulate, compare, copy, inner, perturb, random, scale, set_to_zero, show, zero

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=30, suppress_health_check=HealthCheck)
SEARCH = settings(SEEDED, max_examples=200, phases=[Phase.generate, Phase.shrink])
GRAPHS = graphs(complex=True, scalars=True)
FACTORS = st.sampled_from([-2.5, 0.3, 7.0])
ROUNDING = 1e-12


def add(s, t):
    return accumulate(copy(s), t)


def same(s, t):
    assert compare(s, t, tolerance=ROUNDING) is None


@pytest.mark.medium
@SEEDED
@given(value=GRAPHS, a=FACTORS, b=FACTORS)
def test_vector_space(on_engine, value, a, b):
    x = on_engine(value)
    r, s, t = (random(x, seed) for seed in range(3))
    same(add(s, t), add(t, s))
    same(add(add(r, s), t), add(r, add(s, t)))
    same(add(s, zero(x)), s)
    same(add(s, scale(s, -1)), zero(x))
    same(set_to_zero(copy(s)), zero(x))
    same(scale(s, 1), s)
    same(scale(scale(s, a), b), scale(s, a * b))
    same(scale(add(s, t), a), add(scale(s, a), scale(t, a)))
    same(scale(s, a + b), add(scale(s, a), scale(s, b)))
    same(perturb(perturb(x, s, a), t, a), perturb(x, add(s, t), a))
    same(perturb(x, s, a), add(x, scale(s, a)))
    assert inner(s, t) == pytest.approx(inner(t, s), abs=ROUNDING)
    assert inner(add(r, scale(s, a)), t) == pytest.approx(inner(r, t) + a * inner(s, t), abs=ROUNDING)
    assert inner(s, s) > 0
    assert compare(s, t) is not None
    assert compare(s, random(x, 1)) is None  # seeded, and none of the above wrote to it


@SEEDED
@given(graphs())
def test_the_inner_product_counts_each_number_in_memory_once(x):
    numbers = {number for leaf in flatten(x).leaves for number in leaf.flat}
    assert inner(x, x) == pytest.approx(sum(number**2 for number in numbers))


@SEEDED
@given(value=GRAPHS)
def test_a_copy_is_equal_and_independent(on_engine, value):
    x = on_engine(value)
    printed, copied = show(x), copy(x)
    assert compare(x, copied) is None
    set_to_zero(copied)
    assert show(x) == printed


def is_cyclic(value):
    graph = flatten(value)
    rank = {node: position for position, node in enumerate(graph.finished)}
    return any(child >= 0 and rank[child] >= rank[n] for n in rank for child in graph.nodes[n].links.values())


def is_shared(value):
    links = [child for node in flatten(value).nodes for child in node.links.values()]
    return len(set(links)) < len(links)


def has_overlap(value):
    return bool(memory.overlaps(flatten(value).leaves))


def test_graphs_shrink_to_the_smallest_with_a_property():
    cyclic = find(graphs(), is_cyclic, settings=SEARCH)
    assert len(cyclic) == 2
    assert cyclic[1] is cyclic
    first, second = find(graphs(), has_overlap, settings=SEARCH)
    assert first is not second
    assert np.shares_memory(first, second)


def test_every_kind_of_container_is_generated_and_options_turn_features_off():
    kinds = set()

    @settings(SEEDED, max_examples=100)
    @given(graphs(sharing=False, cycles=False, views=False, shapes=[(), (2, 3)]))
    def trees(value):
        kinds.update(map(type, flatten(value).objects))
        assert not (is_cyclic(value) or is_shared(value) or has_overlap(value))

    trees()
    assert kinds == set(CONTAINERS)


@pytest.mark.parametrize("options", [{"max_nodes": 0}, {"shapes": []}, {"shapes": (2, 3)}])
def test_bad_options_are_named(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        graphs(**options)
