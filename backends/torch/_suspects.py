"""Finds the cuts, hooks, checkpoints and custom rules of a call as it runs, and treats each as a plan says."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import CheckpointFunction, checkpoint

from ruletest._backend.proofs import Proof
from ruletest._backend.protocol import Array, Flat
from ruletest._backend.suspects import Kind, Plan, Scene, Stack, Suspect, Treatment, perform
from ruletest._backend.watching import replaced

from ._bypass import as_plain_code
from ._compile import eagerly
from ._cuts import Cuts
from ._hooks import register_hook, watched_node, watching_hooks
from ._intercept import Application, Forward, intercepting
from ._internals import base_of, is_plumbing, recomputing_through, tree_leaves, tree_map
from ._tensors import is_tracked
from ._watch import rule_of
from ._witness import LIBRARIES, Witness

FROZEN_CHECKPOINT = "a reentrant checkpoint whose inputs do not require grad"
Callee = Callable[..., Any]


def treated(f: Flat, plan: Plan) -> Flat:
    PROOF.require()

    def watched(xs: Sequence[Array]) -> list[Array]:
        with _Watch(Witness(plan), {id(x): i for i, x in enumerate(xs)}).running():
            return f(xs)

    return watched


class _Watch(TorchFunctionMode):
    """One call. What a rule does inside is that rule's own affair."""

    def __init__(self, witness: Witness, inputs: dict[int, int]) -> None:
        super().__init__()
        self._witness, self._inputs, self._cuts = witness, inputs, Cuts(witness)
        self._in_rule = self._is_running = False

    @contextmanager
    def running(self) -> Iterator[None]:
        if self._is_running:  # The function runs a backward pass of its own, in which a checkpoint comes here again.
            yield
            return
        self._is_running = True
        try:
            with (
                eagerly(),
                intercepting(self._rule),
                watching_hooks(self._witness),
                replaced(CheckpointFunction, "apply", partial(self._reentrant, CheckpointFunction.apply)),
                recomputing_through(self._not_reentrant),
                self,
            ):
                yield
        finally:
            self._is_running = False

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if self._in_rule:
            self._note_uses(args)
            return func(*args, **kwargs)
        if name in ("__get__", "__set__"):
            name = getattr(func.__self__, "__name__", "") + ("=" if name == "__set__" else "")
        if name == "register_hook":
            return register_hook(self._witness, *args, **kwargs)
        if name == "grad_fn":
            return watched_node(self._witness, func(*args))
        if (
            type(func) is FunctionType
            and func.__module__ == "torch.nn.functional"
            and "detach" in func.__code__.co_names
        ):
            return self._inside(func, args, kwargs)
        result = self._cuts.call(func, name, args, kwargs)
        if isinstance(result, Tensor | tuple) and not isinstance(result, torch.Size):
            self._note_uses(args)
        return result

    def _inside(self, func: FunctionType, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Watch the body of a function such as `gumbel_softmax`, by a twin that does not offer itself to the mode."""
        unoffered = {name: lambda *_: False for name in func.__globals__ if name.startswith("has_torch_function")}
        twin = FunctionType(func.__code__, func.__globals__ | unoffered, argdefs=func.__defaults__)
        with self:
            return twin(*args, **kwargs)

    def _note_uses(self, args: Sequence[Any]) -> None:
        used = self._witness.plan.findings.used
        if len(used) >= len(self._inputs):
            return
        for x in filter(is_tracked, tree_leaves(args)):
            index = self._inputs.get(id(x), self._inputs.get(id(base_of(x))))
            if index is not None and index not in used and Stack(LIBRARIES):
                used[index] = None

    @contextmanager
    def _unwatched(self) -> Iterator[None]:
        before, self._in_rule = self._in_rule, True
        try:
            yield
        finally:
            self._in_rule = before

    def _rule(self, call: Application, forward: Forward) -> Any:
        if self._in_rule or call.function is CheckpointFunction:
            return forward(call)
        with self._unwatched():
            if is_plumbing(call.function) or (rule := rule_of(call.function)) is None:
                return forward(call)
            if not call.grad_enabled:
                return self._cuts.after(forward, "apply", call.args, call.kwargs, forward(call))
            if any(map(is_tracked, call.args)):
                return self._differentiated(call, forward, rule.name)
        self._cuts.open_block(f"the rule {rule.name}, whose inputs do not require grad,")  # It may close over others.
        return forward(call)

    def _differentiated(self, call: Application, forward: Forward, name: str) -> Any:
        if (key := self._witness.key()) is None:
            return forward(call)
        self._witness.note(key, lambda site: Suspect(Kind.RULE, site, name))
        if (treatment := self._witness.treatment(key)) is Treatment.MEND:
            return as_plain_code(call, forward)
        if treatment is Treatment.KEEP:
            return forward(call)
        held = self._cuts.held(key, forward(call))
        call.ctx.mark_non_differentiable(*(y for y in tree_leaves(held) if isinstance(y, Tensor)))
        return held

    def _reentrant(self, apply: Callee, fn: Callee, preserves_draws: bool, *args: Any) -> Any:
        if not torch.is_grad_enabled():
            return apply(fn, preserves_draws, *args)
        if not any(map(is_tracked, args)):
            if self._cuts.open_block(FROZEN_CHECKPOINT) is Treatment.MEND:
                return fn(*args)
            return apply(fn, preserves_draws, *args)
        if self._is_left_out():
            return fn(*args)
        again, runs = self._repeating(fn), list[bool]()

        def run(*inputs: Any) -> Any:
            """torch makes the first run without gradients, in which no cut would show."""
            if runs:
                return again(*inputs)
            runs.append(True)
            with self._cuts.unblocked():
                results = fn(*inputs)
                with self._unwatched():
                    return tree_map(lambda y: y.detach() if is_tracked(y) else y, results)

        return apply(run, preserves_draws, *args)

    def _not_reentrant(self, fn: Callee) -> Callee | None:
        return None if self._is_left_out() else self._repeating(fn)

    def _is_left_out(self) -> bool:
        return self._witness.meet(lambda site: Suspect(Kind.CHECKPOINT, site)) is Treatment.MEND

    def _repeating(self, fn: Callee) -> Callee:
        """The function for a checkpoint to run in the backward pass, where it must meet the same treatment."""
        if not (stack := Stack(LIBRARIES)) or self._in_rule:
            return fn
        scene, counts = replace(stack.scene, trail=stack.trail), self._witness.counts.copy()

        def again(*args: Any, **kwargs: Any) -> Any:
            with self._witness.repeating(counts), self.running():
                return perform(scene, fn, *args, **kwargs)

        return again


def _known_case() -> bool:
    """One suspect of each sort. With all of them mended, the slope of the function is 3."""

    class Flatten(Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, cotangent: 0 * cotangent)

    module = torch.nn.Identity()
    module.register_full_backward_hook(lambda module, inputs, outputs: (0 * inputs[0],))

    def fn(x: Tensor) -> Tensor:
        with torch.no_grad():
            y = 2 * x
        z = checkpoint(Flatten.apply, module(y + x.data), use_reentrant=False)
        z.register_hook(torch.zeros_like)
        return checkpoint(torch.clone, z, use_reentrant=True)  # type: ignore[no-any-return]

    x = torch.ones((), device="cpu", requires_grad=True)
    plan, scene = Plan(lambda suspect: Treatment.MEND, [x]), Scene(lambda running: [""] * len(running))
    (slope,) = torch.autograd.grad(treated(lambda xs: [perform(scene, fn, *xs)], plan)([x]), x)
    return float(slope) == 3 and [each.kind for each in plan.findings.suspects.values()].count(Kind.CHECKPOINT) == 2


PROOF = Proof("torch", "find the cuts and hooks of a call", _known_case)
