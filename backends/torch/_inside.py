"""What the graph of one call shows of a function's insides."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from ruletest._backend.proofs import Proof
from ruletest._backend.protocol import Inside
from ruletest._numerics.formats import DOUBLE, FORMATS, epsilon

from ._internals import NODES_WITHOUT_ARITHMETIC, function_of, is_control_flow, result_dtypes
from ._nodes import nodes
from ._tensors import dtype_name


def inside(outputs: Sequence[Tensor]) -> Inside:
    PROOF.require()
    graph = list(nodes(outputs))
    names = {dtype_name(dtype) for dtype in {each for node in graph for each in result_dtypes(node)}}
    narrowest = max(sorted(names & FORMATS.keys()), key=epsilon, default="float64")
    rules = list(filter(None, map(function_of, graph)))
    steps = [node for node in graph if not node.name().endswith(NODES_WITHOUT_ARITHMETIC)]
    return Inside(
        narrowest,
        has_rules=bool(rules),
        has_inner_rules=bool(rules) and len(steps) > 1,
        may_be_narrow=bool(rules) or epsilon(narrowest) > DOUBLE,  # The graph does not show a rule's body.
        needs_compiler=any(map(is_control_flow, rules)),
    )


def _known_case() -> bool:
    class Double(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)

    x = torch.ones((), device="cpu", requires_grad=True)
    seen = inside([Double.apply(x.bfloat16()).float()])  # type: ignore[no-untyped-call]
    return seen.narrowest == "bfloat16" and seen.has_inner_rules


PROOF = Proof("torch", "read the graph of a call", _known_case)
