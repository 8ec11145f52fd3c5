"""Whether a mutant changes anything. This does not use the checks, whose blind spots are in question."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._backend.protocol import Array
from ..._function import Case
from ..._graph import flatten, flatten_all
from ..._graph.memory import copy_leaves
from ..._inplace.harness import Harness
from ..._rules.adapter import is_floating
from ..._spec.examples import Example
from ..._support.positions import substituted
from .mutants import STAGES

# A gauge or a projection leaves this share of the largest entry in a part that it cancels.
ROUNDING = 1e-12

Host = NDArray[Any]


def difference(original: Sequence[Host], mutated: Sequence[Host]) -> float:
    """The largest change of a finite entry, over the largest such entry. Zero if it is only rounding."""
    before, after = (np.concatenate([np.zeros(0), *map(np.ravel, hosts)]) for hosts in (original, mutated))
    finite = np.isfinite(before)
    gaps = np.abs(after - before)[finite]
    gap, scale = np.where(np.isnan(gaps), np.inf, gaps).max(initial=0.0), np.abs(before[finite]).max(initial=0.0)
    return 0.0 if gap <= ROUNDING * scale else float(gap / scale) if scale else np.inf


def derivative(case: Case, example: Example, mode: str, lanes: tuple[int, ...]) -> list[Host]:
    """For fixed random directions within the tangent spaces, through the gauge in the case's function."""
    backend, rng = case.backend, np.random.default_rng(case.options.seed)
    graph = flatten_all(dict(zip(case.names, case.args, strict=True)))
    leaves = copy_leaves(graph.leaves)
    moving = sorted({i for path in example.wrt for i in graph.under(path) if is_floating(backend, leaves[i])})
    spaces = {i: space for path, space in example.spaces.items() for i in graph.under(path)}

    def f(xs: Sequence[Array]) -> list[Array]:
        result = case.fn(*graph.rebuild(substituted(leaves, moving, xs)).values())
        return [y for y in flatten(result).leaves if is_floating(backend, y)]

    def projected(host: Host, index: int | None) -> Host:
        if index is None or index not in spaces:
            return host
        return np.stack([spaces[index](lane) for lane in host]) if lanes else np.asarray(spaces[index](host))

    def direction(like: Array, index: int | None = None) -> Array:
        dtype = backend.dtype(like)
        return backend.from_host(projected(_random(rng, (*lanes, *like.shape), dtype), index), dtype)

    def read(array: Array | None, like: Array) -> Host:
        return np.zeros((*lanes, *like.shape)) if array is None else np.array(backend.to_host(array))

    xs = [leaves[i] for i in moving]
    if mode == "forward":
        ys, tangents = backend.jvp(f, xs, [direction(leaves[i], i) for i in moving], chunked=bool(lanes))
        return [read(tangent, y) for tangent, y in zip(tangents, ys, strict=True)]
    ys, pullback = backend.vjp(f, xs)
    gradients = pullback([direction(y) for y in ys], chunked=bool(lanes))
    return [projected(read(gradient, leaves[i]), i) for gradient, i in zip(gradients, moving, strict=True)]


def memory(harness: Harness, seed: int, mode: str) -> list[Host]:
    """The buffers of an in-place rule and their (co)tangents after its JVP or pullback, none of which began as zero."""
    backend, rng, contents = harness.view.backend, np.random.default_rng(seed), []
    for lanes in harness.widths(STAGES[mode]):
        call = harness.start()
        # Nothing may read scratch after the call, so it has no cotangent before the pullback.
        live = [cell for cell in call.buffers if cell in call.outputs() or cell not in call.written]
        for cell in dict.fromkeys(call.cells.values()) if mode == "forward" else live:
            if cell.floating:
                harness.add(cell, _random(rng, lanes + cell.shape, cell.kind))
        (call.push if mode == "forward" else call.pull)(lanes)
        for cell in live if mode == "forward" else call.buffers:
            contents += [np.array(backend.to_host(array)) for array in (cell.read(), cell.read_shadow(lanes))]
    return contents


def _random(rng: np.random.Generator, shape: tuple[int, ...], dtype: str) -> Host:
    real, imaginary = rng.standard_normal((2, *shape))
    return np.asarray(real + 1j * imaginary if "complex" in dtype else real)
