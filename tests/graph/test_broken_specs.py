"""Broken variants of the shipped specs for records, cycles and copies: each fails in its check and names the place."""

import copy
import re
from itertools import islice

import numpy as np
import pytest

import ruletest
from ruletest import Level, array, spec, tangents
from ruletest._spec.running import run_item
from ruletest._spec.schedule import Schedule
from ruletest.domains import build, fixed, graphs
from ruletest.specs import copies, records
from ruletest.specs import graphs as cycles
from ruletest.specs.graphs import Autoencoder, Loop

number, vector = array(""), array("3")


@pytest.fixture(autouse=True)
def two_examples(monkeypatch):
    """These faults show at any values, so the special points would only cost time."""
    trials = Schedule.trials
    monkeypatch.setattr(Schedule, "trials", lambda self: islice(trials(self), 2))


def run(broken, backend, *checks, shrink=False):
    return run_item(broken, backend, "rule", level=Level.STANDARD, seed=0, checks=checks, is_known=lambda _: not shrink)


def failures(broken, backend, *checks):
    """By check, the first failure's reason."""
    return {r.check: r.reason for r in reversed(run(broken, backend, *checks)) if r.status.failed}


def merging(change):
    made = spec(p=records.BD(number, number), fixed=fixed(records.AC(number, number)))(records.merge)
    made.vjp(lambda x, dy: change(records.merge_vjp(x, dy)["p"], dy))
    return made


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "check", "place"),
    [
        (lambda p, dy: {"p": {"b": p["d"], "d": p["b"]}}, "reverse", "p.b"),
        (lambda p, dy: {"p": {"b": p["b"]}}, "reverse", "p.d"),
        (lambda p, dy: {"p": {**p, "e": dy[0]}}, "primal", "p.e"),
        (lambda p, dy: {"p": {**p, "a": dy[0]}}, "primal", "p.a"),
        (lambda p, dy: {"p": p, "fixed": {"c": dy[1]}}, "primal", "fixed.c"),
    ],
    ids=["swapped", "dropped", "no such field", "field of the other record", "fixed"],
)
def test_broken_records(backend, change, check, place):
    assert place in failures(merging(change), backend.name, "primal", "reverse")[check]


def test_the_mended_record_rule_passes(backend):
    results = run(merging(lambda p, dy: {"p": p}), backend.name, "primal", "reverse")
    assert {result.check for result in results if result.status == "pass"} == {"primal", "reverse"}
    assert not any(result.status.failed for result in results)


def test_a_gradient_for_an_integer_field():
    made = spec(p=records.Settings(number, number), fixed=fixed({"b": number, "c": number}))(records.merge)
    made.vjp(lambda x, dy: {"p": {**records.merge_vjp(x, dy)["p"], "steps": dy[0]}})
    assert "p.steps" in failures(made, "numpy", "primal", "reverse")["primal"]


def squaring(vjp, wrap=Loop):
    @spec(node=build(Loop, value=vector))
    def square(xp, node):
        return wrap(node.value * node.next.value)

    square.vjp(vjp)
    square.structure(lambda y: None if y.next is y else "out.next is not out")
    return square


def right(x, dy):
    return Loop(2 * x.node.value * dy.value)


def unrolled(value):
    node = Loop(value)
    node.next = Loop(value)
    return node


def test_a_node_counted_twice(backend):
    twice = squaring(lambda x, dy: Loop(2 * x.node.value * (dy.value + dy.next.value)))
    found = failures(twice, backend.name, "reverse", "graph")
    assert "node.value" in found["reverse"]
    assert "node.next is node" in found["graph"]
    assert failures(squaring(right), backend.name, "reverse", "graph") == {}


def test_a_cycle_unrolled_in_the_result(backend):
    assert "out.next is not out" in failures(squaring(right, unrolled), backend.name, "graph")["graph"]


def test_a_cycle_unrolled_in_the_cotangent(backend):
    found = failures(squaring(lambda x, dy: unrolled(right(x, dy).value)), backend.name, "graph")
    assert "node and node.next are one object" in found["graph"]


@pytest.mark.parametrize("engine", ["numpy", "torch"])
def test_a_shared_array_whose_tangent_is_split_in_two(engine):
    pytest.importorskip(engine)

    @spec(model=build(lambda w: Autoencoder(w, w), w=vector))
    def tied(xp, model):
        return model.encoder * model.decoder

    tied.vjp(lambda x, dy: Autoencoder(dy * x.model.decoder, dy * x.model.encoder))
    found = failures(tied, engine, "reverse", "graph")
    assert list(found) == ["graph"]
    assert "model.encoder and model.decoder are one array, but its tangent is split in two" in found["graph"]


