"""Value and derivative do not depend on how the inputs and cotangents lie in memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from .._comparison import Trial, alike, conclude
from .._oracle import Site, judge
from .._problem import Problem
from .._results import Result, Status
from .._subject import Host, Leaf, Mode, Subject
from .._subject.leaves import Layout, stored_as
from .._subject.subject import Seeds
from ._first_order import as_result

CHECK = "layout"
ADVICE = "Look for code that takes memory to be contiguous: a view or reshape written through, or a raw pointer."


def _transposed(host: Host) -> Host:
    return np.asfortranarray(host) if host.ndim > 1 else host


def _channels_last(host: Host) -> Host:
    return stored_as((0, *range(2, host.ndim), 1))(host) if host.ndim > 2 else host


def _strided(host: Host) -> Host:
    return np.repeat(host, 2, axis=-1)[..., ::2] if host.ndim else host


def _expanded(host: Host) -> Host:
    """For a host whose entries are all equal, as the cotangent of a sum is."""
    return np.broadcast_to(host.flat[0], host.shape) if host.size else host


INPUTS: dict[str, Layout] = {
    "contiguous": lambda host: np.asarray(host, order="C"),
    "transposed": _transposed,
    "channels-last": _channels_last,
    "strided": _strided,
}
ALONE = ("transposed", "strided")
MOST_ALONE = 5  # inputs, each of which then costs two more calls
COTANGENTS: dict[str, Layout] = {"transposed": _transposed, "strided": _strided, "expanded": _expanded}


def run(problem: Problem) -> Iterator[Result]:
    if not problem.backend.mutable:
        yield problem.result(CHECK, Status.SKIPPED, f"{problem.backend.name} arrays have no layout to vary")
        return
    for mode in problem.modes():
        yield _in_mode(problem, mode)


def _in_mode(problem: Problem, mode: Mode) -> Result:
    subject, refusals = problem.subject, []
    trials: list[Trial] = []
    for label, variant, seeds in _variants(subject, mode, _parameters(problem), alone=mode == problem.modes()[-1]):
        try:
            got = variant.measure(mode, seeds)
        except Exception as error:
            refusals.append(problem.refused(CHECK, mode, error, f"with {label} the function"))
            continue
        expected = subject.sample(mode) if seeds is subject.seeds(mode) else subject.measure(mode, seeds)
        found = alike(subject, mode, got, expected, (f"with {label}", "otherwise"), ADVICE)
        if found[0].comparison.difference and problem.random:  # another layout draws another mask
            if (judged := judge(Site(variant), mode)).status is Status.FAIL:
                judged.reason = f"With {label}: {judged.reason}"
                return as_result(problem, CHECK, mode, judged)
        else:
            trials += found
    if refusals and (not trials or refusals[0].status is Status.ERROR):
        return refusals[0]
    if not trials:
        return problem.result(CHECK, Status.SKIPPED, "the arrays are too small to lie another way", mode=mode)
    return conclude(problem, CHECK, mode, trials, notes=tuple(refusal.reason for refusal in refusals))


def _parameters(problem: Problem) -> set[int]:
    """The inputs that belong to a module, which decides for itself how they lie."""
    graph, backend = problem.binding.graph, problem.backend
    modules = [i for i, node in enumerate(graph.nodes) if backend.buffers(node.source) is not None]
    owned = {leaf for i in modules if graph.node_places[i][0] not in modules for leaf in graph.below(i)}
    return {i for i, leaf in enumerate(problem.binding.active) if leaf in owned}


def _variants(subject: Subject, mode: Mode, fixed: set[int], alone: bool) -> Iterator[tuple[str, Subject, Seeds]]:
    seeds, free = subject.seeds(mode), [i for i in range(len(subject.inputs)) if i not in fixed]
    plans = [(f"{name} inputs", layout, free) for name, layout in INPUTS.items()]
    if alone and 1 < len(free) <= MOST_ALONE:  # a kernel may take its arguments to lie alike
        plans += [(f"only {subject.inputs[i].path} {name}", INPUTS[name], [i]) for i in free for name in ALONE]
    for label, layout, chosen in plans:
        if _differs(layout, [subject.point[i] for i in chosen], [subject.inputs[i] for i in chosen]):
            inputs = tuple(replace(x, layout=layout) if i in chosen else x for i, x in enumerate(subject.inputs))
            yield label, replace(subject, inputs=inputs, known_value=None), seeds
    for name, layout in COTANGENTS.items() if mode == "reverse" else ():
        if _differs(layout, seeds, subject.outputs):
            outputs = tuple(replace(leaf, layout=layout) for leaf in subject.outputs)
            given = [np.array(layout(seed), order="C") for seed in seeds] if layout is _expanded else seeds
            yield f"{name} cotangents", replace(subject, outputs=outputs), given


def _differs(layout: Layout, hosts: Sequence[Host], leaves: Sequence[Leaf]) -> bool:
    def strides(host: Host) -> list[int]:
        return [step for step, length in zip(host.strides, host.shape, strict=True) if length > 1]

    return any(strides(layout(x)) != strides(leaf.laid(x)) for x, leaf in zip(hosts, leaves, strict=True) if x.size)
