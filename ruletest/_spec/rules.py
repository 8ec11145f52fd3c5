"""A spec's formulas as a custom rule of an engine."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from .._backend import Array, Backend, FlatRule, Formula
from .._domains.arrays import Floating
from .._engine import Engine
from .._errors import Unsupported, UsageError
from .._graph import flatten
from ..formulas import Chunk
from .calling import Asking
from .definition import Definition
from .tangents import Mirror, is_floating

if TYPE_CHECKING:
    from .language import Spec

SomeSpec = TypeVar("SomeSpec", bound="Spec")
Seeds = Sequence[Array | None]

COMMON = ("xp", "x", "y", "saved", "engine", "chunk")
PARAMETERS = {"jvp": (*COMMON, "dx"), "vjp": (*COMMON, "dy")}


@dataclass(frozen=True, eq=False)
class CallRule(FlatRule):
    """The rule for one call of a pure spec."""

    owners: tuple[str, ...] = ()  # for each input, the argument that it is a leaf of


def wrapped(spec: SomeSpec, wrap: Callable[[FlatRule], FlatRule]) -> SomeSpec:
    """A copy of the spec whose rule passes through `wrap` on its way to the engine."""
    twin = copy(spec)
    twin._definition = replace(spec._definition, wrap=wrap)
    return twin


class Formulas:
    """Runs a spec's formulas on values, with no differentiation by the engine."""

    def __init__(self, definition: Definition, backend: Backend) -> None:
        self.definition, self.backend = definition, backend

    def formula(self, kind: str, chunk: Chunk) -> Asking:
        name = f"chunked_{kind}" if chunk else kind
        if name not in self.definition.formulas:
            raise Unsupported(f"{self.definition.name} has no {name.replace('_', ' ')} formula")
        return self.definition.formulas[name]

    def _providers(self, formula: Asking, x: Mapping[str, Any], y: Any, chunk: Chunk) -> dict[str, Any]:
        providers = {"xp": self.backend.xp, "x": formula.args(x), "y": y, "chunk": chunk}
        providers["engine"] = Engine(self.backend)
        if "saved" in formula.names:
            if (save := self.definition.save) is None:
                raise nothing_saved(self.definition, formula)
            # Computed from the formula's own x and y, so that higher orders differentiate through it.
            saved = save({**providers, "x": save.args(x)})
            providers["saved"] = save.args(saved, "saved") if isinstance(saved, dict) else saved
        return providers

    def pushforward(
        self, x: Mapping[str, Any], y: Any, dx: Any, chunk: Chunk = (), moving: Collection[str] | None = None
    ) -> Any:
        """`dx` is a mapping by argument, or a list of them for a formula that takes a sequence."""
        formula = self.formula("jvp", chunk)
        if moving is None:
            moving = [name for name in x if (dx[0] if isinstance(dx, list) else dx).get(name) is not None]
        absent = dict.fromkeys(x)
        lanes = [formula.args({**absent, **lane}, "dx") for lane in (dx if isinstance(dx, list) else [dx])]
        tangents = lanes if isinstance(dx, list) else lanes[0]
        return formula({**self._providers(formula, x, y, chunk), "dx": tangents, "moving": moving})

    def pullback(
        self, x: Mapping[str, Any], y: Any, dy: Any, chunk: Chunk = (), moving: Collection[str] | None = None
    ) -> Any:
        """The cotangents by argument; a list of those from a formula that takes a sequence."""
        formula = self.formula("vjp", chunk)
        if moving is None:
            moving = [name for name, value in x.items() if self._moves(name, value)]
        result = formula({**self._providers(formula, x, y, chunk), "dy": dy, "moving": moving})
        if chunk and "chunked_vjp" in self.definition.sequences:
            return [self._by_argument(lane, formula, moving) for lane in one_a_lane(result, chunk, formula)]
        return self._by_argument(result, formula, moving)

    def _moves(self, name: str, value: Any) -> bool:
        floating = any(is_floating(self.backend, leaf) for leaf in flatten(value).leaves)
        return floating and name not in self.definition.fixed_paths

    def _by_argument(self, result: Any, formula: Asking, moving: Collection[str]) -> dict[str, Any]:
        if isinstance(result, Mapping):
            self.definition.known(result, f"the result of {formula.what}", formula.place)
            return dict(result)
        if len(moving) != 1 or result is None:
            raise formula.place.mistake(
                f"{formula.what} returns {'nothing' if result is None else 'a ' + type(result).__name__}",
                f"Return the cotangents by name: {{{', '.join(f'{name!r}: ...' for name in moving)}}}.",
            )
        return dict.fromkeys(moving, result)


