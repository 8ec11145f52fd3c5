"""Copies. Their derivative is the identity whatever they copy, so what tells them apart is structure."""

import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ruletest import Spec, array, spec, tangents
from ruletest.domains import build, graphs
from ruletest.formulas import XP, Args, Array, Chunk

vector = array("3")


@dataclass
class Layer:
    weight: Array
    history: list[Array] = field(default_factory=list)
    name: str = "layer"


def members(value: Any) -> dict[str, Any]:
    """By the step that each adds to a path; none for an array."""
    if isinstance(value, list):
        return {f"[{index}]": member for index, member in enumerate(value)}
    if isinstance(value, dict):
        return {f"[{key!r}]": member for key, member in value.items()}
    return {f".{name}": member for name, member in vars(value).items()} if isinstance(value, Layer) else {}


def shallow_copy(xp: XP, value: Any) -> Any:
    return copy.copy(value) if members(value) else tangents.copy(value)


def is_shallow_copy(x: Args, y: Any) -> str | None:
    if y is x.value:
        return "out is the argument value itself, not a copy"
    for step, member in members(x.value).items():
        if members(y).get(step) is not member:
            return f"out{step} is not value{step}: a shallow copy has the same members"
    return tangents.compare(x.value, y, root="out")


def copying(name: str, domain: Any) -> Spec:
    made = spec(name=name, value=domain)(shallow_copy)
    made.jvp(chunked=True)(lambda dx: dx.value)
    made.vjp(chunked=True)(lambda dy: {"value": dy})
    made.structure(is_shallow_copy)
    return made


copy_array = copying("copy_array", vector)
copy_list = copying("copy_list", [vector, [vector], 2])
copy_dict = copying("copy_dict", {"w": vector, 7: {"b": vector}, "unused": None})
copy_dataclass = copying("copy_dataclass", Layer(vector, [vector]))


class Buffer:
    """Storage with room to grow, of which `length` entries are in use."""

    __slots__ = ("length", "storage")

    def __init__(self, storage: Array, length: int) -> None:
        self.storage, self.length = storage, length


@spec(buffer=build(Buffer, storage=array("4"), length=3))
def copy_buffer(xp: XP, buffer: Buffer) -> Array:
    """The copy is a plain array, so the cotangent changes its type on the way back."""
    return tangents.copy(buffer.storage[: buffer.length])


@copy_buffer.jvp(chunked=True)
def _(x: Args, dx: Args) -> Array:
    return dx.buffer.storage[..., : x.buffer.length]


@copy_buffer.vjp(chunked=True)
def _(xp: XP, x: Args, dy: Array, chunk: Chunk) -> dict[str, Any]:
    spare = x.buffer.storage.shape[0] - x.buffer.length
    return {"buffer": {"storage": xp.pad(dy, [*[(0, 0)] * len(chunk), (0, spare)])}}


@copy_buffer.structure
def _(x: Args, y: Array) -> str | None:
    return None if type(y) is type(x.buffer.storage) else f"out is a {type(y).__name__}, not a plain array"


def knot(w: Array, b: Array) -> Layer:
    """A layer that holds one array twice, and itself."""
    layer = Layer(w, [w, b])
    layer.history.append(layer)
    return layer


@spec(value=graphs(shapes=[(3,)], max_nodes=4))
def deep_copy(xp: XP, value: Any) -> Any:
    return tangents.copy(value)


deep_copy.jvp(chunked=True)(lambda dx: dx.value)
deep_copy.vjp(chunked=True)(lambda dy: {"value": dy})
deep_copy.example("knot", value=knot(np.array([1.0, -2.0, 0.5]), np.array([0.3, 4.0, -1.5])))


@deep_copy.structure
def is_deep_copy(x: Args, y: Any) -> str | None:
    if y is x.value:
        return "out is the argument value itself, not a copy"
    originals = {id(leaf): path for path, leaf in tangents.leaves(x.value, "value").items()}
    for path, leaf in tangents.leaves(y, "out").items():
        if id(leaf) in originals:
            return f"{path} is {originals[id(leaf)]}, not a copy of it"
    return tangents.compare(x.value, y, root="out")


@spec(pair=(vector, vector))
def tuple_identity(xp: XP, pair: tuple[Array, Array]) -> tuple[Array, Array]:
    return pair


tuple_identity.linear(chunked=True)(lambda dy: {"pair": dy})


@spec(a=vector, b=vector)
def through_copies(xp: XP, a: Array, b: Array) -> Array:
    """Nonlinear on both sides of the copies, so that a second derivative has to pass through their rules."""
    first, second = tuple_identity(xp, (a * b, xp.sin(a)))
    table = copy_dict(xp, {"w": first, 7: {"b": copy_array(xp, second)}, "unused": None})
    return table["w"] * xp.cos(table[7]["b"])
