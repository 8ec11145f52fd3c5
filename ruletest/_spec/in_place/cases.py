"""From an example of an in-place spec to the `Case` that the checks examine."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..._backend.guard import Raised, attempt
from ..._backend.protocol import Array, Backend, FlatRule
from ..._function import Case
from ..._inplace.checks import checks_of
from ..._inplace.harness import Harness
from ..._inplace.rule import Rule
from ..._inplace.view import View
from ..._support.errors import Unsupported
from ..cases import ByName, with_formulas
from ..definition import Definition
from ..domains.base import Rejected
from ..examples import Example, make
from ..schedule import ATTEMPTS, mix
from .routine import bound


def harness_at(
    definition: Definition, rule: Rule, backend: Backend, example: Example, arrays: Mapping[str, Array]
) -> Harness:
    """`arrays` are the example's arguments on the engine, by name."""
    view = _view(rule, backend, list(arrays), example)
    args = tuple(array for name, array in arrays.items() if name in view.names)
    return Harness(view, args, definition.gauge, lambda: _other_data(definition, example, view.names))


def in_place_case(definition: Definition, rule: Rule, base: Case, example: Example) -> Case:
    harness = harness_at(definition, rule, base.backend, example, dict(zip(base.names, base.args, strict=True)))
    view, args = harness.view, harness.args
    binding = (definition.native or {}).get(base.backend.name) if base.label.subject == "native" else None
    if binding:
        native, storage = binding.bind(base.backend), base.backend.storage()
        subject = replace(view, rule=bound(rule, binding.target, native, storage, lambda: _has_fresh(view, args)))
    else:
        subject = (
            view if base.label.subject == "rule" else replace(view, rule=replace(rule, formulas={}, restores=False))
        )
    harness = replace(harness, view=subject)
    case = replace(
        base,
        args=args,
        names=view.names,
        wrt=tuple(path for path in base.wrt or () if path in view.names),
        spaces={path: space for path, space in (base.spaces or {}).items() if path in view.names},
        own_checks=checks_of(harness),
        on_host=True,
    )
    if harness.has_formulas:
        # `mutation` and `accumulate` show exactly that nothing depends on an output's old contents.
        read = tuple(path for path in case.wrt or () if path not in view.overwritten)
        case = replace(
            case,
            wrt=read or case.wrt,
            fn=harness.gauged(lambda arguments: subject.installed(arguments, definition.wrap)),
            formula=harness.gauged(view.plain),
        )
        if not binding:
            return with_formulas(case, definition, rule.offers)
        options = replace(case.options, require=case.options.require | {"reverse"})
        no_chunks = {"reverse": "a routine takes one cotangent at a time, so a loop would be compared with itself"}
        return replace(case, options=options, no_chunks=no_chunks)
    if binding:
        return replace(case, fn=harness.gauged(subject.plain), formula=harness.gauged(view.plain))
    return replace(case, fn=harness.gauged(_if_followed(view, case)))


def _view(rule: Rule, backend: Backend, names: Sequence[str], example: Example) -> View:
    """Arguments that are one array in the example get one buffer, on every engine."""
    owners: dict[int, str] = {}
    for name in dict.fromkeys([*names, *rule.written]):
        value = example.values[name]
        if not isinstance(value, np.ndarray | np.generic):
            raise rule.place.mistake(
                f"the argument {name} of {rule.name} is a {type(value).__name__}",
                "An in-place spec writes only to arrays, and takes each array as an argument of its own.",
            )
        owners.setdefault(id(value), name)
    shared = {name: owners[id(example.values[name])] for name in names if name not in owners.values()}
    return View(rule, backend, tuple(owners.values()), example.static, shared)


def _has_fresh(view: View, args: Sequence[Array]) -> bool:
    """Without `returns=`, only a call shows whether there are any results."""
    if view.rule.returns is not None:
        return None in view.rule.returns
    call = attempt(lambda: view.start(args))
    return not isinstance(call, Raised) and bool(call.fresh)


def _if_followed(view: View, case: Case) -> ByName:
    """The plain primal. An engine may refuse its writes, and that is no fault: it is why the spec has formulas."""
    backend = view.backend
    if not backend.mutable:
        return view.plain

    def differentiate() -> None:
        outputs, pullback = backend.vjp(view.program.run, [backend.storage().read(arg) for arg in case.args])
        pullback([backend.xp.ones_like(y) if backend.tracks(y) else None for y in outputs])

    rewind = backend.checkpoint()
    raised = attempt(differentiate)
    rewind()
    if not isinstance(raised, Raised):
        return view.plain
    reason = f"{backend.name} cannot follow the primal's own writes: {raised}"

    def refuse(*args: object) -> list[Array | None]:
        raise Unsupported(reason)

    return lambda arguments: view.installed(arguments, lambda rule: FlatRule(rule.name, rule.primal, refuse, refuse))


def _other_data(definition: Definition, example: Example, names: tuple[str, ...]) -> list[Any] | None:
    """Other values from the domains that fit the same buffers, with the same options."""
    picks = {key: index for key, (index, _) in example.options.items()}
    recipe = replace(example.recipe, picks=picks, special={}, given={}, equal=(), plain={}, literal=False)
    for turn in range(ATTEMPTS):
        try:
            other = make(definition, replace(recipe, seed=mix(recipe.seed, "other", turn)), example.name)
        except Rejected:
            continue
        pairs = [(example.values[name], other.values[name]) for name in names]
        fits = all((old.shape, old.dtype) == (np.shape(new), np.asarray(new).dtype) for old, new in pairs)
        return [np.asarray(new) for _, new in pairs] if fits and repr(other.static) == repr(example.static) else None
    return None
