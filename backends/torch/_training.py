"""The ways in which a torch training loop calls a rule."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from inspect import unwrap
from itertools import pairwise
from typing import Any

import torch
from torch.utils import checkpoint, deterministic

from ruletest._backend.protocol import Array, Flat
from ruletest._backend.training import Parameters, Training
from ruletest._support.errors import Unsupported, quote
from ruletest._support.places import module_of

from ._compile import eagerly
from ._internals import base_of, inductor_settings, tree_leaves
from ._nodes import hides_inputs, leaves, nodes
from ._refusals import arose_in_rule, needs_whole_backward
from ._subclasses import on_plain_tensors, plain, with_class_of

REENTRANT = "a reentrant checkpoint would add to the caller's gradients"
# A function that calls one of these needs its argument to require grad, whatever its rules do.
NEED_GRAD = {unwrap(f).__code__ for f in (torch.autograd.grad, torch.autograd.backward, torch.Tensor.register_hook)}


def _within(setting: Callable[[], AbstractContextManager[object]], tracked: bool, f: Flat) -> Flat:
    def evaluate(xs: Sequence[Array]) -> list[Array]:
        with setting():
            # A tensor that is made in inference mode has no version counter.
            return f(xs if tracked else [with_class_of(x, plain(x).detach().clone()) for x in xs])

    return evaluate


def _checkpointed(reentrant: bool, f: Flat) -> Flat:
    return lambda xs: list(checkpoint.checkpoint(lambda *args: tuple(f(args)), *xs, use_reentrant=reentrant))


class TorchTraining(Training):
    no_grad = {  # noqa: RUF012
        "no_grad": partial(_within, torch.no_grad, True),
        "no_grad, with no argument that requires grad": partial(_within, torch.no_grad, False),
    }
    inference = {"inference mode": partial(_within, torch.inference_mode, False)}  # noqa: RUF012
    checkpoints = {  # noqa: RUF012
        "checkpoint(use_reentrant=False)": partial(_checkpointed, False),
        "checkpoint(use_reentrant=True)": partial(_checkpointed, True),
    }

    def __init__(self, compiling: Callable[[], AbstractContextManager[object]] = eagerly) -> None:
        # Each experiment would compile the function again, and use up the caller's limit of recompilations.
        self._compiling = compiling

    def with_compiler(self) -> Training:
        return TorchTraining(nullcontext)

    @staticmethod
    def autocast(f: Flat, dtype: str) -> Flat:
        def mixed(xs: Sequence[Array]) -> list[Array]:
            with torch.autocast(xs[0].device.type, getattr(torch, dtype)):
                return f(xs)

        return mixed

    @staticmethod
    @contextmanager
    def uncleared(fills: bool) -> Iterator[None]:
        """torch fills new memory only in its deterministic mode, which also chooses other kernels on a GPU."""
        mode, lenient = (
            torch.are_deterministic_algorithms_enabled(),
            torch.is_deterministic_algorithms_warn_only_enabled(),
        )
        flags: Any = deterministic
        # That setting is also the one of Inductor, once it is imported.
        inductor: Any = inductor_settings()
        for_inductor = getattr(inductor, "deterministic", None)
        filled, flags.fill_uninitialized_memory = flags.fill_uninitialized_memory, fills
        torch.use_deterministic_algorithms(True, warn_only=lenient or not mode)
        try:
            yield
        finally:
            torch.use_deterministic_algorithms(mode, warn_only=lenient)
            flags.fill_uninitialized_memory = filled
            if for_inductor is not None:
                inductor.deterministic = for_inductor

    @staticmethod
    def parameters(f: Flat, xs: Sequence[Array]) -> Parameters:
        return _Parameters(*on_plain_tensors(f, xs))

    @staticmethod
    def overwrite(array: Array) -> None:
        array.detach().mul_(0.5)

    @contextmanager
    def session(self) -> Iterator[None]:
        with self._compiling():
            try:
                yield
            except RuntimeError as error:
                if _needs_grad_itself(error):
                    raise Unsupported(f"the function takes a derivative itself: {quote(error)}") from error
                raise

    def outside_graph(self, f: Flat, xs: Sequence[Array]) -> list[int]:
        f, xs = on_plain_tensors(f, xs)
        inputs = [x.detach().requires_grad_() for x in xs]
        reached = set(map(id, leaves(f(inputs))))
        return [i for i, x in enumerate(inputs) if id(x) not in reached]

    def hazards(
        self,
        f: Callable[[Sequence[Array], Sequence[Array]], list[Array]],
        xs: Mapping[str, Array],
        constants: Sequence[Array],
    ) -> Iterator[str]:
        inputs = {path: x.requires_grad_() for path, x in xs.items()}
        outputs = f(list(inputs.values()), [x.detach().clone() for x in constants])
        for y in (y for y in outputs if y.requires_grad and y.numel() and y.layout is torch.strided):
            for path, x in inputs.items():
                if y is not x and base_of(y) is None and y.untyped_storage() is x.untyped_storage():
                    yield (
                        f"A result shares the memory of {path} without being a view of it, so a write to one changes "
                        "the other unknown to autograd. Return a clone, or the argument itself."
                    )
        for node in nodes(outputs):
            for name, value in getattr(node, "__dict__", {}).items():
                if any(isinstance(kept, torch.Tensor) and kept.grad_fn is node for kept in tree_leaves(value)):
                    yield (
                        f"{node.name().removesuffix('Backward')} keeps its result as ctx.{name}. That cycle holds "
                        "each step's memory until the garbage collector runs. Use ctx.save_for_backward."
                    )


class _Parameters(Parameters):
    def __init__(self, f: Flat, xs: Sequence[torch.Tensor]) -> None:
        self._f, self._leaves = f, [x.detach().requires_grad_() for x in xs]

    def backward(self, cotangents: Sequence[Array]) -> list[Array | None]:
        outputs = [y if y.layout is torch.strided else y.to_dense() for y in self._f(self._leaves)]
        pairs = [(y, w) for y, w in zip(outputs, cotangents, strict=True) if y.requires_grad]
        if hides_inputs(outputs, self._leaves):
            raise Unsupported(REENTRANT)
        try:
            if pairs:  # `inputs` leaves the gradients of what the function closes over as they are.
                torch.autograd.backward([y for y, _ in pairs], [w for _, w in pairs], inputs=self._leaves)
        except RuntimeError as error:
            if needs_whole_backward(error):
                raise Unsupported(REENTRANT) from error
            raise
        return [x.grad for x in self._leaves]

    def update(self, values: Sequence[Array], *, recorded: bool) -> None:
        for x, value in zip(self._leaves, values, strict=True):
            (x.detach() if recorded else x.data).copy_(value)
            x.grad = None


def _needs_grad_itself(error: Exception) -> bool:
    """Whether the user's code, outside any rule, asked autograd for what a tensor without grad does not have."""
    if arose_in_rule(error):
        return False
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    callers = (caller for caller, frame in pairwise(frames) if frame.f_code in NEED_GRAD)
    asks_autograd = any(not module_of(caller).startswith("ruletest.") for caller in callers)
    return asks_autograd or "retain_grad" in str(error)