def test_a_rule_that_recurses_without_end_is_an_error_and_the_run_goes_on(backend):
    def pull(node, dy):
        return {"value": dy.value, "next": pull(node.next, dy)}

    results = run(squaring(lambda x, dy: pull(x.node, dy)), backend.name, "reverse", "graph")
    error = next(result for result in results if result.raised)
    assert (error.check, error.input[:12]) == ("reverse", "node = Loop(")
    assert "RecursionError" in error.reason
    assert any(result.check == "graph" and result.status == "pass" for result in results)


def copying(primal, vjp=lambda dy: {"value": dy}, structure=copies.is_shallow_copy):
    made = spec(name="copy", value=[vector, [vector]])(primal)
    made.vjp(vjp)
    made.structure(structure)
    return made


@pytest.mark.parametrize(
    ("primal", "structure", "words"),
    [
        (lambda xp, value: value, copies.is_shallow_copy, "out is the argument value itself"),
        (lambda xp, value: tangents.copy(value), copies.is_shallow_copy, "out[0] is not value[0]"),
        (lambda xp, value: copy.copy(value), copies.is_deep_copy, "out[0] is value[0]"),
    ],
    ids=["returns its argument", "deep posing as shallow", "shallow posing as deep"],
)
def test_broken_copies(backend, primal, structure, words):
    found = failures(copying(primal, structure=structure), backend.name, "reverse", "graph")
    assert list(found) == ["graph"]
    assert words in found["graph"]


def test_a_copy_rule_that_only_accepts_arrays(backend):
    results = run(copying(copies.shallow_copy, lambda dy: {"value": dy * 1.0}), backend.name, "reverse")
    assert {(result.check, result.status, result.input[:9]) for result in results} == {("reverse", "fail", "value = [")}


def test_a_copys_cotangent_keeps_the_keys(backend, on_engine):
    value = on_engine({"w": np.ones(3), 7: {"b": np.ones(3)}, "unused": None})
    _, pullback = ruletest.engine(backend.name).vjp(copies.copy_dict.rule(backend.name), (value,))
    cotangent = tangents.random(value)
    assert tangents.compare(pullback(cotangent), (cotangent,)) is None


@pytest.mark.medium
def test_a_failure_on_generated_graphs_shrinks_to_a_small_one():
    @spec(g=graphs())
    def doubled(xp, g):
        return tangents.scale(g, 2)

    doubled.vjp(lambda dy: {"g": tangents.scale(dy, 3)})
    failure = next(result for result in run(doubled, "numpy", "reverse", shrink=True) if result.status.failed)
    assert re.fullmatch(r"g = \[\[[^][]*\]\]", failure.input)  # a list of one array


@pytest.mark.parametrize("shipped", [cycles.overlapping_product, cycles.tied_autoencoder, copies.deep_copy])
def test_shipped_rules_count_shared_memory_once(shipped):
    assert {result.status for result in run(shipped, "numpy", "graph")} - {"skipped"} == {"pass"}


def test_a_rule_that_passes_one_array_through_twice(backend, on_engine):
    @spec(a=vector, b=vector)
    def swap(xp, a, b):
        return b, a

    swap.vjp(lambda dy: {"a": dy[1], "b": dy[0]})
    rule, engine = swap.rule(backend.name), ruletest.engine(backend.name)
    gradient = engine.grad(lambda x: engine.xp.sum(sum(rule(x, x))))(on_engine(np.ones(3)))
    assert tangents.show(gradient) == "[2.0, 2.0, 2.0]"


def test_overlapping_views_of_one_array_get_its_gradient(backend, on_engine):
    rule, engine = cycles.overlapping_product.rule(backend.name), ruletest.engine(backend.name)
    gradient = engine.grad(lambda x: engine.xp.sum(rule((x[:-1], x[1:]))))(on_engine(np.array([1.0, 2, 3, 4])))
    assert tangents.show(gradient) == "[2.0, 4.0, 6.0, 3.0]"


def test_overlapping_views_count_once_under_vmap_and_in_a_second_derivative():
    torch = pytest.importorskip("torch")
    rule = cycles.overlapping_product.rule("torch")
    x = torch.tensor([1.0, 2, 3, 4], dtype=torch.float64, requires_grad=True)
    y = rule((x[:-1], x[1:]))
    [rows] = torch.vmap(lambda w: torch.autograd.grad(y, x, w, retain_graph=True))(torch.eye(3, dtype=x.dtype))
    assert rows.tolist() == [[2, 1, 0, 0], [0, 3, 2, 0], [0, 0, 4, 3]]
    [gradient] = torch.autograd.grad(y.sum(), x, create_graph=True)
    assert torch.autograd.grad(gradient[1], x)[0].tolist() == [1, 0, 1, 0]
