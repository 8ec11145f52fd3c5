"""A compiled copy of a function for the oracle's many evaluations, where an engine is slow to run it eagerly.

The examples of a spec that differ only in their differentiated values share one. A first derivative is never run
through it, and a higher one that fails there is tried eagerly too.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from .._backend import Array, Backend, Flat

EAGER_CALLS = 24  # about what compiling costs, so waiting for these at most doubles the least possible cost


class Shortcut:
    def __init__(self) -> None:
        self._related: dict[Hashable, Shortcut] = {}
        self._calls = 0
        self._compiled: Flat | None = None

    def under(self, key: Hashable) -> Shortcut:
        """That of another function, which the key tells from this one."""
        if key not in self._related:
            self._related[key] = Shortcut()
        return self._related[key]

    def take(self, backend: Backend, f: Flat) -> Flat | None:
        """Count a call, and give the compiled function if it is worth having by now."""
        self._calls += 1
        if self._calls == EAGER_CALLS:
            self._compiled = backend.compile(f)
        return self._compiled

    def call(self, backend: Backend, f: Flat, xs: Sequence[Array]) -> list[Array]:
        """`f(xs)`, compiled from the first call on if it can be."""
        self._calls = max(self._calls, EAGER_CALLS - 1)
        if compiled := self.take(backend, f):
            try:
                return backend.call(compiled, xs)
            except Exception:
                self.close()
        return backend.call(f, xs)

    def close(self) -> None:
        """For a function that does not compile."""
        self._compiled = None
