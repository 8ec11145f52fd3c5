"""Small operations on stacks of matrices that the linear algebra specs share."""

import numpy as np

from ruletest.formulas import XP, Array

COINCIDENT = 1e-8  # relative to the largest: spectral values that are closer were equal before rounding


def identity(xp: XP, like: Array) -> Array:
    """The identity that multiplies `like` from the right."""
    return xp.eye(like.shape[-1], dtype=like.dtype)


def over(xp: XP, a: Array, t: Array, *, lower: bool) -> Array:
    """a t^-1, for a triangular t."""
    return xp.linalg.solve_triangular(t.mT, a.mT, lower=not lower).mT


def triangle(xp: XP, a: Array, *, upper: bool, strict: bool = False) -> Array:
    return xp.triu(a, k=int(strict)) if upper else xp.tril(a, k=-int(strict))


def resized(xp: XP, a: Array, lengths: dict[int, int]) -> Array:
    """Cut, or padded with zeros at the end, to a length for each of some axes. The adjoint is resizing back."""
    shape = list(a.shape)
    for axis, length in lengths.items():
        shape[axis] = length
    if any(new < old for new, old in zip(shape, a.shape, strict=True)):
        a = a[tuple(slice(length) for length in shape)]
    widths = [(0, new - old) for new, old in zip(shape, a.shape, strict=True)]
    return a if tuple(shape) == tuple(a.shape) else xp.pad(a, widths)


def inverse_gaps(xp: XP, values: Array) -> Array:
    """1 / (values[j] - values[i]) at (i, j), and zero on the diagonal."""
    eye = identity(xp, values)
    return (1 - eye) / (values[..., None, :] - values[..., :, None] + eye)


def closed_gaps(a: Array) -> Array:
    """For NumPy matrices: whether each singular value meets the next, or the last meets zero."""
    values = np.linalg.svd(a, compute_uv=False)
    return -np.diff(values, append=0) <= COINCIDENT * values[..., :1]
