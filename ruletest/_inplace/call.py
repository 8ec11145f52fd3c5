"""One call of an in-place rule: its primal, then its JVP or, later, its pullback."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._backend.protocol import Array, Backend, Storage
from .._rules.engine import Engine
from .._rules.fit import misfit
from .._rules.tape import Lanes
from .._support.calling import Args, Asking
from .._support.errors import Unsupported
from .cell import Cell
from .handle import Memory
from .rule import Access, Rule


class Call:
    """Runs the primal on creation. `arguments` has a cell for each array."""

    def __init__(self, rule: Rule, backend: Backend, storage: Storage, arguments: Mapping[str, Any]) -> None:
        self.rule, self.backend, self.storage = rule, backend, storage
        self.cells = {name: value for name, value in arguments.items() if isinstance(value, Cell)}
        self.written = {self.cells[name] for name in rule.written}
        self.copies: dict[Cell, Array] = {}
        self.stage = "primal"
        self.lanes: Lanes = ()
        self._live = {**arguments, **{name: cell.data for name, cell in self.cells.items()}}
        handles = {name: rule.handle(self, name, cell) for name, cell in self.cells.items()}
        self._providers = {
            "xp": backend.xp,
            "engine": Engine(backend),
            "memory": Memory(handles, tuple(rule.written)),
            "saved": Args({}),
        }
        self.returned = self._run_primal()  # The results are kept as the rule gave them.
        self.aliases = rule.returns if rule.returns is not None else (None,) * len(self.returned)
        if len(self.aliases) != len(self.returned):
            raise rule.place.mistake(
                f"{rule.name} returned {len(self.returned)} results, but `returns` lists {len(self.aliases)}",
                "Give one entry for each result: the name of the argument that it is, or None for a fresh array.",
            )
        pairs = zip(self.aliases, self.returned, strict=True)
        self.results = [self.cells[alias] if alias else Cell(backend, storage, storage.read(y)) for alias, y in pairs]
        self.fresh = [cell for alias, cell in zip(self.aliases, self.results, strict=True) if alias is None]
        self.buffers = list(dict.fromkeys([*self.cells.values(), *self.fresh]))  # Each is listed once.

    def _run_primal(self) -> list[Any]:
        self.stage = "primal"
        self.copies.clear()
        value = self.rule.primal({**self._providers, **self._live})
        self._several = isinstance(value, tuple | list)
        results = list(value) if self._several else [] if value is None else [value]
        for result in results:
            if not (self.backend.owns(result) or any(result is cell.data for cell in self.cells.values())):
                raise self.rule.place.mistake(
                    f"{self.rule.name} returned a {type(result).__name__}",
                    "An in-place rule returns nothing, an array, one of its buffers, or a tuple of those.",
                )
        return results

    @property
    def name(self) -> str:
        return self.rule.name

    def shaped(self, items: Sequence[Any]) -> Any:
        """One item a result, arranged as the primal arranged the results."""
        return tuple(items) if self._several else items[0] if items else None

    def outputs(self) -> dict[Cell, str]:
        """All that the call produces, each once and with its name: results, then other live memory that it wrote."""
        named: dict[Cell, str] = {}
        for index, (alias, cell) in enumerate(zip(self.aliases, self.results, strict=True)):
            named.setdefault(cell, alias or self.label(index))
        for name, access in self.rule.written.items():
            if access is not Access.SCRATCH:
                named.setdefault(self.cells[name], name)
        return named

    def label(self, index: int) -> str:
        return f"out[{index}]" if self._several else "out"

    def broken_aliases(self) -> list[str]:
        """Where the results are not the memory that `returns` says."""
        faults = []
        for index, (alias, result) in enumerate(zip(self.aliases, self.returned, strict=True)):
            if alias and self.storage.is_alias(result, self.cells[alias].data):
                continue
            shared = [name for name, cell in self.cells.items() if self.storage.overlaps(result, cell.data)]
            instead = f"shares memory with {' and '.join(shared)}" if shared else "is a fresh array"
            if alias:
                instead = "is another view of that memory" if alias in shared else instead
                faults.append(f"{self.label(index)} is declared to be {alias} itself, but {instead}.")
            elif shared:
                faults.append(f"{self.label(index)} {instead}, but `returns` does not declare that.")
        return faults

    def push(self, lanes: Lanes) -> None:
        """Turn the tangents from before the call into those after it."""
        self._in_lanes("jvp", self._jvp, lanes, between=lambda: None)

    def pull(self, lanes: Lanes) -> None:
        """Turn the cotangents from after the call into those before it. The rule also undoes its writes."""
        # A pullback can run just once, so the primal has to write again for each further lane.
        self._in_lanes("vjp", self._vjp, lanes, between=self._run_primal)

    def _in_lanes(self, stage: str, run: Callable[[Asking], None], lanes: Lanes, between: Callable[[], object]) -> None:
        plain, chunked = self.rule.formulas.get(stage), self.rule.formulas.get(f"chunked_{stage}")
        formula = (chunked or plain) if lanes else (plain or chunked)
        if formula is None:
            raise Unsupported(f"there is no {stage.upper()} of {self.rule.name}")
        if lanes and self.rule.no_chunks:
            raise Unsupported(f"{self.rule.name} takes no chunks: {self.rule.no_chunks}")
        if formula is (chunked if lanes else plain):
            self.stage, self.lanes = stage, lanes
            run(formula)
            return
        # The formula at hand has another number of lanes: serve it one slice of the shadows at a time.
        cells = [cell for cell in self.buffers if cell.floating]
        given = [cell.read_shadow(lanes) for cell in cells]
        by_lane = []
        for lane in range(lanes[0]) if lanes else [None]:
            if lane:
                between()
            for cell, shadow in zip(cells, given, strict=True):
                cell.replace_shadow(shadow[lane, ...])
            self.stage, self.lanes = stage, () if lanes else (1,)
            run(formula)
            by_lane.append([cell.read_shadow(self.lanes) for cell in cells])
        for cell, parts in zip(cells, zip(*by_lane, strict=True), strict=True):
            cell.replace_shadow(self.backend.xp.stack(parts) if lanes else parts[0][0, ...])

    def _ask(self, formula: Asking, **more: Any) -> Any:
        y = self.shaped([cell.data for cell in self.results])
        return formula({**self._providers, "x": formula.args(self._live), "y": y, "chunk": self.lanes, **more})

    def _shadow(self, cell: Cell) -> Array | None:
        return cell.read_shadow(self.lanes) if cell.floating else None

    def _jvp(self, formula: Asking) -> None:
        cells = self.cells if "dx" in formula.names else {}
        value = self._ask(formula, dx=formula.args({name: self._shadow(cell) for name, cell in cells.items()}, "dx"))
        if value is None:
            return
        tangents = list(value) if isinstance(value, tuple | list) else [value]
        fits = len(tangents) == len(self.results) and all(
            tangent is None or (alias is None and not misfit(tangent, self.lanes + cell.shape))
            for alias, cell, tangent in zip(self.aliases, self.results, tangents, strict=True)
        )
        if not fits:
            shapes = [
                None if alias else self.lanes + y.shape for alias, y in zip(self.aliases, self.results, strict=True)
            ]
            raise formula.place.mistake(
                f"what {formula.what} returns does not fit the results, which need {self.shaped(shapes)}",
                "Return tangents for fresh results only. Give a buffer its own with memory.<name>.accumulate().",
            )
        for cell, tangent in zip(self.results, tangents, strict=True):
            cell.add_to_shadow(tangent)

    def _vjp(self, formula: Asking) -> None:
        dy = self.shaped([self._shadow(cell) for cell in self.results]) if "dy" in formula.names else None
        if self._ask(formula, dy=dy) is not None:
            raise formula.place.mistake(
                f"{formula.what} returns a value, but an in-place pullback works through memory",
                "Add each cotangent with memory.<name>.accumulate(), and return nothing.",
            )
