"""Records the calls of `autograd.Function`s, custom operators and, for blame, built-ins."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.autograd import Function
from torch.overrides import TorchFunctionMode, resolve_name

from ruletest._proofs import Proof
from ruletest._watching import Log, Recorder, Rule, caller, replaced

from ._copies import copy_call
from ._intercept import Application, Forward, intercepting
from ._internals import (
    Operator,
    custom_op_class,
    dynamo_is_loaded,
    frame_hook_setter,
    mapped_function,
    never_compiled,
    operator_arguments,
    operator_of,
    tree_map,
)

Tensor = torch.Tensor
Callee = Callable[..., Any]


@contextmanager
def watch(recorder: Recorder, built_ins: Recorder | None) -> Iterator[None]:
    logs: WeakKeyDictionary[Any, Log | None] = WeakKeyDictionary()
    operators, set_frame_hook = custom_op_class(), frame_hook_setter()
    inner_call: Callee = operators.__call__

    def log_of(source: Any) -> Log | None:
        if source not in logs:
            logs[source] = None
            with recorder.shielded("torch", torch.__version__):
                rule = rule_of(source)
                logs[source] = recorder.log(rule) if rule else None
        return logs[source]

    def apply(call: Application, forward: Forward) -> Any:
        log = log_of(call.function)
        keep = log and _offer(log, call.function, call.args, call.kwargs, call.grad_enabled, _parts)
        result = forward(call)
        if keep:
            keep()
        return result

    def call(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
        """An operator reaches `apply` only if it is differentiated."""
        # Where `torch.compile` has fallen back to Python, it would compile the recording.
        hook, keep = set_frame_hook(None), None
        try:
            if not (torch.is_grad_enabled() and _any_requires_grad((*args, *kwargs.values()))):
                log = log_of(operator)
                keep = log and _offer(log, operator, args, kwargs, False, _parts)
        finally:
            set_frame_hook(hook)
        result = inner_call(operator, *args, **kwargs)
        if keep:
            hook = set_frame_hook(None)
            try:
                keep()
            finally:
                set_frame_hook(hook)
        return result

    with ExitStack() as stack:
        stack.enter_context(intercepting(apply))
        stack.enter_context(never_compiled(call))
        stack.enter_context(replaced(operators, "__call__", call))
        if built_ins:
            stack.enter_context(_BuiltIns(built_ins))
        yield
    PROOF.require()  # This comes last, since a watch may begin while torch is still being imported.
    if dynamo_is_loaded():  # The first call of any `custom_op` imports Dynamo, which takes seconds.
        CUSTOM_OP_PROOF.require()


def _any_requires_grad(values: Iterable[Any]) -> bool:
    """An operator takes tensors, and lists of them."""
    return any(
        x.requires_grad if isinstance(x, Tensor) else isinstance(x, list | tuple) and _any_requires_grad(x)
        for x in values
    )


Parts = tuple[Callee, Sequence[Any], dict[str, Any]]


def _offer(
    log: Log, source: Any, args: Sequence[Any], kwargs: dict[str, Any], grad_enabled: bool, parts: Callable[..., Parts]
) -> Callable[[], None] | None:
    """Copy the call if it is due. The result files the copy."""
    differentiated = False
    key: list[Hashable] = [source]
    try:
        for x in (*args, *kwargs.values()) if kwargs else args:
            if isinstance(x, Tensor):
                moves = grad_enabled and x.requires_grad
                differentiated = differentiated or moves
                key += x.shape, x.dtype, moves
            else:
                key.append(log.option(x))
        if not log.due(kind := tuple(key), differentiated):
            return None
    except (RuntimeError, TypeError):  # A nested tensor has no shape, and a symbolic size no hash.
        log.called, log.left_out["an argument has no fixed shape"] = True, None
        return None
    with torch.set_grad_enabled(grad_enabled):
        copy = log.copy(lambda admit: copy_call(source, *parts(source, args, kwargs), admit, log.recorder.on_device))
    return partial(log.keep, kind, differentiated, copy)


def rule_of(source: Any) -> Rule | None:
    """The rule of a `Function` or of a custom operator."""
    if operator := operator_of(source):
        return _operator_rule(operator)
    if not issubclass(source, Function):  # `torch.func` makes a class for each level, and then calls the user's.
        return None
    if mapped := mapped_function(source):
        return rule_of(mapped[0])
    derivatives = (getattr(source, name) for name in ("backward", "vjp", "jvp"))
    derivative = next((f for f in derivatives if f not in (Function.backward, Function.jvp)), None)
    return Rule(f"{source.__module__}.{source.__qualname__}", "torch", source.__module__, source, derivative)


def _operator_rule(operator: Operator) -> Rule:
    f = operator.function
    module = str(getattr(operator.backward if f is None else f, "__module__", ""))
    name = operator.name if f is None else f"{module}.{getattr(f, '__qualname__', operator.name)}"
    return Rule(name, "torch", module, f, operator.backward)


def _parts(source: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Parts:
    """The call as the user would write it."""
    if operator := operator_of(source):
        if isinstance(source, type):
            args, kwargs = operator_arguments(args)
        if operator.function is None:
            return operator.call, args, kwargs
        # The wrapper has the signature of the user's function, which names the arguments.
        return wraps(operator.function, updated=())(lambda *a, **k: operator.call(*a, **k)), args, kwargs
    if mapped := mapped_function(source):  # The first lane stands for all.
        function, axes = mapped
        lane = tree_map(lambda x, axis: x if axis is None else x.select(axis, 0), tuple(args), axes)
        return _parts(function, lane, kwargs)
    return source.apply, args, kwargs


class _BuiltIns(TorchFunctionMode):
    """Records the differentiated calls of torch's own functions, each under the line that made it."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs, keep = kwargs or {}, None
        name = resolve_name(func) if torch.is_grad_enabled() and _any_requires_grad((*args, *kwargs.values())) else None
        if name and not name.endswith("__get__"):
            log = self._recorder.log(Rule(name, "torch", "torch", caller=caller("torch")))
            keep = log and _offer(log, func, args, kwargs, True, lambda *parts: parts)
        result = func(*args, **kwargs)
        # What returns no graph, as `detach` and `item` do, has no derivative to get wrong.
        if keep and _any_requires_grad([result]):
            keep()
        return result


