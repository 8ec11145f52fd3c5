"""Records the calls of the outermost modules of Flax and Equinox."""

from __future__ import annotations

import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from typing import Any

from ruletest._backend.watching import Recorder, Role, Rule, applying, replaced, subclasses
from ruletest._support.importing import after_import

from ._sites import Taps

# In these packages a module is a transformation, a solver or an operator. Only `equinox.nn` has layers.
MACHINERY = ("equinox", "lineax", "optimistix", "diffrax")


@contextmanager
def watching_models(recorder: Recorder, taps: Taps) -> Iterator[None]:
    thread = threading.local()

    def offering(method: Any, is_linen: bool) -> Callable[..., Any]:
        @wraps(method)
        def call(model: Any, /, *args: Any, **kwargs: Any) -> Any:
            bound, cls = method.__get__(model, type(model)), type(model)
            if getattr(thread, "is_inside", False) or not _is_model(cls):
                return bound(*args, **kwargs)
            thread.is_inside = True
            try:
                result = bound(*args, **kwargs)
            finally:
                thread.is_inside = False
            rule = Rule(f"{cls.__module__}.{cls.__qualname__}", "jax", cls.__module__, cls, role=Role.MODEL)
            if log := recorder.log(rule):
                if is_linen:  # Its variables are the first argument.
                    taps.offer(log, wraps(bound)(lambda *a, **k: bound(*a, **k)), args, kwargs)
                else:
                    taps.offer(log, applying(bound), (model, *args), kwargs)
            return result

        return call

    def patch_linen() -> None:
        base = sys.modules["flax.linen"].Module
        stack.enter_context(replaced(base, "apply", offering(base.apply, is_linen=True)))

    def patch_own_call(cls: type) -> None:
        method = vars(cls).get("__call__")
        if _is_model(cls) and callable(method) and inspect.getattr_static(method, "__get__", None):
            stack.enter_context(replaced(cls, "__call__", offering(method, is_linen=False)))

    def patch_subclasses(package: str) -> None:
        """Each class has a `__call__` of its own, and the script defines its classes later."""
        base = sys.modules[package].Module

        def initialise(cls: type, /, **options: Any) -> None:
            super(base, cls).__init_subclass__(**options)
            patch_own_call(cls)

        stack.enter_context(replaced(base, "__init_subclass__", classmethod(initialise)))
        for cls in subclasses(base):
            patch_own_call(cls)

    with ExitStack() as stack:
        if recorder.models:
            stack.enter_context(after_import("flax.linen", patch_linen))
            for package in ("flax.nnx", "equinox"):
                stack.enter_context(after_import(package, partial(patch_subclasses, package)))
        yield


def _is_model(cls: type) -> bool:
    return cls.__module__.startswith("equinox.nn") or cls.__module__.partition(".")[0] not in MACHINERY
