"""Chains far longer than the recursion limit."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import ruletest
from ruletest import tangents
from ruletest._graph import flatten, show_graph

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "chains.py"))
chain, values = BENCHMARK["chain"], BENCHMARK["values"]


@pytest.mark.medium
def test_a_chain_of_100_000_nodes_is_walked_named_printed_and_rebuilt():
    graph = flatten(chain(100_000))
    last = graph.path(99_999)
    assert last == "x.next.next.next.next<99992 more steps>.next.next.next.value"
    assert len(graph.under("x.next")) == 99_999
    assert len(show_graph(graph)) < 500
    assert values(graph.rebuild(range(100_000))) == list(range(100_000))


@pytest.mark.medium
def test_every_operation_works_on_a_long_ring():
    ring = tail = chain(3000)
    while tail.next:
        tail = tail.next
    tail.next = ring
    t = tangents.random(ring)
    moved = tangents.perturb(ring, t, 2.0)
    assert tangents.compare(moved, tangents.accumulate(tangents.copy(ring), tangents.scale(t, 2))) is None
    assert tangents.inner(t, t) == pytest.approx(3000, rel=0.1)
    assert tangents.compare(tangents.set_to_zero(t), tangents.zero(ring)) is None
    graph = flatten(ring)
    assert graph.under(graph.path(2000)) == [2000]


def test_a_chain_past_the_recursion_limit_can_be_checked():
    BENCHMARK["examine"](chain(1200))


def test_the_wrong_node_of_a_chain_is_named():
    def gradient(head):
        tangent = tangents.scale(head, 2)
        values(tangent)[30][...] *= 2
        return tangent

    head = chain(40)
    report = ruletest.examine(lambda x: np.sum(np.concatenate(values(x)) ** 2), (head,), grad=gradient, level="quick")
    assert report.verdict == "fail"
    assert flatten(head).path(30) in str(report)


def test_the_benchmark_runs(capsys):
    BENCHMARK["main"](["--length", "50"])
    assert "accumulate" in capsys.readouterr().out
