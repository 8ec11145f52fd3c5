"""NumPy arrays, differentiated by the engine that ships with ruletest."""

from ._backend import NumPyBackend

__all__ = ["NumPyBackend"]
