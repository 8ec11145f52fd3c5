"""The rule as training calls it. A wrong number or an exception in plain use fails, and what is only fragile warns."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from math import isfinite

from .._backend.protocol import Array, Flat
from .._backend.training import Training
from .._function import Evaluator, Leaf, Mode
from .._numerics.formats import EIGHT_BITS
from .._results.wording import in_prose
from .._support.positions import substituted
from .._truth import Comparison, Noise, Route, compare
from .._truth.directional import only
from . import _mixed_precision, _steps
from ._check import Check, Experiment, Outcome, Vacuous, Violation, of_other_draws, warning
from ._constants import Constants
from ._target import Target

MOST_SUBSETS = 8  # Beyond this many arguments or results, they are frozen or left unused in groups.
MOST_COMPLEMENTS = 4  # Among this many, each is also the only one that is live or used.
SIDE_EFFECT = (
    "A gradient that the pullback adds to .grad itself, as a reentrant checkpoint does for its parameters, is lost "
    "when no argument of that call requires grad."
)


def needs(target: Target) -> str | None:
    return None if target.modes else "no first derivative runs"


def run(target: Target) -> Iterator[Outcome]:
    own, training, mode = target.own, target.backend.training, target.modes[-1]
    if target.survey.inside.needs_compiler:
        training = training.with_compiler()

    def experiment(
        doing: str, body: Callable[..., Iterator[Outcome]], *args: object, fragile: bool = False
    ) -> Experiment:
        return Experiment(partial(body, target, *args), doing, plain=not fragile, fragile=fragile)

    for frozen in _subsets(len(own.inputs)):
        label = f"with {_names(own.inputs, frozen)} frozen"
        yield experiment(f"{label} the function", _frozen, training, mode, frozen, label)
    for name, wrap in (*training.no_grad.items(), *training.inference.items()):
        yield experiment(
            f"under {name} the function", _evaluated, training, wrap, name, fragile=name in training.inference
        )
    if mode == "forward":
        yield Vacuous("the rule has no pullback, which is what training calls")
    else:
        for unused in _subsets(len(own.outputs)):
            label = f"with {_names(own.outputs, unused)} unused"
            yield experiment(f"{label} the pullback", _unused, training, unused, label)
        if own.arithmetic.name not in EIGHT_BITS:  # Those have no range to spare, and are scaled for each array.
            yield experiment("with a scaled loss the pullback", _mixed_precision.scaled_loss)
        if training.uncleared:
            yield experiment("with NaN in new memory the function", _uncleared, training)
        if training.parameters and own.dtype not in EIGHT_BITS:  # No engine adds up gradients in 8 bits.
            yield experiment("in a second step the function", _steps.accumulation, training)
        for name, wrap in training.checkpoints.items():
            yield experiment(f"under {name} the function", _checkpointed, training, wrap, name, fragile=True)
        if training.autocast and all(leaf.dtype == "float32" for leaf in own.inputs):
            for dtype in _mixed_precision.autocast_dtypes(target):
                yield experiment(
                    "under autocast the function", _mixed_precision.autocast, training, dtype, fragile=True
                )
        if training.overwrite:
            yield from _steps.later_writes(target, training)
        yield Experiment(partial(_steps.state_in_pullback, target), "the pullback")
        yield Experiment(partial(_hazards, target, training), "with every array traced the function")


def _subsets(count: int) -> list[set[int]]:
    """Each one alone, and among a few also all but one."""
    if count < 2:
        return []
    groups = [set(range(turn, count, MOST_SUBSETS)) for turn in range(min(count, MOST_SUBSETS))]
    if 2 < count <= MOST_COMPLEMENTS:
        groups += [set(range(count)) - group for group in groups]
    return groups


def _names(leaves: Sequence[Leaf], chosen: set[int]) -> str:
    return in_prose(leaves[i].path for i in sorted(chosen))


def _frozen(target: Target, training: Training, mode: Mode, frozen: set[int], label: str) -> Iterator[Outcome]:
    """The frozen arguments are constants, so a JAX rule gets symbolic zeros and a torch rule `needs_input_grad`."""
    own, sample = target.own, target.own.sample(mode)
    live = [i for i in range(len(own.inputs)) if i not in frozen]

    def f(xs: Sequence[Array]) -> list[Array]:
        constants = own.arrays([x if i in frozen else None for i, x in enumerate(own.point)], own.inputs)
        return own.f(substituted(constants, live, xs))

    inputs, point, spaces = zip(*((own.inputs[i], own.point[i], own.tangent_spaces[i]) for i in live), strict=True)
    part = replace(_steps.in_session(own, training, f), inputs=inputs, point=point, tangent_spaces=spaces)
    if mode == "forward":
        whole = only(sample.directions, live)
        measured, expected = part.measure(mode, [whole[i] for i in live]), own.derive(mode, whole)
        got = measured.derivative
    else:
        measured, expected = part.measure(mode, sample.directions), sample.derivative
        gradients = dict(zip(live, measured.derivative, strict=True))
        got = [gradients.get(i, each) for i, each in enumerate(expected)]
    if (value := compare(own, None, measured.value, sample.value, (label, "otherwise"))).fault and target.truth.random:
        yield of_other_draws(target, value, label)
        return
    yield value
    advice = "The rule must give each gradient whichever of the others are needed."
    if (same := compare(own, mode, got, expected, (label, "otherwise"), advice=advice)).fault and mode == "reverse":
        with part.running():
            outside = training.outside_graph(own.f, own.arguments())
        excused = [expected[i] if i in outside else each for i, each in enumerate(got)]
        if outside and not compare(own, mode, excused, expected, (label, "otherwise")).fault:
            yield warning(same, SIDE_EFFECT)
            return
    yield same


def _unused(target: Target, training: Training, unused: set[int], label: str) -> Iterator[Outcome]:
    own, used = target.own, [j for j in range(len(target.own.outputs)) if j not in unused]
    cotangents = [
        each if j in used else own.space.xp.zeros_like(each) for j, each in enumerate(own.directions("reverse"))
    ]

    def f(xs: Sequence[Array]) -> list[Array]:
        outputs = own.f(xs)
        return [outputs[j] for j in used]

    part = replace(_steps.in_session(own, training, f), outputs=tuple(own.outputs[j] for j in used))
    got, expected = part.derive("reverse", [cotangents[j] for j in used]), own.derive("reverse", cotangents)
    advice = "The cotangent of an unused result may be None or a symbolic zero, and must count as a zero."
    labels = label, "with a zero cotangent"
    yield compare(own, "reverse", got, expected, labels, Noise(own, "reverse", cotangents), advice=advice)


def _evaluated(target: Target, training: Training, wrap: Callable[[Flat], Flat], name: str) -> Iterator[Outcome]:
    own, advice = target.own, "Look for work that is done only when a gradient is needed."
    value = _steps.in_session(own, training, wrap(own.f)).value
    comparison = compare(own, None, value, own.value, (f"under {name}:", "otherwise"), advice=advice)
    yield (
        of_other_draws(target, comparison, f"under {name}") if comparison.fault and target.truth.random else comparison
    )


def _uncleared(target: Target, training: Training) -> Iterator[Outcome]:
    own = target.own
    advice = "The rule reads memory that it has not written: look for an empty tensor, or a load without a mask."

    @contextmanager
    def setting(fills: bool) -> Iterator[None]:
        assert training.uncleared
        with training.session(), training.uncleared(fills):
            yield

    filled, control = (replace(own, setting=partial(setting, fills), known_value=None) for fills in (True, False))

    def against(plain: Evaluator) -> list[Comparison]:
        route = Route(plain, ("with NaN in new memory", "otherwise"), advice=advice)
        return list(route.compare_call(filled, "reverse", plain.directions("reverse")))

    comparisons = against(own)
    # The setting may choose kernels that round otherwise, so a gap that is finite must show under that setting too.
    evidence = [each.evidence for each in comparisons if each.evidence and each.fault]
    if evidence and all(isfinite(each.got or 0.0) for each in evidence):
        comparisons = against(control)
    yield from comparisons


def _checkpointed(target: Target, training: Training, wrap: Callable[[Flat], Flat], name: str) -> Iterator[Outcome]:
    own, advice = target.own, "The forward runs twice, and must compute and save the same each time."

    def against_plain(f: Flat) -> list[Comparison]:
        route = Route(own, (f"under {name}", "otherwise"), advice=advice)
        return list(route.compare_call(_steps.in_session(own, training, wrap(f)), "reverse", own.directions("reverse")))

    def replayed(xs: Sequence[Array]) -> list[Array]:
        own.runtime.restore()
        return own.f(xs)

    comparisons = against_plain(own.f)
    if any(each.fault for each in comparisons) and not any(each.fault for each in against_plain(replayed)):
        cause = f"The function changes global state, or draws random numbers that {name} does not replay."
        yield from (warning(each, cause) for each in comparisons)
    else:
        yield from comparisons


def _hazards(target: Target, training: Training) -> Iterator[Outcome]:
    own, constants = target.own, Constants.of(target)
    with own.running(), training.session():
        xs = {leaf.path: x for leaf, x in zip(own.inputs, own.arguments(), strict=True)}
        hazards = list(training.hazards(constants.call, xs, constants.arrays))
    yield from (Violation(words, fragile=True) for words in hazards)


CHECK = Check("training", run, needs=needs, compares_routes=True)
