"""Value and derivative do not depend on how the inputs and cotangents lie in memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from .._comparison import Trial, compare, conclude, derivative_name, line, noise
from .._oracle import Site, judge
from .._problem import Problem
from .._results import Result, Status
from .._subject import Host, Leaf, Mode, Subject
from .._subject.leaves import Layout, stored_as
from .._subject.subject import Sample, Seeds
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
COTANGENTS: dict[str, Layout] = {"transposed": _transposed, "strided": _strided, "expanded": _expanded}


def run(problem: Problem) -> Iterator[Result]:
    if not problem.backend.mutable:
        yield problem.result(CHECK, Status.SKIPPED, f"{problem.backend.name} arrays have no layout to vary")
        return
    for mode in problem.modes():
        yield _in_mode(problem, mode)


def _in_mode(problem: Problem, mode: Mode) -> Result:
    subject, trials, refusals = problem.subject, [], []
    for label, variant, seeds in _variants(subject, mode):
        try:
            got = variant.measure(mode, seeds)
        except Exception as error:
            refusals.append(problem.refused(CHECK, mode, error, f"with {label} the function"))
            continue
        found = list(_trials(subject, mode, got, label))
        if problem.replay.draws and found[0].comparison.difference:  # another layout draws another mask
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


def _variants(subject: Subject, mode: Mode) -> Iterator[tuple[str, Subject, Seeds]]:
    seeds = subject.seeds(mode)
    for name, layout in INPUTS.items():
        if _differs(layout, subject.point, subject.inputs):
            inputs = tuple(replace(leaf, layout=layout) for leaf in subject.inputs)
            yield f"{name} inputs", replace(subject, inputs=inputs, known_value=None), seeds
    for name, layout in COTANGENTS.items() if mode == "reverse" else ():
        if _differs(layout, seeds, subject.outputs):
            outputs = tuple(replace(leaf, layout=layout) for leaf in subject.outputs)
            given = [np.array(layout(seed), order="C") for seed in seeds] if layout is _expanded else seeds
            yield f"{name} cotangents", replace(subject, outputs=outputs), given


def _differs(layout: Layout, hosts: Sequence[Host], leaves: Sequence[Leaf]) -> bool:
    def strides(host: Host) -> list[int]:
        return [step for step, length in zip(host.strides, host.shape, strict=True) if length > 1]

    return any(strides(layout(x)) != strides(leaf.laid(x)) for x, leaf in zip(hosts, leaves, strict=True) if x.size)


def _trials(subject: Subject, mode: Mode, got: Sample, label: str) -> Iterator[Trial]:
    seeds, tolerance = got.seeds, line(subject)
    expected = subject.sample(mode) if seeds is subject.seeds(mode) else subject.measure(mode, seeds)
    yield Trial(
        compare(got.value, expected.value, subject.outputs, tolerance, lambda: noise(subject)),
        lambda found: f"{found.words(f'with {label}', 'otherwise')}\n{ADVICE}",
    )
    yield Trial(
        compare(
            got.derivative, expected.derivative, subject.targets(mode), tolerance, lambda: noise(subject, mode, seeds)
        ),
        lambda found: f"{found.words(f'with {label}', 'otherwise', derivative_name(mode))}\n{ADVICE}",
    )
