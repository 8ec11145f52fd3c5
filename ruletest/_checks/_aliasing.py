"""The experiments of the `graph` check: arguments that share memory, against separate copies of the same values.

Both sides run the rule at one point, so a kink or a singularity there cannot set them apart.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, combinations, islice
from typing import Any

import numpy as np

from .. import tangents
from .._function import Evaluator, Mode, Stored
from .._function.evaluator import plus
from .._function.leaves import keeps_custom, strides_of
from .._function.widening import wider
from .._graph import Graph, memory, sharing
from .._numerics.formats import Host, epsilon
from .._results.wording import in_prose
from .._truth import Comparison, Noise, by_itself, compare
from .._truth.directional import is_large
from .._truth.noise import times
from ._check import Experiment, Outcome, Vacuous, of_other_function
from ._target import Target


def tied(target: Target, mode: Mode) -> Iterator[Outcome]:
    """f(x, x) against the sum over separate copies: for the caller's own ties, and for pairs of like arguments."""
    evaluator, function = target.truth.widest(mode), target.function
    free = _unwritten(target)
    graph, repeats = sharing.untied(function.graph, {function.active[i] for i in free})
    if repeats:
        inputs = {leaf: i for i, leaf in enumerate(function.active)}
        originals = [inputs[leaf] for leaf in repeats.values()]
        extra = [replace(evaluator.inputs[inputs[leaf]], name=partial(graph.path, i)) for i, leaf in repeats.items()]
        apart = replace(
            _over(target, evaluator, graph),
            inputs=(*evaluator.inputs, *extra),
            point=[*evaluator.point, *(evaluator.point[i] for i in originals)],
            tangent_spaces=[*evaluator.tangent_spaces, *(evaluator.tangent_spaces[i] for i in originals)],
            known_value=None,
        )
        yield _tie(target, mode, apart, dict(enumerate(originals, start=len(evaluator.inputs))))
    evaluator = _over(target, evaluator, function.graph)
    for pair in _like_pairs(target, evaluator, free):
        for kept, replaced in (pair, pair[::-1]):  # The values of one may lie outside the other's domain.
            apart = evaluator.at([evaluator.point[kept if i == replaced else i] for i in range(len(evaluator.point))])
            if _admits(evaluator, replaced, evaluator.point[kept]) and _runs(apart, mode):
                yield _tie(target, mode, apart, {replaced: kept})
                break
        else:
            yield _no_value(f"{_names(evaluator, pair)} equal")


def _unwritten(target: Target) -> list[int]:
    """The inputs that can share memory: a write to one would change the other, and with it the function."""
    written = set(target.function.lent)
    return [i for i, leaf in enumerate(target.function.active) if leaf not in written and target.own.inputs[i].size]


def _pairs(target: Target, inputs: Iterable[int], kind: Callable[[int], Hashable]) -> Iterator[tuple[int, int]]:
    """Inputs of one kind, from different arguments.

    Sharing within an argument would change the shape of its tangent, which a rule for trees has not promised to follow.
    """
    function = target.function
    arguments = sharing.branches(function.graph)
    kinds: dict[Hashable, dict[int, int]] = defaultdict(dict)
    for i in inputs:
        kinds[kind(i)].setdefault(arguments[function.active[i]], i)
    for members in kinds.values():
        yield from combinations(members.values(), 2)


def _like_pairs(target: Target, evaluator: Evaluator, free: list[int]) -> Iterator[tuple[int, int]]:
    """First those that the caller passed as one immutable array, which every other check has taken apart."""
    leaves, active = target.function.graph.leaves, target.function.active

    def kind(i: int) -> Hashable:
        return evaluator.inputs[i].shape, evaluator.inputs[i].dtype, id(evaluator.tangent_spaces[i])

    most = target.case.options.effort.tied_pairs
    identical = list(islice(_pairs(target, free, lambda i: id(leaves[active[i]])), most))
    alike = (pair for pair in _pairs(target, free, kind) if pair not in identical)
    return islice(chain(identical, alike), most)


def _over(target: Target, evaluator: Evaluator, graph: Graph) -> Evaluator:
    """The function for a graph of arguments in which the sharing differs."""
    retype = str if evaluator is target.own else partial(wider, max((x.dtype for x in evaluator.inputs), key=epsilon))
    return evaluator.computing(target.function.over(graph, retype))


def _admits(evaluator: Evaluator, index: int, values: Stored) -> bool:
    """Whether an input may get those values. A probability stays one, and a size too."""
    if evaluator.inputs[index].complex:
        return True
    return keeps_custom(evaluator.space.ends(evaluator.point[index]), evaluator.space.ends(values))


def _runs(evaluator: Evaluator, mode: Mode) -> bool:
    return evaluator.refusal(mode) is None and all(map(evaluator.space.is_finite, evaluator.sample(mode).value))


def _no_value(condition: str) -> Vacuous:
    return Vacuous(f"with {condition} the function has no finite value")


def _names(evaluator: Evaluator, indices: Sequence[int]) -> str:
    return in_prose(evaluator.inputs[i].path for i in indices)


