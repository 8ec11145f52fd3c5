"""Keeps JAX's compiled programs from filling the process. XLA aborts it when it can map no more memory."""

from __future__ import annotations

from pathlib import Path

import jax
import jax.extend

MOST_PROGRAMS = 2500  # These take about 3 GB, most of it for the MLIR context that each program keeps.
MOST_MAPPINGS = 40_000  # Linux allows 65,530 mappings, and a program takes from three to hundreds.
STRIDE = 100  # The mappings are counted once in this many programs, since a count costs as much as compiling a few.


def mappings() -> int:
    """How many regions of memory this process has mapped; 0 where the system does not say."""
    try:
        return Path("/proc/self/maps").read_bytes().count(b"\n")
    except OSError:
        return 0


class Programs:
    def __init__(self) -> None:
        self._counted_at = 0

    def trim(self) -> None:
        """Drop all programs if there are too many. JAX compiles again those that are still used."""
        count = len(jax.extend.backend.get_backend().live_executables())
        crowded = count > MOST_PROGRAMS
        if not crowded and abs(count - self._counted_at) >= STRIDE:
            self._counted_at, crowded = count, mappings() > MOST_MAPPINGS
        if crowded:
            jax.clear_caches()
