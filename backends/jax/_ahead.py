"""Keeps the taps out of a program that is lowered ahead of time, whose text may be read or whose code serialised.

While the watch lasts, a call of its compiled form runs a twin that has the taps.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

from jax.stages import Compiled, Lowered, Traced

from ruletest._backend.watching import replaced

from ._internals import callback_effects
from ._sites import Taps
from ._tap import muted


@contextmanager
def compiling_ahead(taps: Taps) -> Iterator[None]:
    twins: WeakKeyDictionary[Any, Callable[[], Any]] = WeakKeyDictionary()
    plain_lower, plain_compile = Traced.lower, Lowered.compile
    plain_call: Callable[..., Any] = Compiled.__call__

    def lower(traced: Traced, /, **options: Any) -> Any:
        if not (taps.staged and callback_effects() & traced.jaxpr.effects):
            return plain_lower(traced, **options)
        with muted():
            lowered = plain_lower(traced, **options)
        twins[lowered] = lambda: plain_lower(traced, **options)
        return lowered

    def compile(lowered: Lowered, /, *args: Any, **kwargs: Any) -> Compiled:
        compiled = plain_compile(lowered, *args, **kwargs)
        if twin := twins.get(lowered):
            twins[compiled] = cache(lambda: plain_compile(twin(), *args, **kwargs))
        return compiled

    def call(compiled: Compiled, /, *args: Any, **kwargs: Any) -> Any:
        twin = twins.get(compiled)
        return plain_call(twin() if twin else compiled, *args, **kwargs)

    with replaced(Traced, "lower", lower), replaced(Lowered, "compile", compile), replaced(Compiled, "__call__", call):
        yield
