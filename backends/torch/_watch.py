"""Records the calls of `autograd.Function`s, custom operators and, for blame, built-ins.

`Function.apply` ends in `super().apply`, which is looked up at every call. A method put there sees the calls through an
`f = F.apply` that was made earlier too, and leaves the user's classes as they are.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch._library.custom_ops import CustomOpDef
from torch.autograd.function import Function, _SingleLevelFunction
from torch.overrides import TorchFunctionMode, resolve_name
from torch.utils._pytree import tree_map, tree_unflatten

from ruletest._importing import after_import
from ruletest._watching import Log, Recorder, Rule, caller, closed_over, replaced

from ._copies import copy_call

Tensor = torch.Tensor
Callee = Callable[..., Any]
GENERATED = "GeneratedBackwardFor_"  # The `Function` behind a custom operator has a name that starts with this.
VMAPPED = "torch._functorch.autograd_function"  # `generate_vmap_rule` calls a `Function` of this module instead.
_set_frame_hook = torch._C._dynamo.eval_frame.set_eval_frame


@contextmanager
def watch(recorder: Recorder, built_ins: Recorder | None) -> Iterator[None]:
    logs: WeakKeyDictionary[Any, Log | None] = WeakKeyDictionary()
    inner_apply = vars(_SingleLevelFunction).get("apply") or vars(torch._C._FunctionBase)["apply"]
    inner_call: Callee = CustomOpDef.__call__

    def log_of(source: Any, describe: Callable[[Any], Rule | None]) -> Log | None:
        rule = describe(source)
        logs[source] = log = recorder.log(rule) if rule else None
        return log

    def apply(cls: Any, *args: Any, **kwargs: Any) -> Any:
        # Where `torch.compile` has fallen back to Python, it would compile the recording.
        hook = _set_frame_hook(None)
        try:
            log = logs.get(cls, logs)
            log = log_of(cls, _function_rule) if log is logs else log
            keep = log and _offer(log, cls, args, kwargs, _function_call)  # type: ignore[arg-type]
        finally:
            _set_frame_hook(hook)
        result = inner_apply.__get__(None, cls)(*args, **kwargs)
        if keep:
            _uncompiled(keep)
        return result

    def call(operator: CustomOpDef, /, *args: Any, **kwargs: Any) -> Any:
        """An operator reaches `apply` only if it is differentiated."""
        hook, keep = _set_frame_hook(None), None
        try:
            if not (torch.is_grad_enabled() and _any_requires_grad((*args, *kwargs.values()))):
                log = logs[operator] if operator in logs else log_of(operator, _operator_rule)
                keep = log and _offer(log, operator, args, kwargs, _operator_call)
        finally:
            _set_frame_hook(hook)
        result = inner_call(operator, *args, **kwargs)
        if keep:
            _uncompiled(keep)
        return result

    def hide_from_dynamo() -> None:
        for function in (apply, call, _uncompiled):
            sys.modules["torch._dynamo.eval_frame"].skip_code(function.__code__)

    with ExitStack() as stack:
        stack.enter_context(after_import("torch._dynamo.eval_frame", hide_from_dynamo))
        stack.enter_context(replaced(_SingleLevelFunction, "apply", classmethod(apply)))
        stack.enter_context(replaced(CustomOpDef, "__call__", call))
        if built_ins:
            stack.enter_context(_BuiltIns(built_ins))
        yield


def _any_requires_grad(values: Iterable[Any]) -> bool:
    """An operator takes tensors, and lists of them."""
    return any(
        x.requires_grad if isinstance(x, Tensor) else isinstance(x, list | tuple) and _any_requires_grad(x)
        for x in values
    )


def _uncompiled(act: Callable[[], None]) -> None:
    hook = _set_frame_hook(None)
    try:
        act()
    finally:
        _set_frame_hook(hook)


Parts = tuple[Callee, Sequence[Any], dict[str, Any]]


def _offer(
    log: Log, source: Any, args: Sequence[Any], kwargs: dict[str, Any], parts: Callable[..., Parts]
) -> Callable[[], None] | None:
    """Copy the call if it is due. The result files the copy."""
    recording, differentiated = torch.is_grad_enabled(), False
    key: list[Hashable] = [source]
    try:
        for x in (*args, *kwargs.values()) if kwargs else args:
            if isinstance(x, Tensor):
                moves = recording and x.requires_grad
                differentiated = differentiated or moves
                key += x.shape, x.dtype, moves
            else:
                key.append(log.option(x))
        if not log.due(kind := tuple(key), differentiated):
            return None
    except (RuntimeError, TypeError):  # A nested tensor has no shape, and a symbolic size no hash.
        log.called, log.left_out["an argument has no fixed shape"] = True, None
        return None
    copy = log.copy(lambda admit: copy_call(source, *parts(source, args, kwargs), admit))
    return partial(log.keep, kind, differentiated, copy)


def _function_rule(cls: Any) -> Rule | None:
    if not issubclass(cls, Function):  # `torch.func` makes a class for each of its levels, and then calls the user's.
        return None
    if cls.__module__ == VMAPPED:
        return _function_rule(mapped) if (mapped := closed_over(cls.forward).get("autograd_function")) else None
    if cls.__name__.startswith(GENERATED):
        operator, info = _behind(cls)
        if isinstance(info, CustomOpDef):
            return _operator_rule(info)
        return Rule(operator._schema.name, "torch", str(info._backward_fn.__module__), None, info._backward_fn)
    derivatives = (getattr(cls, name) for name in ("backward", "vjp", "jvp"))
    derivative = next((f for f in derivatives if f not in (Function.backward, Function.jvp)), None)
    return Rule(f"{cls.__module__}.{cls.__qualname__}", "torch", cls.__module__, cls, derivative)


def _operator_rule(operator: CustomOpDef) -> Rule:
    f = operator._init_fn
    module = str(getattr(f, "__module__", ""))
    return Rule(f"{module}.{getattr(f, '__qualname__', operator._name)}", "torch", module, f, operator._backward_fn)


def _behind(generated: Any) -> tuple[Any, Any]:
    """The operator of a generated `Function`, and what holds its backward."""
    held = closed_over(generated.backward)
    held = closed_over(held["orig_backward"]) if "orig_backward" in held else held
    return held["op"], held["info"]


def _function_call(cls: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Parts:
    if cls.__module__ == VMAPPED:  # The first lane stands for all.
        held = closed_over(cls.forward)
        lane = tree_map(lambda x, axis: x if axis is None else x.select(axis, 0), tuple(args), tuple(held["in_dims"]))
        return _function_call(held["autograd_function"], lane, kwargs)
    if not cls.__name__.startswith(GENERATED):
        return cls.apply, args, kwargs
    if (structure := getattr(args[-1], "input_spec", None)) is not None:  # Its lists of tensors were flattened.
        args = tree_unflatten(list(args[:-1]), structure)
    operator, info = _behind(cls)
    return _operator_call(info if isinstance(info, CustomOpDef) else operator, args[:-1], args[-1].keyword_only_args)


def _operator_call(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Parts:
    """The wrapper has the signature of the user's function, which names the arguments."""
    if not isinstance(operator, CustomOpDef):
        return operator, args, kwargs
    return wraps(operator._init_fn, updated=())(lambda *a, **k: operator._opoverload(*a, **k)), args, kwargs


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
            keep = log and _offer(log, func, args, kwargs, lambda *parts: parts)
        result = func(*args, **kwargs)
        # What returns no graph, as `detach` and `item` do, has no derivative to get wrong.
        if keep and _any_requires_grad([result]):
            keep()
        return result
