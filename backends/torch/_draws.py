"""Sees the random numbers of a function that seeds the generator itself and puts it back afterwards."""

from __future__ import annotations

from typing import Any

import torch

from ._internals import TorchDispatchMode
from ._placing import Generators


class Draws(TorchDispatchMode):
    """An operator counts only if it moves the generator: attention is tagged as random even without dropout."""

    seen = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.Tag.nondeterministic_seeded not in func.tags:
            return func(*args, **(kwargs or {}))
        before = Generators()
        result = func(*args, **(kwargs or {}))
        self.seen |= before.moved()
        return result
