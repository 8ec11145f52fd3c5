"""The paths of the submodules that are running, as the arguments of one call name them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from types import FrameType
from typing import Any

from .._backend.suspects import Running
from .._graph import Graph, flatten, flatten_all

Known = dict[int, tuple[object, Callable[[], str]]]  # Under its id, each object has a way to its path.


class ModulePaths:
    def __init__(self, roots: Mapping[str, Any]) -> None:
        self._roots = roots

    @cached_property
    def _known(self) -> Known:
        return _containers(flatten_all(self._roots))

    def __call__(self, running: Running) -> list[str]:
        """The function may close over a module. A transformation has no path, and runs a copy of what it wraps."""
        paths: list[str] = []
        wrapped: dict[type, str] = {}
        for module, caller in running:
            kind = type(module)
            if kind.__name__.startswith("_") and kind.__name__.endswith("Wrapper"):
                members = [node.source for node in flatten(module).nodes[:0:-1] if callable(node.source)]
                wrapped |= {type(member): path for member in members if (path := self._of_original(member))}
                paths.append("")
                continue
            if id(module) not in self._known:
                name = wrapped.get(kind) or self._of_stranger(module, caller, [path for path in paths if path][-1:])
                self._known.update(
                    {id(module): (module, partial(str, name))} | _containers(flatten(module, name)) | self._known
                )
            paths.append(self._known[id(module)][1]())
            wrapped = {}
        return paths

    def _of_stranger(self, module: object, caller: FrameType | None, outer: list[str]) -> str:
        """Inside another module it may be a slice of that one's stacked layers. Otherwise it goes by its variable."""
        alike = [path() for each, path in self._known.values() if outer and type(each) is type(module)]
        if len(members := [path for path in alike if path.startswith(f"{outer[0]}.")]) == 1:
            return members[0]
        return ".".join([*outer, _variable(module, caller) or type(module).__name__])

    def _of_original(self, copy: object) -> str:
        """The path of the known container that has the same class and the very same arrays."""
        arrays = list(map(id, flatten(copy).leaves))
        alike = ((each, path) for each, path in self._known.values() if type(each) is type(copy) and arrays)
        return next((path() for each, path in alike if list(map(id, flatten(each).leaves)) == arrays), "")


def _containers(graph: Graph) -> Known:
    return {id(node.source): (node.source, partial(graph.path_of, i)) for i, node in enumerate(graph.nodes)}


def _variable(value: object, frame: FrameType | None) -> str:
    variables = {**frame.f_globals, **frame.f_locals} if frame else {}
    return next((name for name, held in reversed(variables.items()) if held is value), "")
