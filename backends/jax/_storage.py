"""In-place rules on `jax.Ref`. Indexing a Ref gives a value, so the only alias of one is itself."""

from __future__ import annotations

from typing import Any

import jax

from ruletest._backend import Array, Storage


class JaxStorage(Storage):
    name = "jax.Ref"

    def allocate(self, array: Array) -> Any:
        return jax.new_ref(array)

    def read(self, buffer: Any) -> Array:
        return buffer[...] if isinstance(buffer, jax.Ref) else buffer

    def write(self, buffer: Any, array: Array) -> None:
        buffer[...] = array

    def is_alias(self, one: Any, other: Any) -> bool:
        return one is other and isinstance(one, jax.Ref)

    def overlaps(self, one: Any, other: Any) -> bool:
        return self.is_alias(one, other)
