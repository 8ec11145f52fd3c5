"""One call of a rule or a model as it was traced, and the copies of what it gets when the program runs."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, wraps
from itertools import compress, islice
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.interpreters import ad

from ruletest._backend.cutting import Cut, Form
from ruletest._backend.protocol import Array
from ruletest._backend.reach import surroundings
from ruletest._backend.snapshot import NEAR, Snapshot
from ruletest._backend.watching import Call, Copy, Log, Role, Unrecordable
from ruletest._results.wording import listed
from ruletest._support.places import frames, module_of

from ._internals import CLOSED_INTERPRETERS, PURE_TRACERS, enable_x64, is_eager_derivative, is_local, own_stream
from ._manual import Manual
from ._tap import Way, tap
from ._untracked import untracked, without

# A tap costs 12 microseconds, and 250 more each time JAX dispatches a program that has any. This is a mean of the two.
TAP_SECONDS = 5e-5
ENTRY_SECONDS = 1e-9  # Each entry takes about this long to reach the host from a device.
# Compiling again pays once idle taps have cost as many seconds as a small compilation, and this share of the run.
LEAST_WASTE, WASTED_SHARE = 0.25, 0.02
MOST_CLOSED_OVER = 16  # Through a module, a rule may reach all of a model's weights, and reads only the nearest.


class Taps:
    """What the sites of one watch share."""

    def __init__(self) -> None:
        self.active = True
        self.staged = False  # Some traced program has a tap.
        self.retired: set[Hashable] = set()  # Calls of these kinds get no more taps.
        self._heard: set[Hashable] = set()
        self._wasted, self._since, self._least = 0.0, time.monotonic(), LEAST_WASTE

    def offer(
        self, log: Log, fn: Any, args: Sequence[Any], kwargs: dict[str, Any], fixed: Collection[int] = ()
    ) -> None:
        """Record a call that has returned. `fixed` has the positions of the arguments that have no derivative."""
        with log.shielded(differentiated=False):
            site = _Site(self, log, fn, args, kwargs, fixed)
            arrays = [leaf for i, leaf in enumerate(jax.tree.leaves((tuple(args), kwargs))) if i not in site.statics]
            values, moving = zip(*map(_beneath, arrays), strict=True) if arrays else ((), ())
            if not any(isinstance(value, Tracer) for value in values):
                site.hear(Way(moving), None, *values)
                return
            callers = {module_of(frame) for frame in frames()}
            if any(name.startswith(CLOSED_INTERPRETERS) for name in callers):
                raise Unrecordable("it was traced by Pallas or another interpreter that cannot call back")
            self.staged = True
            arrays += site.note_trace(is_pure=not callers.isdisjoint(PURE_TRACERS))
            tap(site, list(map(_plain, arrays)), Way((False,) * len(arrays)))

    def waste(self, kind: Hashable, entries: int) -> None:
        """Count a tap that was not needed. When they add up, have the programs compiled again without them."""
        self._heard.add(kind)
        self._wasted += TAP_SECONDS + entries * ENTRY_SECONDS
        if self._wasted > self._least and self._wasted > WASTED_SHARE * (time.monotonic() - self._since):
            self.retired |= self._heard
            # Doubling keeps the count of compilations small, and the program that is running still has its taps.
            self._wasted, self._since, self._least = 0.0, time.monotonic(), 2 * self._least
            jax.clear_caches()


class _Site:
    """It holds no tracer of the arguments, which JAX would report as a leak."""

    def __init__(
        self, taps: Taps, log: Log, fn: Any, args: Sequence[Any], kwargs: dict[str, Any], fixed: Collection[int]
    ) -> None:
        self._taps, self._log, self._fn = taps, log, fn
        self._is_model = log.rule.role is Role.MODEL
        self._tree: Any
        paths, self._tree = jax.tree_util.tree_flatten_with_path((tuple(args), kwargs))
        positions = [path[1].idx if path[0].idx == 0 else None for path, _ in paths]
        # Beside an array, a Python float is likely an option. Alone, it is what the rule is about.
        alone = not any(_is_array(leaf) for _, leaf in paths)
        chosen = [
            isinstance(x, Tracer) or (at not in fixed and (_is_array(x) or (alone and isinstance(x, float | complex))))
            for at, (_, x) in zip(positions, paths, strict=True)
        ]
        self.statics = {i: leaf for i, (_, leaf) in enumerate(paths) if not chosen[i]}
        arrays, positions = [leaf for _, leaf in compress(paths, chosen)], list(compress(positions, chosen))
        self._free = [at not in fixed for at in positions]
        self._weights = {i for i, at in enumerate(positions) if self._is_model and at == 0}
        self._keys = {i: jax.random.key_impl(x) for i, x in enumerate(arrays) if _is_key(x)}
        self._wide = bool(jax.config.jax_enable_x64)  # type: ignore[attr-defined]
        self._signature = log, log.settings(), *map(_form, arrays), *map(log.option, self.statics.values())
        self._entries = sum(math.prod(np.shape(x)) for x in arrays)
        self._is_traced, self._refusal = False, ""
        self._manual = Manual.around(arrays)
        self._state: Snapshot | None = None
        self._closed: list[int] = []  # These are the ids of tracers, which the snapshot holds.

    def note_trace(self, is_pure: bool) -> list[Array]:
        """The rule reads its globals now, and not when the program runs. This gives the traced ones among them."""
        self._is_traced = True
        if is_pure:
            self._refuse("it was traced for a reduction or a scatter, which cannot call back")
        elif jax.config.jax_check_tracer_leaks and traced_values([self._fn, *self.statics.values()]):  # type: ignore[attr-defined]
            self._refuse("it closes over a traced value, which cannot be kept while JAX looks for leaks")
        return [] if self._refusal else self._look_around()

    def _refuse(self, why: str) -> None:
        self._refusal, self._fn, self.statics = why, None, {}

    def _look_around(self) -> list[Array]:
        """The traced values that the rule closes over, which are recorded after its arrays."""
        roots = [self._fn, *self.statics.values()]
        self._state = self._log.snapshot(roots)
        closed = [x for x in traced_values(roots) if is_local(x)] if self._state else []
        self._closed = list(map(id, closed))
        self._keys |= {len(self._free) + i: jax.random.key_impl(x) for i, x in enumerate(closed) if _is_key(x)}
        return closed

    def _moving(self, way: Way) -> tuple[bool, ...]:
        return tuple(moves and is_free for moves, is_free in zip(way.moving, self._free, strict=False))

    def _kind(self, way: Way) -> tuple[Hashable, bool, int]:
        """The kind of the call, whether it is differentiated, and the count of its entries."""
        moving, sizes = self._moving(way), [lanes.size for lanes in way.lanes]
        return (self._signature, moving, *sizes), any(moving), self._entries * math.prod(sizes)

    def _key(self, kind: Hashable) -> Hashable:
        """The rules that a factory makes differ in what they close over. A model's function is made for each call."""
        return kind if self._is_model else (self._fn, kind)

    def wants(self, way: Way) -> bool:
        kind, differentiated, entries = self._kind(way)
        if not self._taps.active or kind in self._taps.retired:
            return False
        if self._refusal:
            self._log.leave_out(self._refusal, differentiated)
            return False
        return self._log.is_open(self._key(kind), differentiated, entries)

    def miss(self, way: Way) -> None:
        self._log.differentiated |= self._kind(way)[1]

    def receiver(self, way: Way, arrays: Sequence[Array]) -> tuple[Callable[..., None], list[Array]]:
        """A large call is cut down on its device."""
        with self._log.shielded(self._kind(way)[1]):
            cut = self._cut(arrays)
            return partial(self.hear, way, cut), self._windows(cut, arrays)
        return lambda: None, []

    def _cut(self, arrays: Sequence[Array]) -> Cut:
        inputs = [x for i, x in enumerate(arrays) if i not in self._weights and _is_array(x)]
        forms = [Form(x.shape, x.dtype.itemsize) for x in inputs]
        return self._log.cut(forms, list(self.statics.values()), self._is_model)

    def _windows(self, cut: Cut, arrays: Sequence[Array]) -> list[Array]:
        return [cut.window(x) if i not in self._weights and _is_array(x) else x for i, x in enumerate(arrays)]

    def hear(self, way: Way, cut: Cut | None, *values: Any) -> None:
        """With a cut, the values have been through it."""
        (kind, differentiated, entries), log = self._kind(way), self._log
        if not self._taps.active:
            return
        if log.due(self._key(kind), differentiated, entries):
            with log.shielded(differentiated):
                log.keep(self._key(kind), differentiated, entries, self._copy(way, cut, values))
        elif self._is_traced and kind not in self._taps.retired:
            self._taps.waste(kind, sum(map(np.size, values)))

    def _copy(self, way: Way, cut: Cut | None, values: Sequence[Any]) -> Copy:
        if cut is None:
            closed = [_beneath(x)[0] for x in self._look_around()]
            values = [*map(_plain, values), *(0 if isinstance(x, Tracer) else _plain(x) for x in closed)]
            self._closed = [0 if isinstance(x, Tracer) else each for each, x in zip(self._closed, closed, strict=True)]
            values = self._windows(cut := self._cut(values), values)
        hosts = [cut.indices(np.array(x)) for x in values]
        opened = partial(self._opened, way, hosts, {i: cut.option(value) for i, value in self.statics.items()})
        return Copy(self._fn, sum(x.nbytes for x in hosts), contextmanager(opened), self._state, str(cut))

    def _opened(self, way: Way, hosts: Sequence[Any], statics: dict[int, Any]) -> Iterator[Call]:
        def arguments(arrays: Sequence[Array]) -> Any:
            rest = iter(arrays)
            leaves = [statics[i] if i in statics else next(rest) for i in range(self._tree.num_leaves)]
            return self._tree.unflatten(leaves)

        with enable_x64(self._wide), jax.core.eval_context(), own_stream():
            arrays: list[Array] = [x if x.dtype == jax.dtypes.float0 else jax.device_put(x) for x in hosts]
            for i, kind in self._keys.items():
                arrays[i] = jax.random.wrap_key_data(arrays[i], impl=kind)
            if self._state and self._closed:  # What differs from lane to lane has no one value, and stays traced.
                closed = dict(enumerate(self._closed, len(self._free)))
                same = [i for i in closed if all(lanes.axes[i] is None for lanes in way.lanes)]
                self._state.restore({closed[i]: arrays[i] for i in same})
            arrays, moving = arrays[: len(self._free)], self._moving(way)
            program = self._program(way, arguments)
            if self._manual:
                program, arrays = self._manual.completing(program, arrays)
            fixed = [*(x for x, is_free in zip(arrays, self._free, strict=True) if not is_free), *statics.values()]
            left_out = {} if self._is_model or not any(moving) else untracked(program, arrays, moving)
            note = f"Left out, since the rule gives a symbolic zero: {listed(left_out.values())}." if left_out else ""
            args, kwargs = arguments(arrays)
            yield Call(self._as_called(program, left_out), args, kwargs, list(compress(arrays, moving)), fixed, note)

    def _program(self, way: Way, arguments: Callable[[Sequence[Array]], Any]) -> Callable[..., Any]:
        """The call as a function of its arrays, over all its lanes."""

        def of_arrays(*arrays: Array) -> Any:
            args, kwargs = arguments(arrays)
            return self._fn(*args, **kwargs)

        program: Callable[..., Any] = of_arrays
        for lanes in way.lanes:
            size = None if any(axis is not None for axis in lanes.axes[: len(self._free)]) else 1
            program = jax.vmap(program, lanes.axes[: len(self._free)], axis_name=lanes.name, axis_size=size)
        # A rule that the program traced is compiled, or else its loops would be at every call.
        compiles = self._is_traced and not self._is_model and not self._log.recorder.on_device
        return jax.jit(program) if compiles else program

    def _as_called(self, program: Callable[..., Any], left_out: dict[int, str]) -> Callable[..., Any]:
        @wraps(self._fn, updated=())
        def call(*args: Any, **kwargs: Any) -> Any:
            results = program(*(x for i, x in enumerate(jax.tree.leaves((args, kwargs))) if i not in self.statics))
            return without(results, left_out) if left_out else results

        return call


def _is_array(value: object) -> bool:
    return isinstance(value, jax.Array | Tracer | np.ndarray | np.number)


def _is_key(array: Array) -> bool:
    return _is_array(array) and bool(jnp.issubdtype(array.dtype, jax.dtypes.prng_key))


def _plain(array: Array) -> Array:
    return jax.random.key_data(array) if _is_key(array) else array


def _form(array: Array) -> object:
    return (array.shape, array.dtype) if _is_array(array) else type(array)


def _beneath(array: Array) -> tuple[Array, bool]:
    """An array without the tracers of eager differentiation, and whether any of those moves it."""
    moves = False
    while is_eager_derivative(array):
        array, moves = array.primal, moves or not isinstance(array.tangent, ad.Zero)
    return array, moves


def traced_values(roots: Sequence[object]) -> list[Array]:
    """The nearest of those that functions and objects hold."""
    held = (value for value in islice(surroundings(roots), NEAR) if issubclass(type(value), Tracer))
    return list(islice(held, MOST_CLOSED_OVER))
