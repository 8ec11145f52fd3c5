"""Drops the graph of a derivative that nobody can differentiate again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.autograd import forward_ad


def released(results: Sequence[Any], given: Sequence[Tensor], marked: Sequence[Tensor]) -> list[Any]:
    """The results, detached if they depend on no tensor that requires grad but those `marked` for this derivative.

    Otherwise a training loop would keep the graph of every step. `given` are the inputs as the caller passed them.
    """
    if any(x.requires_grad for x in given) or forward_ad._current_level >= 0:
        return list(results)
    tracked = [result for result in results if result is not None and result.requires_grad]
    own = {id(x) for x in marked}
    if any(result.grad_fn is None and id(result) not in own for result in tracked):
        return list(results)
    pending, seen = [result.grad_fn for result in tracked], set()
    while pending:
        node = pending.pop()
        if node is None or node in seen:
            continue
        if hasattr(node, "variable") and id(node.variable) not in own:  # closed over, or a cotangent's
            return list(results)
        seen.add(node)
        pending.extend(following for following, _ in node.next_functions)
    return [None if result is None else result.detach() for result in results]
