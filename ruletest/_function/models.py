"""Models among a case's arguments, or as its function, and the leaves in them that are not parameters."""

from __future__ import annotations

import inspect
from functools import partial
from types import BuiltinFunctionType, FunctionType
from typing import Any

from .._backend import registry
from .._backend.guard import attempt
from .._backend.protocol import Backend
from .._graph import Graph
from .case import Case

MODULE_ROOT = "self"  # Paths into a module that is itself the function start with this.
HYPERPARAMETER = "a Python number in a model is a hyperparameter"
STATE = "a model's state is not trained"


def roots(case: Case) -> dict[str, Any]:
    """The arguments by name. A module that is the function is an argument too."""
    names = case.names or tuple(f"args[{i}]" for i in range(len(case.args)))
    by_name = {**dict(zip(names, case.args, strict=True)), **case.kwargs}
    return {**by_name, MODULE_ROOT: case.fn} if holds_module(case.fn) else by_name


def holds_module(fn: object) -> bool:
    """Whether the function is a module or a registered container, a method of one, or a `partial` over a module."""
    if isinstance(fn, partial) and (holds_module(fn.func) or any(map(_is_module, (*fn.args, *fn.keywords.values())))):
        return True
    owner = getattr(fn, "__self__", fn)
    # A container that raises when it is opened counts too, so that the walker names it in the report.
    return _is_module(owner) or any(attempt(partial(engine.branches, owner)) for engine in _engines(owner))


def hides_module(fn: Any) -> bool:
    """Whether the function is a transformation of a module, such as `jax.vmap(model)`, which closes over it."""
    return not holds_module(fn) and holds_module(inspect.unwrap(fn, stop=holds_module))


def _is_module(value: object) -> bool:
    owner = getattr(value, "__self__", value)
    return any(backend.buffers(owner) is not None for backend in _engines(owner))


def _engines(value: object) -> list[Backend]:
    """Those to ask about a value. A plain function loads no backend."""
    return [] if isinstance(value, FunctionType | BuiltinFunctionType | type) else registry.imported()


def in_models(graph: Graph, backend: Backend) -> set[int]:
    """The leaves of every module among the arguments, and of one that is the function."""
    modules = {i for i, node in enumerate(graph.nodes) if backend.buffers(node.source) is not None}
    outermost = (i for i in modules if graph.node_places[i][0] not in modules)
    own = graph.under(MODULE_ROOT) if holds_module(graph.value.get(MODULE_ROOT)) else ()
    return {leaf for i in outermost for leaf in graph.below(i)}.union(own)


def untrained(graph: Graph, backend: Backend) -> dict[int, str]:
    """The leaves that a model's framework would not differentiate, each with the reason."""
    numbers = {i for i, leaf in enumerate(graph.leaves) if registry.owner(leaf) is None}
    reasons = dict.fromkeys(sorted(numbers and numbers & in_models(graph, backend)), HYPERPARAMETER)
    for index, node in enumerate(graph.nodes):
        if backend.is_state(node.source):
            reasons |= dict.fromkeys(graph.below(index), STATE)
    return reasons
