"""An in-place rule at one example, as the memory checks drive it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._backend import Array
from .._calling import Asking
from .._numerics.formats import Host
from .._tape import Lanes
from .call import Call
from .cell import Cell
from .program import Program
from .view import View, packed

STAGES = {"forward": "jvp", "reverse": "vjp"}
WIDTH = 2  # This is the narrowest chunk in which lanes can disagree.


@dataclass(frozen=True)
class Harness:
    view: View
    args: tuple[Array, ...]  # The example has these contents for the view's buffers.
    gauge: Asking | None
    other_data: Callable[[], list[Host] | None]  # This gives new contents, if the domains have any.

    def arguments(self, arrays: Sequence[Array]) -> dict[str, Any]:
        own = dict(zip(self.view.names, arrays, strict=True))
        return {**self.view.static, **own, **{name: own[owner] for name, owner in self.view.shared.items()}}

    def unique(self, arguments: Mapping[str, Any], result: Any) -> Any:
        """The result without its free signs and phases."""
        gauge = self.gauge
        return result if gauge is None else gauge({"xp": self.view.backend.xp, "x": gauge.args(arguments), "y": result})

    def gauged(self, fn: Callable[[Mapping[str, Any]], Any]) -> Callable[..., Any]:
        """A function of all the arguments by name, as a unique one of the view's arrays."""

        def function(*arrays: Array) -> Any:
            arguments = self.arguments(arrays)
            return self.unique(arguments, fn(arguments))

        return function

    def widths(self, stage: str) -> list[Lanes]:
        """The lanes that reach each of the rule's formulas for a stage."""
        rule = self.view.rule
        chunked = f"chunked_{stage}" in rule.formulas and not rule.no_chunks
        return [()] * rule.offers(stage) + [(WIDTH,)] * chunked

    def start(self, arrays: Sequence[Array] | None = None) -> Call:
        return self.view.start(self.args if arrays is None else arrays)

    def contents(self, call: Call) -> dict[str, Host]:
        return {name: self.view.backend.to_host(cell.read()) for name, cell in call.cells.items()}

    def initial(self, arrays: Sequence[Array] | None = None) -> dict[str, Host]:
        arguments = self.arguments(self.args if arrays is None else arrays)
        return {name: self.view.backend.to_host(arguments[name]) for name in (*self.view.names, *self.view.shared)}

    def randomise(self, cells: Iterable[Cell], rng: np.random.Generator, lanes: Lanes) -> None:
        """Give the cells random (co)tangents."""
        for cell in cells:
            if cell.floating:
                self.add(cell, random_like(cell, rng, lanes))

    def add(self, cell: Cell, host: Host) -> None:
        cell.add_to_shadow(self.view.backend.from_host(np.asarray(host), cell.kind))

    def shadow(self, cell: Cell, lanes: Lanes) -> Host:
        return self.view.backend.to_host(cell.read_shadow(lanes))

    def running(self, program: Program) -> Callable[..., Any]:
        """Another program with the same inputs and outputs, as a function that the engine differentiates by it."""
        installed = self.view.backend.install(program.rule(self.view.rule.name))
        return self.gauged(lambda arguments: packed(installed([arguments[name] for name in self.view.names])))


def random_like(cell: Cell, rng: np.random.Generator, lanes: Lanes = ()) -> Host:
    """Entries from 1/2 to 1 in size, so that none is too small to be missed."""
    parts = rng.uniform(0.5, 1, (2, *lanes, *cell.shape)) * rng.choice([-1, 1], (2, *lanes, *cell.shape))
    return np.asarray(parts[0] + 1j * parts[1] if "complex" in cell.kind else parts[0])
