"""`explore=True`: other inputs that follow from a plain call, and the smallest at which the rule is wrong."""

from .search import explore

__all__ = ["explore"]
