"""Value and derivative do not depend on how the arguments and cotangents lie in memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from .._function import Directions, Evaluator, Leaf, Mode
from .._function.leaves import Strides, dense_strides
from .._function.models import in_models
from .._truth import Route
from .._truth.truth import same_value
from ._check import Check, Experiment, Outcome, Vacuous, of_other_function
from ._constants import Constants
from ._target import Target

MOST_ALONE = 8  # This many arguments, and this many constants, each get another layout while the rest keep theirs.
SAME_DRAWS = 2.0**-44  # With the same random numbers, two layouts differ by less than this share in float64.
ADVICE = "Look for code that takes memory to be contiguous: a view or reshape written through, or a raw pointer."

Layout = Callable[[Sequence[int]], Strides]
Variant = tuple[str, Evaluator, Directions]  # This is a label, with the function and directions in that layout.


def _contiguous(shape: Sequence[int]) -> Strides:
    return dense_strides(shape, range(len(shape)))


def _transposed(shape: Sequence[int]) -> Strides:
    return dense_strides(shape, range(len(shape))[::-1])


def _channels_last(shape: Sequence[int]) -> Strides:
    return dense_strides(shape, (0, *range(2, len(shape)), 1)) if len(shape) > 2 else _contiguous(shape)


def _leading_swapped(shape: Sequence[int]) -> Strides:
    """The last axis is dense, which is all that many kernels ask, as when batch and sequence change places."""
    rank = len(shape)
    return dense_strides(shape, (*range(rank - 3), rank - 2, rank - 3, rank - 1)) if rank > 2 else _contiguous(shape)


def _padded(shape: Sequence[int]) -> Strides:
    """Each row is a part of a longer one, as when a fused projection is split."""
    return _contiguous((*shape[:-1], 2 * shape[-1])) if shape else ()


def _strided(shape: Sequence[int]) -> Strides:
    return tuple(2 * step for step in _contiguous(shape))


def _expanded(shape: Sequence[int]) -> Strides:
    """For an array whose entries are all equal, as the cotangent of a sum is."""
    return (0,) * len(shape)


INPUTS: dict[str, Layout] = {
    "contiguous": _contiguous,
    "transposed": _transposed,
    "channels-last": _channels_last,
    "batch-swapped": _leading_swapped,
    "row-padded": _padded,
    "strided": _strided,
}
# A module's own arrays are dense, but a memory format or a loaded checkpoint can change the order of their axes.
OF_PARAMETERS = (_contiguous, _transposed, _channels_last)
ALONE = ("transposed", "strided")
COTANGENTS = {**{name: INPUTS[name] for name in (*ALONE, "batch-swapped", "row-padded")}, "expanded": _expanded}


def needs(target: Target) -> str | None:
    return None if target.backend.mutable else f"{target.backend.name} arrays have no layout to vary"


def each_mode(target: Target, mode: Mode) -> Iterator[Outcome]:
    tried = False
    for label, variant, directions in _variants(target, mode):
        # A caller chooses the layout of an argument, but the engine chooses that of a cotangent.
        experiment, tried = partial(_against_plain, target, mode, label, variant, directions), True
        yield Experiment(experiment, f"with {label} the function", plain=variant.outputs is not target.own.outputs)
    if not tried:
        yield Vacuous("the arrays are too small to lie another way")


def _against_plain(
    target: Target, mode: Mode, label: str, variant: Evaluator, directions: Directions
) -> Iterator[Outcome]:
    route = Route(target.own, (f"with {label}", "otherwise"), advice=ADVICE)
    value, derivative = route.compare_call(variant, mode, directions)
    if (value.fault or derivative.fault) and target.truth.random:
        wide = _widened(target, mode, variant)
        # Another layout draws another mask. Where that has little effect, only float64 shows it in the value.
        if value.fault or (wide is not variant and not same_value(wide, target.wide, SAME_DRAWS)):
            yield of_other_function(target, value if value.fault else derivative, wide, mode, f"With {label}: ")
            return
    yield from (value, derivative)


def _widened(target: Target, mode: Mode, variant: Evaluator) -> Evaluator:
    """The widened function with the variant's layout of the inputs, or else the variant."""
    wide = target.truth.widest(mode)
    if wide is target.own or variant.f is not target.own.f:
        return variant
    inputs = (replace(leaf, strides=laid.strides) for leaf, laid in zip(wide.inputs, variant.inputs, strict=True))
    return replace(wide, inputs=tuple(inputs), known_value=None)


def _variants(target: Target, mode: Mode) -> Iterator[Variant]:
    yield from _of_inputs(target, mode)
    if mode == "reverse":
        yield from _of_cotangents(target)


def _of_inputs(target: Target, mode: Mode) -> Iterator[Variant]:
    own, constants = target.own, Constants.of(target)
    directions, count = own.directions(mode), len(own.inputs)
    leaves = (*own.inputs, *constants.leaves)
    plans = [(f"{name} inputs", layout, range(count)) for name, layout in INPUTS.items()]
    if mode == target.modes[-1]:  # A kernel may take its arguments to lie alike, or look at only some of them.
        alone = [*(range(count) if 1 < count <= MOST_ALONE else ()), *range(count, len(leaves))[:MOST_ALONE]]
        plans += [(f"only {leaves[i].path} {name}", INPUTS[name], range(i, i + 1)) for i in alone for name in ALONE]
        plans += [(f"{name} constants", INPUTS[name], range(count + MOST_ALONE, len(leaves))) for name in ALONE]
    seen, owned = {_signature(leaves)}, in_models(target.function.graph, target.backend)
    places = [*target.function.active, *constants.indices]
    for label, layout, chosen in plans:
        moved = [i for i in chosen if layout in OF_PARAMETERS or places[i] not in owned]
        laid = list(leaves)
        for i in moved:
            laid[i] = replace(leaves[i], strides=layout(leaves[i].shape))
        if (signature := _signature(laid)) not in seen:
            seen.add(signature)
            f = own.f if chosen.start < count else constants.laid_out(laid[count:])
            yield label, replace(own, f=f, inputs=tuple(laid[:count]), known_value=None), directions


def _of_cotangents(target: Target) -> Iterator[Variant]:
    own = target.own
    directions, seen = own.directions("reverse"), {_signature(own.outputs)}
    for name, layout in COTANGENTS.items():
        outputs = tuple(replace(leaf, strides=layout(leaf.shape)) for leaf in own.outputs)
        if (signature := _signature(outputs)) not in seen:
            seen.add(signature)
            cotangents = [_uniform(own, each) for each in directions] if layout is _expanded else directions
            yield f"{name} cotangents", replace(own, outputs=outputs), cotangents
    if (view := target.backend.conjugated) and any(leaf.complex for leaf in own.outputs):
        outputs = tuple(replace(leaf, view=view) if leaf.complex else leaf for leaf in own.outputs)
        yield "lazily conjugated cotangents", replace(own, outputs=outputs), directions


def _uniform(own: Evaluator, array: Any) -> Any:
    return own.space.xp.zeros_like(array) + array[(0,) * array.ndim] if 0 not in array.shape else array


def _signature(leaves: Sequence[Leaf]) -> tuple[Strides, ...]:
    """The strides that matter, which are those of the axes that have several entries."""
    pairs = (zip(leaf.strides or _contiguous(leaf.shape), leaf.shape, strict=True) for leaf in leaves if leaf.size)
    return tuple(tuple(step for step, length in axes if length > 1) for axes in pairs)


CHECK = Check("layout", each_mode=each_mode, needs=needs, compares_routes=True)
