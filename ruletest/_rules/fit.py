"""The one validator of a tangent's or a cotangent's shape and kind."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any


def is_complex(array: Any) -> bool:
    kind = getattr(array.dtype, "kind", None)  # NumPy takes microseconds to spell a dtype's name.
    return bool(kind == "c") if kind else "complex" in str(array.dtype)


def misfit(given: Any, shape: Sequence[int], *, complex: bool = True) -> str | None:
    """What does not fit, as the rest of a sentence about `given`. `complex` says whether it may be complex."""
    if not hasattr(given, "shape") or not hasattr(given, "dtype"):
        return f"is of type {type(given).__name__}, not an array of shape {tuple(shape)}"
    if tuple(given.shape) != tuple(shape):
        return f"has shape {tuple(given.shape)}, not {tuple(shape)}"
    return "is complex, but belongs to a real array" if is_complex(given) and not complex else None
