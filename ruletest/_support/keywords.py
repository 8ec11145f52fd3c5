"""The options of `check`, which a declaration has as its keys. This loads no NumPy."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypedDict

Function = Callable[..., Any]
Names = str | Iterable[str]
Places = int | str | Iterable[int | str]


class Keywords(TypedDict, total=False):
    level: str  # A `Level` is one.
    seed: int
    wrt: Places | None
    reference: Function | None
    grad: Function | None
    vjp: Function | None
    jvp: Function | None
    order: int | None
    mutates: Places
    only: Names | None
    skip: Names
    require: Names
    backend: str | None
    outputs: Places | None
    accuracy: float | None
    surrogate: Function | None
    stop_gradients: bool | Names
    placements: Mapping[str, Any] | None
    explore: bool
    strict: bool
    budget: float | None