def nothing_saved(definition: Definition, formula: Asking) -> Exception:
    problem = f"{formula.what} asks for `saved`, but nothing is saved"
    return formula.place.mistake(problem, f"Add a function under @{definition.name}.save.")


def one_a_lane(result: Any, chunk: Chunk, formula: Asking) -> Sequence[Any]:
    if not isinstance(result, list | tuple) or len(result) != chunk[0]:
        problem = f"{formula.what} gets a sequence of {chunk[0]}, but does not return one of that length"
        raise formula.place.mistake(problem, "Return a list with one result for each.")
    return result


class _Call:
    """One call of a rule, as flat functions. Each argument has its own leaves, so the engine adds up shared ones."""

    output: Mirror  # known once the primal has run

    def __init__(
        self, definition: Definition, backend: Backend, arguments: Mapping[str, Any], splits: list[str] | None
    ) -> None:
        self.definition, self.backend, self.splits = definition, backend, splits
        self.formulas = Formulas(definition, backend)
        self.inputs = {
            name: Mirror(backend, flatten(value, name), definition.fixed_paths, splits)
            for name, value in arguments.items()
        }
        self.leaves = [leaf for mirror in self.inputs.values() for leaf in mirror.graph.leaves]

    def _split(self, flat: Sequence[Any]) -> Iterator[tuple[str, Mirror, Sequence[Any]]]:
        start = 0
        for name, mirror in self.inputs.items():
            yield name, mirror, flat[start : (start := start + len(mirror.moves))]

    def _arguments(self, xs: Sequence[Array]) -> dict[str, Any]:
        # An argument without arrays is passed as it came: an option may be compared by identity.
        return {name: m.graph.rebuild(leaves) if leaves else m.graph.value for name, m, leaves in self._split(xs)}

    def primal(self, xs: Sequence[Array]) -> list[Array]:
        if self.backend.mutable and len(set(map(id, xs))) < len(xs):
            # Arguments that share an array each get a view. Were both returned, as by swap(x, x), the results would
            # be one leaf, whose whole cotangent the formula would give to both.
            first = {id(x): index for index, x in reversed(list(enumerate(xs)))}
            xs = [x if first[id(x)] == index else x[...] for index, x in enumerate(xs)]
        graph = flatten(self.definition.evaluate(self.backend.xp, self._arguments(xs)), "out")
        self.output = Mirror(self.backend, graph, splits=self.splits)
        return list(graph.leaves)

    def _dx(self, xs: Sequence[Array], seeds: Seeds, chunk: Chunk) -> dict[str, Any]:
        pairs = zip(self._split(xs), self._split(seeds), strict=True)
        return {name: mirror.tangent(leaves, own, chunk) for (name, mirror, leaves), (_, _, own) in pairs}

    def jvp(self, xs: Sequence[Array], ys: Sequence[Array], seeds: Seeds, *, chunked: bool) -> list[Array | None]:
        moving = [
            name
            for name, mirror, own in self._split(seeds)
            if any(moves and seed is not None for moves, seed in zip(mirror.moves, own, strict=True))
        ]
        if not moving:
            return [None] * len(ys)
        chunk = _chunk(seeds) if chunked else ()
        formula = self.formulas.formula("jvp", chunk)
        x, y = self._arguments(xs), self.output.graph.rebuild(ys)
        if chunked and "chunked_jvp" in self.definition.sequences:
            lanes = [self._dx(xs, lane, ()) for lane in _lanes(seeds, chunk)]
            results = one_a_lane(self.formulas.pushforward(x, y, lanes, chunk, moving), chunk, formula)
            return self._stack([self.output.seeds(result, ys, (), formula, "tangent") for result in results], ys)
        tangent = self.formulas.pushforward(x, y, self._dx(xs, seeds, chunk), chunk, moving)
        return self.output.seeds(tangent, ys, chunk, formula, "tangent")

    def vjp(self, xs: Sequence[Array], ys: Sequence[Array], seeds: Seeds, *, chunked: bool) -> list[Array | None]:
        if all(seed is None for seed in seeds):
            return [None] * len(xs)
        chunk = _chunk(seeds) if chunked else ()
        formula = self.formulas.formula("vjp", chunk)
        x, y = self._arguments(xs), self.output.graph.rebuild(ys)
        moving = [name for name, mirror in self.inputs.items() if any(mirror.moves)]

        def flat(cotangents: Mapping[str, Any], lead: Chunk) -> list[Array | None]:
            return [
                seed
                for name, mirror, leaves in self._split(xs)
                for seed in mirror.seeds(cotangents.get(name), leaves, lead, formula, "cotangent")
            ]

        if chunked and "chunked_vjp" in self.definition.sequences:
            lanes = [self.output.tangent(ys, lane, ()) for lane in _lanes(seeds, chunk)]
            return self._stack([flat(lane, ()) for lane in self.formulas.pullback(x, y, lanes, chunk, moving)], xs)
        return flat(self.formulas.pullback(x, y, self.output.tangent(ys, seeds, chunk), chunk, moving), chunk)

    def _stack(self, lanes: Sequence[Seeds], likes: Sequence[Array]) -> list[Array | None]:
        xp = self.backend.xp
        return [
            None
            if all(seed is None for seed in column)
            else xp.stack([xp.zeros_like(like) if seed is None else seed for seed in column])
            for like, column in zip(likes, zip(*lanes, strict=True), strict=True)
        ]

    def _refuse(self, xs: Sequence[Array], ys: Sequence[Array], seeds: Seeds) -> list[Array | None]:
        raise Unsupported(f"{self.definition.name} takes no chunks: {self.definition.no_chunks}")

    def rule(self) -> FlatRule:
        definition = self.definition
        formulas: dict[str, Formula] = {}
        for kind, method in (("jvp", self.jvp), ("vjp", self.vjp)):
            if definition.offers(kind):
                plain: Formula = partial(method, chunked=False)
                chunked: Formula = partial(method, chunked=True)
                formulas[kind] = plain if kind in definition.formulas else _as_one_lane(self.backend, chunked)
                if definition.no_chunks:
                    formulas[f"chunked_{kind}"] = self._refuse
                elif f"chunked_{kind}" in definition.formulas:
                    formulas[f"chunked_{kind}"] = chunked
        owners = tuple(name for name, mirror in self.inputs.items() for _ in mirror.moves)
        rule = CallRule(definition.name, self.primal, owners=owners, **formulas)
        return rule if definition.wrap is None else definition.wrap(rule)


