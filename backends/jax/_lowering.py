"""Lowers all the programs of a session in one MLIR context.

JAX makes a context for each program, which takes five times as long as lowering a single operation and holds a
megabyte for as long as the program lives. It has no setting for this, so a session replaces the private function that
makes contexts. On a release of JAX that this was not tested with, nothing is replaced.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

import jax

TESTED_RELEASES = ((0, 10),)

_MLIR: Any = import_module("jax._src.interpreters.mlir") if jax.__version_info__[:2] in TESTED_RELEASES else None
SHARES_CONTEXT = hasattr(_MLIR, "make_ir_context")

# A context is not safe to use from two threads, so the first thread to open a session is the only one that shares.
_SHARING = threading.Lock()


@contextmanager
def shared_context() -> Iterator[None]:
    """A context never frees its constants, so each outermost session starts a new one."""
    if not SHARES_CONTEXT or not _SHARING.acquire(blocking=False):
        yield
        return
    fresh: Callable[[], object] = _MLIR.make_ir_context
    shared, owner = cache(fresh), threading.get_ident()
    try:
        _MLIR.make_ir_context = lambda: shared() if threading.get_ident() == owner else fresh()
        yield
    finally:
        _MLIR.make_ir_context = fresh
        _SHARING.release()
