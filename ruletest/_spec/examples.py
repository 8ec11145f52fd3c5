"""One example of a spec, on the host, made from a recipe."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._backend.guard import Raised, attempt
from .._function.case import TangentSpace
from .._graph import Graph, flatten, flatten_all, show_graph
from .._support.places import raised_at
from .definition import Definition, Exemption
from .domains.base import Context, Recipe, Rejected


@dataclass(frozen=True, eq=False)
class Example:
    name: str
    point: str
    recipe: Recipe
    values: Mapping[str, Any]  # Every argument is here, over NumPy arrays.
    spaces: Mapping[str, TangentSpace]
    bounds: Mapping[str, tuple[float, float]]
    fixed: frozenset[str]  # These are the paths of floating arrays that are not differentiated.
    options: Mapping[str, tuple[int, int]]  # Each key has the index taken and the number of choices.
    reached: frozenset[str]  # These arguments are at the recipe's special point.
    exemptions: tuple[Exemption, ...]

    @cached_property
    def graph(self) -> Graph:
        return flatten_all(self.values)

    @cached_property
    def static(self) -> dict[str, Any]:
        """The arguments that hold no array."""
        return {name: value for name, value in self.values.items() if not flatten(value).leaves}

    @cached_property
    def wrt(self) -> tuple[str, ...]:
        """The paths to differentiate: whole arguments, except where one holds a fixed array."""
        paths: list[str] = []
        for name, value in self.values.items():
            graph = flatten(value, name)
            floating = [index for index, leaf in enumerate(graph.leaves) if np.asarray(leaf).dtype.kind in "fc"]
            free = [index for index in floating if not self.fixed or graph.path(index) not in self.fixed]
            if free:
                paths += [name] if free == floating else [graph.path(index) for index in free]
        return tuple(paths)

    @cached_property
    def size(self) -> int:
        return len(self.graph.nodes) + sum(np.size(leaf) for leaf in self.graph.leaves)

    @cached_property
    def fingerprint(self) -> bytes:
        digest = hashlib.blake2b(f"{sorted(self.options.items())} {len(self.graph.nodes)}".encode())
        if self.recipe.drawn or self.recipe.given:
            digest.update(self.text().encode(errors="replace"))
        for leaf in map(np.asarray, self.graph.leaves):
            digest.update(f"{leaf.shape} {leaf.dtype}".encode() + leaf.tobytes())
        return digest.digest()

    @cached_property
    def setting(self) -> tuple[object, ...]:
        """All but the values that are differentiated: examples with one setting are points of one function."""
        graph = self.graph
        moving = {index for path in self.wrt for index in graph.under(path)}
        leaves = [(x.shape, x.dtype, i in moving or x.tobytes()) for i, x in enumerate(map(np.asarray, graph.leaves))]
        nodes = [
            (type(node.source), node.label(at), node.links.get(at), at in node.links or repr(child))
            for node in graph.nodes
            for at, child in enumerate(node.children)
        ]
        return *leaves, *nodes

    def text(self) -> str:
        return show_graph(self.graph)


def make(definition: Definition, recipe: Recipe, name: str, point: str = "") -> Example:
    """Raises `Rejected` if the recipe gives no example, and `SpecError` if a function of the spec raises."""
    ctx = Context(definition.domains, recipe)

    def draw() -> tuple[Exemption, ...]:
        with np.errstate(all="ignore"):
            for argument in definition.domains:
                ctx.argument(argument)
            if not recipe.literal:
                _constrain(definition, ctx)
            return tuple(e for e in definition.exemptions if _applies(e, point, ctx))

    if isinstance(exemptions := attempt(draw), Raised):
        if isinstance(exemptions.error, Rejected):
            raise exemptions.error
        raise raised_at(exemptions.error, definition.place).mistake(
            f"cannot draw the example {name!r} of {definition.name}: {exemptions}",
            "Functions in domains, assumptions, transforms and conditions get NumPy values, at every special point.",
        ) from None
    values = {argument: ctx.values[argument] for argument in definition.domains}
    fixed, reached = frozenset(ctx.fixed_paths), frozenset(ctx.reached)
    return Example(name, point, recipe, values, ctx.spaces, ctx.bounds, fixed, ctx.options, reached, exemptions)


def _constrain(definition: Definition, ctx: Context) -> None:
    for index, transform in enumerate(definition.transforms):
        changes = ctx.ask(transform, f"transform {index}")
        if not isinstance(changes, Mapping):
            problem = f"the transform returns a {type(changes).__name__}"
            raise transform.place.mistake(problem, 'Return the new values by name, as in {"b": 2 * a}.')
        definition.known(changes, "the result of the transform", transform.place)
        ctx.values.update({k: np.asarray(v) if isinstance(v, np.generic) else v for k, v in changes.items()})
    for assumption in definition.assumptions:
        if not np.all(ctx.ask(assumption, "assumption")):
            raise Rejected(f"the assumption on line {assumption.place.line} does not hold")


def _applies(exemption: Exemption, point: str, ctx: Context) -> bool:
    names = {point, *point.split("+")}
    if point == "shared":  # Shared entries are equal ones.
        names.add("equal")
    if exemption.points and not names & set(exemption.points):
        return False
    return exemption.when is None or bool(np.any(ctx.ask(exemption.when, "condition")))
