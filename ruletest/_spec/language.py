"""The words that a spec is written in."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import replace
from itertools import compress
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

from .._backend import registry
from .._backend.protocol import Backend, FlatRule
from .._graph import flatten
from .._support.calling import Asking
from .._support.places import mistake
from . import cases, library, rules, shorthands, statements
from .definition import LOW_PRECISION, Definition, Native, define, module_frame
from .domains.shapes import Sizes

if TYPE_CHECKING:
    from .._function.case import Case
    from .._rules.engine import Engine
    from .examples import Example

F = TypeVar("F", bound=Callable[..., Any])

DEFINED = "__ruletest_specs__"  # A spec file's specs collect in this global, shadowed and unnamed ones too.


def spec(
    *misplaced: Any,
    name: str | None = None,
    native: Native = None,
    sizes: Sizes = None,
    dtypes: Iterable[str] = LOW_PRECISION[:1],
    require: Iterable[str] = (),
    **domains: Any,
) -> Callable[[Callable[..., Any]], Spec]:
    """Make a `Spec` of a function of `xp` and some arguments. Each other keyword gives an argument's domain.

    `native` binds the engines' own implementations by backend; `sizes` constrains the dimensions; `dtypes` lists the
    low precisions to check; `require` lists the checks for which "not offered" is an error. `accuracy` and
    `surrogate` go to `Spec.options`, unless the function has arguments of those names.
    """
    if misplaced:
        raise mistake("@spec takes the domains by the arguments' names", "Write @spec(x=array()) above the function.")

    def make(primal: Callable[..., Any]) -> Spec:
        taken = Asking(primal, None, "the primal").names
        declared = {word: domains[word] for word in ("accuracy", "surrogate") if word in domains and word not in taken}
        given = {word: domain for word, domain in domains.items() if word not in declared}
        definition = define(primal, given, name=name, native=native, sizes=sizes, dtypes=dtypes, require=require)
        return Spec(definition).options(**declared)

    return make


class Spec:
    """A function, its domain and its derivative rules. Make one with `@spec`.

    A formula asks for its parameters by name: `xp`; `x`, the arguments; `y`, the result; `dx` or `dy`; `saved`;
    `engine`; and `chunk`, the shape of the chunk axis.
    """

    def __init__(self, definition: Definition) -> None:
        self._definition = definition
        self.__name__ = definition.name
        self.__doc__ = definition.primal.__doc__
        if (frame := module_frame()) is not None:
            frame.f_globals.setdefault(DEFINED, []).append(self)

    def __repr__(self) -> str:
        return f"<spec {self.name}>"

    @property
    def name(self) -> str:
        return self._definition.name

    @property
    def file(self) -> str:
        return self._definition.place.file

    @property
    def line(self) -> int:
        return self._definition.place.line

    @property
    def primal(self) -> Callable[..., Any]:
        """The function as it was written."""
        return self._definition.primal

    def rule(self, engine: str | Engine) -> Callable[..., Any]:
        """The function, without `xp`, as a custom rule that the engine differentiates with the formulas."""
        self.validate()
        if not self._definition.formulas:
            problem = f"{self.name} has no formulas to make a rule of"
            raise self._definition.place.mistake(problem, f"Add @{self.name}.jvp or @{self.name}.vjp.")
        return rules.differentiable(self._definition, registry.load(engine if isinstance(engine, str) else engine.name))

    def __call__(self, xp: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call the rule from another spec's primal or formula. Without formulas, this is the primal."""
        definition, backend = self._definition, _backend_of(xp, (args, kwargs))
        if backend is not None and definition.formulas:
            return self.rule(backend.name)(*args, **kwargs)
        return definition.evaluate(xp, definition.signature.bind(*args, **kwargs).arguments)

    def validate(self) -> None:
        """Raise a `SpecError` for a mistake that shows without running anything."""
        statements.validate(self._definition)

    # Derivatives

    @overload
    def jvp(self, formula: F, /) -> F: ...
    @overload
    def jvp(self, /, *, chunked: bool = False) -> Callable[[F], F]: ...
    def jvp(self, formula: Any = None, /, *, chunked: bool = False) -> Any:
        """The tangent of the result. With `chunked`, it also works on tangents with a leading chunk axis."""
        return _decorator(formula, lambda fn: self._formula(fn, "jvp", plain=True, chunked=chunked))

    @overload
    def vjp(self, formula: F, /) -> F: ...
    @overload
    def vjp(self, /, *, chunked: bool = False) -> Callable[[F], F]: ...
    def vjp(self, formula: Any = None, /, *, chunked: bool = False) -> Any:
        """The cotangents of the arguments, by name. With `chunked`, it also works on a leading chunk axis."""
        return _decorator(formula, lambda fn: self._formula(fn, "vjp", plain=True, chunked=chunked))

    @overload
    def chunked_jvp(self, formula: F, /) -> F: ...
    @overload
    def chunked_jvp(self, /, *, sequence: bool = False) -> Callable[[F], F]: ...
    def chunked_jvp(self, formula: Any = None, /, *, sequence: bool = False) -> Any:
        """A formula just for chunks: stacked on a leading axis or, with `sequence`, in and out as lists."""
        return _decorator(formula, lambda fn: self._formula(fn, "jvp", plain=False, chunked=True, sequence=sequence))

    @overload
    def chunked_vjp(self, formula: F, /) -> F: ...
    @overload
    def chunked_vjp(self, /, *, sequence: bool = False) -> Callable[[F], F]: ...
    def chunked_vjp(self, formula: Any = None, /, *, sequence: bool = False) -> Any:
        """The same as `chunked_jvp`, for cotangents."""
        return _decorator(formula, lambda fn: self._formula(fn, "vjp", plain=False, chunked=True, sequence=sequence))

    def no_chunks(self, reason: str) -> None:
        """Refuse chunks altogether, where otherwise the engine would loop over the plain formulas."""
        self._definition.no_chunks = statements.reason(reason)

    def derivative(self, slope: F, /) -> F:
        """The whole rule of an elementwise function with one differentiable argument. See `partials`."""
        self.partials(**{statements.only_argument(self._definition): slope})
        return slope

    def partials(self, **slopes: Callable[..., Any]) -> None:
        """The whole rule of an elementwise function, from its derivative in each argument.

        Each asks for `xp`, the arguments by their names, and `y`, the result. It returns A, for dy = A dx (the real
        part of that, if the result is real), or a pair for dy = A dx + B conj(dx).
        """
        partials = shorthands.Partials(self._definition, statements.partials(self._definition, slopes))
        self._formula(partials.jvp, "jvp", plain=True, chunked=True, inner=True)
        self._formula(partials.vjp, "vjp", plain=True, chunked=True, inner=True)
        self._definition.elementwise = True

    @overload
    def linear(self, adjoint: F, /) -> F: ...
    @overload
    def linear(self, /, *, chunked: bool = False) -> Callable[[F], F]: ...
    def linear(self, adjoint: Any = None, /, *, chunked: bool = False) -> Any:
        """The whole rule of a linear function, from its adjoint, which is written as a vjp."""
        return _decorator(adjoint, lambda fn: self._adjoint(fn, shorthands.linear_jvp(self._definition), chunked))

    @overload
    def multilinear(self, adjoint: F, /) -> F: ...
    @overload
    def multilinear(self, /, *, chunked: bool = False) -> Callable[[F], F]: ...
    def multilinear(self, adjoint: Any = None, /, *, chunked: bool = False) -> Any:
        """The same as `linear`, for a function that is linear in each argument while the others are held."""
        return _decorator(adjoint, lambda fn: self._adjoint(fn, shorthands.multilinear_jvp(self._definition), chunked))

    def save(self, fn: F, /) -> F:
        """What the formulas get as `saved`, computed from `xp`, `x`, `y` and `engine`. A dict's keys become fields."""
        self._definition.save = self._single("save", fn, ("xp", "x", "y", "engine"))
        return fn

    # Results

    def gauge(self, fn: F, /) -> F:
        """For a result defined only up to a sign or phase: a function of `xp`, `y` (and `x`) that is unique."""
        self._definition.gauge = self._single("gauge", fn, ("xp", "x", "y"))
        return fn

    def structure(self, fn: F, /) -> F:
        """A statement on the result's structure: given `x` and `y` it returns what is wrong, or `None`."""
        self._definition.structure = self._single("structure", fn, ("xp", "x", "y"))
        return fn

    # Examples. Their functions get NumPy values, and ask for arguments, dimensions and `rng` by name.

    def example(self, name: str, /, **values: Any) -> None:
        """An explicit example, which gets every check. Arguments that it leaves out are drawn."""
        self._definition.examples.append(statements.named(self._definition, name, values, functions=False))

    def point(self, name: str, /, **values: Any) -> None:
        """A further special point. A number fills its array, and a function computes it from the drawn values."""
        self._definition.points.append(statements.named(self._definition, name, values, functions=True))

    def assume(self, condition: F, /) -> F:
        """Use only the examples that meet a condition."""
        self._definition.assumptions.append(Asking(condition, self._definition.host_names, "the assumption"))
        return condition

    def transform(self, fn: F, /) -> F:
        """Change drawn arguments together: the function returns new values by name."""
        self._definition.transforms.append(Asking(fn, self._definition.host_names, "the transform"))
        return fn

    def kink(
        self, *points: str, reason: str, when: Callable[..., Any] | None = None, checks: Iterable[str] = ()
    ) -> None:
        """Skip the special points, or the examples `when` a condition holds, at which the function is not smooth."""
        statements.exempt(self._definition, points, when, reason, ("rule", "native"), checks)

    def decline(
        self, *points: str, reason: str, when: Callable[..., Any] | None = None, checks: Iterable[str] = ()
    ) -> None:
        """Offer no rule at some smooth points. The native subject is still checked there."""
        statements.exempt(self._definition, points, when, reason, ("rule",), checks)

    # Other people's functions, and how much is asked

    def bind(self, name: str, **given: Any) -> Self:
        """A new spec that holds your own function to this one, as in `layer_norm.bind("fused", torch=my_kernel)`.

        A keyword that names a backend gives the function, and only those functions are checked. One that names an
        argument gives it another domain or a single value. This spec is left as it is.
        """
        twin = copy(self)
        Spec.__init__(twin, library.bound(self._definition, name, given))
        return twin

    def options(
        self,
        *,
        order: int | None = None,
        accuracy: float | None = None,
        skip: str | Iterable[str] = (),
        dtypes: str | Iterable[str] | None = None,
        sizes: Sizes = None,
        surrogate: Callable[..., Any] | None = None,
    ) -> Self:
        """Change how this spec is checked, and return it.

        Args:
            order: the highest derivative to check.
            accuracy: declares the rule approximate, by at most this share of each derivative's largest entry.
            skip: checks to leave out, by name.
            dtypes: after `bind`, the only dtypes that the function is called in. Otherwise as in `@spec`.
            sizes: a further condition on the dimensions, or their sizes.
            surrogate: a function, written like the primal, whose derivative the rule gives.
        """
        library.declare(self._definition, order, accuracy, skip, dtypes, sizes, surrogate)
        return self

    # For other kinds of spec to override

    def _subjects(self, backend_name: str) -> tuple[str, ...]:
        return cases.subjects(self._definition, backend_name)

    def _wrapped(self, wrap: Callable[[FlatRule], FlatRule]) -> Self:
        """A copy whose rule passes through `wrap` on its way to the engine."""
        twin = copy(self)
        twin._definition = replace(self._definition, wrap=wrap)
        return twin

    def _case(self, base: Case, example: Example) -> Case:
        return cases.pure_case(self._definition, base, example)

    def _formula(
        self, fn: Any, kind: str, *, plain: bool, chunked: bool, sequence: bool = False, inner: bool = False
    ) -> None:
        what = f"the {'' if plain else 'chunked '}{kind} of {self.name}"
        asking = Asking(fn, (*rules.PARAMETERS[kind], "moving") if inner else rules.PARAMETERS[kind], what)
        for name in compress((kind, f"chunked_{kind}"), (plain, chunked)):
            statements.once(self._definition, name.replace("_", " "), self._definition.formulas.get(name))
            self._definition.formulas[name] = asking
        if sequence:
            self._definition.sequences.add(f"chunked_{kind}")

    def _adjoint(self, adjoint: Any, jvp: Callable[..., Any], chunked: bool) -> None:
        self._formula(jvp, "jvp", plain=True, chunked=chunked, inner=True)
        self._formula(adjoint, "vjp", plain=True, chunked=chunked)

    def _single(self, role: str, fn: Any, allowed: tuple[str, ...]) -> Asking:
        statements.once(self._definition, f"{role} function", getattr(self._definition, role))
        return Asking(fn, allowed, f"the {role} function of {self.name}")


def _decorator(fn: Any, register: Callable[[Any], None]) -> Any:
    """Serves both `@spec.jvp` and `@spec.jvp(chunked=True)`."""

    def decorate(fn: Any) -> Any:
        register(fn)
        return fn

    return decorate if fn is None else decorate(fn)


def _backend_of(xp: Any, arguments: Any) -> Backend | None:
    owners = (registry.owner(leaf) for leaf in flatten(arguments).leaves)
    backends = [backend for backend in owners if backend is not None]
    return next((backend for backend in backends if backend.xp is xp), backends[0] if backends else None)
