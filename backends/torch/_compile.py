"""`torch.compile`, arranged so that a silent fall back to eager mode cannot pass for a compiled run."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch

from ruletest._errors import Unsupported

# Tracing, functionalisation and the split into forward and backward graphs are where a rule can go wrong.
# Code generation would add ten seconds a function and needs a C++ compiler.
COMPILER = "aot_eager"


def compiled(f: Callable[..., Any]) -> Callable[..., Any]:
    graphs = 0

    def compiler(graph: torch.fx.GraphModule, inputs: list[torch.Tensor]) -> Any:
        nonlocal graphs
        graphs += 1
        return torch._dynamo.lookup_backend(COMPILER)(graph, inputs)

    def enter(*args: Any, **kwargs: Any) -> Any:
        return f(*args, **kwargs)

    # Dynamo stops compiling a code object after a few variants, so each function gets its own.
    own = FunctionType(enter.__code__.replace(), globals(), closure=enter.__closure__)
    optimised = torch.compile(own, backend=compiler, dynamic=False)

    def run(*args: Any, **kwargs: Any) -> Any:
        result = optimised(*args, **kwargs)
        if not graphs:
            raise Unsupported("torch.compile captured no graph and ran the function eagerly")
        return result

    return run
