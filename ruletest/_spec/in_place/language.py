"""The words that an in-place spec is written in."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from ..._backend import registry
from ..._backend.protocol import Backend
from ..._function import Case
from ..._inplace.handle import Handle, Memory
from ..._inplace.harness import Harness
from ..._inplace.rule import FORMULA_ASKS, PRIMAL_ASKS, Access, HasRule, Rule
from ..._inplace.view import View
from ..._rules.engine import Engine
from ..._support.calling import Asking
from ..._support.errors import UsageError, suggest
from ..._support.places import mistake
from .. import statements
from ..cases import on_engine
from ..definition import LOW_PRECISION, Definition, Native, define
from ..domains.base import Context, Domain
from ..domains.composite import as_domain
from ..domains.shapes import Sizes
from ..examples import Example
from ..language import Spec, _backend_of
from .cases import harness_at, in_place_case

Returns = str | Sequence[str | None] | None


@dataclass(frozen=True)
class Written:
    access: Access
    domain: Any


class _Buffer(Domain):
    """The domain of an argument that is written to. Without `special` it has no special points."""

    written = True

    def __init__(self, domain: Any, *, special: bool = True) -> None:
        self._domain, self._special = as_domain(domain), special
        self.differentiable = self._domain.differentiable

    def parts(self) -> Sequence[tuple[str, Domain]]:
        return (("", self._domain),)

    def draw(self, ctx: Context, key: str) -> Any:
        if self._special:
            return self._domain.draw(ctx, key)
        recipe = ctx.recipe
        ctx.recipe = replace(recipe, special={name: point for name, point in recipe.special.items() if name != key})
        try:
            return self._domain.draw(ctx, key)
        finally:
            ctx.recipe = recipe


def output(domain: Any) -> Written:
    """An argument that is overwritten. The domain gives what it holds beforehand, which must not matter."""
    return Written(Access.OUTPUT, domain)


def updated(domain: Any) -> Written:
    """An argument that is read and written."""
    return Written(Access.UPDATED, domain)


def scratch(domain: Any) -> Written:
    """An argument whose contents are undefined after the call: an input that is destroyed, or workspace."""
    return Written(Access.SCRATCH, domain)


def spec(
    *misplaced: Any,
    returns: Returns = None,
    pure: Callable[..., Any] | None = None,
    name: str | None = None,
    native: Native = None,
    sizes: Sizes = None,
    dtypes: Iterable[str] = LOW_PRECISION[:1],
    require: Iterable[str] = (),
    **domains: Any,
) -> Callable[[Callable[..., Any]], InPlaceSpec]:
    """Make a spec of a function that writes to buffers. Arguments are read-only unless their domain is marked.

    `returns` names, for each result, the argument that it is; `None` stands for a fresh array. `pure` is the spec, or
    function of `xp` and some of the arguments, that it must match. The other options are those of `ruletest.spec`.
    """
    if misplaced:
        raise mistake("@inplace.spec takes the domains by the arguments' names", "Write x=inplace.updated(array()).")

    def make(primal: Callable[..., Any]) -> InPlaceSpec:
        options = {"name": name, "native": native, "sizes": sizes, "dtypes": dtypes, "require": require}
        return InPlaceSpec(primal, domains, returns, pure, options)

    return make


class InPlaceSpec(Spec, HasRule):
    """A function that writes to buffers, with its derivative rules. Make one with `@inplace.spec` or `derive`.

    The primal and the formulas can ask for `memory`, the handles, and `saved`, a namespace that lasts for the call.
    """

    def __init__(
        self,
        primal: Callable[..., Any],
        domains: Mapping[str, Any],
        returns: Returns,
        pure: Callable[..., Any] | None,
        options: Mapping[str, Any],
    ) -> None:
        asking = Asking(primal, None, "the primal")
        parameters = [p for p in inspect.signature(primal).parameters.values() if p.name not in PRIMAL_ASKS]
        # Special points are wasted on contents that are overwritten.
        plain = {
            name: _Buffer(given.domain, special=given.access is not Access.OUTPUT)
            if isinstance(given, Written)
            else given
            for name, given in domains.items()
        }
        definition = define(self._as_pure(primal, parameters), plain, **options)
        self._written = primal
        self._rule = Rule(
            definition.name,
            definition.place,
            asking,
            definition.signature,
            _written(definition, domains),
            _aliases(definition, returns),
            pure,
            _pure_parameters(definition, pure),
            definition.formulas,
        )
        for alias in self._rule.returns or ():
            if alias is not None and self._rule.access(alias) is Access.SCRATCH:
                problem = f"{definition.name} returns {alias}, whose contents are declared undefined"
                raise definition.place.mistake(problem, "Declare it updated, or an output.")
        super().__init__(definition)

    def _as_pure(self, primal: Callable[..., Any], parameters: list[inspect.Parameter]) -> Callable[..., Any]:
        """What the rest of the spec language takes for the primal: the same function, on buffers of its own."""

        def on_copies(xp: Any, **arguments: Any) -> Any:
            return View.of(self._rule, _engine_of(xp, arguments), arguments).plain(arguments)

        on_copies.__name__, on_copies.__doc__ = getattr(primal, "__name__", ""), primal.__doc__
        namespace = inspect.Parameter("xp", inspect.Parameter.POSITIONAL_OR_KEYWORD)
        vars(on_copies)["__signature__"] = inspect.Signature([namespace, *parameters])
        return on_copies

    @property
    def primal(self) -> Callable[..., Any]:
        """The function as it was written."""
        return self._written

    def rule(self, engine: str | Engine) -> Callable[..., Any]:
        """The rule on fresh buffers: a pure, differentiable function that returns the results and written memory."""
        super().rule(engine)  # This call is made for the errors that it raises.
        backend = registry.load(engine if isinstance(engine, str) else engine.name)

        def pure(*args: Any, **kwargs: Any) -> Any:
            arguments = self._rule.bind(args, kwargs)
            return View.of(self._rule, backend, arguments).installed(arguments, self._definition.wrap)

        pure.__name__ = pure.__qualname__ = self.name
        vars(pure)["__signature__"] = self._rule.signature
        return pure

    def validate(self) -> None:
        if isinstance(pure := self._rule.pure, Spec):  # Only now is it known that the spec states no gauge of its own.
            self._definition.gauge = self._definition.gauge or pure._definition.gauge
        # Here it is the primal that saves.
        statements.validate(replace(self._definition, save=Asking(self._written, None, "the primal")))

    def no_chunks(self, reason: str) -> None:
        super().no_chunks(reason)
        self._rule.no_chunks = reason

    def save(self, fn: Any, /) -> NoReturn:
        raise mistake("an in-place spec saves in its primal", "Call memory.save() there, or set fields of `saved`.")

    def structure(self, fn: Any, /) -> NoReturn:
        raise mistake("an in-place spec has no structure function", "State which results are buffers with returns=.")

    def _formula(
        self, fn: Any, kind: str, *, plain: bool, chunked: bool, sequence: bool = False, inner: bool = False
    ) -> None:
        if sequence or inner:
            raise mistake(
                f"{self.name} is in-place, so its formulas work through `memory`, on stacked chunks",
                f"Write @{self.name}.jvp and @{self.name}.vjp, or use inplace.derive() on a pure spec.",
            )
        what = f"the {'' if plain else 'chunked '}{kind} of {self.name}"
        asking = Asking(fn, (*FORMULA_ASKS, "dx" if kind == "jvp" else "dy"), what)
        for name, is_given in ((kind, plain), (f"chunked_{kind}", chunked)):
            if is_given:
                statements.once(self._definition, name.replace("_", " "), self._rule.formulas.get(name))
                self._rule.formulas[name] = asking

    def _case(self, base: Case, example: Example) -> Case:
        return in_place_case(self._definition, self._rule, base, example)


def with_handle(original: InPlaceSpec, handle: type[Handle]) -> InPlaceSpec:
    """A copy of the spec whose rule gets handles of a subclass: the way to break a rule from outside."""
    twin = copy(original)
    twin._rule = replace(original._rule, handle=handle)
    return twin


def harness_of(spec: InPlaceSpec, backend: Backend, example: Example) -> Harness:
    """The spec's own rule at an example, to be driven without the checks."""
    return harness_at(spec._definition, spec._rule, backend, example, on_engine(example, backend))


