"""`torch.compile`, arranged so that a silent fall back to eager mode cannot pass for a compiled run."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ruletest._errors import Unsupported

# Tracing, functionalisation and the split into forward and backward graphs are where a rule can go wrong.
# Code generation would add ten seconds a function and needs a C++ compiler.
COMPILER = "aot_eager"
NO_LIMIT = 2**30


def compiled(f: Callable[..., Any]) -> Callable[..., Any]:
    graphs = 0

    def compiler(graph: torch.fx.GraphModule, inputs: list[torch.Tensor]) -> Any:
        nonlocal graphs
        graphs += 1
        return torch._dynamo.lookup_backend(COMPILER)(graph, inputs)

    def enter(*args: Any, **kwargs: Any) -> Any:
        return f(*args, **kwargs)

    # Dynamo stops compiling a code object after a few variants. Every subject passes through the same ones of ours,
    # and after a graph break through those of its helpers, so none may count against the next.
    compile: Any = torch.compile  # its overloads leave out the last option
    optimised = compile(enter, backend=compiler, dynamic=False, isolate_recompiles=True)

    def run(*args: Any, **kwargs: Any) -> Any:
        with torch._dynamo.config.patch(accumulated_recompile_limit=NO_LIMIT):
            result = optimised(*args, **kwargs)
        if not graphs:
            raise Unsupported("torch.compile captured no graph and ran the function eagerly")
        return result

    return run
