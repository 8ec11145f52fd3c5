"""The part of `xp` that the shipped engine can differentiate. Importing a module registers its operations."""

from . import elementwise, linalg, reductions, shapes, special
from .array import TracedArray
from .namespace import xp

__all__ = ["TracedArray", "elementwise", "linalg", "reductions", "shapes", "special", "xp"]
