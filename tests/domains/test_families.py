"""Every example of a domain, special ones included, belongs to it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import strategies as st

from ruletest import Level
from ruletest import domains as d


def values(examples, name="x", point=None):
    return [example.values[name] for example in examples if point in (None, example.point)]


def smallest_gap(spectrum):
    return np.diff(np.sort(spectrum), axis=-1).min(initial=1)


@pytest.mark.parametrize(
    ("within", "holds", "present", "absent"),
    [
        ("(0, inf)", lambda x: x > 0, {"one", "integers", "wide"}, {"zero", "one-zero", "minus-one"}),
        ("[0, 1)", lambda x: (x >= 0) & (x < 1), {"zero", "half", "two-zeros"}, {"one", "integers"}),
        ("(-inf, -3]", lambda x: x <= -3, {"edge", "negative-integers", "ties"}, {"zero", "minus-one"}),
        ("(-pi/2, pi/2)", lambda x: abs(x) < np.pi / 2, {"zero", "one", "minus-one"}, {"two", "edge"}),
    ],
)
def test_an_interval_holds_every_example_and_offers_the_points_inside_it(examples, within, holds, present, absent):
    drawn = examples(x=d.array("...", within))
    assert all(holds(x).all() for x in values(drawn))
    points = {example.point for example in drawn}
    assert present <= points
    assert not absent & points


FAMILIES = {
    "symmetric": (d.symmetric("... n n", complex=True), lambda a: np.array_equal(a, a.conj().mT)),
    "definite": (d.positive_definite("... n n", complex=True), lambda a: (np.linalg.eigvalsh(a) > 1e-3).all()),
    "eigenvalues apart": (d.symmetric(separated=True), lambda a: smallest_gap(np.linalg.eigvalsh(a)) > 1e-3),
    "full rank": (d.full_rank("... m n", complex=True), lambda a: (np.linalg.svdvals(a) > 1e-4).all()),
    "singular values apart": (d.full_rank("m n", separated=True), lambda a: smallest_gap(np.linalg.svdvals(a)) > 1e-4),
    "diagonalisable": (d.diagonalisable(), lambda a: not np.linalg.eigvals(a).imag.any()),
    "lower": (d.triangular(complex=True), lambda a: not np.triu(a, 1).any() and np.diag(a).all()),
    "unit": (d.triangular(upper=True, diagonal="unit"), lambda a: not np.tril(a, -1).any() and (np.diag(a) == 1).all()),
    "positive": (d.triangular(diagonal="positive", complex=True), lambda a: (np.diag(a) == abs(np.diag(a))).all()),
}


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_a_matrix_family_holds_every_example(examples, family):
    """The point `ignored` leaves the family on purpose, and only a function that does not read the garbage gets it."""
    domain, holds = FAMILIES[family]
    for seed in range(3):
        drawn = [example for example in examples(x=domain, seed=seed) if example.point != "ignored"]
        assert sum(bool(example.point) for example in drawn) > 4
        assert [example.name for example in drawn if not holds(example.values["x"])] == []


@pytest.mark.parametrize("domain", [d.symmetric(complex=True), d.triangular(diagonal="positive", complex=True)])
def test_a_tangent_space_is_an_orthogonal_projection_that_keeps_the_values(examples, domain):
    example = examples(x=domain, level=Level.QUICK)[2]
    project, value = example.spaces["x"], example.values["x"]
    u, v = np.random.default_rng(0).normal(size=(2, *value.shape, 2)) @ [1, 1j]
    assert np.array_equal(project(value), value)
    assert not np.allclose(project(u), u)
    assert np.vdot(project(u), v - project(v)).real == pytest.approx(0, abs=1e-12)


def test_the_triangle_follows_its_option(examples):
    drawn = examples(x=d.triangular(upper="upper"), upper=d.choice(False, True))
    drawn = [example for example in drawn if example.point != "ignored"]
    assert set(values(drawn, "upper")) == {False, True}
    for example in drawn:
        keep, x = np.triu if example.values["upper"] else np.tril, example.values["x"]
        assert np.array_equal(keep(x), x)
        assert np.array_equal(example.spaces["x"](np.ones_like(x)), keep(np.ones_like(x)))


@pytest.mark.medium
def test_general_matrices_are_singular_and_repeated_where_they_say_so(examples):
    drawn = examples(x=d.array("n n"))
    assert [np.linalg.matrix_rank(a) for a in values(drawn, point="singular")] == [2, 2, 1]
    for seed in range(10):
        a = values(examples(x=d.array("n n"), seed=seed, level=Level.STANDARD), point="singular")[0]
        assert np.linalg.det(a) == np.linalg.det(a.T) == 0
    assert smallest_gap(np.linalg.svdvals(values(drawn, point="repeated")[0])) < 1e-12
    assert smallest_gap(np.linalg.eigvalsh(values(examples(x=d.symmetric()), point="repeated")[0])) < 1e-12


def test_indices_repeat_unless_unique(examples):
    drawn = examples(x=d.array("n"), i=d.indices("k", "n"), u=d.indices("n", "n", unique=True, negative=True))
    for example in drawn:
        size, repeating, unique = len(example.values["x"]), example.values["i"], example.values["u"]
        assert all(0 <= index < size for index in repeating)
        assert sorted(unique % max(size, 1)) == list(range(size))
    first = drawn[0].values
    assert 1 < len(set(first["i"])) < len(first["i"])
    assert (first["u"] < 0).any()
    assert drawn[0].wrt == ("x",)


def test_masks_and_integers_reach_both_ends(examples):
    drawn = examples(x=d.array("*"), m=d.mask("*"), n=d.integers("*", -3, 2))
    first = drawn[0].values
    assert first["m"].any(axis=-1).all() and not first["m"].all(axis=-1).any()
    assert (first["n"].min(), first["n"].max()) == (-3, 2)
    assert any(not mask.any() for mask in values(drawn, "m", "zero"))


class Pair(NamedTuple):
    left: object
    right: object


@dataclass(frozen=True)
class Layer:
    weights: object
    label: str


def test_containers_are_filled_in_with_their_spaces_and_fixed_parts(examples):
    layers = {"first": Layer(d.symmetric(), "a"), "rest": [Pair(d.fixed(d.array("n")), d.array(""))], "depth": 2}
    example = examples(p=layers, level=Level.QUICK)[0]
    assert example.values["p"]["first"].label == "a"
    assert example.values["p"]["rest"][0].left.shape == (3,)
    assert example.wrt == ("p['first'].weights", "p['rest'][0].right")
    assert list(example.spaces) == ["p['first'].weights"]


def test_built_values_keep_sharing_and_cycles(examples):
    def ring(w):
        node = {"w": w, "again": w}
        node["next"] = node
        return node

    drawn = examples(p=d.build(ring, w=d.array("n")), q=d.same("p"), level=Level.STANDARD)
    assert all(e.values["q"] is e.values["p"] is e.values["p"]["next"] for e in drawn)
    assert not values(drawn, "p", "zero")[0]["again"].any()


def test_options_and_derived_values_follow_shapes(examples):
    drawn = examples(x=d.array("n"), k=d.options(lambda n: range(n)), twice=d.derived(lambda x: 2 * x))
    assert all(
        e.values["k"] < len(e.values["x"]) and np.array_equal(e.values["twice"], 2 * e.values["x"]) for e in drawn
    )
    assert set(values(drawn, "k")) >= {0, 1, 2}


def test_a_strategy_is_drawn_from_the_seed(examples):
    lists = st.lists(st.floats(1, 2), min_size=1, max_size=4).map(np.array)
    once, again, other = ([e.text() for e in examples(x=lists, level=Level.STANDARD, seed=s)] for s in (1, 1, 2))
    assert once == again != other
    assert len(set(once)) > 3
