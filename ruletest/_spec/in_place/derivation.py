"""A correct in-place rule, made from a pure spec."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..._backend import registry
from ..._backend.guard import Raised, attempt
from ..._backend.protocol import Array
from ..._graph import flatten
from ..._inplace.handle import Handle, Memory
from ..._inplace.rule import Access, HasRule
from ..._inplace.view import packed
from ..._rules.engine import Engine
from ..._rules.tape import Lanes
from ..._support.calling import Args, Asking
from ..._support.errors import UsageError
from ..._support.places import here, mistake
from ..definition import Definition
from ..domains.base import Context, Domain
from ..domains.intervals import anywhere
from ..language import Spec
from ..rules import SpecRule
from .language import InPlaceSpec, Written

POSITIONAL = inspect.Parameter.POSITIONAL_OR_KEYWORD


def derive(
    pure: Spec, into: str | Iterable[str], *, scratch: str | Iterable[str] = (), name: str | None = None
) -> InPlaceSpec:
    """An in-place spec that writes the pure one's results to the buffers named by `into`, and returns those.

    A new name becomes an output, after the required arguments; the name of an argument makes that one updated.
    Arguments under `scratch` are filled with NaN. The default name is the pure spec's with "_into" added.
    """
    targets, scratches = _words(into), _words(scratch)
    source = _source(pure, targets, scratches)
    derived = _Derived(source, targets, scratches)
    added = [target for target in targets if target not in source.parameters]
    parameters = list(source.signature.parameters.values())
    required = sum(p.kind is POSITIONAL and p.default is p.empty for p in parameters)
    parameters[required:required] = [inspect.Parameter(target, POSITIONAL) for target in added]
    domains: dict[str, Any] = dict(source.domains)
    domains |= {target: Written(Access.UPDATED, source.domains[target]) for target in targets if target not in added}
    domains |= {target: Written(Access.OUTPUT, _Room(derived, target)) for target in added}
    domains |= {argument: Written(Access.SCRATCH, source.domains[argument]) for argument in scratches}
    options = {"name": name or f"{source.name}_into", "native": False, "dtypes": source.dtypes}
    primal = _signed(derived.primal, ("memory", "saved", "engine"), parameters)
    spec = InPlaceSpec(primal, domains, targets, pure, options)

    definition = spec._definition
    definition.dimensions = source.dimensions
    for statements in ("transforms", "assumptions", "examples", "points", "exemptions"):
        getattr(definition, statements).extend(getattr(source, statements))
    if source.transforms and added:  # The transforms may be what makes the arguments valid, or may change their shapes.
        rooms = _signed(lambda rng, **x: {k: derived.room(x, k, rng) for k in added}, ("rng", *source.parameters), [])
        definition.transforms.append(Asking(rooms, definition.host_names, "the transform"))
    if source.no_chunks:
        spec.no_chunks(source.no_chunks)
    for kind, formula in (("jvp", derived.jvp), ("vjp", derived.vjp)):
        if source.offers(kind):
            spec._formula(formula, kind, plain=True, chunked=f"chunked_{kind}" in source.formulas)
    return spec


class _Derived:
    """The contract of an in-place rule, around the formulas of a pure one."""

    def __init__(self, source: Definition, targets: tuple[str, ...], scratches: tuple[str, ...]) -> None:
        self.source, self.targets, self.scratches, self.place = source, targets, scratches, here()

    def primal(self, memory: Memory, saved: Args, engine: Engine, **arguments: Any) -> Any:
        handles = memory._handles
        saved.inputs = [handles[name] for name in self.source.parameters if name in handles]
        saved.outputs = [handles[name] for name in self.targets]
        values = {name: handles[name].value if name in handles else arguments[name] for name in self.source.parameters}
        call = SpecRule(self.source, registry.load(engine.name), values, None)
        results = self._counted(call.primal(call.leaves))
        saved.pure = call.rule()
        for name, result in zip(self.targets, results, strict=True):
            buffer = arguments[name]
            if (tuple(buffer.shape), buffer.dtype) != (tuple(result.shape), result.dtype):
                needed = f"shape {tuple(result.shape)} and dtype {result.dtype}"
                raise UsageError(f"{name} must have {needed}, not {tuple(buffer.shape)} and {buffer.dtype}.")
        memory.save()
        for name in self.scratches:
            if handles[name]._cell.floating:
                arguments[name][...] = engine.xp.full_like(values[name], math.nan)
        for name, result in zip(self.targets, results, strict=True):
            arguments[name][...] = result
        return packed([arguments[name] for name in self.targets])

    def jvp(self, saved: Args, chunk: Lanes) -> None:
        formula = saved.pure.chunked_jvp if chunk else saved.pure.jvp
        tangents = formula(*_point(saved), [h.tangent if h._cell.floating else None for h in saved.inputs])
        for handle in saved.outputs:
            handle.clear()
        _accumulate(saved.outputs, tangents)

    def vjp(self, memory: Memory, saved: Args, chunk: Lanes) -> None:
        formula = saved.pure.chunked_vjp if chunk else saved.pure.vjp
        cotangents = formula(*_point(saved), [h.cotangent if h._cell.floating else None for h in saved.outputs])
        memory.clear()
        _accumulate(saved.inputs, cotangents)
        memory.restore()

    def _counted(self, results: Sequence[Array]) -> Sequence[Array]:
        if len(results) != len(self.targets):
            problem = f"{self.source.name} has {len(results)} results, but into= names {len(self.targets)}"
            raise self.place.mistake(problem, "Name one buffer for each array that it returns.")
        return results

    def room(self, values: Mapping[str, Any], target: str, rng: np.random.Generator) -> Any:
        """Random contents in the shape and dtype of a result."""
        results = attempt(lambda: flatten(self.source.evaluate(registry.load("numpy").xp, values)).leaves)
        if isinstance(results, Raised):
            return np.zeros(())  # The function is not defined here, as the call will show.
        like = np.asarray(self._counted(results)[self.targets.index(target)])
        return np.asarray(anywhere(like.shape, rng, like.dtype.kind == "c")).astype(like.dtype)


class _Room(Domain):
    """The domain of a buffer that `derive` adds."""

    differentiable = True

    def __init__(self, derived: _Derived, target: str) -> None:
        self._derived, self._target = derived, target

    def draw(self, ctx: Context, key: str) -> Any:
        values = {name: ctx.argument(name) for name in self._derived.source.parameters}
        return self._derived.room(values, self._target, ctx.rng(key))


def _point(saved: Args) -> tuple[list[Array], list[Array]]:
    """The pure function's arguments and results. The results are read from the buffers, where they must still be."""
    return [handle.before for handle in saved.inputs], [handle.value for handle in saved.outputs]


