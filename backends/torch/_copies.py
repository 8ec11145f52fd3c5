"""Copies a call's tensors to the host, unseen by the program, and brings the call back."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ruletest._backend.cutting import Cut, Form
from ruletest._backend.reach import reachable
from ruletest._backend.watching import Call, Copy, Log, Role, Unrecordable
from ruletest._graph import Graph, flatten

from ._compile import eagerly
from ._device import made_like
from ._internals import announcing_saves, is_traced, unseen_by_modes
from ._saving import gradients_set_aside, has_values, is_dense, saved
from ._subclasses import has_own_dispatch

Callee = Callable[..., Any]


def copy_call(log: Log, source: object, fn: Callee, args: Sequence[Any], kwargs: dict[str, Any]) -> Copy:
    """A module's tensors stay where they lie, with their hooks, since the program keeps them anyway."""
    is_scripting = torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
    if is_scripting or (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()):
        raise Unrecordable("it was being traced")
    graph, role = flatten((tuple(args), kwargs)), log.rule.role
    tensors = [x for x in graph.leaves if isinstance(x, Tensor)]
    given = [x for value in (*args, *kwargs.values()) for x in (value if type(value) in (list, tuple) else [value])]
    # A rule is differentiated only in the tensors that are passed directly, and not in those inside objects.
    offered = given if role is Role.RULE else graph.leaves
    moving = {id(x) for x in offered if _is_tracked(x) and torch.is_grad_enabled()}

    # A subclass with its own dispatch, such as a quantised weight, cannot be copied, but can be passed as it is.
    opaque = {id(x) for x in tensors if has_own_dispatch(x) and not is_traced(x) and id(x) not in moving}
    if not all(has_values(x) or id(x) in opaque for x in tensors):
        raise Unrecordable("an argument is a tensor that stands for others, or has no values")
    weights = _weights(graph)
    kept = weights | opaque
    copied = [x for x in graph.leaves if isinstance(x, Tensor | np.ndarray) and id(x) not in kept]
    cut = log.cut(list(map(_form, copied)), given, has_weights=bool(weights))
    if cut.lengths and opaque - weights:
        raise Unrecordable("it is over the bound on mebibytes, and has a tensor of a class that cannot be cut down")
    # A mode that counts operations, as selective checkpointing does, must not see the copying.
    with torch.no_grad(), unseen_by_modes():
        copies = {id(x): _copied(x, cut, log.recorder.on_device) for x in copied}
        # A module may hold on to an activation, whose graph must not be kept with it.
        copies |= {id(x): x.detach() for x in tensors if id(x) in weights and not x.is_leaf}
    stored = flatten(graph.rebuild([copies.get(id(x), x) for x in graph.leaves]))
    # For each copy of a tensor, this holds the original's device and whether it was differentiated.
    origins = {id(copies[id(x)]): (x.device, id(x) in moving) for x in tensors if id(x) in copies}
    attributes = {i: dict(vars(x)) for i, x in enumerate(args) if isinstance(x, Tensor) and vars(x)}
    default_dtype, fn = torch.get_default_dtype(), _as_called(fn, {x.device.type for x in tensors}, attributes)
    originals = [weakref.ref(x) for x in tensors if id(x) in moving and id(x) in copies and role is Role.RULE]

    def revived(x: Any) -> Any:
        if id(x) not in origins:
            return x
        device, moves = origins[id(x)]
        return made_like(x, x.detach().to(device)).requires_grad_(moves)

    @contextmanager
    def opened() -> Iterator[Call]:
        with ExitStack() as stack:
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(announcing_saves())
            stack.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(default_dtype)
            if role is not Role.RULE:
                stack.enter_context(eagerly())
                stack.enter_context(torch.enable_grad())
            leaves = list(map(revived, stored.leaves))
            positional, named = stored.rebuild(leaves)
            if not {id(each()) for each in originals}.isdisjoint(map(id, reachable((positional, named)))):
                raise Unrecordable("a function among its arguments closes over another, and would not see the copy")
            pairs = zip(stored.leaves, leaves, strict=True)
            chosen = [x for kept, x in pairs if (x.requires_grad if id(kept) in origins else id(kept) in moving)]
            call = Call(fn, tuple(map(cut.option, positional)), {k: cut.option(v) for k, v in named.items()}, chosen)
            # A backward that runs a backward pass of its own adds to the `.grad` of the tensors that it closes over.
            reached: list[Any] = list(filter(_is_tracked, reachable(call)))
            stack.enter_context(gradients_set_aside(reached))
            yield call

    state = log.snapshot([source, fn, stored.value], lambda x, room: None if id(x) in origins else saved(x, room))
    return Copy(source, sum(cut.size(_form(x)) for x in copied), opened, state, str(cut))


def _weights(graph: Graph) -> set[int]:
    """The ids of the leaves inside modules."""
    is_module = [isinstance(node.source, torch.nn.Module) for node in graph.nodes]
    outermost = [i for i, (parent, _) in enumerate(graph.node_places) if is_module[i] and not is_module[parent]]
    return {id(graph.leaves[leaf]) for i in outermost for leaf in graph.below(i)}


def _is_tracked(x: Any) -> bool:
    return issubclass(type(x), Tensor) and bool(x.requires_grad)


def _form(x: Any) -> Form:
    """A sparse tensor counts as nothing, and so is never cut."""
    return Form(tuple(x.shape), x.itemsize) if isinstance(x, np.ndarray) or is_dense(x) else Form((), 0)


def _copied(x: Any, cut: Cut, on_device: bool) -> Any:
    if isinstance(x, np.ndarray):
        return cut.indices(cut.window(x)).copy()
    if not is_dense(x):
        return x.detach().clone()
    with torch.inference_mode(False):
        copy = cut.indices(cut.window(x.detach()).to(x.device if on_device else "cpu", copy=True))
        return made_like(x, copy)


def _as_called(fn: Callee, devices: set[str], attributes: dict[int, dict[str, Any]]) -> Callee:
    """With the attributes of the program's tensors, and under its autocast, which ends before the backward pass."""
    casting = {
        d: torch.get_autocast_dtype(d)
        for d in devices
        if torch.amp.is_autocast_available(d) and torch.is_autocast_enabled(d)
    }
    if not casting and not attributes:
        return fn

    @wraps(fn, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        for position, held in attributes.items():
            vars(args[position]).update(held)
        with ExitStack() as stack:
            for device, dtype in casting.items():
                stack.enter_context(torch.autocast(device, dtype))
            return fn(*args, **kwargs)

    call.__self__ = getattr(fn, "__self__", None)  # type: ignore[attr-defined]  # Its `forward` names the arguments.
    return call
