"""Records the calls of `autograd.Function`s, custom operators, models and, for blame, built-ins."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import torch
from torch.autograd import Function
from torch.nn import Module
from torch.overrides import TorchFunctionMode, resolve_name

from ruletest._backend.proofs import Proof
from ruletest._backend.watching import Log, Recorder, Role, Rule, applying, caller, replaced, subclasses

from ._copies import copy_call
from ._intercept import Application, Forward, intercepting
from ._internals import (
    Operator,
    custom_op_class,
    dynamo_is_loaded,
    frame_hook_setter,
    has_compiled,
    in_dual_level,
    is_compiled_graph,
    is_traced,
    mapped_function,
    never_compiled,
    operator_arguments,
    operator_of,
    running_compiled_call,
    tree_leaves,
    tree_map,
    unwrapped,
)

Tensor = torch.Tensor
Callee = Callable[..., Any]
Parts = tuple[Callee, Sequence[Any], dict[str, Any]]
Keep = Callable[[], None]  # It is called once the call has returned.
# All watches share this, since a compiled module keeps the `__call__` of the watch that it was compiled under.
_IN_MODEL = threading.local()


@contextmanager
def watch(recorder: Recorder, built_ins: Recorder | None) -> Iterator[None]:
    logs: WeakKeyDictionary[Any, Log | None] = WeakKeyDictionary()
    operators, modules = custom_op_class(), _Modules(recorder)

    def log_of(source: Any) -> Log | None:
        if source not in logs:
            logs[source] = None
            with recorder.shielded("torch", torch.__version__):
                rule = rule_of(source)
                logs[source] = recorder.log(rule) if rule else None
        return logs[source]

    def apply(call: Application, forward: Forward) -> Any:
        if is_compiled_graph(call.function):
            keep = _offer_compiled(recorder)
        else:
            log = log_of(call.function)
            keep = _offer(log, call.function, call.args, call.kwargs, call.grad_enabled, _parts)
        result = forward(call)
        if keep:
            keep()
        return result

    def offer_operator(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Keep | None:
        """An operator reaches `apply` only if it is differentiated."""
        if torch.is_grad_enabled() and _any_requires_grad((*args, *kwargs.values())):
            return None
        log = log_of(operator)  # One that has no derivative is no rule, and is often a part of another's backward.
        return _offer(log, operator, args, kwargs, False, _parts) if log and log.rule.derivative else None

    with ExitStack() as stack:
        stack.enter_context(intercepting(apply))
        stack.enter_context(_offering_calls(operators, offer_operator))
        if recorder.models:
            stack.enter_context(_offering_calls(Module, modules.offer, outermost=True))
        if built_ins:
            stack.enter_context(_BuiltIns(built_ins))
        yield
    PROOF.require()  # This comes last, since a watch may begin while torch is still being imported.
    if dynamo_is_loaded():  # The first call of any `custom_op` imports Dynamo, which takes seconds.
        CUSTOM_OP_PROOF.require()
    if has_compiled() and not recorder.on_device:
        COMPILED_PROOF.require()


@contextmanager
def _offering_calls(cls: type, offer: Callable[..., Keep | None], outermost: bool = False) -> Iterator[None]:
    """Offers each call of an instance of the class. Dynamo traces straight through, to the graph that it would have."""
    inner: Callee = cls.__call__
    thread, set_frame_hook = _IN_MODEL if outermost else threading.local(), frame_hook_setter()

    def call(instance: Any, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling() or getattr(thread, "is_inside", False):
            return inner(instance, *args, **kwargs)
        hook = set_frame_hook(None)  # Where `torch.compile` has fallen back to Python, it would compile the recording.
        try:
            keep, thread.is_inside = offer(instance, args, kwargs), outermost
            set_frame_hook(hook)
            result = inner(instance, *args, **kwargs)
            set_frame_hook(None)
            if keep:
                keep()
            return result
        finally:
            thread.is_inside = False
            set_frame_hook(hook)

    with never_compiled(call), replaced(cls, "__call__", call):
        yield


class _Modules:
    """Offers the outermost modules that have something to train."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._known: set[int] = set()
        self._parts: WeakValueDictionary[int, Module] = WeakValueDictionary()

    def offer(self, module: Module, args: Sequence[Any], kwargs: dict[str, Any]) -> Keep | None:
        # A part of a model is called alone when a checkpoint computes it again.
        if not torch.is_grad_enabled() or id(module) in self._parts or torch.compiler.is_compiling():
            return None
        with self._recorder.shielded("torch", torch.__version__):
            model = unwrapped(module)
            if not any(weight.requires_grad for weight in model.parameters()):
                return None
            if id(model) not in self._known:
                self._known.add(id(model))
                self._parts.update({id(part): part for part in model.modules() if part is not model})
            cls = type(model)
            rule = Rule(f"{cls.__module__}.{cls.__qualname__}", "torch", cls.__module__, cls, role=Role.MODEL)
            log = self._recorder.log(rule)
            return _offer(log, id(model), (model, *args), kwargs, True, _model_parts)
        return None


