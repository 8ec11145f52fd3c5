"""Cycles and aliases. A tangent has its primal's shape: a node that is reached twice has one tangent."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ruletest import array, spec, tangents
from ruletest.domains import build, graphs, same
from ruletest.formulas import XP, Args, Array

vector = array("3")


# An object whose field is itself, as argument and as result


class Loop:
    def __init__(self, value: Array) -> None:
        self.value = value
        self.next = self


@spec(node=build(Loop, value=vector))
def loop_product(xp: XP, node: Loop) -> Loop:
    """The product of a node's value and the sine of the next one's, which is its own."""
    return Loop(node.value * xp.sin(node.next.value))


@loop_product.save
def _(xp: XP, x: Args) -> Array:
    return xp.sin(x.node.value) + x.node.value * xp.cos(x.node.value)


@loop_product.jvp(chunked=True)
def _(saved: Array, dx: Args) -> Loop:
    return Loop(saved * dx.node.value)


@loop_product.vjp(chunked=True)
def _(saved: Array, dy: Loop) -> Loop:
    return Loop(saved * dy.value)


@loop_product.structure
def _(y: Loop) -> str | None:
    return None if y.next is y else "out.next is not out: the cycle is unrolled"


# A recursive dataclass


@dataclass(frozen=True)
class Tree:
    value: Array
    children: tuple[Tree, ...] = ()


@spec(tree=Tree(vector, (Tree(vector, (Tree(vector),)), Tree(vector))))
def tree_fold(xp: XP, tree: Tree) -> Array:
    """A leaf's value, or a node's value times the sum over its children."""
    return tree.value * _below(xp, tree)


def _below(xp: XP, tree: Tree) -> Array:
    return sum(child.value * _below(xp, child) for child in tree.children) if tree.children else 1


@tree_fold.jvp(chunked=True)
def _(xp: XP, x: Args, dx: Args) -> Array:
    def push(tree: Tree, tangent: Tree) -> Array:
        return tangent.value * _below(xp, tree) + tree.value * sum(map(push, tree.children, tangent.children))

    return push(x.tree, dx.tree)


@tree_fold.vjp(chunked=True)
def _(xp: XP, x: Args, dy: Array) -> Tree:
    def pull(tree: Tree, cotangent: Array) -> Tree:
        children = tuple(pull(child, cotangent * tree.value) for child in tree.children)
        return Tree(cotangent * _below(xp, tree), children)

    return pull(x.tree, dy)


# A doubly linked ring


class Bead:
    __slots__ = ("next", "previous", "value")
    value: Array
    next: Bead
    previous: Bead


def ring(values: list[Array]) -> Bead:
    made = [Bead() for _ in values]
    for index, (bead, value) in enumerate(zip(made, values, strict=True)):
        bead.value, bead.previous, bead.next = value, made[index - 1], made[(index + 1) % len(made)]
    return made[0]


def beads(first: Bead) -> list[Bead]:
    found = [first]
    while found[-1].next is not first:
        found.append(found[-1].next)
    return found


@spec(first=build(ring, values=[vector] * 3))
def ring_advection(xp: XP, first: Bead) -> Bead:
    """u (u_next - u_previous) at each bead."""
    return ring([u.value * (u.next.value - u.previous.value) for u in beads(first)])


@ring_advection.jvp(chunked=True)
def _(x: Args, dx: Args) -> Bead:
    return ring(
        [
            du.value * (u.next.value - u.previous.value) + u.value * (du.next.value - du.previous.value)
            for u, du in zip(beads(x.first), beads(dx.first), strict=True)
        ]
    )


@ring_advection.vjp(chunked=True)
def _(x: Args, dy: Bead) -> Bead:
    return ring(
        [
            w.value * (u.next.value - u.previous.value)
            + w.previous.value * u.previous.value
            - w.next.value * u.next.value
            for u, w in zip(beads(x.first), beads(dy), strict=True)
        ]
    )


@ring_advection.structure
def _(x: Args, y: Bead) -> str | None:
    bead = y
    for _ in beads(x.first):
        if bead.next.previous is not bead:
            return "out is not doubly linked"
        bead = bead.next
    return None if bead is y else "out does not close as the argument's ring does"


# A list and a dict that contain themselves


def own_list(value: Array) -> list[Any]:
    made = [value]
    made.append(made)
    return made


def own_dict(value: Array) -> dict[str, Any]:
    made = {"value": value}
    made["self"] = made
    return made


@spec(items=build(own_list, value=vector), table=build(own_dict, value=vector))
def self_containing_product(xp: XP, items: list[Any], table: dict[str, Any]) -> list[Any]:
    return own_list(items[1][1][0] * table["self"]["value"])


@self_containing_product.multilinear(chunked=True)
def _(x: Args, dy: list[Any]) -> dict[str, Any]:
    return {"items": own_list(dy[0] * x.table["value"]), "table": own_dict(dy[0] * x.items[0])}


@self_containing_product.structure
def _(y: list[Any]) -> str | None:
    return None if y[1] is y else "out[1] is not out: the cycle is unrolled"


# One array as two arguments. Each argument has its own cotangent, and the engine adds them.


@spec(a=vector, b=same("a"))
def aliased_product(xp: XP, a: Array, b: Array) -> Array:
    return a * xp.exp(b)


@aliased_product.jvp(chunked=True)
def _(xp: XP, x: Args, y: Array, dx: Args) -> Array:
    return dx.a * xp.exp(x.b) + y * dx.b


@aliased_product.vjp(chunked=True)
def _(xp: XP, x: Args, y: Array, dy: Array) -> dict[str, Array]:
    return {"a": dy * xp.exp(x.b), "b": dy * y}


# Sharing inside one argument. Accumulating into a zero tangent gives each piece of memory one cotangent.


@spec(views=build(lambda signal: (signal[:-1], signal[1:]), signal=array("4")))
def overlapping_product(xp: XP, views: tuple[Array, Array]) -> Array:
    """The products of a signal's neighbouring entries."""
    return views[0] * views[1]


