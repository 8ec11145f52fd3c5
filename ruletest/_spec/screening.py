"""Decides, before any check, whether an example can test anything."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from .._backend.guard import Raised, attempt, guarded
from .._function.case import Case
from .._graph import flatten, flatten_all
from .._graph.memory import copy_leaves
from .._numerics.formats import same_bits
from .._rules.adapter import is_floating
from .._support.errors import SpecError
from .._support.places import raised_at
from .cases import base_case
from .definition import Definition
from .domains.base import Rejected
from .domains.shapes import Layout
from .examples import Example, make


def _run(fn: Callable[..., Any], case: Case) -> Any:
    """Call on copies, in case the function writes."""
    graph, backend = flatten_all(dict(zip(case.names, case.args, strict=True))), case.backend
    copies = copy_leaves(graph.leaves)
    restore = backend.checkpoint()
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return fn(*graph.rebuild(copies).values())
    finally:
        restore()


def _value(fn: Callable[..., Any], case: Case) -> list[Any] | Raised:
    backend = case.backend

    def value() -> list[Any]:
        leaves = flatten(_run(fn, case)).leaves
        return [backend.to_host(leaf) for leaf in leaves if backend.owns(leaf) and is_floating(backend, leaf)]

    return attempt(value)


def reads_garbage(case: Case, clean: Case) -> str | None:
    """Why nothing is owed where an argument holds garbage, if so. `clean` is the same example without the garbage."""
    if case.label.subject == "rule":
        return "the formulas are stated only for members of the domain"
    with_garbage, value = _value(case.fn, case), _value(clean.fn, clean)
    if isinstance(with_garbage, Raised) or isinstance(value, Raised) or not all(map(same_bits, with_garbage, value)):
        return "the function reads the whole argument"
    return None


def objection(fn: Callable[..., Any], case: Case) -> str | None:
    """Why the function's value at a special point leaves nothing to differentiate, if so."""
    if isinstance(hosts := _value(fn, case), Raised):
        return f"the function is not defined at this point ({type(hosts.error).__name__})"
    if not all(np.isfinite(host).all() for host in hosts):
        return "the function is not finite at this point"
    return None


def crashes(case: Case) -> bool:
    """Whether the function raises without refusing the input in so many words."""
    raised = _value(case.fn, case)
    return isinstance(raised, Raised) and not (raised.is_deliberate or raised.declined)


def blame_dimensions(definition: Definition, example: Example, base: Case) -> None:
    """Raise a `SpecError` if the primal fails on this example but works once all the dimensions are equal."""
    if not isinstance(raised := attempt(lambda: _run(base.fn, base)), Raised):
        return
    layout = example.recipe.layout
    size = max(layout.sizes.values(), default=1)
    uniform = Layout(dict.fromkeys(layout.sizes, size), (size,) * len(layout.batch))
    try:
        twin = make(definition, replace(example.recipe, layout=uniform, given={}), example.name)
        other = base_case(definition, base.backend, base.label.subject, twin, base.options)
        with guarded():
            _run(other.fn, other)
    except (Raised, Rejected, SpecError):
        return
    graph = example.graph
    shapes = ", ".join(f"{graph.path(index)} {np.shape(leaf)}" for index, leaf in enumerate(graph.leaves[:8]))
    if example.recipe.literal:
        problem, remedy = f"{definition.name} fails on its example {example.name!r}", "Give values that it accepts."
    else:
        problem = f"inconsistent dimensions: {definition.name} works only if they are equal, and fails"
        remedy = 'Give axes that must agree the same name, or state a condition such as sizes="m >= n".'
    raise raised_at(raised.error, definition.place).mistake(f"{problem} with shapes {shapes}: {raised}", remedy)
