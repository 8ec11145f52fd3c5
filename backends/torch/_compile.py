"""Runs `torch.compile`, and keeps it from falling back to eager mode in silence, during a check or after it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch

from ruletest._backend.reach import reachable
from ruletest._support.errors import Unsupported

from ._internals import (
    compiler_named,
    compiling_for_checks,
    dynamo_is_loaded,
    forgetting_compiled_code,
    is_made_by_compile,
    lifted_limits,
)

COMPILER = "inductor"
ISOLATES = "isolate_recompiles" in inspect.signature(torch.compile).parameters


@contextmanager
def scratch_caches() -> Iterator[None]:
    """Let a function that the caller compiled be compiled for every dtype and layout, and forget those afterwards.

    Dynamo runs a code object eagerly for good once it has too many variants, or once it has failed to trace it, as
    under `vmap`. Emptying the cache of each code object that it met in between lifts both, at the cost of compiling
    the caller's next call again.
    """
    if not dynamo_is_loaded():  # Nothing has been compiled.
        yield
        return
    with forgetting_compiled_code(), lifted_limits(of_each_function=True), compiling_for_checks():
        yield


@contextmanager
def eagerly() -> Iterator[None]:
    """Turn `torch.compile` off. Under a dispatch mode it would give up on the function, or raise with `fullgraph`."""
    with torch.compiler.set_stance("force_eager") if dynamo_is_loaded() else nullcontext():
        yield


def reaches_compiled_code(values: object) -> bool:
    return dynamo_is_loaded() and any(map(is_made_by_compile, reachable(values)))


def compiled(f: Callable[..., Any]) -> Callable[..., Any]:
    graphs = 0

    def compiler(graph: torch.fx.GraphModule, inputs: list[torch.Tensor]) -> Any:
        nonlocal graphs
        code = compiler_named(COMPILER)(graph, inputs)
        graphs += 1  # A failure is not counted, since the caller may have told Dynamo to suppress those.
        return code

    def enter(*args: Any, **kwargs: Any) -> Any:
        return f(*args, **kwargs)

    # Dynamo stops compiling a code object after a few variants. Every function passes through the same code of ours,
    # and after a graph break through that of its helpers, so the variants of one must not count against the next.
    # A release that cannot keep them apart has its limit lifted instead, and the session forgets them at its end.
    apart: dict[str, Any] = {"isolate_recompiles": True} if ISOLATES else {}
    optimised = torch.compile(enter, backend=compiler, dynamic=False, **apart)

    def run(*args: Any, **kwargs: Any) -> Any:
        with lifted_limits(of_each_function=not ISOLATES), compiling_for_checks():
            result = optimised(*args, **kwargs)
        if not graphs:
            raise Unsupported("torch.compile captured no graph and ran the function eagerly")
        return result

    return run