def _accumulate(handles: Sequence[Handle], changes: Sequence[Array | None]) -> None:
    for handle, change in zip(handles, changes, strict=True):
        if change is not None:
            handle.accumulate(change)


def _words(names: str | Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _source(pure: Spec, targets: tuple[str, ...], scratches: tuple[str, ...]) -> Definition:
    if not isinstance(pure, Spec) or isinstance(pure, HasRule):
        raise mistake(f"derive() needs a pure spec, not {pure!r}", "Give one that @ruletest.spec made.")
    source = pure._definition
    if not source.formulas:
        raise mistake(f"{source.name} has no formulas to derive from", "Call derive() below its jvp and vjp.")
    source.known(scratches, "scratch=", here())
    names = (*targets, *scratches)
    if not targets or len(set(names)) < len(names) or not all(str(name).isidentifier() for name in names):
        raise mistake(f"cannot write into {targets!r}", "Give each result a name of its own, and none that is scratch.")
    return source


def _signed(
    function: Callable[..., Any], names: Sequence[str], parameters: Sequence[inspect.Parameter]
) -> Callable[..., Any]:
    """A function of keywords, made to ask for the names and parameters."""

    def asking(**given: Any) -> Any:
        return function(**given)

    first = [inspect.Parameter(name, POSITIONAL) for name in names]
    vars(asking)["__signature__"] = inspect.Signature([*first, *parameters])
    return asking
