"""Which examples a spec grows to, and the faults that show only there."""

import itertools

import numpy as np
import pytest

from ruletest import Level, Status, array, inplace, spec
from ruletest._spec.running import run_item
from ruletest.domains import axis, choice, diagonalisable, triangular

STANDARD = {"level": Level.STANDARD}


def ordinary(drawn):
    return [example.values for example in drawn if example.point in ("", "length-one")]


def run(made, *checks):
    return run_item(made, "numpy", "rule", level=Level.STANDARD, seed=0, checks=checks)


@pytest.mark.parametrize("compiles", [False, True])
def test_each_dimension_is_long_and_short_and_axes_are_equal(examples, compiles):
    shapes = {values["a"].shape for values in ordinary(examples(a=array("m n"), compiles=compiles, **STANDARD))}
    assert shapes >= {(257, 4), (3, 257), (1, 4), (3, 1), (2, 2)}


def test_a_batch_axis_grows_even_where_the_first_layout_has_none(examples):
    assert (257, 3, 3) in {values["a"].shape for values in ordinary(examples(a=array("... n n"), **STANDARD))}


@pytest.mark.parametrize(
    ("sizes", "longest"), [("m >= n", (259, 257)), ("n % 16 == 0", (3, 272)), ("n <= 100", (3, 67))]
)
def test_growth_keeps_to_a_condition(examples, sizes, longest):
    shapes = [values["a"].shape for values in ordinary(examples(a=array("m n"), sizes=sizes, **STANDARD))]
    assert all(eval(sizes, {"m": m, "n": n}) for m, n in shapes)
    assert max(shapes, key=lambda shape: shape[1]) == longest


def test_every_listed_size_is_tried(examples):
    drawn = ordinary(examples(a=array("n"), sizes={"n": (5, 6, 7, 2**18)}, **STANDARD))
    assert {values["a"].size for values in drawn} == {5, 6, 7, 2**18}


def test_pairs_are_covered_with_fewer_examples_than_the_product(examples):
    options = dict.fromkeys("pqrst", choice(0, 1, 2))
    drawn = ordinary(examples(a=array("n"), **options, **STANDARD))
    for one, other in itertools.combinations(options, 2):
        assert len({(values[one], values[other]) for values in drawn}) == 9
    for length, option in itertools.product((1, 257), options):
        assert {values[option] for values in drawn if values["a"].size == length} == {0, 1, 2}
    assert len(drawn) < 3**5 / 6


def test_real_and_complex_arguments_are_mixed_but_a_buffer_can_hold_the_result(examples):
    def kinds(drawn):
        return {values["x"].dtype.kind + values["y"].dtype.kind for values in ordinary(drawn)}

    either = array("n", complex=True)
    assert kinds(examples(x=either, y=either, **STANDARD)) == {"ff", "cc", "fc", "cf"}
    made = inplace.spec(x=either, y=inplace.updated(either), name="add")(lambda x, y: None)
    assert kinds(examples(made, **STANDARD)) == {"ff", "cc", "fc"}


def test_the_quick_level_does_not_grow(examples):
    assert len(ordinary(examples(a=array("m n"), level=Level.QUICK))) == 3


@pytest.mark.parametrize(("block", "smallest"), [(16, f"x = {[1.0] * 17}"), (256, "x = <257 array")])
def test_a_lost_tail_is_found_and_shrunk(block, smallest):
    @spec(x=array("n"), w=array(""))
    def scale(x, w):
        return x * w

    @scale.vjp
    def _(xp, x, dy):
        stop = len(dy) // block * block or len(dy)
        return {"x": dy * x.w, "w": xp.sum((dy * x.x)[:stop])}

    (failure,) = [result for result in run(scale, "reverse") if result.status.failed]
    assert failure.example == ("grown n=19" if block < 19 else "grown n=257")
    assert failure.input.startswith(smallest)