def _model_parts(_: object, args: Sequence[Any], kwargs: dict[str, Any]) -> Parts:
    return applying(args[0].forward), args, kwargs


def _offer_compiled(recorder: Recorder) -> Keep | None:
    """A compiled graph has the rules melted into it. So the call that led to it is kept, to be made again eagerly."""
    with recorder.shielded("torch", torch.__version__):
        if recorder.on_device or not (running := running_compiled_call()):
            return None
        fn, args, kwargs = running
        owner = getattr(fn, "__self__", fn)
        name = owner if hasattr(owner, "__qualname__") else type(owner)
        rule = Rule(f"{name.__module__}.{name.__qualname__}", "torch", name.__module__, name, role=Role.COMPILED)
        log = recorder.log(rule)
        return _offer(log, id(owner), args, kwargs, True, lambda *_: (fn, args, kwargs))
    return None


def _any_requires_grad(values: Iterable[Any]) -> bool:
    """An operator takes tensors, and lists of them."""
    return any(
        x.requires_grad if isinstance(x, Tensor) else isinstance(x, list | tuple) and _any_requires_grad(x)
        for x in values
    )


def _offer(
    log: Log | None,
    source: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    grad_enabled: bool,
    parts: Callable[..., Parts],
) -> Keep | None:
    """Copy the call if it is due. The result files the copy."""
    if log is None:
        return None
    differentiated, entries = log.rule.role is not Role.RULE, 0
    key: list[Hashable] = [source, log.settings()]
    try:
        for x in (*args, *kwargs.values()) if kwargs else args:
            if not isinstance(x, Tensor):
                key.append(log.option(x))
            elif x.is_meta or (type(x) is not Tensor and is_traced(x)):
                return None
            else:
                moves = grad_enabled and x.requires_grad
                differentiated, entries = differentiated or moves, entries + x.numel()
                key += x.shape, x.dtype, moves
        if not log.due(kind := tuple(key), differentiated, entries):
            return None
    except (RuntimeError, TypeError):  # A nested tensor has no shape, and a symbolic size no hash.
        return partial(log.leave_out, "an argument has no fixed shape", differentiated)
    with torch.set_grad_enabled(grad_enabled), log.shielded(differentiated):
        return partial(log.keep, kind, differentiated, entries, copy_call(log, source, *parts(source, args, kwargs)))
    return None


def live_rules() -> Iterator[Rule]:
    """torch makes a `Function` for each operator too. What has no derivative is no rule."""
    return (rule for rule in map(rule_of, subclasses(Function)) if rule and rule.derivative)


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
    if mapped := mapped_function(source):
        function, axes = mapped
        return _over_lanes(_parts(function, args, kwargs)[0], axes), args, kwargs
    return source.apply, args, kwargs


def _over_lanes(lane: Callee, axes: tuple[Any, ...]) -> Callee:
    @wraps(lane, updated=())
    def every(*args: Any) -> Any:
        if not in_dual_level():
            return torch.vmap(lane, axes, randomness="different")(*args)
        # A generated vmap rule fails on dual tensors, which is not the user's fault.
        pairs = zip(tree_leaves(args), tree_leaves(axes), strict=True)
        count = next(x.shape[axis] for x, axis in pairs if axis is not None)
        results = [lane(*tree_map(partial(_in_lane, i), args, axes)) for i in range(count)]
        return tree_map(lambda *ys: torch.stack(ys), *results)

    every.__self__ = getattr(lane, "__self__", None)  # type: ignore[attr-defined]  # Its `forward` names the arguments.
    return every


def _in_lane(index: int, x: Any, axis: int | None) -> Any:
    return x if axis is None else x.select(axis, index)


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
            keep = _offer(log, func, args, kwargs, True, lambda *parts: parts)
        result = func(*args, **kwargs)
        # What returns no graph, as `detach` and `item` do, has no derivative to get wrong.
        if keep and _any_requires_grad([result]):
            keep()
        return result


def _sees(rule: Callee) -> bool:
    """Whether a differentiated call of one of this module's rules or compiled functions is recorded, at its value."""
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


def _known_compiled_call() -> bool:
    return _sees(torch.compile(lambda x: x.sin(), backend="aot_eager"))


PROOF = Proof("torch", "watch the calls of custom rules", _known_case)
CUSTOM_OP_PROOF = Proof("torch", "watch the calls of a custom_op", _known_custom_op)
COMPILED_PROOF = Proof("torch", "watch the calls of a compiled function", _known_compiled_call)
