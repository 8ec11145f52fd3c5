"""From an example of an in-place spec to the `Case` that the checks examine."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .._backend import Array, FlatRule
from .._case import Case
from .._domains.base import Rejected
from .._errors import SpecError, Unsupported, quote
from .._spec.calling import Asking
from .._spec.cases import MODES, ByName, _no_chunks
from .._spec.definition import Definition
from .._spec.examples import Example, make
from .._spec.schedule import ATTEMPTS, mix
from .bench import Bench
from .rule import Rule
from .view import View, packed


def in_place_case(definition: Definition, rule: Rule, gauge: Asking | None, base: Case, example: Example) -> Case:
    view = _view(rule, base, example)
    binding = (definition.native or {}).get(base.backend.name) if base.subject == "native" else None
    subject = replace(view, rule=_bound(rule, binding.bind(base.backend))) if binding else view
    bench = Bench(subject, gauge, lambda: _other_data(definition, example, view.names))
    case = replace(
        base,
        args=tuple(arg for name, arg in zip(base.names, base.args, strict=True) if name in view.names),
        names=view.names,
        wrt=tuple(path for path in base.wrt or () if path in view.names),
        spaces={path: space for path, space in (base.spaces or {}).items() if path in view.names},
        inplace=bench,
    )
    if base.subject == "rule":
        # `mutation` and `accumulate` show exactly that nothing depends on an output's old contents.
        read = tuple(path for path in case.wrt or () if path not in view.overwritten)
        return replace(
            case,
            wrt=read or case.wrt,
            fn=bench.gauged(lambda arguments: view.installed(arguments, definition.wrap)),
            reference=bench.gauged(view.plain),
            require=base.require | {mode for kind, mode in MODES.items() if rule.offers(kind)},
            no_chunks=_no_chunks(definition),
            own_chunks=True,
        )
    if binding:
        return replace(case, fn=bench.gauged(subject.plain), reference=bench.gauged(view.plain))
    return replace(case, fn=bench.gauged(_if_followed(view, case)))


def _view(rule: Rule, base: Case, example: Example) -> View:
    """Arguments that are one array in the example get one buffer, on every engine."""
    owners: dict[int, str] = {}
    for name in dict.fromkeys([*base.names, *rule.written]):
        value = example.values[name]
        if not isinstance(value, np.ndarray | np.generic):
            raise rule.place.mistake(
                f"the argument {name} of {rule.name} is a {type(value).__name__}",
                "An in-place spec writes only to arrays, and takes each array as an argument of its own.",
            )
        owners.setdefault(id(value), name)
    shared = {name: owners[id(example.values[name])] for name in base.names if name not in owners.values()}
    return View(rule, base.backend, tuple(owners.values()), example.static, shared)


def _bound(rule: Rule, native: ByName) -> Rule:
    """A binding may return nothing where all the results are buffers, as many in-place functions do."""

    def primal(arguments: Mapping[str, Any]) -> Any:
        result = native(arguments)
        if result is None and rule.returns and None not in rule.returns:
            return packed([arguments[str(alias)] for alias in rule.returns])
        return result

    return replace(rule, primal=primal)


def _if_followed(view: View, case: Case) -> ByName:
    """The plain primal. An engine may refuse its writes, and that is no fault: it is why the spec has formulas."""
    backend = view.backend
    if not backend.mutable:
        return view.plain
    rewind = backend.checkpoint()
    try:
        outputs, pullback = backend.vjp(view.program.run, [backend.storage().read(arg) for arg in case.args])
        pullback([backend.xp.ones_like(y) if backend.tracks(y) else None for y in outputs])
    except SpecError:
        raise
    except Exception as error:
        reason = f"{backend.name} cannot follow the primal's own writes: {quote(error)}"
    else:
        return view.plain
    finally:
        rewind()

    def refuse(*args: object) -> list[Array | None]:
        raise Unsupported(reason)

    return lambda arguments: view.installed(arguments, lambda rule: FlatRule(rule.name, rule.primal, refuse, refuse))


def _other_data(definition: Definition, example: Example, names: tuple[str, ...]) -> list[Any] | None:
    """Other values from the domains that fit the same buffers, with the same options."""
    picks = {key: index for key, (index, _) in example.options.items()}
    recipe = replace(example.recipe, picks=picks, special={}, given={}, equal=(), plain={}, literal=False)
    for attempt in range(ATTEMPTS):
        try:
            other = make(definition, replace(recipe, seed=mix(recipe.seed, "other", attempt)), example.name)
        except Rejected:
            continue
        pairs = [(example.values[name], other.values[name]) for name in names]
        fits = all((old.shape, old.dtype) == (np.shape(new), np.asarray(new).dtype) for old, new in pairs)
        return [np.asarray(new) for _, new in pairs] if fits and repr(other.static) == repr(example.static) else None
    return None
