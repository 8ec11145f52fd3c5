"""Records the calls of `custom_jvp` and `custom_vjp` functions and, for blame, of built-ins."""

from __future__ import annotations

import inspect
import sys
import time
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from itertools import compress
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.interpreters import ad

from ruletest._backend import Array
from ruletest._places import frames
from ruletest._proofs import Proof
from ruletest._watching import Call, Copy, Log, Recorder, Rule, Unrecordable, caller, closed_over, replaced

from ._internals import CLOSED_INTERPRETERS, enable_x64, has_started, is_eager_derivative
from ._tap import Moving, tap

# A tap costs 12 microseconds, and 250 more each time JAX dispatches a program that has any. This is a mean of the two.
TAP_SECONDS = 5e-5
# Compiling again pays once idle taps have cost as many seconds as a small compilation, and this share of the run.
LEAST_WASTE, WASTED_SHARE = 0.25, 0.02
MOST_CLOSED_OVER = 1000  # The search for traced values in a rule's closure ends after so many objects.


class _Watch:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder, self.active = recorder, True
        self.staged = False  # Some traced program has a tap.
        self._logs: WeakKeyDictionary[Any, Log | None] = WeakKeyDictionary()
        self.retired: set[Hashable] = set()  # Calls of these kinds get no more taps.
        self._heard: set[Hashable] = set()
        self._wasted, self._since, self._least = 0.0, time.monotonic(), LEAST_WASTE

    def calling(self, inner: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(inner)
        def call(custom: Any, /, *args: Any, **kwargs: Any) -> Any:
            if custom not in self._logs:
                self._logs[custom] = self.recorder.log(rule_of(custom))
            result = inner(custom, *args, **kwargs)
            if log := self._logs[custom]:
                with log.shielded():
                    if kwargs:
                        (bound := inspect.signature(custom.fun).bind(*args, **kwargs)).apply_defaults()
                        args = bound.args
                    self.offer(log, custom, args, {}, custom.nondiff_argnums)
            return result

        return call

    def offer(
        self, log: Log, fn: Any, args: Sequence[Any], kwargs: dict[str, Any], fixed: Collection[int] = ()
    ) -> None:
        site = _Site(self, log, fn, args, kwargs, fixed)
        leaves = jax.tree.leaves((tuple(args), kwargs))
        arrays = [leaf for i, leaf in enumerate(leaves) if i not in site.statics]
        values, moving = zip(*map(_beneath, arrays), strict=True) if arrays else ((), ())
        if not any(isinstance(value, Tracer) for value in values):
            site.hear(moving, *values, compiled=False)
        elif any(str(frame.f_globals.get("__name__")).startswith(CLOSED_INTERPRETERS) for frame in frames()):
            raise Unrecordable("it was traced by Pallas or another interpreter that cannot call back")
        else:
            site.refuse_traced_closure()
            log.called = self.staged = True
            tap(site, [jax.random.key_data(x) if _is_key(x) else x for x in arrays], (False,) * len(arrays))

    def waste(self, kind: Hashable) -> None:
        """Count a tap that was not needed. When they add up, have the programs compiled again without them."""
        self._heard.add(kind)
        self._wasted += TAP_SECONDS
        if self._wasted > self._least and self._wasted > WASTED_SHARE * (time.monotonic() - self._since):
            self.retired |= self._heard
            # Doubling keeps the count of compilations small, and the program that is running still has its taps.
            self._wasted, self._since, self._least = 0.0, time.monotonic(), 2 * self._least
            jax.clear_caches()


class _Site:
    """One call as it was traced. It holds no tracer, which JAX would report as a leak."""

    def __init__(
        self, watch: _Watch, log: Log, fn: Any, args: Sequence[Any], kwargs: dict[str, Any], fixed: Collection[int]
    ) -> None:
        self._watch, self._log, self._fn = watch, log, fn
        self._tree: Any
        paths, self._tree = jax.tree_util.tree_flatten_with_path((tuple(args), kwargs))
        free = [not (path[0].idx == 0 and path[1].idx in fixed) for path, _ in paths]
        # Beside an array, a Python float is likely an option. Alone, it is what the rule is about.
        alone = not any(_is_array(leaf) for _, leaf in paths)
        chosen = [
            _is_array(x) or (alone and free[i] and isinstance(x, float | complex)) for i, (_, x) in enumerate(paths)
        ]
        self.statics = {i: leaf for i, (_, leaf) in enumerate(paths) if not chosen[i]}
        arrays = [leaf for _, leaf in compress(paths, chosen)]
        self._free = list(compress(free, chosen))
        self._keys = {i: jax.random.key_impl(x) for i, x in enumerate(arrays) if _is_key(x)}
        self._wide = bool(jax.config.jax_enable_x64)  # type: ignore[attr-defined]
        self._signature = log, *map(_form, arrays), *map(log.option, self.statics.values())
        self._searched = False

    def _kind(self, moving: Moving) -> tuple[Hashable, Moving]:
        moving = tuple(moves and free for moves, free in zip(moving, self._free, strict=True))
        return (self._signature, moving), moving

    def wants(self, moving: Moving) -> bool:
        kind, moving = self._kind(moving)
        watch = self._watch
        return watch.active and kind not in watch.retired and self._log.is_open((self._fn, kind), any(moving))

    def hear(self, moving: Moving, *values: Any, compiled: bool = True) -> None:
        kind, moving = self._kind(moving)
        log, key, copy = self._log, (self._fn, kind), None
        if self._watch.active and log.due(key, any(moving)):
            log.keep(key, any(moving), copy := log.copy(partial(self._copy, values, moving)))
        if compiled and copy is None and self._watch.active and kind not in self._watch.retired:
            self._watch.waste(kind)

    def refuse_traced_closure(self) -> None:
        pending = [] if self._searched else [self._fn, *self.statics.values()]
        seen: dict[int, object] = {}
        while pending and len(seen) < MOST_CLOSED_OVER:
            if isinstance(value := pending.pop(), Tracer):
                raise Unrecordable("it closes over a traced value")
            if id(value) not in seen:
                seen[id(value)] = value
                pending += _held(value)
        self._searched = True

    def _copy(self, values: Sequence[Any], moving: Moving, admit: Callable[[int], None]) -> Copy:
        self.refuse_traced_closure()
        values = [jax.random.key_data(x) if _is_key(x) else x for x in values]
        admit(size := sum(getattr(x, "nbytes", 0) for x in values))
        hosts = [np.array(x) for x in values]

        @contextmanager
        def opened() -> Iterator[Call]:
            with enable_x64(self._wide), jax.core.eval_context():
                arrays: list[Array] = [x if x.dtype == jax.dtypes.float0 else jax.device_put(x) for x in hosts]
                for i, kind in self._keys.items():
                    arrays[i] = jax.random.wrap_key_data(arrays[i], impl=kind)
                rest = iter(arrays)
                leaves = [self.statics[i] if i in self.statics else next(rest) for i in range(self._tree.num_leaves)]
                chosen = [x for x, moves in zip(arrays, moving, strict=True) if moves]
                fixed = [x for x, free in zip(arrays, self._free, strict=True) if not free]
                args, kwargs = self._tree.unflatten(leaves)
                yield Call(self._fn, args, kwargs, chosen, fixed)

        return Copy(self._fn, size, opened)


def _is_array(value: object) -> bool:
    return isinstance(value, jax.Array | Tracer | np.ndarray | np.number)


def _is_key(array: Array) -> bool:
    return _is_array(array) and bool(jnp.issubdtype(array.dtype, jax.dtypes.prng_key))


def _form(array: Array) -> object:
    return (array.shape, array.dtype) if _is_array(array) else type(array)


def _beneath(array: Array) -> tuple[Array, bool]:
    """An array without the tracers of eager differentiation, and whether any of those moves it."""
    moves = False
    while is_eager_derivative(array):
        array, moves = array.primal, moves or not isinstance(array.tangent, ad.Zero)
    return array, moves


def _held(value: Any) -> list[Any]:
    """What a value holds, as far as a rule might read it."""
    if isinstance(value, jax.custom_jvp | jax.custom_vjp):
        return [vars(value).get(name) for name in ("fun", "jvp", "fwd", "bwd")]
    if inspect.isfunction(value):
        return [*closed_over(value).values(), value.__defaults__]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if inspect.ismethod(value):
        return [value.__self__]
    if isinstance(value, dict | list | tuple):
        return list(value.values() if isinstance(value, dict) else value)
    return [] if inspect.ismodule(value) or inspect.isclass(value) else list(getattr(value, "__dict__", {}).values())


def rule_of(custom: Any) -> Rule:
    """A rule has the name of the global that holds it, or else that of its function."""
    fun, derivative = _own(custom.fun), _own(vars(custom).get("jvp") or vars(custom).get("bwd"))
    modules = [str(getattr(f, "__module__", "")) for f in (fun, derivative)]
    # The function may be the engine's own, and so is the derivative that `defjvps` puts together.
    module = next((name for name in modules if not name.startswith("jax.")), modules[0])
    name = getattr(fun, "__qualname__", type(fun).__name__)
    members = dict(getattr(sys.modules.get(module), "__dict__", {}))
    if members.get(name) is not custom:
        name = next((key for key, value in members.items() if value is custom), name)
    return Rule(f"{module}.{name}", "jax", module, fun, derivative if modules[1] == module else None)


def _own(function: Any) -> Any:
    """The user's function inside a partial, or inside the wrappers of Equinox's `filter_custom_jvp` and `_vjp`."""
    while isinstance(function, partial):
        function = function.func
    if getattr(function, "__module__", None) == "equinox._ad":
        held = closed_over(function)
        inner = "fn_bwd" if "bwd" in function.__name__ else "fn"
        return held.get("fn") or held.get("fn_jvp") or getattr(held.get("self"), inner, function)
    return function


@contextmanager
def watch(recorder: Recorder, built_ins: Recorder | None) -> Iterator[None]:
    watching = _Watch(recorder)
    if built_ins:  # A single call is cheaper to run eagerly than to compile, and the caches can then stay.
        with _rules(watching), jax.disable_jit(), _built_ins(built_ins):
            yield
    else:
        jax.clear_caches()  # A function that was traced before would run without a call to see.
        try:
            with _rules(watching):
                yield
        finally:
            if watching.staged:
                jax.clear_caches()
    if has_started():  # Until then no call can have been missed, and the proof would claim the devices.
        PROOF.require()


@contextmanager
def _rules(watching: _Watch) -> Iterator[None]:
    with ExitStack() as stack:
        for custom in (jax.custom_jvp, jax.custom_vjp):
            stack.enter_context(replaced(custom, "__call__", watching.calling(custom.__call__)))
        try:
            yield
        finally:
            if watching.staged:
                jax.effects_barrier()
            watching.active = False


@contextmanager
def _built_ins(recorder: Recorder) -> Iterator[None]:
    """Records the calls of JAX's own functions, each under the line that made it. JAX has no hook, but Python has."""
    watching, outermost = _Watch(recorder), list[FrameType]()

    def see(frame: FrameType, event: str, _: object) -> None:
        if event == "return" and outermost == [frame]:
            outermost.clear()
        module, name = str(frame.f_globals.get("__name__")), frame.f_code.co_qualname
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
            with log.shielded():
                watching.offer(log, frame.f_globals[name], args, kwargs)

    before = sys.getprofile()
    sys.setprofile(see)
    try:
        yield
    finally:
        sys.setprofile(before)
        watching.active = False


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
    with _rules(_Watch(recorder)), jax.transfer_guard("allow"):
        jax.grad(forward)(jax.device_put(np.float32(2)))
        jax.jit(jax.grad(reverse))(jax.device_put(np.float32(3)))
    return recorder.differentiated_at(jax.device_get) == [2, 3]


PROOF = Proof("jax", "watch the calls of custom rules", _known_case)
