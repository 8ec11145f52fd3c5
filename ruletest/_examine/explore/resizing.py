"""Arrays of another shape that are like a given one: the same range of values, and the same evident structure."""

from __future__ import annotations

from collections.abc import Set

import numpy as np

from ..._numerics.formats import Host, epsilon, largest, rounded, wide_copy

BY_CHANCE = 5  # Fewer entries than this are too often in order by chance.
STRUCTURE_ROUNDINGS = 4  # A symmetry or a sum of one that was computed may be off by this many roundings.


def _rounding(x: Host) -> float:
    """How far a structure may be off: a few roundings in the narrowest dtype that the entries can have come from."""
    narrow = (dtype for dtype in ("bfloat16", "float16") if (rounded(wide_copy(x), dtype) == x).all())
    return STRUCTURE_ROUNDINGS * epsilon(next(narrow, "float32"))


def is_square(x: Host) -> bool:
    return x.ndim > 1 and x.shape[-1] == x.shape[-2] > 1


def is_hermitian(x: Host) -> bool:
    return is_square(x) and largest(np.asarray(x - x.conj().mT)) <= _rounding(x) * largest(x)


def is_constant(x: Host) -> bool:
    return bool((x == x.flat[0]).all())


def is_mask(x: Host) -> bool:
    """Whether it has just two values, of which one is zero."""
    levels = np.unique(x)
    return x.dtype.kind == "b" or (len(levels) == 2 and x.size > 2 and not levels.all())


def is_sorted(x: Host) -> bool:
    return x.ndim > 0 and x.size >= BY_CHANCE and x.dtype.kind in "fiu" and bool((x[..., 1:] >= x[..., :-1]).all())


def sums_to_one(x: Host) -> bool:
    """Whether each row is a probability distribution."""
    if x.dtype.kind != "f" or x.ndim == 0 or x.shape[-1] < 2:
        return False
    return bool((x >= 0).all() and (np.abs(x.sum(-1) - 1) <= _rounding(x)).all())


def normalised(x: Host) -> Host:
    """Rows that sum to one. A row of zeros becomes uniform."""
    x = x + ~x.any(-1, keepdims=True)
    return np.asarray(x / x.sum(-1, keepdims=True))


def resized(x: Host, shape: tuple[int, ...], rng: np.random.Generator) -> Host:
    """A corner of the array if that is large enough, and otherwise new entries."""
    if shape == x.shape:
        return x
    if all(new <= old for new, old in zip(shape, x.shape, strict=True)):
        array = x[tuple(map(slice, shape))].copy()
    else:
        array = _resampled(x, shape, rng)
        if is_square(x) and is_square(array) and x.dtype.kind in "fcb" and not is_constant(x):
            array = _as_matrix(x, array, rng)
        elif is_sorted(x):
            array = np.sort(array)
    return normalised(array) if sums_to_one(x) else array


def resized_integers(x: Host, shape: tuple[int, ...], rng: np.random.Generator, moves: Set[tuple[int, int]]) -> Host:
    """Integers may be positions along any axis that is long enough, or lengths of it, so they stay within them all.

    `moves` has each axis's old and new length. An engine may clamp an index that is out of range and not refuse it.
    """
    is_permutation = shape != x.shape and x.shape[-1] > 2 and (np.sort(x) == np.arange(x.shape[-1])).all()
    if is_permutation and {new for old, new in moves if old == x.shape[-1]} == {shape[-1]}:
        counting = np.broadcast_to(np.arange(shape[-1], dtype=x.dtype), shape)
        return counting.copy() if (x == np.sort(x)).all() else rng.permuted(counting, axis=-1)
    top = int(x.max())
    limit = min([top, *(new - (top < old) for old, new in moves if top <= old and new < old)])
    return np.asarray(np.minimum(resized(x, shape, rng), limit))


def every_third(x: Host, value: Host | float) -> Host:
    """The first entry has the value, and so has every third one after it."""
    return np.where(np.arange(x.size).reshape(x.shape) % 3 == 0, value, x)


def reaching(old: int, new: int, x: Host, rng: np.random.Generator) -> Host:
    """Indices into an axis that has grown, with some moved to its far end. Distinct ones stay distinct."""
    return every_third(x, np.where(x < 0, x, new - 1 - (x - x.flat[0]) % old))


def _resampled(x: Host, shape: tuple[int, ...], rng: np.random.Generator) -> Host:
    """Each entry lies between two of the given ones, unless those are discrete."""
    first, second = rng.choice(x.reshape(-1), (2, *shape))
    if x.dtype.kind not in "fc" or is_mask(x):
        return np.asarray(first)
    # A value stays on its side of zero, and what is zero or infinite stays so.
    free = np.isfinite(first) & np.isfinite(second) & ((first * second.conj()).real > 0)
    return np.asarray(np.where(free, first + (second - first) * rng.uniform(0, 1 / 2, shape), first))


def _as_matrix(x: Host, drawn: Host, rng: np.random.Generator) -> Host:
    """Give the drawn matrices the triangle, symmetry, definiteness and dominant diagonal that `x` has."""
    off, eye = ~np.eye(x.shape[-1], dtype=bool), np.eye(drawn.shape[-1], dtype=bool)
    below = np.tri(x.shape[-1], k=-1, dtype=bool)
    lower, upper = (_resampled(x[..., part], drawn.shape, rng) for part in (below, below.T))
    diagonal = _resampled(x[..., ~off], drawn.shape, rng)
    matrix = np.where(eye, diagonal, np.where(np.tri(len(eye), dtype=bool), lower, upper))
    if x.dtype.kind == "b" or is_mask(x) or not np.isfinite(x).all():
        return np.where(np.tri(len(eye), dtype=bool), matrix, matrix.mT) if (x == x.mT).all() else matrix
    if hermitian := is_hermitian(x):
        matrix = np.tril(matrix) + np.tril(matrix, -1).conj().mT
    definite = (np.linalg.eigvalsh(x + x.conj().mT) > 0).all()
    triangular = not (x[..., below].any() and x[..., below.T].any())
    if definite or (triangular and not hermitian):
        # A small enough norm beside the diagonal keeps the matrix definite, and as well conditioned as its diagonal.
        rest = np.where(eye, 0, matrix)
        share = np.abs(diagonal).min() / (2 * np.linalg.norm(rest, 2, axis=(-2, -1)).max() or 1.0)
        matrix = np.where(eye, matrix, min(share, 1.0) * rest)
    return np.asarray(matrix)
