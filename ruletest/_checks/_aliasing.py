"""The experiments of the `graph` check: arguments that share memory, against separate copies of the same values.

Both sides run the rule at one point, so a kink or a singularity there cannot set them apart.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import combinations, islice
from typing import Any

import numpy as np

from .. import _registry, tangents
from .._backend import Array, Flat
from .._comparison import Trial, compare, conclude, derivative_name, line, noise
from .._graph import Graph, gather, memory, sharing
from .._oracle import judge
from .._problem import Problem
from .._results import Level, Result, Status
from .._subject import Host, Leaf, Mode, Subject
from .._subject.leaves import Vector, widened
from .._subject.subject import Seeds
from ._first_order import as_result, site_of

CHECK = "graph"
PAIRS, DEEP_PAIRS = 3, 10  # of arguments to make one array: every pair among three, or among five
NAMED = 3  # arrays that a message lists


class _Merged(Exception):
    """Tying two arguments tied two results."""


def tied(problem: Problem, mode: Mode) -> Iterator[Result]:
    """f(x, x) against the sum over separate copies: for the caller's own ties, and for pairs of like arguments."""
    subject, binding = problem.widest(mode), problem.binding
    free = _unwritten(problem)
    graph, repeats = sharing.untied(binding.graph, {binding.active[i] for i in free})
    if repeats:
        inputs = {leaf: i for i, leaf in enumerate(binding.active)}
        originals = [inputs[leaf] for leaf in repeats.values()]
        extra = [replace(subject.inputs[inputs[leaf]], name=partial(graph.path, i)) for i, leaf in repeats.items()]
        apart = replace(
            subject,
            f=_flat(problem, subject, graph),
            inputs=(*subject.inputs, *extra),
            point=[*subject.point, *(subject.point[i] for i in originals)],
            spaces=[*subject.spaces, *(subject.spaces[i] for i in originals)],
            known_value=None,
        )
        yield _tie(problem, mode, apart, dict(enumerate(originals, start=len(subject.inputs))))
    subject = subject.computing(_flat(problem, subject, binding.graph))
    for pair in islice(_like_pairs(problem, subject, free), DEEP_PAIRS if problem.case.level is Level.DEEP else PAIRS):
        for kept, replaced in (pair, pair[::-1]):  # one's values may lie outside the other's domain
            apart = subject.at([subject.point[kept if i == replaced else i] for i in range(len(subject.point))])
            if _runs(apart, mode):
                yield _tie(problem, mode, apart, {replaced: kept})
                break
        else:
            yield _no_value(problem, mode, f"{_names(subject, pair)} equal")


def _unwritten(problem: Problem) -> list[int]:
    """The inputs that can share memory: a write to one would change the other, and with it the function."""
    written = set(problem.binding.lent)
    return [
        i for i, leaf in enumerate(problem.binding.active) if leaf not in written and problem.subject.inputs[i].size
    ]


def _pairs(problem: Problem, inputs: Iterable[int], kind: Callable[[int], Hashable]) -> Iterator[tuple[int, int]]:
    """Inputs of one kind, from different arguments.

    Sharing within an argument would change the shape of its tangent, which a rule for trees has not promised to follow.
    """
    binding = problem.binding
    arguments = sharing.branches(binding.graph)
    kinds: dict[Hashable, dict[int, int]] = defaultdict(dict)
    for i in inputs:
        kinds[kind(i)].setdefault(arguments[binding.active[i]], i)
    for members in kinds.values():
        yield from combinations(members.values(), 2)


def _like_pairs(problem: Problem, subject: Subject, free: list[int]) -> Iterator[tuple[int, int]]:
    """First those that the caller passed as one immutable array, which every other check has taken apart."""
    leaves, active = problem.binding.graph.leaves, problem.binding.active
    identical = list(islice(_pairs(problem, free, lambda i: id(leaves[active[i]])), DEEP_PAIRS))
    alike = _pairs(problem, free, lambda i: (subject.inputs[i].shape, subject.inputs[i].dtype, id(subject.spaces[i])))
    yield from identical
    yield from (pair for pair in alike if pair not in identical)


