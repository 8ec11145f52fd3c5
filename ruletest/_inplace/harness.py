"""An in-place rule at one example, as the memory checks drive it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._backend.guard import Raised, attempt
from .._backend.protocol import Array
from .._function import HostSpace, Leaf
from .._graph import flatten
from .._numerics.formats import COMPLEX_OF, Host
from .._rules.tape import Lanes
from .._support.calling import Asking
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

    @property
    def has_formulas(self) -> bool:
        """Whether ruletest's tape runs the pullback. Otherwise the engine differentiates the code itself."""
        return bool(self.view.rule.formulas)

    @cached_property
    def destinations(self) -> list[str | None]:
        """For each output, the buffer that it is, or `None` for a fresh array."""
        call = self.start()
        owners = {call.cells[name]: name for name in self.view.names}
        return [owners.get(cell) for cell in call.outputs()]

    def pure(self, arguments: Mapping[str, Any]) -> list[Array]:
        """The outputs, by the pure twin."""
        rule = self.view.rule
        assert rule.pure is not None
        return flatten(rule.pure(self.view.backend.xp, **{k: arguments[k] for k in rule.pure_parameters})).leaves

    @property
    def is_twin_independent(self) -> bool:
        """The pure twin can stand in for a call only if it has no signs of its own to choose."""
        return self.view.rule.pure is not None and self.gauge is None

    def twin(self, arrays: Sequence[Array]) -> list[Array]:
        """The outputs by the pure twin, or failing that by a call on buffers that nothing else uses."""
        return self.pure(self.arguments(arrays)) if self.is_twin_independent else self.view.program.run(arrays)

    def other_forms(self, dtypes: Iterable[str]) -> Iterator[tuple[list[Array], str]]:
        """The same contents in another layout and in narrower dtypes, for which code often has another path."""
        backend = self.view.backend
        hosts, kinds = [backend.to_host(arg) for arg in self.args], [backend.dtype(arg) for arg in self.args]
        forms = [
            (hosts, [{"float64": to, "complex128": COMPLEX_OF["float32"]}.get(kind, kind) for kind in kinds], to)
            for to in dict.fromkeys(("float32", *dtypes))
        ]
        if backend.mutable and any(host.ndim > 1 for host in hosts):
            forms.append(([np.array(host, order="F") for host in hosts], kinds, "column-major order"))
        for contents, wanted, name in forms:
            arrays = attempt(lambda c=contents, w=wanted: list(map(backend.from_host, c, w, self.args)))  # type: ignore[misc]
            if not isinstance(arrays, Raised):  # The engine may lack the dtype.
                yield arrays, f"The buffers were in {name}."

    def arguments(self, arrays: Sequence[Array]) -> dict[str, Any]:
        buffers = dict(zip(self.view.names, arrays, strict=True))
        return {**self.view.static, **buffers, **{name: buffers[owner] for name, owner in self.view.shared.items()}}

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
        widths: list[Lanes] = [()] if rule.offers(stage) else []
        if f"chunked_{stage}" in rule.formulas and not rule.no_chunks:
            widths.append((WIDTH,))
        return widths

    def start(self, arrays: Sequence[Array] | None = None) -> Call:
        return self.view.start(self.args if arrays is None else arrays)

    def contents(self, call: Call) -> dict[str, Host]:
        return {name: self.view.backend.to_host(cell.read()) for name, cell in call.cells.items()}

    def initial(self, arrays: Sequence[Array] | None = None) -> dict[str, Host]:
        arguments = self.arguments(self.args if arrays is None else arrays)
        return {name: self.view.backend.to_host(arguments[name]) for name in (*self.view.names, *self.view.shared)}

    def random_shadows(self, cells: Iterable[Cell], rng: np.random.Generator, lanes: Lanes) -> dict[Cell, Host]:
        """A random (co)tangent for each floating cell."""
        space = HostSpace(self.view.backend)
        return {cell: space.random(shadow_leaf(cell, lanes), rng, cell.kind) for cell in cells if cell.floating}

    def randomise(self, cells: Iterable[Cell], rng: np.random.Generator, lanes: Lanes) -> None:
        """Give the cells random (co)tangents."""
        for cell, shadow in self.random_shadows(cells, rng, lanes).items():
            self.add(cell, shadow)

    def add(self, cell: Cell, host: Host) -> None:
        cell.add_to_shadow(self.view.backend.from_host(np.asarray(host), cell.kind))

    def running(self, program: Program) -> Callable[..., Any]:
        """Another program with the same inputs and outputs, as a function that the engine differentiates by it."""
        installed = self.view.backend.install(program.rule(self.view.rule.name))
        return self.gauged(lambda arguments: packed(installed([arguments[name] for name in self.view.names])))


def squares(xp: Any, *arrays: Array) -> list[Array]:
    """A reader whose pullback needs the values, and so goes wrong unless memory holds them again."""
    return [array * array for array in arrays if xp.isdtype(array.dtype, ("real floating", "complex floating"))]


def shadow_leaf(cell: Cell, lanes: Lanes, name: str = "") -> Leaf:
    return Leaf(lambda: name, (*lanes, *cell.shape), cell.kind)
