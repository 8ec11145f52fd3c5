"""The adapter from a function on value graphs to a flat one: which leaves it differentiates, writes to and returns."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from .._backend import registry
from .._backend.guard import Raised, attempt
from .._backend.protocol import Array, Flat, Inside
from .._backend.suspects import Plan, Scene, perform
from .._graph import Graph, flatten, flatten_all, gather
from .._graph.matching import aligned, correspond
from .._numerics.formats import (
    COMPLEX_OF,
    EIGHT_BITS,
    FORMATS,
    Host,
    epsilon,
    is_complex,
    rounded,
    same_bits,
    wide_copy,
    widened,
)
from .._results.wording import listed
from .._support.errors import Unsupported, Untestable, UsageError, suggest
from .case import Case
from .leaves import Leaf, strides_like, strides_of
from .models import MODULE_ROOT as MODULE_ROOT
from .models import hides_module, in_models, untrained
from .models import roots as roots
from .paths import ModulePaths
from .space import DeviceSpace, HostSpace, Space, Stored, space_for

NAMED = 3  # A note lists so many of the leaves that were left out for one reason.
Retype = Callable[[str], str]
T = TypeVar("T")


@dataclass(frozen=True)
class Survey:
    """What one watched call showed. Indices count the leaves of the arguments' graph."""

    outputs: list[Array]
    changed: list[int]  # The bits of these leaves changed.
    recorded: list[int]  # The engine recorded a write to these leaves.
    inside: Inside


