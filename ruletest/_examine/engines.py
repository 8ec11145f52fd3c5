"""Tells the engine from the arrays."""

from __future__ import annotations

import sys

import numpy as np

from .._backend import registry
from .._backend.guard import Raised, attempt
from .._backend.protocol import Backend
from .._function import Case
from .._function.models import roots
from .._graph import Graph, flatten, flatten_all
from .._graph.sparse import is_sparse
from .._support.errors import Untestable


def infer_backend(case: Case, has_formulas: bool) -> Backend:
    host = registry.load("numpy")
    # Formulas are for the arguments alone, so a model that is the function has no say in their engine.
    graph = flatten_all({name: x for name, x in roots(case).items() if x is not case.fn or not has_formulas})
    owners = _engines(graph, host)
    if len(owners) > 1:
        raise Untestable(_mixed({backend.name: graph.path(i) for backend, i in owners.items()}))
    if not owners:
        return host if has_formulas else _of_result(case, graph, host)
    [(backend, first)] = owners.items()
    if case.wrt is not None:
        return backend
    # A foreign argument would be left out without a word, or be given entries that SciPy cannot compute with.
    for name, value in zip(case.names, case.args, strict=True):
        foreign = is_sparse(value) or (isinstance(value, np.ndarray) and not backend.tracks_scalars)
        if foreign and value.dtype.kind in "fc":
            raise Untestable(_mixed({backend.name: graph.path(first), host.name: name}) + ", or choose with wrt=")
    return backend


def _engines(graph: Graph, host: Backend) -> dict[Backend, int]:
    """Each engine but NumPy, with one of its leaves."""
    owners = {registry.owner(leaf): i for i, leaf in reversed(list(enumerate(graph.leaves)))}
    return {backend: i for backend, i in owners.items() if backend is not None and backend is not host}


def _mixed(paths: dict[str, str]) -> str:
    kinds = ", ".join(f"{path} is a {engine} array" for engine, path in paths.items())
    return f"The arguments mix engines: {kinds}. Convert them to one"


def _of_result(case: Case, graph: Graph, host: Backend) -> Backend:
    """JAX functions take NumPy arrays and Python floats, so only the result shows whose function it is."""
    if not any(name in sys.modules for name in registry.backend_names()[1:]):
        return host
    rewind = host.checkpoint()
    values = graph.rebuild([leaf.copy() for leaf in graph.leaves])
    with np.errstate(all="ignore"):
        result = attempt(lambda: case.fn(*(values[name] for name in case.names), **{n: values[n] for n in case.kwargs}))
    rewind()
    if isinstance(result, Raised):  # The checks will meet the exception again, and report it.
        return host
    return next((engine for engine in _engines(flatten(result), host) if engine.tracks_scalars), host)
