"""The JAX backend."""

from ._backend import JaxBackend

__all__ = ["JaxBackend"]
