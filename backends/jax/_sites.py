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

from ruletest._backend import Array
from ruletest._cutting import Cut, Form
from ruletest._places import frames
from ruletest._reach import surroundings
from ruletest._snapshot import NEAR, Snapshot
from ruletest._watching import Call, Copy, Log, Role, Unrecordable

from ._internals import CLOSED_INTERPRETERS, PURE_TRACERS, enable_x64, is_eager_derivative
from ._tap import Way, tap

# A tap costs 12 microseconds, and 250 more each time JAX dispatches a program that has any. This is a mean of the two.
TAP_SECONDS = 5e-5
ENTRY_SECONDS = 1e-9  # Each entry takes about this long to reach the host from a device.
# Compiling again pays once idle taps have cost as many seconds as a small compilation, and this share of the run.
LEAST_WASTE, WASTED_SHARE = 0.25, 0.02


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
            callers = {str(frame.f_globals.get("__name__")) for frame in frames()}
            if any(name.startswith(CLOSED_INTERPRETERS) for name in callers):
                raise Unrecordable("it was traced by Pallas or another interpreter that cannot call back")
            self.staged = True
            site.note_trace(is_pure=not callers.isdisjoint(PURE_TRACERS))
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
        self._is_weight = [self._is_model and at == 0 for at in positions]
        self._keys = {i: jax.random.key_impl(x) for i, x in enumerate(arrays) if _is_key(x)}
        self._wide = bool(jax.config.jax_enable_x64)  # type: ignore[attr-defined]
        self._signature = log, log.settings(), *map(_form, arrays), *map(log.option, self.statics.values())
        self._entries = sum(math.prod(np.shape(x)) for x in arrays)
        self._is_traced, self._refusal = False, ""
        self._state: Snapshot | None = None

    def note_trace(self, is_pure: bool) -> None:
        """The rule reads its globals now, and not when the program runs."""
        self._is_traced = True
        if is_pure:
            self._refusal = "it was traced for a reduction or a scatter, which cannot call back"
        else:
            self._look_around()

    def _look_around(self) -> None:
        roots = [self._fn, *self.statics.values()]
        if not self._is_model and _holds_tracer(roots):
            self._refusal = "it closes over a traced value"
        else:
            self._state = self._log.snapshot(roots)

    def _kind(self, way: Way) -> tuple[Hashable, bool, int]:
        """The kind of the call, whether it is differentiated, and the count of its entries."""
        moving = tuple(moves and free for moves, free in zip(way.moving, self._free, strict=True))
        sizes = [lanes.size for lanes in way.lanes]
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

    def receiver(self, way: Way, arrays: Sequence[Array]) -> tuple[Callable[..., None], list[Array]]:
        """A large call is cut down on its device."""
        with self._log.shielded(self._kind(way)[1]):
            cut = self._cut(arrays)
            return partial(self.hear, way, cut), self._windows(cut, arrays)
        return lambda: None, []

    def _cut(self, arrays: Sequence[Array]) -> Cut:
        inputs = [x for x, is_weight in zip(arrays, self._is_weight, strict=True) if not is_weight and _is_array(x)]
        forms = [Form(x.shape, x.dtype.itemsize) for x in inputs]
        return self._log.cut(forms, list(self.statics.values()), self._is_model)

    def _windows(self, cut: Cut, arrays: Sequence[Array]) -> list[Array]:
        pairs = zip(arrays, self._is_weight, strict=True)
        return [x if is_weight or not _is_array(x) else cut.window(x) for x, is_weight in pairs]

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
        if not self._is_traced:
            self._look_around()
        if self._refusal:
            raise Unrecordable(self._refusal)
        if cut is None:
            values = list(map(_plain, values))
            values = self._windows(cut := self._cut(values), values)
        hosts = [cut.indices(np.array(x)) for x in values]
        statics = {i: cut.option(value) for i, value in self.statics.items()}

        def arguments(arrays: Sequence[Array]) -> Any:
            rest = iter(arrays)
            return self._tree.unflatten(
                [statics[i] if i in statics else next(rest) for i in range(self._tree.num_leaves)]
            )

        @contextmanager
        def opened() -> Iterator[Call]:
            with enable_x64(self._wide), jax.core.eval_context():
                arrays: list[Array] = [x if x.dtype == jax.dtypes.float0 else jax.device_put(x) for x in hosts]
                for i, kind in self._keys.items():
                    arrays[i] = jax.random.wrap_key_data(arrays[i], impl=kind)
                moving = [x for x, *is_moving in zip(arrays, way.moving, self._free, strict=True) if all(is_moving)]
                fixed = [*(x for x, is_free in zip(arrays, self._free, strict=True) if not is_free), *statics.values()]
                args, kwargs = arguments(arrays)
                yield Call(self._as_called(way, arguments), args, kwargs, moving, fixed)

        return Copy(self._fn, sum(x.nbytes for x in hosts), opened, self._state, str(cut))

    def _as_called(self, way: Way, arguments: Callable[[Sequence[Array]], Any]) -> Callable[..., Any]:
        """Over all its lanes. A rule that the program traced is compiled, or its loops would be at every call."""
        compiles = self._is_traced and not self._is_model and not self._log.recorder.on_device
        if not way.lanes and not compiles:
            return self._fn  # type: ignore[no-any-return]

        def of_arrays(*arrays: Array) -> Any:
            args, kwargs = arguments(arrays)
            return self._fn(*args, **kwargs)

        program: Callable[..., Any] = of_arrays
        for lanes in way.lanes:
            program = jax.vmap(program, lanes.axes, axis_name=lanes.name)
        program = jax.jit(program) if compiles else program

        @wraps(self._fn, updated=())
        def call(*args: Any, **kwargs: Any) -> Any:
            return program(*(x for i, x in enumerate(jax.tree.leaves((args, kwargs))) if i not in self.statics))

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


def _holds_tracer(roots: Sequence[object]) -> bool:
    return any(issubclass(type(value), Tracer) for value in islice(surroundings(roots), NEAR))
