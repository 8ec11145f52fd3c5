"""The sources of truth that a candidate is held against, one file each."""

from .base import Comparison, Computed, Reference, compare
from .finite_differences import FiniteDifferences
from .float64 import Float64
from .formulas import SpecFormula
from .given import GivenReference
from .kernel import KernelReference
from .route import Route

__all__ = [
    "Comparison",
    "Computed",
    "FiniteDifferences",
    "Float64",
    "GivenReference",
    "KernelReference",
    "Reference",
    "Route",
    "SpecFormula",
    "compare",
]