@overlapping_product.jvp(chunked=True)
def _(x: Args, dx: Args) -> Array:
    return dx.views[0] * x.views[1] + x.views[0] * dx.views[1]


@overlapping_product.vjp
def _(x: Args, dy: Array) -> Any:
    return tangents.accumulate(tangents.zero(x.views), (dy * x.views[1], dy * x.views[0]))


@dataclass
class Autoencoder:
    encoder: Array
    decoder: Array


@spec(model=build(lambda w: Autoencoder(w, w), w=array("2 3")), v=vector)
def tied_autoencoder(xp: XP, model: Autoencoder, v: Array) -> Array:
    return xp.tanh(model.encoder @ v) @ model.decoder


@tied_autoencoder.save
def _(xp: XP, x: Args) -> dict[str, Array]:
    hidden = x.model.encoder @ x.v
    return {"code": xp.tanh(hidden), "slope": xp.cosh(hidden) ** -2}  # 1 - tanh^2 would cancel where it saturates


@tied_autoencoder.jvp
def _(x: Args, saved: Args, dx: Args) -> Array:
    dcode = saved.slope * (dx.model.encoder @ x.v + x.model.encoder @ dx.v)
    return dcode @ x.model.decoder + saved.code @ dx.model.decoder


@tied_autoencoder.vjp
def _(x: Args, saved: Args, dy: Array) -> dict[str, Any]:
    hidden = saved.slope * (x.model.decoder @ dy)
    uses = {"encoder": hidden[:, None] * x.v, "decoder": saved.code[:, None] * dy}
    return {"model": tangents.accumulate(tangents.zero(x.model), uses), "v": hidden @ x.model.encoder}


# Any graph


@spec(g=graphs(shapes=[(3,)], max_nodes=4), factor=array(""))
def graph_scale(xp: XP, g: Any, factor: Array) -> Any:
    return tangents.scale(g, factor)


@graph_scale.jvp
def _(x: Args, dx: Args) -> Any:
    return tangents.accumulate(tangents.scale(dx.g, x.factor), tangents.scale(x.g, dx.factor))


@graph_scale.vjp
def _(xp: XP, x: Args, dy: Any) -> dict[str, Any]:
    pairs = zip(tangents.leaves(x.g).values(), tangents.leaves(dy).values(), strict=True)
    return {"g": tangents.scale(dy, x.factor), "factor": sum(xp.sum(leaf * w) for leaf, w in pairs)}


@graph_scale.structure
def _(x: Args, y: Any) -> str | None:
    return tangents.compare(tangents.zero(x.g), tangents.zero(y), root="out")
