"""`check` and `examine`: a function that someone already has, as a case of one example."""

from .calls import check, examine

__all__ = ["check", "examine"]
