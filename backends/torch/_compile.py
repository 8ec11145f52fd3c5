"""Keeps `torch.compile` from falling back to eager mode in silence, during a check or after it."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch

from ruletest._errors import Unsupported

# Tracing, functionalisation and the split into forward and backward graphs are where a rule can go wrong.
# Code generation would add ten seconds a function and needs a C++ compiler.
COMPILER = "aot_eager"
NO_LIMIT = 2**30
# These are the older names of Dynamo's limits on variants, which newer releases still take.
NO_LIMITS = {"cache_size_limit": NO_LIMIT, "accumulated_cache_size_limit": NO_LIMIT}
ISOLATES = "isolate_recompiles" in inspect.signature(torch.compile).parameters


@contextmanager
def scratch_caches() -> Iterator[None]:
    """Let a function that the caller compiled be compiled for every dtype and layout, and forget those afterwards.

    Dynamo runs a code object eagerly for good once it has too many variants, or once it has failed to trace it, as
    under `vmap`. Emptying the cache of each code object that it met in between lifts both, at the cost of compiling
    the caller's next call again.
    """
    frames: Any = sys.modules.get("torch._dynamo.convert_frame")
    if frames is None:  # Nothing has been compiled, and importing Dynamo takes seconds.
        yield
        return
    earlier, frames.input_codes = frames.input_codes, frames.Tracker()
    try:
        with torch._dynamo.config.patch(NO_LIMITS | {"automatic_dynamic_shapes": False}), _without_donation():
            yield
    finally:
        met, frames.input_codes = frames.input_codes, earlier
        for code in filter(None, [reference() for reference in met.seen]):
            torch._dynamo.eval_frame.remove_from_cache(code)


@contextmanager
def _without_donation() -> Iterator[None]:
    """Compile backward passes that can run twice. One that training compiled may overwrite its saved tensors.

    Dynamo guards on `warn_only`, which changes no number, so setting it keeps the variants of training out of use.
    """
    deterministic = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    torch._C._set_deterministic_algorithms(deterministic, warn_only=True)
    try:
        with torch._functorch.config.patch(donated_buffer=False):
            yield
    finally:
        torch._C._set_deterministic_algorithms(deterministic, warn_only=warn_only)


@contextmanager
def eagerly() -> Iterator[None]:
    """Turn `torch.compile` off. Under a dispatch mode it would give up on the function, or raise with `fullgraph`."""
    with torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext():
        yield


def compiled(f: Callable[..., Any]) -> Callable[..., Any]:
    graphs = 0

    def compiler(graph: torch.fx.GraphModule, inputs: list[torch.Tensor]) -> Any:
        nonlocal graphs
        graphs += 1
        return torch._dynamo.lookup_backend(COMPILER)(graph, inputs)

    def enter(*args: Any, **kwargs: Any) -> Any:
        return f(*args, **kwargs)

    # Dynamo stops compiling a code object after a few variants. Every function passes through the same code of ours,
    # and after a graph break through that of its helpers, so the variants of one must not count against the next.
    # A release that cannot keep them apart has its limit lifted instead, and the session forgets them at its end.
    apart: dict[str, Any] = {"isolate_recompiles": True} if ISOLATES else {}
    limits = {"accumulated_cache_size_limit": NO_LIMIT} if ISOLATES else NO_LIMITS
    optimised = torch.compile(enter, backend=compiler, dynamic=False, **apart)

    def run(*args: Any, **kwargs: Any) -> Any:
        with torch._dynamo.config.patch(limits):
            result = optimised(*args, **kwargs)
        if not graphs:
            raise Unsupported("torch.compile captured no graph and ran the function eagerly")
        return result

    return run
