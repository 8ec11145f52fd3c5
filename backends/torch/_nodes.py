"""What the autograd graph behind a result shows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from torch import Tensor
from torch.utils.checkpoint import CheckpointFunction

from ._internals import (
    LEAF_NODE,
    ONCE_DIFFERENTIABLE_NODE,
    OPTIMISED_SCRIPT_NODE,
    function_of,
    in_dual_level,
    node_number,
)


def nodes(results: Iterable[Tensor | None], since: int = 0) -> Iterator[Any]:
    """Each node once, back to those that were made before the sequence number `since`."""
    pending: list[Any] = [result.grad_fn for result in results if result is not None]
    seen = set()
    while pending:
        node = pending.pop()
        if node is not None and node not in seen and node_number(node) >= since:
            yield node
            seen.add(node)
            pending.extend(following for following, _ in node.next_functions)


def leaves(results: Iterable[Tensor | None]) -> Iterator[Tensor]:
    """The tensors into whose `.grad` a backward pass would accumulate."""
    return (node.variable for node in nodes(results) if node.name() == LEAF_NODE)


def hides_inputs(results: Iterable[Tensor], inputs: Sequence[Tensor]) -> bool:
    """Whether a rule may use inputs unseen, and run a backward pass for them, as a reentrant checkpoint does.

    Where only another leaf leads to that rule, `autograd.grad` and forward mode pass it by without a word.
    """
    graph = list(nodes(results))
    if not (rules := set(filter(None, map(function_of, graph)))):
        return False
    reached, ours = {id(node.variable) for node in graph if node.name() == LEAF_NODE}, set(map(id, inputs))
    return CheckpointFunction in rules or bool(reached - ours and ours - reached)


def marked_once_differentiable(gradients: Sequence[Tensor]) -> bool:
    """The mark is a node that raises. `autograd.grad` would skip it, and give None."""
    return any(node.name() == ONCE_DIFFERENTIABLE_NODE for node in nodes(gradients))


def from_optimised_script(results: Sequence[Tensor | None], since: int) -> bool:
    """Whether TorchScript differentiated part of the call by its own formulas, as it does after warming up."""
    return any(node.name().endswith(OPTIMISED_SCRIPT_NODE) for node in nodes(results, since))


def released(results: Sequence[Any], given: Sequence[Tensor], marked: Sequence[Tensor]) -> list[Any]:
    """The results, detached if they depend on no tensor that requires grad but those `marked` for this derivative.

    Otherwise a training loop would keep the graph of every step. `given` are the inputs as the caller passed them.
    """
    if any(x.requires_grad for x in given) or in_dual_level():
        return list(results)
    tracked = [result for result in results if result is not None and result.requires_grad]
    marked_ids = {id(x) for x in marked}
    if any(result.grad_fn is None and id(result) not in marked_ids for result in tracked):
        return list(results)
    # Any other leaf was closed over or belongs to a cotangent, and its owner may yet differentiate the results.
    if any(id(leaf) not in marked_ids for leaf in leaves(tracked)):
        return list(results)
    return [None if result is None else result.detach() for result in results]