def _tie(target: Target, mode: Mode, apart: Evaluator, copies: Mapping[int, int]) -> Experiment:
    """`copies` maps an input of `apart` to the one that it is a copy of."""
    names = _names(apart, sorted({*copies.values(), *copies}))

    def tie(arrays: Sequence[Any]) -> list[Any]:
        return [arrays[copies.get(i, i)] for i in range(len(arrays))]

    def summed(derivative: Sequence[Stored]) -> list[Stored]:
        """With the gradient of each copy moved into that of its original."""
        sums = list(derivative)
        if mode == "reverse":
            for copied, original in copies.items():
                sums[original] = apart.space.apply(plus, sums[original], sums[copied])
                sums[copied] = apart.space.apply(times, sums[copied], 0.0)
        return sums

    def run() -> Iterator[Outcome]:
        apart.sample(mode)
        one = apart.computing(lambda xs: apart.f(tie(xs)))
        directions = tie(apart.directions(mode)) if mode == "forward" else apart.directions(mode)
        got, expected = one.derive(mode, directions), summed(apart.derive(mode, directions))
        heading = f"With {names} as one array, the derivative is not the sum over separate copies."
        noise = Noise(apart, mode, directions, then=summed)
        comparison = compare(apart, mode, got, expected, ("one array", "copies"), noise, heading=heading)
        # A function may test identity and take another route, with another value or another valid slope at a kink.
        alone = of_other_function(target, comparison, one, mode) if comparison.fault else comparison
        if not (target.routes_differ and isinstance(alone, Comparison) and alone.fault):
            yield alone
        elif by_itself(apart, mode).fault:
            yield Vacuous(
                f"with {names} equal, the rule does not match finite differences whether or not they are one array"
            )
        else:
            yield comparison.followed_by(alone.fault)

    return Experiment(run, f"with {names} as one array the function")


def overlapping(target: Target, mode: Mode) -> Iterator[Outcome]:
    """Views that overlap, the caller's or else two made to, against copies with the same values and strides."""
    evaluator, free = target.truth.widest(mode), _unwritten(target)
    if not target.backend.mutable:
        return
    yield from _written_views(target)
    if is_large(evaluator) and not memory.overlaps(target.function.graph.leaves):
        return  # Views are made on the host, which is not worth it for a large function whose caller has none.
    evaluator = evaluator.on_host
    if not (views := _callers_views(target, evaluator, free) or _made_views(target, evaluator, free)):
        return
    members, names = list(views), _names(evaluator, list(views))
    apart = replace(
        evaluator,
        point=[views.get(i, x) for i, x in enumerate(evaluator.point)],
        inputs=tuple(
            replace(x, strides=strides_of(views[i])) if i in views else x for i, x in enumerate(evaluator.inputs)
        ),
        known_value=None,
    )
    one = replace(apart, laid_out=memory.lay_out)
    if not memory.overlaps(memory.lay_out(one.point, one.arrays(one.point, one.inputs))):
        return  # The engine has no such views.
    if not _runs(apart, mode):
        yield _no_value(f"{names} overlapping")
        return
    directions = apart.directions(mode)
    if mode == "forward":  # One piece of memory moves in one way.
        directions = memory.lay_out(apart.point, directions)

    def on_memory(gradients: Sequence[Host]) -> list[Host]:
        """Each entry's gradient, summed over the views that see it."""
        total = tangents.accumulate(tangents.zero(list(views.values())), [gradients[i] for i in members])
        sums = dict(zip(members, total, strict=True))
        return [sums.get(i, gradient) for i, gradient in enumerate(gradients)]

    def run() -> Iterator[Outcome]:
        got = one.measure(mode, directions)
        expected = apart.sample(mode) if mode == "reverse" else apart.measure(mode, directions)
        ours, theirs = (on_memory(s.derivative) if mode == "reverse" else s.derivative for s in (got, expected))
        noise = Noise(apart, mode, directions, then=on_memory if mode == "reverse" else list)
        heading = f"With {names} overlapping in memory, the result is not that of separate copies."
        yield compare(apart, None, got.value, expected.value, ("views", "copies"), heading=heading)
        yield compare(apart, mode, ours, theirs, ("views", "copies"), noise, heading=heading)

    yield Experiment(run, f"with {names} overlapping the function")


def _written_views(target: Target) -> Iterator[Outcome]:
    graph, written = target.function.graph, set(target.function.lent)
    if not written:
        return
    for group in memory.overlaps(graph.leaves):
        if written.intersection(group):
            names = in_prose(map(graph.path, group))
            reason = f"{names} overlap and the function writes to one, so they were checked only as separate copies"
            yield Vacuous(reason)


def _callers_views(target: Target, evaluator: Evaluator, free: list[int]) -> dict[int, Host]:
    """The inputs that overlap in the caller's memory, as hosts that overlap in the same way."""
    function = target.function
    leaves = [function.graph.leaves[function.active[i]] for i in free]
    if not memory.overlaps(leaves):
        return {}
    hosts = memory.lay_out(leaves, [evaluator.point[i] for i in free])
    return {free[member]: hosts[member] for group in memory.overlaps(hosts) for member in group}


def _made_views(target: Target, evaluator: Evaluator, free: list[int]) -> dict[int, Host]:
    """Two inputs from one address with different strides, which is what fools a test of the pointers."""
    fixed = target.function.parameters()
    eligible = (
        i for i in free if i not in fixed and evaluator.tangent_spaces[i] is None and evaluator.point[i].size > 1
    )
    if (pair := next(_pairs(target, eligible, lambda i: evaluator.inputs[i].dtype), None)) is None:
        return {}
    dense, sparse = (evaluator.point[i] for i in pair)
    if not _admits(evaluator, pair[1], dense):  # The second takes some of the first's values.
        pair, dense, sparse = pair[::-1], sparse, dense
    shared = np.zeros(max(dense.size, 2 * sparse.size), dense.dtype)
    first, second = shared[: dense.size].reshape(dense.shape), shared[::2][: sparse.size].reshape(sparse.shape)
    second[...], first[...] = sparse, dense
    return dict(zip(pair, (first, second), strict=True))