def _flat(problem: Problem, subject: Subject, graph: Graph) -> Flat:
    """Like `Binding.flat`, but the graph may have further leaves, and so may the result."""
    binding, count = copy(problem.binding), len(problem.binding.active)
    binding.graph = graph
    retype: Callable[[str], str] = str if subject is problem.subject else widened

    def f(xs: Sequence[Array]) -> list[Array]:
        leaves = [*problem.binding.leaves(xs[:count], retype), *xs[count:]]
        parts = gather(binding.result, binding.call(leaves), strict=False).parts
        if missing := [i for i in binding.kept if not parts[i]]:
            raise ValueError(f"The result no longer has {binding.result.path(missing[0])}.")
        results = [parts[i][0] for i in binding.kept]
        if problem.backend.mutable and len(set(map(id, results))) < len(results):
            raise _Merged("two results become one array, whose cotangent has another shape")
        return results + [leaves[i] for i in binding.exposed]

    return f


def _runs(subject: Subject, mode: Mode) -> bool:
    return subject.refusal(mode) is None and all(np.isfinite(y).all() for y in subject.sample(mode).value)


def _no_value(problem: Problem, mode: Mode, condition: str) -> Result:
    return problem.result(CHECK, Status.SKIPPED, f"with {condition} the function has no finite value", mode=mode)


def _names(subject: Subject, indices: Sequence[int]) -> str:
    return " and ".join(subject.inputs[i].path for i in indices[:NAMED]) + (" and more" if len(indices) > NAMED else "")


def _tie(problem: Problem, mode: Mode, apart: Subject, copies: Mapping[int, int]) -> Result:
    """`copies` maps an input of `apart` to the one that it is a copy of."""
    names = _names(apart, sorted({*copies.values(), *copies}))
    one = apart.computing(lambda xs: apart.f([xs[copies.get(i, i)] for i in range(len(xs))]))

    def summed(parts: Sequence[Any]) -> list[Any]:
        sums = list(parts)
        for copied, original in copies.items() if mode == "reverse" else ():
            sums[original], sums[copied] = np.asarray(sums[original] + sums[copied]), np.zeros_like(sums[copied])
        return sums

    try:
        seeds = apart.seeds(mode)
        if mode == "forward":
            seeds = [seeds[copies.get(i, i)] for i in range(len(seeds))]
        expected = summed(apart.sample(mode).derivative if mode == "reverse" else apart.derive(mode, seeds))
        got = one.derive(mode, seeds)
    except _Merged as merged:
        return problem.result(CHECK, Status.SKIPPED, f"with {names} as one array, {merged}", mode=mode)
    except Exception as error:
        return problem.refused(CHECK, mode, error, f"with {names} as one array the function")
    comparison = compare(got, expected, apart.targets(mode), line(apart), lambda: summed(noise(apart, mode, seeds)))
    heading = f"With {names} as one array, the derivative is not the sum over separate copies."
    trial = Trial(comparison, lambda d: f"{heading}\n{d.words('one array', 'copies', derivative_name(mode))}")
    result = conclude(problem, CHECK, mode, [trial])
    if result.status is not Status.FAIL:
        return result
    # A function may test identity and take another route, with another value or another valid slope at a kink.
    found = judge(site_of(problem, one), mode)
    if found.status is not Status.FAIL:
        note = f"the function tells whether {names} are one array, so that case was differenced on its own"
        return as_result(problem, CHECK, mode, found, notes=(note,))
    if judge(site_of(problem, apart), mode).status is Status.FAIL:
        reason = f"with {names} equal, the rule does not match finite differences whether or not they are one array"
        return problem.result(CHECK, Status.SKIPPED, reason, mode=mode)
    return replace(result, reason=f"{result.reason}\n{found.reason}")


@dataclass(frozen=True, eq=False)
class _Overlapped(Subject):
    """Its inputs share memory as the hosts of its point do."""

    def arrays(self, hosts: Seeds, leaves: Sequence[Leaf]) -> list[Array]:
        made = super().arrays(hosts, leaves)
        return memory.lay_out(hosts, made) if hosts is self.point else made


