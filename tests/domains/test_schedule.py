"""Which examples a level gives."""

import numpy as np
import pytest

from ruletest import Level, SpecError
from ruletest.domains import array, axis, choice


def shapes(example):
    return tuple(value.shape for value in example.values.values() if isinstance(value, np.ndarray))


def test_the_standard_level_meets_every_option_and_a_complex_example(examples):
    domains = {"x": array(complex=True), "axis": axis("x", none=True, tuples=True), "p": choice(*"abcde")}
    random = [example for example in examples(level=Level.STANDARD, **domains) if not example.point]
    assert {example.values["axis"] for example in random} >= {-1, 0, None, (0, -1)}
    assert {example.values["p"] for example in random} == set("abcde")
    assert {example.values["x"].dtype.kind for example in random} == {"f", "c"}


def test_a_light_spec_on_a_compiling_engine_gets_two_sets_of_shapes_with_distinct_sizes(examples):
    drawn = examples(a=array("m k"), b=array("k n"), level=Level.STANDARD, compiles=True, light=True)
    assert {shapes(example) for example in drawn} == {((3, 4), (4, 2)), ((4, 3), (3, 5))}


def test_each_argument_is_broadcast(examples):
    stretched = shapes(examples(a=array(), b=array(), c=array(), whole=array("*"), level=Level.QUICK)[1])
    assert np.broadcast_shapes(*stretched[:3]) == stretched[3] == (2, 3, 4)
    assert stretched[3] not in stretched[:3]


def test_sizes_are_obeyed_at_every_level(examples):
    drawn = examples(a=array("m n"), b=array("m-n k"), sizes="m > n")
    assert all(m > n and rest == m - n for (m, n), (rest, _) in map(shapes, drawn))
    assert {shapes(example)[0] for example in examples(a=array("n"), sizes={"n": (9, 11)})} == {(9,), (11,)}


def test_each_argument_is_special_alone_and_with_the_others(examples):
    drawn = examples(a=array("n"), b=array("n"), level=Level.STANDARD)
    zeros = [(not e.values["a"].any(), not e.values["b"].any()) for e in drawn if e.point == "zero"]
    assert zeros == [(True, False), (False, True), (True, True)]
    by_name = {example.name: example.values for example in drawn}
    assert np.count_nonzero(by_name["special one-zero in a"]["a"] == 0) == 1
    assert np.count_nonzero(by_name["special two-zeros in b"]["b"] == 0) == 2
    assert len(set(by_name["special ties in a"]["a"])) == 2
    assert by_name["special empty"]["a"].shape == (0,)


def test_equal_arguments_take_their_value_from_the_narrower_domain(examples):
    (equal,) = [e.values for e in examples(a=array("n"), b=array("n", "(5, 6)")) if e.point == "equal"]
    assert np.array_equal(equal["a"], equal["b"]) and equal["a"] is not equal["b"]
    assert (equal["a"] > 5).all()


def test_the_deep_level_crosses_points_with_each_other_and_with_options(examples):
    drawn = examples(a=array("n", complex=True), b=array("n"), mode=choice("p", "q", "r"))
    (pair,) = [example.values for example in drawn if example.point == "zero+integers"]
    assert not pair["a"].any() and pair["b"].all() and np.array_equal(pair["b"], pair["b"].round())
    zero = [example.values for example in drawn if example.point == "zero"]
    assert {values["mode"] for values in zero} == {"p", "q", "r"}
    assert any(np.iscomplexobj(values["a"]) for values in zero)


def test_transforms_and_assumptions_hold_at_special_points_too(examples, spec_of):
    made = spec_of(a=array("n"), b=array("n"))
    made.transform(lambda a, b: {"b": a + abs(b)})
    made.assume(lambda a, b: b > a)
    drawn = examples(made)
    assert all((example.values["b"] > example.values["a"]).all() for example in drawn)
    assert {"special zero in a", "special one in b"} <= {example.name for example in drawn}


def test_an_assumption_that_never_holds_is_a_mistake(examples, spec_of):
    made = spec_of(a=array("n"))
    made.assume(lambda a: a > 100)
    with pytest.raises(SpecError, match="found no example"):
        examples(made)


def test_a_spec_adds_examples_and_points(examples, spec_of):
    made = spec_of(a=array("n"), b=array("n"))
    made.example("mine", a=[1, 2], b=[3, 4])
    made.point("pi", a=np.pi, b=lambda a: -a)
    by_name = {example.name: example.values for example in examples(made, level=Level.QUICK)}
    assert by_name["mine"]["a"].tolist() == [1.0, 2.0] and by_name["mine"]["a"].dtype == np.float64
    assert by_name["special pi"]["b"].tolist() == [-np.pi] * 3
