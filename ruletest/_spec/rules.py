"""A spec's formulas as a custom rule of an engine."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from .._backend.protocol import Array, Backend, FlatRule, Formula
from .._graph import flatten
from .._rules.adapter import Mirror, RuleAdapter, Tangents, is_floating
from .._rules.engine import Engine
from .._rules.fit import is_complex, misfit
from .._support.calling import Asking
from .._support.errors import Misshapen, Unsupported, UsageError
from ..formulas import Chunk
from .definition import Definition
from .domains.arrays import Floating

COMMON = ("xp", "x", "y", "saved", "engine", "chunk")
PARAMETERS = {"jvp": (*COMMON, "dx"), "vjp": (*COMMON, "dy")}


@dataclass(frozen=True, eq=False)
class CallRule(FlatRule):
    """The rule for one call of a pure spec."""

    owners: tuple[str, ...] = ()  # Each input is a leaf of the argument named here.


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


class SpecRule(RuleAdapter):
    """One call of a spec's rule."""

    def __init__(
        self, definition: Definition, backend: Backend, arguments: Mapping[str, Any], splits: list[str] | None
    ) -> None:
        super().__init__(backend, arguments, definition.fixed_paths)
        self.definition, self.splits, self.formulas = definition, splits, Formulas(definition, backend)

    def evaluate(self, arguments: dict[str, Any]) -> Any:
        return self.definition.evaluate(self.backend.xp, arguments)

    def primal(self, xs: Sequence[Array]) -> list[Array]:
        if self.backend.mutable and len(set(map(id, xs))) < len(xs):
            # Arguments that share an array each get a view. Were both returned, as by swap(x, x), the results would
            # be one leaf, whose whole cotangent the formula would give to both.
            first = {id(x): index for index, x in reversed(list(enumerate(xs)))}
            xs = [x if first[id(x)] == index else x[...] for index, x in enumerate(xs)]
        return super().primal(xs)

    def _flat(
        self, mirror: Mirror, returned: Any, leaves: Sequence[Array], chunk: Chunk, formula: Asking, noun: str
    ) -> list[Array | None]:
        def fit(given: Any, leaf: Array, path: str) -> Array:
            if not any(moves for moves, other in zip(mirror.moves, leaves, strict=True) if other is leaf):
                what = formula.what[0].upper() + formula.what[1:]
                raise Misshapen(f"{what} returns a {noun} for {path}, which is not differentiable.")
            # A real argument moves only along the real axis, so its cotangent is the real part.
            problem = misfit(given, (*chunk, *leaf.shape), complex=noun == "cotangent" or is_complex(leaf))
            if problem or not self.backend.owns(given):
                after = ", after the chunk axis" if chunk else ""
                hint = " formulas.unbroadcast sums over broadcast axes." if noun == "cotangent" else ""
                raise formula.place.mistake(
                    f"the {noun} of {path} that {formula.what} returns {problem or 'is not an array of the engine'}",
                    f"Return an array made with `xp` that is like its value{after}, or None for a zero.{hint}",
                )
            return self.backend.xp.real(given) if is_complex(given) and not is_complex(leaf) else given

        return mirror.flat(returned, leaves, noun, formula.what, fit, self.splits)

    def jvp(self, xs: Sequence[Array], ys: Sequence[Array], flat: Tangents, *, chunked: bool) -> list[Array | None]:
        moving = [
            name
            for name, mirror, own in self.split(flat)
            if any(moves and given is not None for moves, given in zip(mirror.moves, own, strict=True))
        ]
        if not moving:
            return [None] * len(ys)
        chunk = _chunk(flat) if chunked else ()
        formula = self.formulas.formula("jvp", chunk)
        x, y = self.arguments(xs), self.output.graph.rebuild(ys)
        if chunked and "chunked_jvp" in self.definition.sequences:
            lanes = [self.tangents(xs, lane) for lane in _lanes(flat, chunk)]
            results = one_a_lane(self.formulas.pushforward(x, y, lanes, chunk, moving), chunk, formula)
            return self._stack([self._flat(self.output, result, ys, (), formula, "tangent") for result in results], ys)
        tangent = self.formulas.pushforward(x, y, self.tangents(xs, flat, chunk), chunk, moving)
        return self._flat(self.output, tangent, ys, chunk, formula, "tangent")

    def vjp(self, xs: Sequence[Array], ys: Sequence[Array], flat: Tangents, *, chunked: bool) -> list[Array | None]:
        if all(given is None for given in flat):
            return [None] * len(xs)
        chunk = _chunk(flat) if chunked else ()
        formula = self.formulas.formula("vjp", chunk)
        x, y = self.arguments(xs), self.output.graph.rebuild(ys)
        moving = [name for name, mirror in self.inputs.items() if any(mirror.moves)]

        def by_leaf(cotangents: Mapping[str, Any], lead: Chunk) -> list[Array | None]:
            return [
                given
                for name, mirror, leaves in self.split(xs)
                for given in self._flat(mirror, cotangents.get(name), leaves, lead, formula, "cotangent")
            ]

        if chunked and "chunked_vjp" in self.definition.sequences:
            lanes = [self.output.tangent(ys, lane) for lane in _lanes(flat, chunk)]
            return self._stack([by_leaf(lane, ()) for lane in self.formulas.pullback(x, y, lanes, chunk, moving)], xs)
        return by_leaf(self.formulas.pullback(x, y, self.output.tangent(ys, flat, chunk), chunk, moving), chunk)

    def _stack(self, lanes: Sequence[Tangents], likes: Sequence[Array]) -> list[Array | None]:
        xp = self.backend.xp
        return [
            None
            if all(given is None for given in column)
            else xp.stack([xp.zeros_like(like) if given is None else given for given in column])
            for like, column in zip(likes, zip(*lanes, strict=True), strict=True)
        ]

    def _refuse(self, xs: Sequence[Array], ys: Sequence[Array], flat: Tangents) -> list[Array | None]:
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


def _chunk(flat: Tangents) -> Chunk:
    return next((int(given.shape[0]),) for given in flat if given is not None)


def _lanes(flat: Tangents, chunk: Chunk) -> list[Tangents]:
    return [[None if given is None else given[lane, ...] for given in flat] for lane in range(chunk[0])]


def _as_one_lane(backend: Backend, chunked: Formula) -> Formula:
    def plain(xs: Sequence[Array], ys: Sequence[Array], flat: Tangents) -> list[Array | None]:
        stacked = [None if given is None else backend.xp.expand_dims(given, axis=0) for given in flat]
        return [None if result is None else result[0, ...] for result in chunked(xs, ys, stacked)]

    return plain


def differentiable(definition: Definition, backend: Backend, splits: list[str] | None = None) -> Callable[..., Any]:
    """The primal, as a function that the engine differentiates with the spec's formulas."""

    def rule(*args: Any, **kwargs: Any) -> Any:
        bound = definition.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        arguments = _with_arrays(definition, backend, bound.arguments)
        call = SpecRule(definition, backend, arguments, splits)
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
