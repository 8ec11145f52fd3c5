"""Short printing of value graphs, safe for cycles and long chains."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from .._backend import registry
from .._backend.guard import Raised, attempt
from . import nodes
from .graph import Graph
from .walk import flatten

# These limits keep a value to a few lines of a message. The depth also bounds the recursion here.
DEPTH = 8
CHILDREN = 12  # This limit holds for each container.
VALUES = 80  # This limit holds for the whole value.
ENTRIES = 36  # This limit holds for each array.
STATIC_LENGTH = 60


def show(value: Any) -> str:
    """The value on one line. What was printed before appears as its path: `Node(next=<x>)`."""
    return show_graph(flatten(value))


def show_graph(graph: Graph) -> str:
    return _Printer(graph).text(graph.value, graph.top, graph.root, 0)


class _Printer:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.printed: dict[int, str] = {}
        self.room = VALUES

    def text(self, value: Any, reference: int | None, path: str, depth: int) -> str:
        self.room -= 1
        if reference is None:
            return _static(value)
        if reference in self.printed:
            return f"<{self.printed[reference]}>"
        if reference < 0:
            self.printed[reference] = path
            return _array(value)
        node = self.graph.nodes[reference]
        if isinstance(node, nodes.State):
            return _static(value)
        self.printed[reference] = path
        members = self.members(node)
        parts: list[str] = []
        for holder, position in members:
            if depth >= DEPTH or self.room <= 0 or len(parts) == CHILDREN:
                parts.append("...")
                break
            label = holder.label(position)
            child = self.text(holder.children[position], holder.links.get(position), path + label, depth + 1)
            parts.append(_prefix(holder, position) + child)
        return _enclose(node, parts)

    def members(self, node: nodes.Node) -> list[tuple[nodes.Node, int]]:
        """The children worth printing. Of a module, those are its parameters, buffers and submodules."""
        if isinstance(node, nodes.Object):
            tables = [self.graph.nodes[child] for position, child in node.links.items() if node.holds_members(position)]
            if tables:
                return [(table, position) for table in tables for position in table.links]
        return [(node, position) for position in range(min(len(node.children), CHILDREN + 1))]


def _prefix(node: nodes.Node, position: int) -> str:
    label = node.label(position)
    if isinstance(node, nodes.Roots):
        return f"{label} = "
    if label.startswith("."):
        return f"{label[1:]}="
    return f"{_static(node.key(position))}: " if isinstance(node, nodes.Dict | nodes.DictObject) else ""


def _enclose(node: nodes.Node, parts: list[str]) -> str:
    inside, kind = ", ".join(parts), type(node.source)
    if isinstance(node, nodes.Roots):
        return inside
    if kind is tuple:
        return f"({inside},)" if len(node.children) == 1 else f"({inside})"
    if kind is list:
        return f"[{inside}]"
    if kind is dict:
        return f"{{{inside}}}"
    return f"{kind.__name__}({inside})"


def _static(value: Any) -> str:
    name = attempt(lambda: getattr(value, "__name__", None) if callable(value) else None)
    text = name if isinstance(name, str) else attempt(lambda: repr(value))
    if isinstance(text, Raised):  # The repr of an opaque object may recurse or raise.
        text = f"<{type(value).__name__}>"
    # Addresses are removed because they differ from run to run.
    text = re.sub(r" at 0x[0-9a-fA-F]+", "", " ".join(text.splitlines()))
    return text if len(text) <= STATIC_LENGTH else text[:STATIC_LENGTH] + "..."


def _array(array: Any) -> str:
    backend = registry.owner(array)
    host = attempt(lambda: np.asarray(array if backend is None else backend.to_host(array)))
    if isinstance(host, Raised):  # A tracer has no values to print.
        return f"<array of shape {tuple(array.shape)}>"
    if host.size > ENTRIES:
        first = ", ".join(map(_number, host.flat[:3]))
        return f"<{'x'.join(map(str, host.shape))} array: {first}, ...>"
    if host.size == 0 and host.ndim > 1:
        return f"<{'x'.join(map(str, host.shape))} array>"
    return _entries(host)


def _entries(host: Any) -> str:
    return (
        f"[{', '.join(map(_entries, host))}]" if np.ndim(host) else _number(host[()] if hasattr(host, "ndim") else host)
    )


def _number(entry: Any) -> str:
    return str(entry).strip("()")  # NumPy prints the fewest digits that identify the number in its dtype.
