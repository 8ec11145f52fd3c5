"""Moves host arrays to JAX's default device, which the checks do for every evaluation."""

from __future__ import annotations

from collections import Counter
from typing import Any

import jax
from numpy.typing import NDArray

from ruletest._backend.protocol import Array

# A compiled identity takes a seventh of the time of `device_put`, and pays for its compilation in this many calls.
PLAIN_TRANSFERS = 150


@jax.jit
def _identity(x: Array) -> Array:
    return x


def _jit_transfers() -> bool:
    """Whether the user's settings let a call of a compiled function transfer its argument, and do so silently."""
    settings: Any = jax.config
    return not settings.jax_disable_jit and settings.jax_transfer_guard_host_to_device in (None, "allow")


class Transfers:
    def __init__(self) -> None:
        self._counts: Counter[tuple[object, ...]] = Counter()

    def put(self, host: NDArray[Any]) -> Array:
        """The result may share the host's memory."""
        kind = host.shape, host.dtype
        self._counts[kind] += 1
        return _identity(host) if self._counts[kind] > PLAIN_TRANSFERS and _jit_transfers() else jax.device_put(host)
