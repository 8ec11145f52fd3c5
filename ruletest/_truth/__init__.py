"""The sources of truth that a candidate is held against, and the one comparison with a computed one."""

from .base import Comparison, Reference
from .comparing import compare, tolerance
from .computed import Computed, Route
from .finite_differences import FiniteDifferences, by_itself
from .given import GivenReference
from .noise import Noise
from .own_dtype import OwnDtype
from .truth import Truth

__all__ = [
    "Comparison",
    "Computed",
    "FiniteDifferences",
    "GivenReference",
    "Noise",
    "OwnDtype",
    "Reference",
    "Route",
    "Truth",
    "by_itself",
    "compare",
    "tolerance",
]
