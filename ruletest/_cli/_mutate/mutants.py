"""The ways to break a rule. Each mutant has one fault, in one mode, and the same in its plain and chunked formula."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..._backend.protocol import Array, Backend, FlatRule, Formula
from ..._inplace.handle import Handle
from ..._rules.adapter import is_floating
from ..._spec.examples import Example
from ..._spec.in_place.language import InPlaceSpec, with_handle
from ..._spec.language import Spec
from ..._spec.rules import CallRule
from ..._spec.schedule import mix
from .outcomes import Kind

SMALL_FACTOR = 1 + 1e-5  # This is thirty times the relative tolerance, and a hundredth of what gradcheck allows.
ENTRY_FACTOR = 1.01  # One entry may be far smaller than the others, so it gets a larger error.
STAGES = {"forward": "jvp", "reverse": "vjp"}
CHECK_FOR = {Kind.LANES: "chunks", Kind.RESTORE: "restore", Kind.ASSIGN: "accumulate"}

Arrays = Sequence[Array]
Tangents = Sequence[Array | None]


@dataclass(frozen=True)
class Mutant:
    kind: Kind
    mode: str
    argument: str = ""  # Some kinds of fault lie in one argument.
    position: float = 0.0  # This is the wrong entry's index, as a fraction of the number of entries.

    @property
    def check(self) -> str:
        """The check whose job it is to notice."""
        return CHECK_FOR.get(self.kind, self.mode)

    @property
    def in_memory(self) -> bool:
        """Whether the fault is in how an in-place rule treats its buffers, and not in a formula."""
        return self.kind in (Kind.RESTORE, Kind.ASSIGN)

    def of(self, spec: Spec, backend: Backend, names: Sequence[str]) -> Spec:
        """A copy of the spec with this fault. `names` are the arguments that an in-place rule has buffers for."""
        if self.in_memory:
            assert isinstance(spec, InPlaceSpec)
            return with_handle(spec, _careless_handle(self))
        return spec._wrapped(partial(self._break, backend, names))

    def _break(self, backend: Backend, names: Sequence[str], rule: FlatRule) -> FlatRule:
        owners = rule.owners if isinstance(rule, CallRule) else names

        def broken(formula: Formula | None, chunked: bool) -> Formula | None:
            if formula is None or (self.kind is Kind.LANES and not chunked):
                return formula
            return partial(_Fault(self, backend, [owner == self.argument for owner in owners]).run, formula)

        if self.mode == "forward":
            return replace(rule, jvp=broken(rule.jvp, False), chunked_jvp=broken(rule.chunked_jvp, True))
        return replace(rule, vjp=broken(rule.vjp, False), chunked_vjp=broken(rule.chunked_vjp, True))


def mutants(spec: Spec, examples: Sequence[Example], seed: int) -> Iterator[Mutant]:
    definition = spec._definition
    roots = {re.split(r"[.\[]", path)[0] for example in examples for path in example.wrt}
    arguments = [name for name in definition.parameters if name in roots]
    for mode, stage in STAGES.items():
        if not definition.offers(stage):
            continue
        yield from (Mutant(kind, mode) for kind in (Kind.SIGN, Kind.FACTOR, Kind.CONJUGATE))
        yield from (Mutant(Kind.DROPPED, mode, name) for name in arguments)
        yield Mutant(Kind.ENTRY, mode, position=np.random.default_rng(mix(seed, mode)).random())
        if f"chunked_{stage}" in definition.formulas and not definition.no_chunks:
            yield Mutant(Kind.LANES, mode)
        if isinstance(spec, InPlaceSpec):
            yield from (Mutant(Kind.RESTORE, mode, name) for name in spec._rule.written if mode == "reverse")
            yield from (Mutant(Kind.ASSIGN, mode, name) for name in arguments)


@dataclass(frozen=True)
class _Fault:
    """A mutant's fault in one call. It is made of the engine's operations, so every transformation still works."""

    mutant: Mutant
    backend: Backend
    owned: Sequence[bool]  # This tells, for each input, whether it belongs to the mutant's argument.

    def run(self, formula: Formula, xs: Arrays, ys: Arrays, directions: Tangents) -> list[Array | None]:
        kind, forward, xp = self.mutant.kind, self.mutant.mode == "forward", self.backend.xp
        if kind is Kind.DROPPED:
            return formula(xs, ys, self._dropped(directions)) if forward else self._dropped(formula(xs, ys, directions))
        results = formula(xs, ys, directions)
        if kind is Kind.ENTRY:
            return self._with_wrong_entry(results, ys if forward else xs)
        changes: dict[Kind, Callable[[Array], Array]] = {
            Kind.SIGN: lambda d: -d,
            Kind.FACTOR: lambda d: d * SMALL_FACTOR,
            Kind.CONJUGATE: lambda d: xp.conj(d) if "complex" in self.backend.dtype(d) else d,
            Kind.LANES: lambda d: xp.concat([d[1:2, ...], d[:1, ...], d[2:, ...]]),
        }
        return [None if result is None else changes[kind](result) for result in results]

    def _dropped(self, tangents: Tangents) -> list[Array | None]:
        return [None if owned else tangent for tangent, owned in zip(tangents, self.owned, strict=True)]

    def _with_wrong_entry(self, results: list[Array | None], targets: Arrays) -> list[Array | None]:
        sizes = [math.prod(target.shape) if is_floating(self.backend, target) else 0 for target in targets]
        entry, changed = int(self.mutant.position * sum(sizes)), []
        for result, target, size in zip(results, targets, sizes, strict=True):
            if result is not None and 0 <= entry < size:
                factors = np.where(np.arange(size) == entry, ENTRY_FACTOR, 1.0).reshape(tuple(target.shape))
                result = result * self.backend.from_host(factors, self.backend.dtype(result))
            changed.append(result)
            entry -= size
        return changed


def _careless_handle(mutant: Mutant) -> type[Handle]:
    class Careless(Handle):
        def _at_fault(self, kind: Kind) -> bool:
            return (kind, self.name, self._call.stage) == (mutant.kind, mutant.argument, STAGES[mutant.mode])

        def restore(self) -> None:
            if not self._at_fault(Kind.RESTORE):
                super().restore()

        def accumulate(self, change: Array) -> None:
            if self._at_fault(Kind.ASSIGN):
                self.clear()
            super().accumulate(change)

    return Careless
