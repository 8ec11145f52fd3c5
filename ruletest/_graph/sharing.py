"""Finds where a graph shares, and makes a twin that does not."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from copy import copy

from .graph import Graph, Place


def second_routes(graph: Graph) -> Iterator[tuple[Place, int]]:
    """Each place that refers to a leaf or container that was reached before, with that reference."""
    for index, node in enumerate(graph.nodes):
        for position, child in node.links.items():
            if (index, position) != (graph.leaf_places[~child] if child < 0 else graph.node_places[child]):
                yield (index, position), child


def shared(graph: Graph, leaves: Collection[int]) -> dict[int, str]:
    """By reference, a phrase such as "p.next is p" for some of what is shared on the way to the given leaves."""
    routes = list(second_routes(graph))
    above = graph.above_leaves(leaves) | {~index for index in leaves} if routes else set()
    first: dict[bool, tuple[Place, int]] = {}
    for place, child in routes:
        if child in above and not isinstance(graph.at(child), tuple):
            first.setdefault(child < 0, (place, child))
    return {child: f"{graph.path_to(place)} is {graph.path_of(child)}" for place, child in first.values()}


def branches(graph: Graph) -> list[int]:
    """For each leaf, the position of the top node's child through which it was first reached."""
    of_nodes = [0]
    for parent, position in graph.node_places[1:]:
        of_nodes.append(of_nodes[parent] if parent else position)
    return [of_nodes[parent] if parent > 0 else position for parent, position in graph.leaf_places]


def untied(graph: Graph, leaves: Collection[int]) -> tuple[Graph, dict[int, int]]:
    """A twin with a further leaf at each second route to one of the given leaves; and which leaf each repeats."""
    routes = [(place, ~child) for place, child in second_routes(graph) if ~child in leaves]
    if not routes:
        return graph, {}
    nodes = [copy(node) for node in graph.nodes]
    twin = Graph(graph.root, nodes, [*graph.leaves], graph.node_places, [*graph.leaf_places], graph.top, graph.finished)
    for node in nodes:
        node.links = dict(node.links)
    repeats = {}
    for place, leaf in routes:
        repeats[len(twin.leaves)] = leaf
        nodes[place[0]].links[place[1]] = ~len(twin.leaves)
        twin.leaves.append(graph.leaves[leaf])
        twin.leaf_places.append(place)
    return twin, repeats
