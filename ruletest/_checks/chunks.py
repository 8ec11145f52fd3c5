"""k tangents or cotangents at once equal one at a time, and so does a map over the inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from .._comparison import Difference, Trial, compare, conclude, derivative_name, line, noise
from .._errors import Unsupported, blame
from .._problem import Problem
from .._results import Level, Result, Status
from .._subject import Host, Mode, Subject
from .._subject.leaves import same_bits
from .._subject.subject import Seeds

CHECK = "chunks"
WIDTHS = (3, 2, 1)  # 2 and then 1 are also three lanes with a ragged last chunk
AXIS_WIDTHS = 2  # widths equal to the length of an axis, at which a wrong broadcast still runs
MOST_LANES = 16
MOST_ENTRIES = 2**22  # in all lanes of a chunk together, for a width beyond WIDTHS


def run(problem: Problem) -> Iterator[Result]:
    subject = problem.subject
    for mode in problem.modes():
        if why := problem.case.no_chunks.get(mode):
            yield problem.result(CHECK, Status.SKIPPED, why, mode=mode)
            continue
        try:
            yield conclude(problem, CHECK, mode, _chunked(subject, mode, problem.replay.draws))
        except Exception as error:
            refused = problem.refused(CHECK, mode, error, "a chunk")
            own = problem.case.own_chunks and not isinstance(error, Unsupported)
            yield replace(refused, status=Status.ERROR, reason=f"A chunk raises {blame(error)}") if own else refused
    if problem.replay.draws:
        yield problem.result(CHECK, Status.SKIPPED, "each lane would draw other random numbers", mode="vmap")
    elif problem.modes() and len(problem.case.no_chunks) < len(problem.modes()):
        try:
            yield conclude(problem, CHECK, "vmap", _mapped(problem))
        except Exception as error:
            refused = problem.refused(CHECK, "vmap", error, "a map over the inputs")
            yield refused if "vmap" in problem.case.require else replace(refused, status=Status.SKIPPED)


def _widths(subject: Subject) -> list[int]:
    leaves = (*subject.inputs, *subject.outputs)
    most = min(MOST_LANES, MOST_ENTRIES // sum(leaf.size for leaf in leaves))
    lengths = sorted({length for leaf in leaves for length in leaf.shape if max(WIDTHS) < length <= most})
    return [*WIDTHS, *lengths[:AXIS_WIDTHS]]


def _stacked(lanes: Sequence[Sequence[Host]], axis: int = 0) -> list[Host]:
    return [np.stack(hosts, axis) for hosts in zip(*lanes, strict=True)]


def _chunked(subject: Subject, mode: Mode, random: bool) -> Iterator[Trial]:
    backend, rng, widths = subject.backend, subject.rng(CHECK), _widths(subject)
    sources, targets, what = subject.sources(mode), subject.targets(mode), derivative_name(mode)
    lanes, singles = [subject.seeds(mode)], [subject.sample(mode).derivative]
    for width in widths:
        lanes += [subject.draw(mode, rng) for _ in range(width - len(lanes))]
        projected = (
            [[subject.project(i, s) for i, s in enumerate(lane)] for lane in lanes] if mode == "forward" else lanes
        )
        with subject.running():
            xs, chunk = (
                subject.arrays(subject.point, subject.inputs),
                subject.arrays(_stacked(projected[:width]), sources),
            )
            if mode == "forward":
                outputs, arrays = backend.jvp(subject.f, xs, chunk, chunked=True)
                if random and not all(map(same_bits, subject.hosts(outputs, subject.outputs), subject.value)):
                    raise Unsupported("with a chunk the function draws other random numbers")
            else:
                arrays = backend.vjp(subject.f, xs)[1](chunk, chunked=True)
            stacks = subject.hosts(arrays, targets, what, (width,))
        singles += [subject.derive(mode, lane) for lane in lanes[len(singles) :]]
        for lane in range(width):
            got = [np.asarray(stack[lane]) for stack in stacks]
            got = [subject.project(i, g) for i, g in enumerate(got)] if mode == "reverse" else got
            yield _lane(subject, mode, lanes[lane], got, singles[:width], lane)


def _lane(
    subject: Subject, mode: Mode | None, seeds: Seeds, got: list[Host], singles: Sequence[list[Host]], lane: int
) -> Trial:
    targets = subject.targets(mode) if mode else subject.outputs

    def against(expected: list[Host], measure: Callable[[], Sequence[Host]]) -> Trial:
        return Trial(compare(got, expected, targets, line(subject), measure), explain)

    def explain(found: Difference) -> str:
        words = found.words(f"in lane {lane} of {len(singles)}", "alone", derivative_name(mode) if mode else "")
        for other, single in enumerate(singles):
            if not against(single, lambda: [np.zeros(leaf.size) for leaf in targets]).comparison.difference:
                return f"{words}\nLane {lane} holds what belongs in lane {other}."
        return f"{words}\nThe lanes must not affect each other: look for a sum or an axis that takes in the batch."

    return against(singles[lane], lambda: noise(subject, mode, seeds))


def _mapped(problem: Problem) -> Iterator[Trial]:
    subject, backend = problem.subject, problem.backend
    mode, rng = problem.modes()[-1], subject.rng("vmap")
    # The batch axis comes last once, since a rule may take it to be in front; where shapes are dear, only at `deep`.
    thrifty = backend.compiles_each_shape and problem.case.level is not Level.DEEP
    mapped = {axis: backend.vmap(subject.f, axis) for axis in ((0,) if thrifty else (0, -1))}
    lanes = [subject, *(subject.elsewhere(rng) for _ in range(max(WIDTHS) - 1))]
    seeds = [subject.seeds(mode), *(lane.draw(mode, rng) for lane in lanes[1:])]
    for axis, f in mapped.items():
        points = _stacked([lane.point for lane in lanes], axis)
        with subject.running():
            values = subject.hosts(
                backend.call(f, subject.arrays(points, subject.inputs)), subject.outputs, "value", (len(lanes),)
            )
        for k, lane in enumerate(lanes):
            yield _lane(lane, None, (), [np.asarray(y[k]) for y in values], [each.value for each in lanes], k)
        if axis or any(subject.spaces):
            continue
        with subject.running():
            given = subject.arrays(_stacked(seeds), subject.sources(mode))
            arrays = subject.computing(f).run(mode, subject.arrays(points, subject.inputs), given)[1]
            stacks = subject.hosts(arrays, subject.targets(mode), derivative_name(mode), (len(lanes),))
        singles = [
            subject.sample(mode).derivative,
            *(x.derive(mode, s) for x, s in zip(lanes[1:], seeds[1:], strict=True)),
        ]
        for k, lane in enumerate(lanes):
            yield _lane(lane, mode, seeds[k], [np.asarray(stack[k]) for stack in stacks], singles, k)