def _engine_of(xp: Any, arguments: Mapping[str, Any]) -> Backend:
    backend = _backend_of(xp, arguments)
    if backend is None:
        raise UsageError("An in-place rule needs arrays among its arguments.")
    return backend


def _written(definition: Definition, domains: Mapping[str, Any]) -> dict[str, Access]:
    place = definition.place
    for name in definition.parameters:
        if name in vars(Memory):
            raise place.mistake(f"the argument {name!r} would be hidden by memory.{name}()", "Rename the argument.")
    written = {name: domains[name].access for name in definition.parameters if isinstance(domains.get(name), Written)}
    if not written:
        raise place.mistake(
            f"{definition.name} writes to none of its arguments",
            "Wrap a domain in inplace.output(), inplace.updated() or inplace.scratch(), or use ruletest.spec.",
        )
    return written


def _aliases(definition: Definition, returns: Returns) -> tuple[str | None, ...] | None:
    if returns is None:
        return None
    aliases = (returns,) if isinstance(returns, str) else tuple(returns)
    definition.known((alias for alias in aliases if alias is not None), "returns=", definition.place)
    return aliases


def _pure_parameters(definition: Definition, pure: Callable[..., Any] | None) -> tuple[str, ...]:
    if pure is None:
        return ()
    if isinstance(pure, HasRule):
        raise definition.place.mistake(f"pure= is given {pure!r}, which is in-place", "Give a spec that only reads.")
    if isinstance(pure, Spec):
        parameters = pure._definition.signature.parameters
    else:
        if Asking(pure, None, "pure=").names[:1] != ("xp",):
            raise mistake("the function under pure= does not begin with `xp`", "Write lambda xp, a, b: ...")
        parameters = inspect.signature(pure).parameters
    for name, parameter in parameters.items():
        if name not in (*definition.parameters, "xp") and parameter.default is parameter.empty:
            raise definition.place.mistake(
                f"pure= takes {name!r}, which is not an argument of {definition.name}",
                f"{suggest(name, definition.parameters)} Arguments are matched by name: a lambda can rename them.",
            )
    return tuple(name for name in parameters if name in definition.parameters)
