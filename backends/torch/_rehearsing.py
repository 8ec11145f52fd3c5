"""Tries each operator that takes indices on the host first. On a GPU, an index out of range ends the device."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor

from ._compile import eagerly
from ._internals import EagerDispatchMode, tree_leaves, tree_map


@contextmanager
def rehearsing() -> Iterator[None]:
    with eagerly(), _Rehearsal():  # type: ignore[no-untyped-call]
        yield


class _Rehearsal(EagerDispatchMode):
    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        has_indices = any(isinstance(x, Tensor) and x.dtype in (torch.int32, torch.int64) for x in tree_leaves(args))
        if has_indices and operator.namespace == "aten" and not operator.is_view and "device" not in kwargs:
            copies = tree_map(lambda x: x.to("cpu", copy=True) if isinstance(x, Tensor) else x, (args, kwargs))
            with suppress(NotImplementedError), torch.random.fork_rng(devices=[]):  # Some exist only for the device.
                operator(*copies[0], **copies[1])
        return operator(*args, **kwargs)