def overlapping(problem: Problem, mode: Mode) -> Iterator[Result]:
    """Views that overlap, the caller's or else two made to, against copies with the same values and strides."""
    subject, free = problem.widest(mode), _unwritten(problem)
    if not problem.backend.mutable:
        return
    yield from _written_views(problem, mode)
    if not (views := _callers_views(problem, subject, free) or _made_views(problem, subject, free)):
        return
    members, names = list(views), _names(subject, list(views))
    apart = replace(
        subject,
        point=[views.get(i, x) for i, x in enumerate(subject.point)],
        inputs=tuple(
            replace(x, layout=partial(_laid, views[i])) if i in views else x for i, x in enumerate(subject.inputs)
        ),
        known_value=None,
    )
    one = _Overlapped(**{field.name: getattr(apart, field.name) for field in fields(apart) if field.init})
    if not memory.overlaps(one.arrays(one.point, one.inputs)):
        return  # the engine has no such views
    if not _runs(apart, mode):
        yield _no_value(problem, mode, f"{names} overlapping")
        return
    seeds = apart.seeds(mode)
    if mode == "forward":  # one piece of memory moves in one way
        seeds = memory.lay_out(apart.point, seeds)

    def on_memory(gradients: Sequence[Host]) -> list[Host]:
        """Each entry's gradient, summed over the views that see it."""
        total = tangents.accumulate(tangents.zero(list(views.values())), [gradients[i] for i in members])
        sums = dict(zip(members, total, strict=True))
        return [sums.get(i, gradient) for i, gradient in enumerate(gradients)]

    def derivative_noise() -> list[Vector]:
        each = noise(apart, mode, seeds)
        most = sum(each[i].max() for i in members) if mode == "reverse" else 0
        return [amount + most * (i in views) for i, amount in enumerate(each)]

    try:
        got, expected = (
            one.measure(mode, seeds),
            apart.sample(mode) if mode == "reverse" else apart.measure(mode, seeds),
        )
    except Exception as error:
        yield problem.refused(CHECK, mode, error, f"with {names} overlapping the function")
        return
    ours, theirs = (on_memory(s.derivative) if mode == "reverse" else s.derivative for s in (got, expected))
    heading = f"With {names} overlapping in memory, the result is not that of separate copies."
    trials = (
        Trial(
            compare(got.value, expected.value, apart.outputs, line(apart), lambda: noise(apart)),
            lambda d: f"{heading}\n{d.words('views', 'copies')}",
        ),
        Trial(
            compare(ours, theirs, apart.targets(mode), line(apart), derivative_noise),
            lambda d: f"{heading}\n{d.words('views', 'copies', derivative_name(mode))}",
        ),
    )
    yield conclude(problem, CHECK, mode, trials)


def _written_views(problem: Problem, mode: Mode) -> Iterator[Result]:
    graph, written = problem.binding.graph, set(problem.binding.lent)
    for group in memory.overlaps(graph.leaves) if written else ():
        if written.intersection(group):
            names = " and ".join(map(graph.path, group[:NAMED]))
            reason = f"{names} overlap and the function writes to one, so they were checked only as separate copies"
            yield problem.result(CHECK, Status.SKIPPED, reason, mode=mode)


def _callers_views(problem: Problem, subject: Subject, free: list[int]) -> dict[int, Host]:
    """The inputs that overlap in the caller's memory, as hosts that overlap in the same way."""
    binding = problem.binding
    leaves = [binding.graph.leaves[binding.active[i]] for i in free]
    if not memory.overlaps(leaves):
        return {}
    hosts = memory.lay_out(leaves, [subject.point[i] for i in free])
    return {free[member]: hosts[member] for group in memory.overlaps(hosts) for member in group}


def _made_views(problem: Problem, subject: Subject, free: list[int]) -> dict[int, Host]:
    """Two inputs from one address with different strides, which is what fools a test of the pointers."""
    roomy = (i for i in free if subject.spaces[i] is None and subject.point[i].size > 1)
    if (pair := next(_pairs(problem, roomy, lambda i: subject.inputs[i].dtype), None)) is None:
        return {}
    dense, sparse = (subject.point[i] for i in pair)
    shared = np.zeros(max(dense.size, 2 * sparse.size), dense.dtype)
    first, second = shared[: dense.size].reshape(dense.shape), shared[::2][: sparse.size].reshape(sparse.shape)
    second[...], first[...] = sparse, dense
    return dict(zip(pair, (first, second), strict=True))


def _laid(like: Host, values: Host) -> Host:
    """The values in fresh memory, with another array's strides."""
    laid: Host = _registry.load("numpy").from_host(like, like.dtype.name)
    laid[...] = values
    return laid
