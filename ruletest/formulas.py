"""Short names for annotating specs, and the few helpers that hand-written rules keep needing."""

from __future__ import annotations

from typing import Any, TypeAlias, overload

from ._support.calling import Args

__all__ = [
    "XP",
    "Args",
    "Array",
    "Axes",
    "Chunk",
    "adjoint",
    "align",
    "from_end",
    "hermitian",
    "is_complex",
    "real_if",
    "unbroadcast",
    "unreduce",
]

XP: TypeAlias = Any  # This is the array namespace.
Array: TypeAlias = Any  # An array belongs to whichever engine runs the spec.
Axes: TypeAlias = int | tuple[int, ...] | None
Chunk: TypeAlias = tuple[int, ...]  # The shape of the chunk axis is () or (k,).


def is_complex(xp: XP, a: Array) -> bool:
    return bool(xp.isdtype(a.dtype, "complex floating"))


def real_if(xp: XP, a: Array, like: Array) -> Array:
    """The real part of `a` if `like` is real, since a real array moves only along the real axis; otherwise `a`."""
    return xp.real(a) if is_complex(xp, a) and not is_complex(xp, like) else a


def adjoint(xp: XP, a: Array) -> Array:
    """The conjugate transpose of each matrix."""
    return xp.conj(a.mT) if is_complex(xp, a) else a.mT


def hermitian(xp: XP, a: Array) -> Array:
    """The symmetric or Hermitian part of each matrix."""
    return (a + adjoint(xp, a)) / 2


def align(xp: XP, tangent: Array, ndim: int, chunk: Chunk) -> Array:
    """A tangent with `ndim` axes after its chunk axis, so that broadcasting leaves that axis in front."""
    missing = ndim + len(chunk) - tangent.ndim
    if not chunk or missing <= 0:
        return tangent
    return xp.reshape(tangent, (*chunk, *(1,) * missing, *tangent.shape[len(chunk) :]))


def unbroadcast(xp: XP, cotangent: Array, like: Array, chunk: Chunk = ()) -> Array:
    """The adjoint of broadcasting `like`: sums over the axes that it lacks or stretched; real if `like` is."""
    shape = (*chunk, *like.shape)
    cotangent = real_if(xp, cotangent, like)
    if added := tuple(range(len(chunk), len(chunk) + cotangent.ndim - len(shape))):
        cotangent = xp.sum(cotangent, axis=added)
    stretched = tuple(
        axis for axis in range(-min(like.ndim, cotangent.ndim), 0) if shape[axis] == 1 != cotangent.shape[axis]
    )
    return xp.sum(cotangent, axis=stretched, keepdims=True) if stretched else cotangent


@overload
def from_end(axis: int, ndim: int) -> int: ...
@overload
def from_end(axis: tuple[int, ...] | None, ndim: int) -> tuple[int, ...]: ...
def from_end(axis: Axes, ndim: int) -> int | tuple[int, ...]:
    """Axes as negative numbers, which mean the same with a chunk axis in front. `None` is all of them."""
    if isinstance(axis, int):
        return axis % ndim - ndim
    return tuple(each % ndim - ndim for each in (range(ndim) if axis is None else axis))


def unreduce(xp: XP, reduced: Array, like: Array, axis: Axes, chunk: Chunk = ()) -> Array:
    """The result of a reduction of `like`, or its cotangent, with the reduced axes in place at length 1."""
    axes = from_end((axis,) if isinstance(axis, int) else axis, like.ndim)
    kept = (1 if index - like.ndim in axes else size for index, size in enumerate(like.shape))
    return xp.reshape(reduced, (*chunk, *kept))
