"""The settings by which one operation may round otherwise from one call to the next."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch


@contextmanager
def repeatable() -> Iterator[None]:
    """Turn off TF32 and the cache of autocast.

    cuDNN and cuBLAS use TF32 for some layouts, batches and algorithms and not for others. Autocast keeps the cast of
    a parameter until its block ends, however the parameter changes.
    """
    with ExitStack() as stack:
        stack.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        torch.set_autocast_cache_enabled(False)
        backends: Any = torch.backends
        # Once a program has used the settings for single operations, reading the older ones raises.
        try:
            _set(stack, backends.cudnn, "allow_tf32", False)
        except RuntimeError:
            for operation in (backends.cudnn.conv, backends.cudnn.rnn):
                _set(stack, operation, "fp32_precision", "ieee")
        try:
            if (precision := torch.get_float32_matmul_precision()) != "highest":
                stack.callback(torch.set_float32_matmul_precision, precision)
                torch.set_float32_matmul_precision("highest")
        except RuntimeError:
            for operation in (backends.cuda.matmul, backends.mkldnn.matmul):
                _set(stack, operation, "fp32_precision", "ieee")
        yield


def _set(stack: ExitStack, owner: object, name: str, value: object) -> None:
    if (before := getattr(owner, name)) != value:
        stack.callback(setattr, owner, name, before)
        setattr(owner, name, value)
