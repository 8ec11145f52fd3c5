"""The one table of how much is tried: at one input, and over the inputs of a spec or of `explore`."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from .._results.result import Level

# These are the special values at which faults cluster.
COMMONEST_POINTS = ("zero", "one", "ties", "identity")
COMMON_POINTS = ("minus-one", "integers", "edge", "one-zero", "two-zeros", "wide", "singular", "repeated")
RARE_POINTS = ("two", "half", "negative-integers", "imaginary", "diagonal")
OWN_POINTS = "<own>"  # This stands for the special points that a spec names itself.
FEW_ENTRIES = 8  # At an input among dozens, only a Jacobian with no more columns has each of them judged alone.


@dataclass(frozen=True)
class Effort:
    """The defaults are those of the standard level."""

    # At one input.
    most_entries: int = 64  # A Jacobian with no more columns has each of them judged alone, at two calls for each.
    most_calls: float = math.inf  # An examination ends after so many calls, as it does at the end of its budget.
    order: int = 2  # This is the highest derivative that is checked, unless the caller names another.
    every_mode: bool = False  # The JVP is differentiated again and compiled, and not only the pullback.
    slow_compilers: bool = False  # `compiled` runs even where compiling takes many seconds, as on torch.
    tied_pairs: int = 3  # So many pairs of arguments are made one array. Three are all the pairs among three.
    steps_past_edges: bool = True  # From a point on the edge of its domain, the function is tried outside too.
    beyond_reference: bool = True  # A rule that agrees closely with its reference is still judged in float64.
    variations: bool = True  # A check tries every variation of the call, such as each width of a chunk.
    new_programs: bool = True  # It tries even those that share no compiled code with the others.
    higher_order_at_kinks: bool = True  # There it costs most, and in the end only the points nearby are judged.

    # Over the examples of a spec.
    random_examples: int = 3  # Three cover two layouts and both kinds of number.
    drawn_examples: int = 10  # A Hypothesis strategy varies only the structure, so a spec with one gets more.
    second_layout: bool = True
    drawn_layouts: bool = False  # The random examples after the first three get lengths that Hypothesis draws.
    option_sets: int = 0  # So many combinations of options get a random example with every check.
    narrow_examples: int = 1  # At so many random examples, `precision` tries the dtypes that a spec lists.
    sixteen_bits: bool = True  # `precision` tries the dtypes of 16 bits that a spec lists.
    later_variations: bool = True  # The examples after the first get the variations too.
    first_example_only: tuple[str, ...] = ()  # These checks run at no later random example.
    first_layout_only: tuple[str, ...] = ()  # These run again with complex numbers, but not at other real examples.
    options_in_each_layout: bool = True  # An array of another rank has other axes for an option to name.

    # Over the special points of a spec.
    value_points: tuple[str, ...] = (*COMMONEST_POINTS, *COMMON_POINTS)
    shape_points: tuple[str, ...] = ("length-one", "empty", "scalar")
    every_form: bool = False  # Each point comes in all its forms: in pairs, under other options, and from close by.
    each_argument_special: bool = True  # Each argument is put at a special point alone, beside all of them together.
    higher_order_at: tuple[str, ...] | None = None  # If given, only these special points get a higher derivative.

    # Over other lengths and options, for a spec and for `explore`.
    grows: bool = True  # A spec gets examples beyond its two layouts.
    lengths: tuple[int, ...] = (1, 2, 19, 37, 64)  # 19 and 37 leave tails past a block, and 64 leaves an empty one.
    related_lengths: bool = True  # A dimension also takes the lengths of the others, and all are long together.
    memory_at_lengths: bool = True  # The checks of memory run at other lengths too.
    most_pairs: int = 32  # So many inputs are spent on pairs of options that no other input has met.
    crosses_lengths: bool = True  # The shortest and the longest length, and complex numbers, meet every option.
    long_strides: bool = False  # `explore` spreads each array over more memory than an offset of 32 bits can reach.
    grown_calls: int = 2000  # That is several times what it takes to find one wrong entry among a million.
    # A grown example may have a square matrix of 257 rows, or a scan of as many steps with dozens of lines in each.
    grown_entries: int = 2**17
    grown_lines: int = 2**14

    # For the failures of a spec.
    shrunk_failures: int = 4  # The others only try the inputs that these shrank to.
    shrinking_runs: int = 36

    def at_one_of_many(self, most_entries: int = FEW_ENTRIES) -> Effort:
        """For an input among dozens, beside which another has had the variations."""
        return replace(self, most_entries=most_entries, variations=False)


STANDARD = Effort()
QUICK = replace(
    STANDARD,
    most_entries=16,
    steps_past_edges=False,
    beyond_reference=False,
    drawn_examples=5,
    options_in_each_layout=False,
    value_points=COMMONEST_POINTS,
    shape_points=(),
    each_argument_special=False,
    grows=False,
    lengths=(1, 2),
    related_lengths=False,
    memory_at_lengths=False,
    most_pairs=0,
)
DEEP = replace(
    STANDARD,
    most_entries=256,
    order=3,
    every_mode=True,
    slow_compilers=True,
    tied_pairs=10,
    random_examples=6,
    drawn_examples=30,
    drawn_layouts=True,
    option_sets=24,
    narrow_examples=3,
    value_points=(*STANDARD.value_points, *RARE_POINTS),
    every_form=True,
    lengths=(*STANDARD.lengths, 9, 33, 67, 129, 1031),
    most_pairs=256,
    long_strides=True,
)


def _compiling(effort: Effort) -> Effort:
    """Where each operation is compiled for each shape, that is nearly the whole cost, and a rerun takes a second."""
    return replace(
        effort,
        most_entries=QUICK.most_entries,  # An eager loop may be compiled again at every call.
        new_programs=False,
        drawn_examples=effort.random_examples,
        later_variations=False,
        first_example_only=(*effort.first_example_only, "chunks", "compiled", "training"),
        first_layout_only=(*effort.first_layout_only, "higher-order"),
        shape_points=effort.shape_points[:1],
        higher_order_at=(*COMMONEST_POINTS, "equal", OWN_POINTS),
        lengths=QUICK.lengths,
        related_lengths=False,
        shrunk_failures=2,
        shrinking_runs=15,
    )


DEEP_COMPILING = replace(DEEP, shrunk_failures=2, shrinking_runs=15)

# A suite of hundreds of specs may ask for these. Every check still runs on every subject.
LIGHT = replace(
    STANDARD,
    higher_order_at_kinks=False,
    later_variations=False,
    first_example_only=("compiled", "training", "repeat"),
    first_layout_only=("higher-order", "layout", "linearity"),
    lengths=(),
    related_lengths=False,
    memory_at_lengths=False,
    crosses_lengths=False,
    grown_entries=2**12,  # That is 257 rows beside short axes, or a square matrix of 33.
    grown_lines=2**8,
)
LIGHT_COMPILING = replace(
    _compiling(LIGHT), variations=False, options_in_each_layout=False, shape_points=(), grows=False
)

# This goes by level, by whether the engine compiles each shape, and by whether the light effort was asked for.
# Where there is no light row, the usual one holds.
EFFORTS = {
    (Level.QUICK, False, False): QUICK,
    (Level.QUICK, True, False): _compiling(QUICK),
    (Level.STANDARD, False, False): STANDARD,
    (Level.STANDARD, True, False): _compiling(STANDARD),
    (Level.STANDARD, False, True): LIGHT,
    (Level.STANDARD, True, True): LIGHT_COMPILING,
    (Level.DEEP, False, False): DEEP,
    (Level.DEEP, True, False): DEEP_COMPILING,
    (Level.DEEP, True, True): replace(DEEP_COMPILING, lengths=QUICK.lengths, related_lengths=False),
}


def _repeating(effort: Effort, compiles: bool) -> Effort:
    """A spec's formulas are the same on every engine, so the NumPy engine can meet their hard points for all."""
    effort = replace(effort, each_argument_special=False, higher_order_at=())
    if not compiles:
        return effort
    once = (*effort.first_example_only, "higher-order", "linearity")
    return replace(effort, second_layout=False, sixteen_bits=False, first_example_only=once)


def effort_for(level: Level, compiles: bool, light: bool = False, is_repeat: bool = False) -> Effort:
    """`is_repeat`: the subject is a spec's own formulas, on another engine than NumPy."""
    effort = EFFORTS.get((level, compiles, light), EFFORTS[level, compiles, False])
    return _repeating(effort, compiles) if light and is_repeat and level == Level.STANDARD else effort
