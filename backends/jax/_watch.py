"""Records the calls of custom rules, models and, for blame, built-ins."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial, wraps
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

import jax
import numpy as np

from ruletest._backend.proofs import Proof
from ruletest._backend.protocol import Array
from ruletest._backend.watching import Log, Recorder, Rule, caller, replaced
from ruletest._support.importing import after_import
from ruletest._support.places import module_of

from ._ahead import compiling_ahead
from ._internals import NNX_RULES, has_started, nnx_rule_classes
from ._modules import watching_models
from ._rules import rule_of, serves_nnx
from ._sites import Taps, traced_values


@contextmanager
def watch(recorder: Recorder, built_ins: Recorder | None) -> Iterator[None]:
    taps = Taps()
    if built_ins:  # A single call is cheaper to run eagerly than to compile, and the caches can then stay.
        with _rules(recorder, taps), jax.disable_jit(), _built_ins(built_ins):
            yield
    else:
        jax.clear_caches()  # A function that was traced before would run without a call to see.
        try:
            with _rules(recorder, taps), watching_models(recorder, taps), compiling_ahead(taps):
                yield
        finally:
            if taps.staged:
                jax.clear_caches()
    if has_started():  # Until then no call can have been missed, and the proof would claim the devices.
        PROOF.require()


@contextmanager
def _rules(recorder: Recorder, taps: Taps) -> Iterator[None]:
    logs: WeakKeyDictionary[Any, Log | None] = WeakKeyDictionary()

    def calling(inner: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(inner)
        def call(custom: Any, /, *args: Any, **kwargs: Any) -> Any:
            if custom not in logs:
                logs[custom] = None
                with recorder.shielded("jax", jax.__version__):
                    logs[custom] = None if serves_nnx(custom) else recorder.log(_without_leaks(rule_of(custom)))
            result = inner(custom, *args, **kwargs)
            if log := logs[custom]:
                if kwargs:  # The rule has just bound them in the same way.
                    (bound := inspect.signature(custom.fun).bind(*args, **kwargs)).apply_defaults()
                    args = bound.args
                taps.offer(log, custom, args, {}, custom.nondiff_argnums)
            return result

        return call

    def patch(classes: Callable[[], list[type]]) -> None:
        for cls in classes():
            stack.enter_context(replaced(cls, "__call__", calling(cls.__call__)))

    with ExitStack() as stack:
        patch(lambda: [jax.custom_jvp, jax.custom_vjp])
        stack.enter_context(after_import(NNX_RULES, partial(patch, nnx_rule_classes)))
        try:
            yield
        finally:
            if taps.staged:
                jax.effects_barrier()
            taps.active = False


def _without_leaks(rule: Rule) -> Rule:
    """While JAX looks for leaks, a log must not keep a function that closes over a traced value."""
    leaks = jax.config.jax_check_tracer_leaks and traced_values([rule.definition, rule.derivative])  # type: ignore[attr-defined]
    return replace(rule, definition=None, derivative=None) if leaks else rule


@contextmanager
def _built_ins(recorder: Recorder) -> Iterator[None]:
    """Records the calls of JAX's own functions, each under the line that made it. JAX has no hook, but Python has."""
    taps, outermost = Taps(), list[FrameType]()

    def see(frame: FrameType, event: str, _: object) -> None:
        if event == "return" and outermost == [frame]:
            outermost.clear()
        module, name = module_of(frame), frame.f_code.co_qualname
        if event != "call" or outermost or not module.startswith("jax.") or name not in frame.f_globals:
            return
        if not recorder.covers(Rule(name, "jax", module)):
            return
        outermost.append(frame)
        if log := recorder.log(Rule(name, "jax", module, caller=caller("jax"))):
            code, given = frame.f_code, frame.f_locals
            names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
            args, kwargs = (
                [given[n] for n in names[: code.co_argcount]],
                {n: given[n] for n in names[code.co_argcount :]},
            )
            taps.offer(log, frame.f_globals[name], args, kwargs)

    before = sys.getprofile()
    sys.setprofile(see)
    try:
        yield
    finally:
        sys.setprofile(before)
        taps.active = False


def _known_case() -> bool:
    """One rule is differentiated eagerly and one under `jit`. Each must be recorded, at its own value."""

    def eager(x: Array) -> Array:
        return x

    def compiled(x: Array) -> Array:
        return x

    forward: Any = jax.custom_jvp(eager)
    forward.defjvps(lambda tangent, y, x: tangent)
    reverse: Any = jax.custom_vjp(compiled)
    reverse.defvjp(lambda x: (x, None), lambda _, cotangent: (cotangent,))
    recorder = Recorder(lambda rule: rule.definition in (eager, compiled), most_plain_calls=0)
    with _rules(recorder, Taps()), jax.transfer_guard("allow"):
        jax.grad(forward)(jax.device_put(np.float32(2)))
        jax.jit(jax.grad(reverse))(jax.device_put(np.float32(3)))
    return recorder.differentiated_at(jax.device_get) == [2, 3]


PROOF = Proof("jax", "watch the calls of custom rules", _known_case)
