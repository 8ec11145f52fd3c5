"""The paths of the submodules that are running, as the arguments of one call name them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from types import FrameType
from typing import Any

from .._graph import Graph, flatten, flatten_all
from .._suspects import Running

Known = dict[int, tuple[object, Callable[[], str]]]  # Under its id, each object has a way to its path.


class ModulePaths:
    def __init__(self, roots: Mapping[str, Any]) -> None:
        self._roots = roots

    @cached_property
    def _known(self) -> Known:
        return _containers(flatten_all(self._roots))

    def __call__(self, running: Running) -> list[str]:
        """The function may also close over a module, or a transformation may wrap one and then run a copy of it."""
        paths: list[str] = []
        wrapped: dict[type, Callable[[], str]] = {}
        for module, caller in running:
            if id(module) not in self._known:
                name = ".".join([*paths[-1:], _variable(module, caller) or type(module).__name__])
                members = _containers(flatten(module, wrapped[type(module)]() if type(module) in wrapped else name))
                known = [self._known[key] for key in members if key in self._known]
                wrapped = {type(member): path for member, path in reversed(known)}
                self._known.update(members | self._known)
                self._known.setdefault(id(module), (module, partial(str, name)))
            paths.append(self._known[id(module)][1]())
        return paths


def _containers(graph: Graph) -> Known:
    return {id(node.source): (node.source, partial(graph.path_of, i)) for i, node in enumerate(graph.nodes)}


def _variable(value: object, frame: FrameType | None) -> str:
    variables = {**frame.f_globals, **frame.f_locals} if frame else {}
    return next((name for name, held in reversed(variables.items()) if held is value), "")
