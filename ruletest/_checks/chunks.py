"""Several tangents or cotangents at once equal one at a time, and so does a map over the inputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from .._evaluator import Directions, Evaluator, Mode
from .._numerics.formats import Host, same_bits
from .._references import Comparison, compare
from .._results import Level
from ._check import Check, Experiment, Outcome, Vacuous
from ._target import Target

WIDTHS = (3, 2, 1)  # The last two are also three lanes with a ragged last chunk.
MOST_LANES = 16
MOST_ENTRIES = 2**22  # A chunk that is wider than WIDTHS holds at most so many, in all its lanes together.


def run(target: Target) -> Iterator[Outcome]:
    case = target.case
    for mode in target.modes:
        yield Experiment(partial(_chunked, target, mode), "a chunk", mode, plain=case.own_chunks)
    if target.own.runtime.draws or len(case.no_chunks) < len(target.modes):
        yield Experiment(partial(_mapped, target), "a map over the inputs", "vmap", optional=True)


def _widths(target: Target) -> list[int]:
    """At a width that equals the length of an axis, a wrong broadcast still runs. Two such are tried."""
    own, case = target.own, target.case
    if case.jit is not None and case.options.level is not Level.DEEP:
        # Each width compiles every operation again, and only a formula that was written for chunks can tell them apart.
        return [max(WIDTHS), *[min(WIDTHS)] * case.own_chunks]
    leaves = (*own.inputs, *own.outputs)
    most = min(MOST_LANES, MOST_ENTRIES // sum(leaf.size for leaf in leaves))
    lengths = sorted({length for leaf in leaves for length in leaf.shape if max(WIDTHS) < length <= most})
    return [*WIDTHS, *lengths[:2]]


def _stacked(lanes: Sequence[Sequence[Host]], axis: int = 0) -> list[Host]:
    return [np.stack(hosts, axis) for hosts in zip(*lanes, strict=True)]


def _chunked(target: Target, mode: Mode) -> Iterator[Outcome]:
    if why := target.case.no_chunks.get(mode):
        yield Vacuous(why)
        return
    own, backend, rng = target.own, target.backend, target.own.rng("chunks")
    lanes, singles = [own.directions(mode)], [own.sample(mode).derivative]

    def projected(hosts: Sequence[Host], where: Mode) -> list[Host]:
        return [own.project(i, host) if mode == where else host for i, host in enumerate(hosts)]

    for width in _widths(target):
        lanes += [own.draw(mode, rng) for _ in range(width - len(lanes))]
        with own.running():
            chunk = own.arrays(_stacked([projected(lane, "forward") for lane in lanes[:width]]), own.sources(mode))
            if mode == "forward":
                outputs, arrays = backend.jvp(own.f, own.arguments(), chunk, chunked=True)
                redrawn = own.runtime.draws and not all(map(same_bits, own.hosts(outputs), own.value))
            else:
                arrays, redrawn = backend.vjp(own.f, own.arguments())[1](chunk, chunked=True), False
            stacks = own.hosts(arrays, mode, (width,))
        if redrawn:
            yield Vacuous("with a chunk the function draws other random numbers")
            return
        singles += [own.derive(mode, lane) for lane in lanes[len(singles) :]]
        for lane in range(width):
            got = projected([np.asarray(stack[lane]) for stack in stacks], "reverse")
            yield _lane(own, mode, lanes[lane], got, singles[:width], lane)


def _lane(
    own: Evaluator, mode: Mode | None, given: Directions, got: list[Host], singles: Sequence[list[Host]], lane: int
) -> Comparison:
    labels = f"in lane {lane} of {len(singles)}", "alone"
    found = compare(own, mode, got, singles[lane], labels, lambda: own.noise(mode, given))
    if not found.fault:
        return found
    for other, single in enumerate(singles):
        if not compare(own, mode, got, single, labels, lambda: [np.zeros(1)] * len(got)).fault:
            return replace(found, fault=f"{found.fault}\nLane {lane} holds what belongs in lane {other}.")
    advice = "The lanes must not affect each other: look for a sum or an axis that takes in the batch."
    return replace(found, fault=f"{found.fault}\n{advice}")


def _mapped(target: Target) -> Iterator[Outcome]:
    own, backend, rng = target.own, target.backend, target.own.rng("vmap")
    if own.runtime.draws:
        yield Vacuous("each lane would draw other random numbers")
        return
    mode = target.modes[-1]
    # The batch axis comes last once, since a rule may take it to be in front. Where shapes are dear, only at `deep`.
    thrifty = backend.compiles_each_shape and target.case.options.level is not Level.DEEP
    with own.running(calls=0):
        mapped = {axis: backend.vmap(own.f, axis) for axis in ((0,) if thrifty else (0, -1))}
    lanes = [own, *(own.nearby(rng) for _ in range(max(WIDTHS) - 1))]
    directions = [own.directions(mode), *(lane.draw(mode, rng) for lane in lanes[1:])]
    for axis, f in mapped.items():
        points = _stacked([lane.point for lane in lanes], axis)
        with own.running():
            values = own.hosts(backend.call(f, own.arrays(points, own.inputs)), None, (len(lanes),))
        for k, lane in enumerate(lanes):
            yield _lane(lane, None, (), [np.asarray(y[k]) for y in values], [each.value for each in lanes], k)
        if axis or any(own.spaces):
            continue
        with own.running():
            given = own.arrays(_stacked(directions), own.sources(mode))
            stacks = own.hosts(
                own.computing(f).run(mode, own.arrays(points, own.inputs), given)[1], mode, (len(lanes),)
            )
        singles = [lane.derive(mode, each) for lane, each in zip(lanes, directions, strict=True)]
        for k, lane in enumerate(lanes):
            yield _lane(lane, mode, directions[k], [np.asarray(stack[k]) for stack in stacks], singles, k)


CHECK = Check("chunks", run, compares_routes=True)
