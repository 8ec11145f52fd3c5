"""Value and derivative do not depend on how the inputs and cotangents lie in memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from .._evaluator import Directions, Evaluator, Leaf, Mode
from .._evaluator.leaves import Layout, stored_as
from .._numerics.formats import Host
from .._numerics.tolerances import FEW
from .._references import FiniteDifferences, Route
from ._check import Check, Experiment, Outcome, Vacuous
from ._target import Target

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
COTANGENTS: dict[str, Layout] = {"transposed": _transposed, "strided": _strided, "expanded": _expanded}


def needs(target: Target) -> str | None:
    return None if target.backend.mutable else f"{target.backend.name} arrays have no layout to vary"


def each_mode(target: Target, mode: Mode) -> Iterator[Outcome]:
    variants = list(_variants(target, mode))
    for label, variant, directions in variants:
        # A caller chooses the layout of an argument, but the engine chooses that of a cotangent.
        experiment = partial(_against_plain, target, mode, label, variant, directions)
        yield Experiment(experiment, f"with {label} the function", plain=variant.outputs is not target.own.outputs)
    if not variants:
        yield Vacuous("the arrays are too small to lie another way")


def _against_plain(target: Target, mode: Mode, label: str, variant: Evaluator, given: Directions) -> Iterator[Outcome]:
    value, derivative = Route(target.own, (f"with {label}", "otherwise"), advice=ADVICE).compare_call(
        variant, mode, given
    )
    if not (value.fault and target.random):
        yield from (value, derivative)
    elif (found := FiniteDifferences(variant).compare(variant, mode)).fault:  # Another layout draws another mask.
        yield replace(found, fault=f"With {label}: {found.fault}")


def _variants(target: Target, mode: Mode) -> Iterator[tuple[str, Evaluator, Directions]]:
    own, fixed = target.own, target.function.parameters()
    directions, free = own.directions(mode), [i for i in range(len(own.inputs)) if i not in fixed]
    plans = [(f"{name} inputs", layout, free) for name, layout in INPUTS.items()]
    if mode == target.modes[-1] and 1 < len(free) <= FEW:  # A kernel may take its arguments to lie alike.
        plans += [(f"only {own.inputs[i].path} {name}", INPUTS[name], [i]) for i in free for name in ALONE]
    for label, layout, chosen in plans:
        if _differs(layout, [own.point[i] for i in chosen], [own.inputs[i] for i in chosen]):
            inputs = tuple(replace(x, layout=layout) if i in chosen else x for i, x in enumerate(own.inputs))
            yield label, replace(own, inputs=inputs, known_value=None), directions
    for name, layout in COTANGENTS.items() if mode == "reverse" else ():
        if _differs(layout, directions, own.outputs):
            outputs = tuple(replace(leaf, layout=layout) for leaf in own.outputs)
            given = [np.array(layout(each), order="C") for each in directions] if layout is _expanded else directions
            yield f"{name} cotangents", replace(own, outputs=outputs), given
    if mode == "reverse" and (view := target.backend.conjugated) and any(leaf.complex for leaf in own.outputs):
        outputs = tuple(replace(leaf, view=view) if leaf.complex else leaf for leaf in own.outputs)
        yield "lazily conjugated cotangents", replace(own, outputs=outputs), directions


def _differs(layout: Layout, hosts: Sequence[Host], leaves: Sequence[Leaf]) -> bool:
    def strides(host: Host) -> list[int]:
        return [step for step, length in zip(host.strides, host.shape, strict=True) if length > 1]

    return any(strides(layout(x)) != strides(leaf.laid(x)) for x, leaf in zip(hosts, leaves, strict=True) if x.size)


CHECK = Check("layout", each_mode=each_mode, needs=needs, compares_routes=True)