@pytest.mark.medium
def test_dimensions_under_a_condition_are_shrunk_in_turn():
    @spec(a=array("m n"), sizes="m >= n")
    def double(a):
        return 2 * a

    double.vjp(lambda x, dy: (3 if x.a.shape[1] > 5 else 2) * dy)
    (failure,) = [result for result in run(double, "reverse") if result.status.failed]
    assert failure.input.count("1.0") == 6 * 6


def test_a_cotangent_of_the_wrong_shape_at_a_grown_size_is_a_failure():
    double = spec(x=array("n"), name="double")(lambda x: 2 * x)
    double.vjp(lambda dy: 2 * dy[:32])
    (failure,) = [result for result in run(double, "reverse") if result.status.failed]
    assert "has shape (32,)" in failure.reason


@pytest.mark.parametrize("fault", [None, "an option", "a long buffer"])
def test_memory_is_checked_at_every_option_and_size(fault):
    @inplace.spec(y=inplace.updated(array("n")), factor=choice(2.0, 3.0, 4.0, 5.0, 6.0), returns="y")
    def scale(memory, y, factor):
        memory.y.save()
        y[...] *= factor
        return y

    @scale.vjp
    def _(memory, x):
        memory.y.accumulate((x.factor - 1) * memory.y.cotangent)
        stop = 0 if fault == "an option" and x.factor == 6 else 128 if fault == "a long buffer" else None
        x.y[:stop] = memory.y.before[:stop]

    assert any(result.status.failed for result in run(scale, "restore")) == bool(fault)


def notes_of(made):
    results = run(made, "reverse")
    assert {result.status for result in results} <= {Status.PASS, Status.SKIPPED}
    return "\n".join(note for result in results for note in result.notes)


def test_a_size_that_the_primal_refuses_is_dropped_with_a_note():
    @spec(x=array("n"))
    def weighted(x):
        return x * np.arange(1.0, 9)[: len(x)]

    weighted.vjp(lambda dy: dy * np.arange(1.0, 9)[: len(dy)])
    assert "grown n=19: left out, since the function is not defined" in notes_of(weighted)


def test_a_primal_that_would_never_end_is_not_grown():
    @spec(x=array("n"))
    def slow_double(x):
        for _ in itertools.permutations(range(len(x))):
            y = 2 * x
        return y

    slow_double.vjp(lambda dy: 2 * dy)
    assert "grown n=9: left out, since the primal runs more than" in notes_of(slow_double)


def test_a_result_that_would_not_fit_in_memory_stops_the_growth(examples):
    made = spec(x=array("n"), name="fourth_power")(
        lambda xp, x: xp.linalg.outer(*[xp.reshape(x[:, None] * x, (-1,))] * 2)
    )
    assert max(values["x"].size for values in ordinary(examples(made, **STANDARD))) == 19


def test_an_example_that_cannot_be_decided_is_dropped_with_a_note():
    noise = np.random.default_rng(0)
    noisy = spec(x=array("n"), name="noisy")(lambda x: 2 * x + (len(x) == 19) * noise.normal(size=len(x)))
    noisy.vjp(lambda dy: 2 * dy)
    assert "grown n=19: left out, since `reverse` could not decide" in notes_of(noisy)


@pytest.mark.parametrize("complex", [False, True])
@pytest.mark.parametrize("diagonal", ["nonzero", "unit"])
def test_a_grown_matrix_is_well_conditioned(examples, complex, diagonal):
    domains = {"a": triangular("n n", diagonal=diagonal, complex=complex), "b": diagonalisable("n n", complex=complex)}
    grown = [values for values in ordinary(examples(**domains, **STANDARD)) if len(values["a"]) > 100]
    assert grown
    for values in grown:
        assert max(np.linalg.cond(values["a"]), np.linalg.cond(np.linalg.eig(values["b"]).eigenvectors)) < 1e4


@pytest.mark.parametrize("level", [Level.STANDARD, Level.DEEP])
def test_each_axis_of_each_rank_is_met(examples, level):
    met = {
        (v["x"].ndim, v["axis"] % v["x"].ndim) for v in ordinary(examples(x=array("..."), axis=axis("x"), level=level))
    }
    assert met >= {(rank, index) for rank in (2, 3) for index in range(rank)}
