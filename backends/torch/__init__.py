"""The PyTorch backend."""

from ._backend import TorchBackend

__all__ = ["TorchBackend"]
