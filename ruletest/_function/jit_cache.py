"""Compiled copies of a function, for an engine that is slow to evaluate it eagerly many times.

The examples of a spec that differ only in their differentiated values share them. A first derivative is never run
through one, and a higher derivative that fails there is tried eagerly too.
"""

from __future__ import annotations

from collections.abc import Hashable

from .._backend.protocol import Backend, Flat

EAGER_CALLS = 24  # Compiling costs about so many calls, so waiting for them at most doubles the least possible cost.


class JitCache:
    def __init__(self) -> None:
        self._related: dict[Hashable, JitCache] = {}
        self._calls = 0
        self._compiled: Flat | None = None

    def under(self, key: Hashable) -> JitCache:
        """The cache of another function, which the key tells from this one."""
        return self._related.setdefault(key, JitCache())

    def get(self, backend: Backend, f: Flat, at_once: bool = False) -> Flat | None:
        """Count a call, and give the compiled function if it is worth having by now."""
        self._calls = max(self._calls + 1, EAGER_CALLS * at_once)
        if self._calls == EAGER_CALLS:
            self._compiled = backend.compile(f)
        return self._compiled

    def give_up(self) -> None:
        """Stay eager, since the function does not compile."""
        self._compiled = None
