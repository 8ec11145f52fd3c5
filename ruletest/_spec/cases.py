"""From an example of a spec to the `Case` that the checks examine."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .._backend.protocol import Backend
from .._function.case import Case, Label, Options
from .._graph.memory import lay_out
from .._numerics.formats import COMPLEX_OF, DOUBLE, epsilon
from .definition import Definition
from .examples import Example
from .rules import differentiable
from .signatures import ByName as ByName

MODES = {"jvp": "forward", "vjp": "reverse"}
BUILT_IN = "numpy"  # This backend's engine is ruletest's own.


def subjects(definition: Definition, backend_name: str) -> tuple[str, ...]:
    """NumPy has no derivatives of its own, so `native` means something there only for a binding or a composition."""
    if definition.origin:
        return ("native",) if backend_name in (definition.native or {}) else ()
    rule = ("rule",) if definition.formulas else ()
    if definition.native is None:
        return rule
    if backend_name in definition.native:
        return rule if definition.native[backend_name] is None else (*rule, "native")
    return rule if backend_name == BUILT_IN and rule else (*rule, "native")


def on_engine(example: Example, backend: Backend, dtype: str = "float64") -> dict[str, Any]:
    """The arguments that hold arrays, over fresh arrays of the engine. Those in float64 become `dtype`."""
    hosts = [np.asarray(leaf) for leaf in example.graph.leaves]
    real = {plane: line for line, plane in COMPLEX_OF.items()}.get(dtype, dtype)
    narrow = {"float64": real, "complex128": COMPLEX_OF.get(real, "complex64")}
    arrays = [backend.from_host(host, narrow.get(str(host.dtype), str(host.dtype))) for host in hosts]
    leaves = lay_out(hosts, arrays)
    return {name: value for name, value in example.graph.rebuild(leaves).items() if name not in example.static}


def positional(fn: ByName, names: tuple[str, ...], example: Example) -> Callable[..., Any]:
    """A function of the arguments by name, as one of just those that hold arrays."""
    return lambda *args: fn({**example.values, **dict(zip(names, args, strict=True))})


def base_case(
    definition: Definition, backend: Backend, subject: str, example: Example, options: Options, dtype: str = "float64"
) -> Case:
    """What every kind of spec has in common, with the plain primal as the function."""
    arguments = on_engine(example, backend, dtype)
    names = tuple(arguments)
    return Case(
        backend,
        positional(lambda values: definition.evaluate(backend.xp, values), names, example),
        tuple(arguments.values()),
        names=names,
        label=Label(definition.name, subject, example.name, example.point),
        options=replace(options, seed=example.recipe.seed, require=definition.require, accuracy=definition.accuracy),
        wrt=example.wrt,
        spaces=dict(example.spaces),
        bounds=example.bounds,
        widens=epsilon(dtype) > DOUBLE,  # Tracing each of thousands of examples to look inside would be slow.
    )


def with_formulas(case: Case, definition: Definition, offers: Callable[[str], bool]) -> Case:
    """A mode that the spec has a formula for must work, and chunks go to the spec's own formulas."""
    require = case.options.require | {mode for kind, mode in MODES.items() if offers(kind)}
    return replace(
        case, options=replace(case.options, require=require), no_chunks=_no_chunks(definition), own_chunks=True
    )


def pure_case(definition: Definition, base: Case, example: Example) -> Case:
    backend, xp = base.backend, base.backend.xp

    def primal(arguments: Mapping[str, Any]) -> Any:
        return definition.evaluate(xp, arguments)

    def gauged(fn: ByName) -> Callable[..., Any]:
        gauge = definition.gauge
        if gauge is None:
            return positional(fn, base.names, example)
        return positional(lambda x: gauge({"xp": xp, "x": gauge.args(x), "y": fn(x)}), base.names, example)

    if (surrogate := definition.surrogate) is not None:
        base = replace(base, surrogate=gauged(lambda arguments: surrogate({"xp": xp, **arguments})))
    if base.label.subject == "rule":
        splits: list[str] = []
        rule = differentiable(definition, backend, splits)
        case = replace(base, fn=gauged(lambda arguments: rule(**arguments)), formula=gauged(primal), splits=splits.copy)
        case = with_formulas(case, definition, definition.offers)
        judged: ByName = primal  # An engine wraps a custom rule's outputs anew, which hides what they share.
    elif binding := (definition.native or {}).get(backend.name):
        judged = _like_primal(binding.bind(backend), base)
        case = replace(base, fn=gauged(judged), formula=gauged(primal))
    else:
        case, judged = replace(base, fn=gauged(primal)), primal
    if (statement := definition.structure) is None:
        return case

    def structure(args: tuple[Any, ...], result: Any) -> str | None:
        arguments = {**example.values, **dict(zip(base.names, args, strict=True))}
        problem = statement({"xp": xp, "x": statement.args(arguments), "y": judged(arguments)})
        if problem is not None and not isinstance(problem, str):
            raise statement.place.mistake(
                f"{statement.what} returns {problem!r}", "Return None, or a sentence that says what is wrong."
            )
        return problem or None

    return replace(case, structure=structure)


def _no_chunks(definition: Definition) -> dict[str, str]:
    if definition.no_chunks:
        return dict.fromkeys(MODES.values(), f"the rule opts out of chunks: {definition.no_chunks}")
    return {
        mode: f"the rule has no chunked {kind}, so a loop would be compared with itself"
        for kind, mode in MODES.items()
        if definition.offers(kind) and f"chunked_{kind}" not in definition.formulas
    }


def _like_primal(native: ByName, base: Case) -> ByName:
    """Engines return their own kinds of tuple, or lists. Hand those on in the primal's kind."""
    kinds: list[type] = []

    def call(arguments: Mapping[str, Any]) -> Any:
        result = native(arguments)
        if not isinstance(result, tuple | list):
            return result
        if not kinds:
            kinds.append(type(base.fn(*base.args)))
        kind: Any = kinds[0]
        if len(getattr(kind, "_fields", ())) == len(result) > 0:
            return kind(*result)
        return kind(result) if issubclass(kind, tuple | list) and not hasattr(kind, "_fields") else result

    return call