class FlatFunction:
    """`active` lists the differentiated leaves of `graph`; the rest are constants, copied for every call."""

    skipped_calls = 0  # So many calls come before the one that counts, which then draws other random numbers.
    plan: Plan | None = None  # The suspects inside the function are treated so.
    hooked: Sequence[int] = ()  # The hooks on the gradients of these leaves run.

    def __init__(self, case: Case) -> None:
        self.case, self.backend = case, case.backend
        self.graph = flatten_all(roots(case), scalars=case.scalars, sparse=True)
        self.dtypes = self._dtypes()
        self.frozen = self._frozen()  # The default leaves out these floating leaves, for these reasons.
        self.active = self._choose()
        self.space = self.space_with([])
        self.device = self.space.device if isinstance(self.space, DeviceSpace) else None
        self._constants: dict[int, Host] = {}  # These are read once, since under a transformation an engine may refuse.
        self.lent: list[int] = []  # The function writes to these leaves.
        self.exposed: list[int] = []  # Those of them count as outputs, after the results.
        self.result: Graph = flatten(None)  # The first call sets this.
        self.kept: list[int] = []  # These leaves of `result` are differentiated.
        self.ignored: list[int] = []  # The engine does not track these floating leaves of `result`.
        self.cut = False  # This is true if it tracks no output at all.

    def space_with(self, outputs: Sequence[Array]) -> Space:
        """A spec's tangent spaces are written for NumPy arrays.

        So is all arithmetic on arrays of 8 bits, for which an engine has hardly any.
        """
        arrays = [x for x in self.graph.leaves if self.backend.owns(x) and not self.backend.objection(x)]
        dtypes = {*(self.dtypes[i] for i in self.active), *map(self._dtype, outputs)}
        if self.case.spaces or self.case.on_host or any(is_complex(each) or each in EIGHT_BITS for each in dtypes):
            return HostSpace(self.backend)
        return space_for(self.backend, [*arrays, *outputs])

    def point(self, space: Space) -> list[Stored]:
        """The active leaves. They may share the caller's memory."""
        point = []
        for i in self.active:
            if self.backend.owns(leaf := self.graph.leaves[i]):
                point.append(space.stored(leaf, copy=False))
            elif isinstance(space, DeviceSpace):
                point.append(self.backend.from_host(self._host(leaf), self.dtypes[i]))
            else:
                point.append(rounded(wide_copy(self._host(leaf)), self.dtypes[i]))
        return point

    def under(self, paths: Sequence[str], option: str) -> set[int]:
        for path in paths:
            if self.graph.find(path) is None and path not in self.graph.value:
                known = {*self.graph.value, *map(self.graph.path, range(min(len(self.graph.leaves), 1000)))}
                raise UsageError(f"{option}= names {path!r}, which is not among the arguments. {suggest(path, known)}")
        return {i for path in paths for i in self.graph.under(path)}

    def by_input(self, by_path: Mapping[str, T] | None) -> list[T | None]:
        """For each active leaf, what is given for a path that covers it."""
        by_leaf = {i: given for path, given in (by_path or {}).items() for i in self.graph.under(path)}
        return [by_leaf.get(i) for i in self.active]

    def inputs(self, retype: Retype = str) -> tuple[Leaf, ...]:
        graph = self.graph
        return tuple(
            Leaf(partial(graph.path, i), tuple(np.shape(x)), retype(self.dtypes[i]), self._like(x), strides_like(x))
            for i, x in ((i, graph.leaves[i]) for i in self.active)
        )

    def outputs(self, arrays: Sequence[Array]) -> tuple[Leaf, ...]:
        names: list[Callable[[], str]] = [partial(self.result.path, i) for i in self.kept]
        names += [partial(lambda i: f"(updated {self.graph.path(i)})", i) for i in self.exposed]
        # An empty array stands in for each output's device, so that its memory and graph can go.
        return tuple(
            Leaf(name, tuple(y.shape), self._dtype(y), self.backend.from_host(np.zeros(0), "float32", self._like(y)))
            for name, y in zip(names, arrays, strict=True)
        )

    def flat(self, fn: Callable[..., Any] | None = None, retype: Retype = str, around: Any = None) -> Flat:
        """The function, or another like it, from the active leaves to the differentiated results."""

        def f(xs: Sequence[Array]) -> list[Array]:
            for _ in range(1 + self.skipped_calls):
                leaves = self.leaves(xs, retype)
                result = self.call(leaves, fn, around)
            return self.collect(result, leaves)

        return self.treated(f)

    def following(self, plan: Plan) -> FlatFunction:
        other = copy(self)
        other.plan = plan
        return other

    def with_hooks(self) -> FlatFunction:
        """The function itself, if it has no hooks to add."""
        leaves, other = self.graph.leaves, copy(self)
        other.hooked = [i for i in self.active if self.backend.owns(leaves[i]) and self.backend.has_hooks(leaves[i])]
        return other if other.hooked and not self.hooked else self

    def treated(self, f: Flat) -> Flat:
        """A flat function that goes through `call`, under the plan."""
        return self.backend.treated(f, self.plan) if self.plan else f

    def cast(self, f: Flat, leaves: Sequence[Leaf]) -> Flat:
        """With its results in the dtypes of the leaves, so that a function takes the same cotangents as another."""
        backend = self.backend

        def retyped(y: Array, leaf: Leaf) -> Array:
            if not backend.owns(y) or backend.dtype(y) == leaf.dtype or is_complex(backend.dtype(y)) != leaf.complex:
                return y
            xp = backend.device.xp if backend.device else backend.xp
            return xp.astype(y, getattr(xp, leaf.dtype))

        return lambda xs: list(map(retyped, f(xs), leaves))

    def over(self, graph: Graph, retype: Retype) -> Flat:
        """Like `flat`, for arguments in which sharing differs. The graph's further leaves are further inputs."""
        other, count = copy(self), len(self.active)
        other.graph = graph

        def f(xs: Sequence[Array]) -> list[Array]:
            leaves = [*self.leaves(xs[:count], retype), *xs[count:]]
            parts = gather(self.result, other.call(leaves), strict=False).parts
            if missing := [i for i in self.kept if not parts[i]]:
                raise ValueError(f"The result no longer has {self.result.path(missing[0])}.")
            results = [parts[i][0] for i in self.kept]
            if self.backend.mutable and len(set(map(id, results))) < len(results):
                raise Unsupported("sharing makes two results one array, whose cotangent has another shape")
            return results + [leaves[i] for i in self.exposed]

        return f

    def leaves(self, xs: Sequence[Array], retype: Retype = str, lend: Sequence[int] | None = None) -> list[Any]:
        """All the leaves for one call: the given active ones, and fresh constants."""
        given = dict(zip(self.active, xs, strict=True))
        for i in self.hooked:
            given[i] = self.backend.hooked(given[i], self.graph.leaves[i], partial(self.graph.path, i))
        for i in self.lent if lend is None else lend:
            if i in given:
                given[i] = self.backend.lend(given[i])
        return [given[i] if i in given else self._constant(i, retype) for i in range(len(self.graph.leaves))]

    def call(self, leaves: Sequence[Any], fn: Callable[..., Any] | None = None, around: Any = None) -> Any:
        """Call the function with arguments rebuilt over the leaves. `around` wraps the call itself."""
        values = self.graph.rebuild(leaves)
        scene = Scene(ModulePaths(dict(values)))
        is_module = len(values) > len(self.case.args) + len(self.case.kwargs)
        function = values.pop(MODULE_ROOT) if is_module else self.case.fn
        kwargs = {name: values.pop(name) for name in self.case.kwargs}
        call = fn or function if around is None else partial(around, fn or function)
        call = partial(perform, scene, call) if self.plan or around else call
        return self.case.select(call(*values.values(), **kwargs))

    def collect(self, result: Any, leaves: Sequence[Any]) -> list[Array]:
        graph = flatten(result, "out")
        # A reference may use other containers, which is for the `graph` check to judge.
        results = aligned(self.result, graph) if len(graph.leaves) > 1 else graph.leaves
        if len(results) != len(self.result.leaves):
            raise ValueError(f"The result changed its structure: {correspond(self.result, graph).difference}")
        return [results[i] for i in self.kept] + [leaves[i] for i in self.exposed]

    def survey(self) -> Survey:
        """Make the first call, watching the arguments, and settle what the function writes and returns."""
        backend, seen = self.backend, {}

        def watched(xs: Sequence[Array]) -> list[Array]:
            leaves = self.leaves(xs, lend=self.active)
            histories = [backend.history(x) if backend.owns(x) else None for x in leaves]
            self.result = flatten(self.call(leaves), "out")
            seen["recorded"] = [
                i for i, x in enumerate(leaves) if backend.owns(x) and backend.history(x) is not histories[i]
            ]
            seen["changed"] = self.changed(leaves)
            self._settle(leaves, seen["recorded"], seen["changed"])
            return [self.result.leaves[i] for i in self.kept] + [leaves[i] for i in self.exposed]

        inputs, device = self.inputs(), backend.device
        xs = list(map(self.space.fresh, self.point(self.space), inputs))
        outputs, inside = backend.call(watched, xs), Inside()
        if device and self.case.widens:
            seen_inside = attempt(lambda: device.inside(self.flat(), xs, outputs))  # An engine may fail to trace it.
            inside = inside if isinstance(seen_inside, Raised) else seen_inside
        if device and self.device:  # The first call's graph would keep a copy of each argument.
            kept = [device.detached(y) if backend.owns(y) else y for y in self.result.leaves]
            self.result = flatten(self.result.rebuild(kept), "out")
            outputs = list(map(device.detached, outputs))
        return Survey(outputs, seen["changed"], seen["recorded"], inside)

    def changed(self, leaves: Sequence[Any]) -> list[int]:
        """Which of a call's leaves no longer have the bits of the caller's."""
        every = enumerate(zip(leaves, self.graph.leaves, strict=True))
        copies = ((i, x, old) for i, (x, old) in every if x is not old and registry.owner(old) is not None)
        mutable = ((i, x, old) for i, x, old in copies if (registry.owner(x) or self.backend).mutable)
        return [i for i, new, old in mutable if not self._same(new, old)]

    def parameters(self) -> set[int]:
        """The inputs that belong to a module, which decides for itself how they lie in memory."""
        owned = in_models(self.graph, self.backend)
        return {i for i, leaf in enumerate(self.active) if leaf in owned}

    def notes(self) -> list[str]:
        """What was left out, so that nothing is left out silently."""
        notes = [f"{path} was left out: {why}" for graph in (self.graph, self.result) for path, why in graph.opaque]
        for why in dict.fromkeys(self.frozen.values()):
            leaves = [i for i, reason in self.frozen.items() if reason == why]
            names = listed(map(self.graph.path, leaves), NAMED)
            notes.append(f"{names} {'was' if len(leaves) == 1 else 'were'} left out: {why}, unless wrt= names it")
        for i, (leaf, dtype) in enumerate(zip(self.graph.leaves, self.dtypes, strict=True)):
            if dtype.startswith("float") and dtype not in FORMATS and self._tracked(leaf):
                notes.append(f"{self.graph.path(i)} was left out: a derivative in {dtype} cannot be checked")
        if hides_module(self.case.fn):
            notes.append("the model's parameters were left out: fn closes over it, so pass it as an argument")
        return notes + [f"{self.result.path(i)} was left out: it does not require grad" for i in self.ignored]

    def _settle(self, leaves: Sequence[Any], recorded: list[int], changed: list[int]) -> None:
        results = self.result.leaves
        floating = [i for i, y in enumerate(results) if self.backend.owns(y) and self._dtype(y) in FORMATS]
        returned = {id(y) for y in results}
        self.lent = sorted({*recorded, *changed})
        self.exposed = [i for i in recorded if id(leaves[i]) not in returned]
        self.kept = [i for i in floating if self.backend.tracks(results[i])]
        if not self.kept and not self.exposed:  # A cut graph is a zero derivative, which may well be wrong.
            self.kept, self.cut = floating, True
        self.ignored = sorted(set(floating) - set(self.kept))

    def _dtypes(self) -> list[str]:
        """A Python float takes the engine's widest dtype among the arguments, as a NumPy array does on JAX."""
        backend, leaves = self.backend, self.graph.leaves
        dtypes = [self._dtype(x) if registry.owner(x) else widened(type(x).__name__) for x in leaves]
        pairs = [(dtype, x) for dtype, x in zip(dtypes, leaves, strict=True) if dtype in FORMATS]
        floating = [d for d, x in pairs if backend.owns(x)] or [d for d, x in pairs if registry.owner(x)]
        if not floating or not backend.tracks_scalars:
            return dtypes
        widest = min(floating, key=epsilon)
        real = {plane: line for line, plane in COMPLEX_OF.items()}.get(widest, widest)
        taken = {False: real, True: COMPLEX_OF.get(real, "complex64")}
        return [
            d if d not in FORMATS or backend.owns(x) else taken[is_complex(d)]
            for d, x in zip(dtypes, leaves, strict=True)
        ]

    def _frozen(self) -> dict[int, str]:
        if self.case.wrt is not None:
            return {}
        reasons = untrained(self.graph, self.backend)
        reasons |= {i: why for path, why in self.case.constants.items() for i in self.graph.under(path)}
        return {i: why for i, why in reasons.items() if self.dtypes[i] in FORMATS}

    def _choose(self) -> list[int]:
        leaves, case = self.graph.leaves, self.case
        floating = [i for i, dtype in enumerate(self.dtypes) if dtype in FORMATS]
        if case.wrt is not None:
            named = self.under(case.wrt, "wrt")
            active = [i for i in floating if i in named]
        else:
            options = {i for i in self.under(list(case.kwargs), "kwargs") if registry.owner(leaves[i]) is None}
            active = [i for i in floating if i not in options and i not in self.frozen and self._tracked(leaves[i])]
        for i in active:
            owner = self.backend if self.backend.owns(leaves[i]) else registry.owner(leaves[i])
            if owner is not None and (why := owner.objection(leaves[i])):
                raise Untestable(f"{self.graph.path(i)} cannot be checked: {why}.")
        if not active:
            hint = "set requires_grad, or name it in wrt=" if floating and case.wrt is None else "none is floating"
            raise Untestable(f"There is nothing to differentiate among the arguments: {hint}.")
        return active

    def _tracked(self, leaf: Any) -> bool:
        # An engine that differentiates Python floats takes NumPy arrays as its own too.
        return self.backend.tracks(leaf) if self.backend.owns(leaf) else self.backend.tracks_scalars

    def _constant(self, index: int, retype: Retype) -> Any:
        leaf, dtype = self.graph.leaves[index], self.dtypes[index]
        owner = registry.owner(leaf)
        if owner is None or isinstance(leaf, np.generic) or owner.objection(leaf):
            return leaf
        wanted = retype(dtype) if dtype in FORMATS and dtype not in EIGHT_BITS else dtype
        if wanted == dtype and not owner.mutable:
            return leaf
        if self.device and owner is self.backend:
            return self.device.copy(leaf, wanted, strides_of(leaf), leaf)
        if index not in self._constants:
            self._constants[index] = owner.to_host(leaf)
        return owner.from_host(self._constants[index], wanted, leaf)

    def _same(self, new: Any, old: Any) -> bool:
        if self.device and self.backend.owns(new) and self.backend.owns(old):
            return self.device.same_bits(new, old)
        host = self._host(new)
        return same_bits(host, self._host(old).astype(host.dtype, copy=False))

    def _like(self, leaf: Any) -> Any:
        return leaf if self.backend.owns(leaf) else None

    def _dtype(self, leaf: Any) -> str:
        return (registry.owner(leaf) or self.backend).dtype(leaf)

    @staticmethod
    def _host(leaf: Any) -> Host:
        owner = registry.owner(leaf)
        return np.asarray(leaf) if owner is None else owner.to_host(leaf)
