"""Steps into each call of an `autograd.Function`, where torch calls its `forward`.

torch has no hook for this. Replacing `apply` would miss an `f = F.apply` that was made earlier, which from torch 2.14
is C++ all the way. But on every release `apply` makes a context and then looks `forward` up on the class. So the lookup
that follows a new context is answered with a wrapper. Any other, such as Dynamo's, gets the user's own method.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.autograd.function import BackwardCFunction, FunctionMeta

from ruletest._backend.proofs import is_proving
from ruletest._backend.watching import replaced

from ._internals import frame_hook_setter, never_compiled


class Application(NamedTuple):
    """One call of `apply`. By now torch has turned both modes of differentiation off."""

    function: Any  # This is the class.
    ctx: Any
    grad_enabled: bool  # This is the caller's setting.
    args: Sequence[Any]  # These do not include the context.
    kwargs: dict[str, Any]


Forward = Callable[[Application], Any]
Interceptor = Callable[[Application, Forward], Any]  # It returns what the forward is to return.

_INTERCEPTORS: list[tuple[Interceptor, int]] = []  # Each has the thread that added it. The earliest runs outermost.
_PATCHES, _PATCHING = ExitStack(), threading.Lock()


@contextmanager
def intercepting(interceptor: Interceptor) -> Iterator[None]:
    """This holds in every thread, since a backward pass or a data-parallel module may run in another."""
    entry = interceptor, threading.get_ident()
    with _PATCHING:
        if not _INTERCEPTORS:
            _PATCHES.enter_context(_patched())
        _INTERCEPTORS.append(entry)
    try:
        yield
    finally:
        with _PATCHING:
            _INTERCEPTORS.remove(entry)
            if not _INTERCEPTORS:
                _PATCHES.close()


@contextmanager
def _patched() -> Iterator[None]:
    thread, set_frame_hook = threading.local(), frame_hook_setter()

    def initialise(ctx: Any) -> None:
        thread.started = ctx, torch.is_grad_enabled()

    def look_up(cls: type, name: str) -> Any:
        attribute = type.__getattribute__(cls, name)
        if name == "forward" and (started := vars(thread).pop("started", None)):
            return partial(run, cls, attribute, *started)
        return attribute

    def run(cls: type, forward: Callable[..., Any], ctx: Any, grad_enabled: bool, /, *args: Any, **kwargs: Any) -> Any:
        # Where `torch.compile` has fallen back to Python, it would compile the interceptors too.
        hook = set_frame_hook(None)
        context = args[:1] if args and args[0] is ctx else ()  # A forward with a `setup_context` gets none.

        def innermost(call: Application) -> Any:
            set_frame_hook(hook)
            try:
                return forward(*context, *call.args, **call.kwargs)
            finally:
                set_frame_hook(None)

        try:
            return _around(innermost)(Application(cls, ctx, grad_enabled, args[len(context) :], kwargs))
        finally:
            set_frame_hook(hook)

    with (
        never_compiled(initialise, look_up, run),
        replaced(BackwardCFunction, "__init__", initialise),
        replaced(FunctionMeta, "__getattribute__", look_up),
    ):
        yield


def _around(forward: Forward) -> Forward:
    for interceptor, thread in _INTERCEPTORS[::-1]:
        if thread == threading.get_ident() or not is_proving():  # A known case must meet no interceptor but its own.
            forward = partial(_enter, interceptor, forward)
    return forward


def _enter(interceptor: Interceptor, forward: Forward, call: Application) -> Any:
    return interceptor(call, forward)
