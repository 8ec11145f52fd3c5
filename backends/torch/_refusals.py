"""Tells a mode that is not offered from a rule that crashes.

torch has no one exception type for the first, so the traceback decides: where the exception arose, and who raised it.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import TracebackType
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.autograd.function import BackwardCFunction, Function

from ruletest._backend.guard import is_from_raise_statement, reraise_own_fault, traceback_entries
from ruletest._backend.proofs import Proof
from ruletest._backend.watching import replaced, subclasses
from ruletest._support.errors import Unsupported, quote
from ruletest._support.places import package_of

from ._compile import eagerly
from ._internals import in_dual_level

# Inside a rule, only its words show that torch lacks a derivative or a batching rule for an operator that it calls.
NO_RULE = re.compile(
    r"derivative for .* (is )?not implemented|no autograd formula|forward[- ]mode (AD|automatic)|forward AD"
    r"|must override the setup_context|does not have vmap support|Batching rule not implemented"
    r"|cudnn RNN backward can only be called in training mode"
    r"|don't support automatic differentiation|does not support (automatic differentiation|gradients)",
    re.IGNORECASE,
)
# A kernel that is missing for a dtype raises NotImplementedError too, although the derivative is defined.
NO_KERNEL = re.compile(r"not implemented for '")
# These come from the machine, and say nothing about what a function offers.
# Older releases have no class for a device's errors, so there the wording tells.
ACCIDENTS = (MemoryError, RecursionError, torch.OutOfMemoryError, getattr(torch, "AcceleratorError", MemoryError))
ACCIDENT_WORDS = re.compile(r"can't allocate memory|bad_alloc|^CUDA error")


@contextmanager
def forward_refusals(plain_call: Callable[[], object], dual_call: Callable[[], object] | None) -> Iterator[None]:
    """Forward mode is optional, so whatever torch raises outside a `jvp` method means that it is not offered.

    `plain_call` runs the function without tangents. If that raises too, forward mode is not to blame.
    `dual_call` runs it on dual tensors. It is None under `torch.func`, which asks more of a `Function` than a `jvp`.
    """
    try:
        yield
    except Exception as error:
        _require_judgement(error)
        if _is_unsupported_or_accident(error):
            raise
        if not _declines(error, transformed=dual_call is None):
            if _inside(error, "apply_jvp") or not _raised_by_torch(error):
                raise
            if dual_call and _rejects_tangents(dual_call, type(error)):
                raise
            plain_call()
        raise Unsupported(quote(error)) from error


@contextmanager
def reverse_refusals(*, transformed: bool) -> Iterator[None]:
    """Training needs the backward, so it is not offered only where it is absent or declines. A crash is a fault."""
    try:
        yield
    except RuntimeError as error:
        _require_judgement(error)
        if _is_unsupported_or_accident(error):
            raise
        from_built_in = isinstance(error, NotImplementedError) and not _inside(error, "apply", "apply_boxed")
        if _declines(error, transformed) or (from_built_in and not NO_KERNEL.search(str(error))):
            raise Unsupported(quote(error)) from error
        raise


def needs_whole_backward(error: Exception) -> bool:
    """Whether a backward raised after asking if `.backward()` runs it, as a reentrant checkpoint does."""
    return any(name.endswith("is_checkpoint_valid") for name in _last(error).tb_frame.f_code.co_names)


def arose_in_rule(error: Exception) -> bool:
    """Whether the exception passed through a method of an `autograd.Function`."""
    classes = [Function, *subclasses(Function)]
    codes = {getattr(method, "__code__", None) for cls in classes for method in (cls.forward, cls.setup_context)}
    in_forward = any(entry.tb_frame.f_code in codes for entry in traceback_entries(error))
    return in_forward or _inside(error, "apply", "apply_boxed", "apply_jvp")


def _require_judgement(error: Exception) -> None:
    """Raise `InternalError` unless the exception is the user's or torch's, and this module can tell what it means."""
    reraise_own_fault(error)
    # The known case needs the one dual level. If that is taken, the derivative that took it will come here next.
    if not in_dual_level():
        PROOF.require()


def _is_unsupported_or_accident(error: Exception) -> bool:
    return isinstance(error, (Unsupported, *ACCIDENTS)) or bool(ACCIDENT_WORDS.search(str(error)))


def _declines(error: Exception, transformed: bool) -> bool:
    """Whether the exception itself says that a rule is absent.

    `raise NotImplementedError` does, as in the default `jvp` and `backward`. From a kernel that type does so only
    under `torch.func`, whose wrappers many kernels cannot take.
    """
    if isinstance(error, NotImplementedError) and (transformed or is_from_raise_statement(error)):
        return True
    return isinstance(error, RuntimeError) and bool(NO_RULE.search(str(error)))


def _rejects_tangents(dual_call: Callable[[], object], raises: type[Exception]) -> bool:
    """Whether the call raises in an `apply` whose `jvp` has returned, because the tangents do not fit the outputs.

    `apply` may be C++ and have no frame. So the call is repeated, to see which instruction the latest `jvp` returns to.
    """
    apply_jvp: Callable[..., Any] = BackwardCFunction.apply_jvp
    returned_to = None

    def noting(ctx: Any, *tangents: Any) -> Any:
        nonlocal returned_to
        results, caller = apply_jvp(ctx, *tangents), sys._getframe(1)
        returned_to = caller, caller.f_lasti
        return results

    try:
        with eagerly(), replaced(BackwardCFunction, "apply_jvp", noting):
            dual_call()
    except raises as error:
        return returned_to == (_last(error).tb_frame, _last(error).tb_lasti)
    return False


def _inside(error: Exception, *methods: str) -> bool:
    """Whether the exception passed through one of the methods by which torch calls a rule written in Python."""
    codes = [getattr(BackwardCFunction, name).__code__ for name in methods if hasattr(BackwardCFunction, name)]
    return any(entry.tb_frame.f_code in codes for entry in traceback_entries(error))


def _raised_by_torch(error: Exception) -> bool:
    """Whether it arose in torch's Python code, or is the type that torch's C++ code raises."""
    package = package_of(_last(error).tb_frame)
    return package == "torch" or (isinstance(error, RuntimeError) and not is_from_raise_statement(error))


def _last(error: Exception) -> TracebackType:
    return traceback_entries(error)[-1]


def _known_case() -> bool:
    """A rule that offers neither mode, one that crashes in both, and one that returns a tangent too many."""
    x = torch.ones(2, device="cpu", requires_grad=True)

    class Bare(Function):
        forward = staticmethod(lambda ctx, x: x.clone())

    class Crashes(Bare):
        jvp = backward = staticmethod(lambda ctx, direction: direction.view(3))

    class Misfits(Bare):
        jvp = staticmethod(lambda ctx, tangent: (tangent, tangent))

    def forward(rule: Any) -> None:
        def dual_call() -> None:
            with forward_ad.dual_level():
                rule.apply(forward_ad.make_dual(x, x.detach()))

        with forward_refusals(lambda: rule.apply(x), dual_call):
            dual_call()

    def reverse(rule: Any) -> None:
        with reverse_refusals(transformed=False):
            torch.autograd.grad(rule.apply(x).sum(), x)

    def is_refused(mode: Callable[[Any], None], rule: Any) -> bool | None:
        try:
            mode(rule)
        except RuntimeError as error:
            return isinstance(error, Unsupported)
        return None

    answers = [is_refused(mode, rule) for rule in (Bare, Crashes) for mode in (forward, reverse)]
    return [*answers, is_refused(forward, Misfits)] == [True, True, False, False, False]


PROOF = Proof("torch", "tell a mode that is not offered from a rule that crashes", _known_case)
