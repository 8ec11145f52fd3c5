"""Names the line at which a gradient goes wrong, once the verdict stands."""

from .search import with_causes

__all__ = ["with_causes"]
