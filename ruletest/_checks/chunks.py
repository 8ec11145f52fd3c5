"""Several tangents or cotangents at once equal one at a time, and so does a map over all the inputs or some."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from .._backend.protocol import Array, Flat
from .._function import Directions, Evaluator, Mode, Space, Stored
from .._support.positions import substituted
from .._truth import Comparison, Noise, compare
from ._check import Check, Experiment, Holds, Outcome, Vacuous
from ._target import Target

# A wider chunk repeats so many directions, and so costs no more single calls. No block of lanes is a multiple of it.
LANES = 3
WIDTHS = (LANES, 2, 1)  # The last two are also three lanes with a ragged last chunk.
PAST_BLOCKS = 19  # A rule that takes 8 or 16 lanes at a time has some left over.
MOST_LANES = 512  # An engine may serve each lane by a call of its own.
MOST_IN_WIDE_CHUNK = 2**22  # A chunk that is wider than WIDTHS holds at most so many entries in all.
MOST_STACKED = 2**22  # Even the narrow ones hold no more, since an engine keeps all the activations of every lane.
MAPPED_ALONE = 4  # So many inputs are each mapped while the others are not.


def needs(target: Target) -> str | None:
    if LANES * target.own.size > MOST_STACKED:
        return "arrays are not stacked at this size, so check a smaller function too"
    return None


def run(target: Target) -> Iterator[Outcome]:
    case = target.case
    for mode in target.modes:
        yield Experiment(partial(_chunked, target, mode), "a chunk", mode, plain=case.own_chunks)
    if target.own.runtime.draws or len(case.no_chunks) < len(target.modes):
        yield Experiment(partial(_maps, target), "a map over the inputs", "vmap", optional=True)


def _jacobian_width(own: Evaluator, mode: Mode) -> int:
    return sum(math.prod(leaf.shape) for leaf in own.sources(mode))


def _widths(target: Target, mode: Mode) -> list[int]:
    """At a width that equals the length of an axis, a wrong broadcast still runs. Two such are tried."""
    own, case = target.own, target.case
    if not case.options.effort.variations:
        # Only a formula that was written for chunks can tell the widths apart.
        return [LANES, min(WIDTHS)] if case.own_chunks and case.options.effort.new_programs else [LANES]
    leaves = (*own.inputs, *own.outputs)
    most = min(MOST_LANES, MOST_IN_WIDE_CHUNK // sum(leaf.size for leaf in leaves))
    lengths = sorted({length for leaf in leaves for length in leaf.shape if length > LANES})
    wide = {*lengths[:2], PAST_BLOCKS, _jacobian_width(own, mode)}
    return [*WIDTHS, *sorted(width for width in wide if LANES < width <= most)]


def _stacked(own: Evaluator, lanes: Sequence[Sequence[Stored]], axis: int = 0) -> list[Stored]:
    return [own.space.xp.stack(hosts, axis=axis) for hosts in zip(*lanes, strict=True)]


def _chunked(target: Target, mode: Mode) -> Iterator[Outcome]:
    if why := target.case.no_chunks.get(mode):
        yield Vacuous(why)
        return
    own, rng, widths = target.own, target.own.rng("chunks"), _widths(target, mode)
    lanes = [own.directions(mode), *(own.draw(mode, rng) for _ in range(LANES - 1))]
    singles: list[list[Stored]] = []
    for width in widths:
        chunk = partial(_at_width, own, mode, lanes, singles, width)
        if width > LANES:  # A rule may have a limit, and has then passed at the widths below it.
            yield Experiment(chunk, f"a chunk of {width}", plain=target.case.own_chunks, optional=True)
        else:
            yield from chunk()
    if singles and target.case.options.effort.variations and (whole := _jacobian_width(own, mode)) > max(widths):
        yield Holds(f"chunks went up to {max(widths)} lanes, and not to the Jacobian's {whole}")


def _at_width(
    own: Evaluator, mode: Mode, lanes: Sequence[list[Stored]], singles: list[list[Stored]], width: int
) -> Iterator[Outcome]:
    """`singles` is filled with the derivatives one at a time, once a chunk has run."""
    backend = own.backend
    distinct = _stacked(
        own, [[own.project(i, d) if mode == "forward" else d for i, d in enumerate(lane)] for lane in lanes]
    )
    with own.running():
        chunk = own.arrays([stack[np.arange(width) % LANES] for stack in distinct], own.sources(mode))
        if mode == "forward":
            outputs, arrays = backend.jvp(own.f, own.arguments(), chunk, chunked=True)
            redrawn = own.runtime.draws and not all(map(own.space.same_bits, own.results(outputs), own.value))
        else:
            arrays, redrawn = backend.vjp(own.f, own.arguments())[1](chunk, chunked=True), False
        stacks = own.results(arrays, mode, (width,))
    if redrawn:
        yield Vacuous("with a chunk the function draws other random numbers")
        return
    singles += [own.derive(mode, lane) for lane in lanes[len(singles) :]]
    # A gradient counts only within its input's space, into which a single one has been projected.
    for i, stack in enumerate(stacks):
        if mode == "reverse" and own.tangent_spaces[i] is not None:
            stacks[i] = own.space.xp.stack([own.project(i, lane) for lane in stack])
    for lane in range(width) if width <= LANES else _farthest(own.space, stacks, singles):
        got = [stack[lane, ...] for stack in stacks]
        yield _lane(own, mode, lanes[lane % LANES], got, singles, lane, width)


def _farthest(space: Space, stacks: Sequence[Stored], singles: Sequence[list[Stored]]) -> list[int]:
    """For each direction and each array, the lane that is farthest from the single result. A NaN is the farthest."""
    lanes = set()
    for first, single in enumerate(singles):
        for stack, alone in zip(stacks, single, strict=True):
            size = math.prod(alone.shape)
            entry = int(space.reduce(_farthest_entry, stack[first::LANES], alone)[0][0]) if size else 0
            lanes.add(first + LANES * (entry // max(size, 1)))
    return sorted(lanes)


def _farthest_entry(xp: Any, stack: Stored, alone: Stored) -> list[Stored]:
    return [xp.argmax(xp.where(xp.isfinite(alone), xp.abs(stack - alone), 0.0))]


def _lane(
    own: Evaluator,
    mode: Mode | None,
    given: Directions,
    got: list[Stored],
    singles: Sequence[list[Stored]],
    lane: int,
    width: int,
) -> Comparison:
    labels = f"in lane {lane} of {width}", "alone"
    comparison = compare(own, mode, got, singles[lane % LANES], labels, Noise.of(own, mode, given))
    if not comparison.fault:
        return comparison
    for other, single in enumerate(singles[:width]):
        if not compare(own, mode, got, single, labels, Noise.of(own, mode).at_most(0.0)).fault:
            return replace(comparison, fault=f"{comparison.fault}\nLane {lane} holds what belongs in lane {other}.")
    advice = "The lanes must not affect each other: look for a sum or an axis that takes in the batch."
    if width > LANES:
        advice = "Narrower chunks are right: look for a loop over blocks of lanes, or a broadcast that fits by chance."
    return replace(comparison, fault=f"{comparison.fault}\n{advice}")


def _maps(target: Target) -> Iterator[Outcome]:
    own, backend, effort = target.own, target.backend, target.case.options.effort
    if own.runtime.draws:
        yield Vacuous("each lane would draw other random numbers")
        return
    with own.running(calls=0):
        backend.vmap(own.f)  # An engine without maps refuses here.
    rng, mode, every = own.rng("vmap"), target.modes[-1], range(len(own.inputs))
    lanes = [own, *(own.nearby(rng) for _ in range(LANES - 1))]
    directions = [own.directions(mode), *(lane.draw(mode, rng) for lane in lanes[1:])]
    yield from _mapped(lanes, every, 0, mode, directions)
    if not effort.variations:
        return
    # The batch axis comes last once, since a rule may take it to be in front.
    if effort.new_programs:
        yield from _mapped(lanes, every, -1, None, directions)
    if len(every) == 1:
        return
    for index in dict.fromkeys([*every[: MAPPED_ALONE - 1], every[-1]]):
        doing = f"a map over {own.inputs[index].path} alone"
        yield Experiment(partial(_mapped_alone, lanes, index, mode, directions), doing, optional=True)


def _mapped_alone(
    lanes: Sequence[Evaluator], index: int, mode: Mode, directions: Sequence[list[Stored]]
) -> Iterator[Comparison]:
    """A rule for maps may take every input to have the batch axis, or broadcast one that lacks it wrongly."""
    own = lanes[0]

    def only(moved: Sequence[Stored], rest: Sequence[Stored]) -> list[Stored]:
        return [moved[i] if i == index else host for i, host in enumerate(rest)]

    moved = [own, *(own.at(only(lane.point, own.point)) for lane in lanes[1:])]
    moved = [lane if lane.is_defined_like(own) else own for lane in moved]
    given = [only(each, directions[0]) for each in directions] if mode == "forward" else directions
    heading = f"In a map over {own.inputs[index].path} alone, with the other inputs the same in every lane:"
    for comparison in _mapped(moved, [index], 0, mode, given):
        yield replace(comparison, fault=f"{heading}\n{comparison.fault}") if comparison.fault else comparison


def _map(own: Evaluator, chosen: Sequence[int], axis: int) -> Flat:
    def mapped(xs: Sequence[Array]) -> list[Array]:
        def each(lane: Sequence[Array]) -> list[Array]:
            return own.f(substituted(xs, chosen, lane))

        return own.backend.vmap(own.f if len(chosen) == len(xs) else each, axis)([xs[i] for i in chosen])

    return mapped


def _mapped(
    lanes: Sequence[Evaluator], chosen: Sequence[int], axis: int, mode: Mode | None, directions: Sequence[list[Stored]]
) -> Iterator[Comparison]:
    """A map over the chosen inputs against a loop: its value, and with a mode its derivative."""
    own, f = lanes[0], _map(lanes[0], chosen, axis)

    def batched(each: Sequence[Sequence[Stored]]) -> list[Stored]:
        return [stack if i in chosen else each[0][i] for i, stack in enumerate(_stacked(own, each, axis))]

    points = batched([lane.point for lane in lanes])
    with own.running():
        values = own.results(own.backend.call(f, own.arrays(points, own.inputs)), None, (LANES,))
    for k, lane in enumerate(lanes):
        yield _lane(lane, None, (), [y[k, ...] for y in values], [each.value for each in lanes], k, LANES)
    if mode is None or any(own.tangent_spaces):
        return
    # The gradient of an input that is not mapped is the sum over the lanes.
    summed = [i for i in range(len(own.inputs)) if i not in chosen and mode == "reverse"]
    with own.running():
        given = own.arrays(batched(directions) if mode == "forward" else _stacked(own, directions), own.sources(mode))
        arrays = own.computing(f).run(mode, own.arrays(points, own.inputs), given)[1]
        stacks = own.results([None if i in summed else array for i, array in enumerate(arrays)], mode, (LANES,))
        totals = own.results([array if i in summed else None for i, array in enumerate(arrays)], mode) if summed else []
    singles = [lane.derive(mode, each) for lane, each in zip(lanes, directions, strict=True)]
    for k, lane in enumerate(lanes):
        got = [singles[k][i] if i in summed else stack[k, ...] for i, stack in enumerate(stacks)]
        yield _lane(lane, mode, directions[k], got, singles, k, LANES)
    if summed:
        sums = [
            own.space.xp.sum(stack, axis=0) if i in summed else totals[i]
            for i, stack in enumerate(_stacked(own, singles))
        ]
        # Lanes at nearly one point round alike, so their sum has about the noise of the sum of their cotangents.
        together = [
            own.space.rounded(sum(each[1:], each[0]), y.dtype)
            for y, *each in zip(own.outputs, *directions, strict=True)
        ]
        noises = (Noise.of(lane, mode, each) for lane, each in zip(lanes, directions, strict=True))
        noise = reduce(add, noises, Noise(own, mode, together))
        yield compare(own, mode, totals, sums, ("mapped", "summed over a loop"), noise)


CHECK = Check("chunks", run, needs=needs, compares_routes=True)