def _sees(rule: Callee) -> bool:
    """Whether a differentiated call of one of this module's rules is recorded, at its value."""
    recorder = Recorder(lambda seen: seen.module == __name__, most_plain_calls=0)
    with watch(recorder, None):
        rule(torch.full((), 3.0, device="cpu", requires_grad=True))
    return not recorder.faults and recorder.differentiated_at(Tensor.item) == [3]


def _known_case() -> bool:
    """A `Function` that is called through a name bound earlier, and an operator with a registered backward."""

    class Double(Function):
        forward = staticmethod(lambda ctx, x: 2 * x)

    library = torch.library.Library("ruletest", "FRAGMENT")
    library.define("twice(Tensor x) -> Tensor")
    library.impl("twice", lambda x: 2 * x, "CPU")
    torch.library.register_autograd("ruletest::twice", lambda ctx, cotangent: 2 * cotangent, lib=library)
    return _sees(Double.apply) and _sees(torch.ops.ruletest.twice)


def _known_custom_op() -> bool:
    triple = torch.library.custom_op(
        "ruletest::triple", lambda x: 3 * x, mutates_args=(), schema="(Tensor x) -> Tensor"
    )
    return _sees(triple)


PROOF = Proof("torch", "watch the calls of custom rules", _known_case)
CUSTOM_OP_PROOF = Proof("torch", "watch the calls of a custom_op", _known_custom_op)
