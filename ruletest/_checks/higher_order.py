"""The derivative is itself a subject, in the arguments and in its tangents or cotangents."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from .._backend import Array
from .._comparison import FAINT, LINE, derivative_name, noise, seed_name
from .._errors import Unsupported
from .._oracle import Judgement, Site, judge
from .._oracle.field import concatenate, same_compiled
from .._problem import Problem
from .._results import Level, Result, Status
from .._subject import MODES, Leaf, Mode, Subject
from .._subject.leaves import largest
from ._first_order import as_result

CHECK = "higher-order"
CANCELLED = 2**12  # roundings of the value: what 1 - tanh(17)^2 leaves, times a few factors of the chain rule
CONFIRMED = LINE / 100
ORDINALS = {2: "second", 3: "third"}


def run(problem: Problem) -> Iterator[Result]:
    deep = problem.case.level is Level.DEEP
    order = problem.case.order or (3 if deep else 2)
    if order < 2:
        yield problem.result(CHECK, Status.SKIPPED, "order=1 asks for first derivatives only")
        return
    for inner in reversed(problem.modes() if deep else problem.modes()[-1:]):
        if problem.failed(inner):
            yield problem.result(CHECK, Status.SKIPPED, f"the first derivative in {inner} mode is wrong", mode=inner)
        else:
            # Beyond the second order, only the pullback is differentiated again where there is one.
            last = order if inner == problem.modes()[-1] else 2
            subject = problem.widest(inner)
            # Below `deep` too few points share a compiled derivative to pay for it.
            yield from _climb(problem, subject, (inner,), last, staged=deep and subject.shortcut is not None)


def _climb(problem: Problem, subject: Subject, modes: tuple[Mode, ...], last: int, staged: bool) -> Iterator[Result]:
    """Judge the derivative of `subject` in `modes[0]`; the subject is itself a derivative in the other modes."""
    order, inner = len(modes) + 1, "-over-".join(modes)
    try:
        derived = derivative(subject, modes[0], staged)
    except Exception as error:
        yield problem.refused(CHECK, f"reverse-over-{inner}", error, "a differentiable derivative")
        return
    site, passed = Site(derived, promoted=derived.epsilon < problem.subject.epsilon), set()
    for outer in reversed(MODES):
        mode = f"{outer}-over-{inner}"
        try:
            found = _judge(site, outer)
        except Exception as error:
            refused = problem.refused(CHECK, mode, error, f"a derivative of order {order}")
            yield refused if outer in problem.modes() else replace(refused, status=Status.SKIPPED)
            continue
        if found.status is Status.INCONCLUSIVE and not all(np.isfinite(y).all() for y in derived.value):
            found.status, found.reason = Status.SKIPPED, f"the derivative of order {order - 1} is not finite here"
        if found.status is Status.FAIL:
            found.reason += "\n" + _remedy(order)
        elif found.status is Status.PASS:
            passed.add(outer)
        yield as_result(problem, CHECK, mode, found)
    if order < last and modes[0] in passed:
        yield from _climb(problem, derived, (modes[0], *modes), last, staged)


def _judge(site: Site, mode: Mode) -> Judgement:
    """A failure of compiled code counts only if the derivative is the same eagerly."""
    found = judge(site, mode)
    if found.status is not Status.FAIL or not site.subject.staged:
        return found
    eager = replace(site.subject, staged=False, known_value=None)
    pairs = zip(site.subject.sample(mode).derivative, eager.sample(mode).derivative, strict=True)
    if all(np.allclose(a, b, rtol=0, atol=CONFIRMED * largest(b), equal_nan=True) for a, b in pairs):
        return found
    return judge(Site(eager, site.field.promoted), mode)


def _remedy(order: int) -> str:
    return (
        f"The {ORDINALS.get(order, f'{order}th')} derivative is silently wrong. Compute the rule from the saved inputs "
        "and outputs with differentiable operations, or declare that there is none: mark a torch backward "
        f"once_differentiable, or pass order={order - 1}."
    )


def _only_rounding(subject: Subject, mode: Mode, index: int) -> bool:
    """Whether a leaf of the derivative is what rounding left of a zero. Its own derivative then means nothing."""
    sample = subject.sample(mode)
    size = largest(sample.derivative[index])
    faint = 0 < size <= FAINT * subject.epsilon * max(map(largest, sample.derivative))
    return faint and size <= largest(noise(subject, mode, sample.seeds)[index])


def derivative(subject: Subject, mode: Mode, staged: bool = False) -> Subject:
    """The JVP or VJP, as a function of the arguments and the seeds. Raises if it cannot be differentiated.

    `staged`: compile it and its derivatives, unless that changes its value.
    """
    backend, count = subject.backend, len(subject.inputs)
    sample = subject.sample(mode)
    present = [i for i, dtype in enumerate(sample.dtypes) if dtype is not None]
    present = [i for i in present if not _only_rounding(subject, mode, i)]
    if not any(subject.targets(mode)[i].size for i in present):
        raise Unsupported("the derivative is a constant zero")

    def f(zs: Sequence[Array]) -> list[Array]:
        xs, seeds = zs[:count], zs[count:]
        found = (
            backend.jvp(subject.f, xs, seeds)[1]
            if mode == "forward"
            else backend.vjp(subject.f, xs, nested=True)[1](seeds)
        )
        return [found[i] for i in present]

    def renamed(kind: str, leaf: Leaf) -> Leaf:
        return replace(leaf, name=partial(lambda leaf: f"{kind}({leaf.path})", leaf))

    reach = max(1.0, *map(largest, subject.point))
    forward = mode == "forward"
    seeds = [subject.project(i, seed) if forward else seed for i, seed in enumerate(subject.seeds(mode))]
    derived = replace(
        subject,
        f=f,
        inputs=(*subject.inputs, *(renamed(seed_name(mode), leaf) for leaf in subject.sources(mode))),
        outputs=tuple(renamed(derivative_name(mode), subject.targets(mode)[i]) for i in present),
        point=[*subject.point, *seeds],
        spaces=[*subject.spaces, *(subject.spaces if forward else [None] * len(seeds))],
        seed=subject.seed + 1,  # or its directions would be the seeds themselves
        known_value=None,
        cancelled=max(subject.cancelled, CANCELLED * subject.epsilon * max(map(largest, subject.value)) / reach),
        order=subject.order + 1,
        shortcut=subject.shortcut and subject.shortcut.under((mode, *present)),
        staged=staged,
    )
    with derived.running():
        outputs = derived.call(derived.arrays(derived.point, derived.inputs))
        if why := backend.first_order_only([y for y in outputs if y is not None]):
            raise Unsupported(why)
        value = derived.hosts(outputs, derived.outputs)
    if staged:
        found = value if forward else [subject.project(i, host) for i, host in zip(present, value, strict=True)]
        expected = [sample.derivative[i] for i in present]
        if not same_compiled(concatenate(found), concatenate(expected), subject.epsilon):
            return derivative(subject, mode)
    return replace(derived, known_value=value)