def _chunk(seeds: Seeds) -> Chunk:
    return next((int(seed.shape[0]),) for seed in seeds if seed is not None)


def _lanes(seeds: Seeds, chunk: Chunk) -> list[Seeds]:
    return [[None if seed is None else seed[lane, ...] for seed in seeds] for lane in range(chunk[0])]


def _as_one_lane(backend: Backend, chunked: Formula) -> Formula:
    def plain(xs: Sequence[Array], ys: Sequence[Array], seeds: Seeds) -> list[Array | None]:
        stacked = [None if seed is None else backend.xp.expand_dims(seed, axis=0) for seed in seeds]
        return [None if result is None else result[0, ...] for result in chunked(xs, ys, stacked)]

    return plain


def differentiable(definition: Definition, backend: Backend, splits: list[str] | None = None) -> Callable[..., Any]:
    """The primal, as a function that the engine differentiates with the spec's formulas."""

    def rule(*args: Any, **kwargs: Any) -> Any:
        bound = definition.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        arguments = _with_arrays(definition, backend, bound.arguments)
        call = _Call(definition, backend, arguments, splits)
        if not call.leaves:
            return definition.evaluate(backend.xp, arguments)
        outputs = backend.install(call.rule())(call.leaves)
        return call.output.graph.rebuild(outputs)

    rule.__name__ = rule.__qualname__ = definition.name
    rule.__doc__ = definition.primal.__doc__
    vars(rule)["__signature__"] = definition.signature
    return rule


def _with_arrays(definition: Definition, backend: Backend, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A Python number where the domain is an array becomes one, in the precision of the other arguments."""
    arrays = [name for name in arguments if isinstance(definition.domains[name], Floating)]
    foreign = [name for name in arrays if not backend.owns(arguments[name])]
    converted = dict(arguments)
    for name in foreign:
        value, xp = arguments[name], backend.xp
        if not isinstance(value, int | float | complex):
            kind = type(value).__name__
            raise UsageError(f"The argument {name} of {definition.name} is a {kind}, not a {backend.name} array.")
        others = [
            arguments[other] for other in arrays if other not in foreign and is_floating(backend, arguments[other])
        ]
        number = value if isinstance(value, complex) else float(value)
        converted[name] = xp.zeros((), dtype=others[0].dtype) + number if others else xp.asarray(number)
    return converted
