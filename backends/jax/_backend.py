"""JAX behind the backend protocol. Compiling is JAX's whole cost, so nothing here runs an operation it can avoid."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from ruletest._backend.protocol import Array, Backend, Branches, Device, Flat, FlatRule, Pullback, Storage
from ruletest._backend.suspects import Plan, Site
from ruletest._backend.training import Training
from ruletest._backend.watching import Recorder, Rule
from ruletest._support.errors import Unsupported, UsageError, quote
from ruletest._support.positions import restricted, scattered

from . import _jaxprs, _models
from ._install import conjugate, is_inexact
from ._internals import enable_x64, has_started
from ._programs import Programs
from ._refusals import push_or_refuse, refusals
from ._sharding import typed_like
from ._transfer import Transfers

# While `draws_inside` watches, the flat functions that are called are listed here, with their inputs.
_CALLS: ContextVar[list[tuple[Flat, Sequence[Array]]] | None] = ContextVar("calls", default=None)


def _explicit_mesh() -> AbstractContextManager[object]:
    """Where no mesh is set, JAX's transformations set an empty one, under which each operation is compiled again."""
    use_mesh = getattr(jax.sharding, "use_abstract_mesh", None)  # JAX 0.6 lacks it.
    return use_mesh(jax.sharding.get_abstract_mesh()) if use_mesh else nullcontext()


class JaxBackend(Backend):
    name = "jax"
    version = jax.__version__
    mutable = False
    compiles_each_shape = True

    @cached_property
    def xp(self) -> Any:
        from ._xp import xp

        return xp

    @cached_property
    def _programs(self) -> Programs:
        return Programs()

    @cached_property
    def _transfers(self) -> Transfers:
        return Transfers()

    def owns(self, value: object) -> bool:
        return isinstance(value, jax.Array | jax.core.Tracer)

    def to_host(self, array: Array) -> NDArray[Any]:
        if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
            array = jax.random.key_data(array)
        host = np.asarray(array)
        return host.astype(np.float32) if host.dtype.kind == "V" and host.dtype.itemsize else host

    def from_host(self, host: NDArray[Any], dtype: str, like: Array | None = None) -> Array:
        copy = np.array(host, dtype=jnp.dtype(dtype), order="C")
        placed = isinstance(like, jax.Array) and not isinstance(like, jax.core.Tracer) and like.committed
        if placed and like is not None and like.shape == copy.shape:
            return jax.device_put(copy, like.sharding)
        return self._transfers.put(copy)

    def call(self, f: Flat, xs: Sequence[Array]) -> list[Array]:
        if (calls := _CALLS.get()) is not None:
            calls.append((f, xs))
        return f(xs)

    def jvp(
        self, f: Flat, xs: Sequence[Array], tangents: Sequence[Array | None], *, chunked: bool = False
    ) -> tuple[list[Array], list[Array | None]]:
        chosen = [i for i, tangent in enumerate(tangents) if tangent is not None]
        if not chosen:
            outputs = f(xs)
            return outputs, [None] * len(outputs)

        def push(*given: Array) -> tuple[list[Array], list[Array | None]]:
            primals = tuple(xs[i] for i in chosen)
            ys, dys = jax.jvp(restricted(f, xs, chosen), primals, tuple(map(typed_like, primals, given)))
            return ys, [dy if is_inexact(y) else None for y, dy in zip(ys, dys, strict=True)]

        return push_or_refuse(jax.vmap(push, out_axes=(None, 0)) if chunked else push, [tangents[i] for i in chosen])

    def vjp(self, f: Flat, xs: Sequence[Array], *, nested: bool = False) -> tuple[list[Array], Pullback]:
        chosen = [i for i, x in enumerate(xs) if is_inexact(x)]
        with refusals():
            outputs, back = jax.vjp(restricted(f, xs, chosen), *(xs[i] for i in chosen))

        def pull(cotangents: list[Array | None]) -> list[Array | None]:
            filled = [_zero(y) if w is None else conjugate(w) for y, w in zip(outputs, cotangents, strict=True)]
            gradients = back(list(map(typed_like, outputs, filled)))
            return scattered(len(xs), chosen, map(conjugate, gradients))

        def pullback(cotangents: Sequence[Array | None], *, chunked: bool = False) -> list[Array | None]:
            if all(cotangent is None for cotangent in cotangents):
                return [None] * len(xs)
            with refusals():
                return (jax.vmap(pull) if chunked else pull)(list(cotangents))

        return outputs, pullback

    def install(self, rule: FlatRule) -> Flat:
        from ._install import install

        return install(rule)

    def watch(self, rules: Recorder, built_ins: Recorder | None = None) -> AbstractContextManager[object]:
        from ._watch import watch

        return watch(rules, built_ins)

    def rules(self) -> Iterator[Rule]:
        from ._rules import live_rules

        return live_rules()

    def prepare_fork(self) -> Callable[[], None] | None:
        """XLA compiles and computes in threads of its own, which a fork leaves behind."""
        return None if has_started() else lambda: None

    @cached_property
    def device(self) -> Device:
        from ._device import JaxDevice

        return JaxDevice(self.promotion)

    @cached_property
    def training(self) -> Training:
        from ._training import JaxTraining

        return JaxTraining()

    def without_rules(self, f: Flat) -> Flat:
        from ._bypass import without_rules

        return without_rules(f)

    def treated(self, f: Flat, plan: Plan) -> Flat:
        from ._suspects import treated

        return treated(f, plan)

    def site(self) -> Site:
        from ._suspects import site_here

        return site_here()

    def storage(self) -> Storage:
        if not hasattr(jax, "new_ref"):
            raise Unsupported(f"JAX {self.version} has no jax.Ref, which in-place rules need")
        from ._storage import JaxStorage

        return JaxStorage()

    def vmap(self, f: Flat, axis: int = 0) -> Flat:
        return lambda xs: jax.vmap(lambda lane: f(lane), in_axes=axis)(list(xs))

    def compile(self, f: Callable[..., Any]) -> Callable[..., Any]:
        jitted = jax.jit(lambda xs: f(xs))
        return lambda xs: jitted(list(xs))

    @contextmanager
    def session(self, *, wide: bool) -> Iterator[None]:
        precision = enable_x64(True) if wide else nullcontext()
        # The debug flags would raise at a NaN that the checks can judge for themselves.
        # Without the evaluation context, a check that is called while `jit` traces would be traced too.
        with precision, jax.debug_nans(False), jax.debug_infs(False), jax.core.eval_context(), _explicit_mesh():
            yield

    def promotion(self) -> Any:
        return enable_x64(True)

    def on_device(self, name: str) -> AbstractContextManager[object]:
        platform, _, index = name.partition(":")
        try:
            devices = jax.local_devices(backend=platform)
        except RuntimeError as error:
            raise UsageError(f"JAX {self.version} cannot use the device {name!r} here. {quote(error)}") from None
        if int(index or 0) >= len(devices):
            raise UsageError(f"JAX has no device {name!r} here. The last one is {platform}:{len(devices) - 1}.")
        chosen: AbstractContextManager[object] = jax.default_device(devices[int(index or 0)])
        return chosen

    def release(self) -> None:
        self._programs.trim()

    def branches(self, value: object) -> Branches | None:
        if _models.is_instance(value, _models.LINEN_MODULE):
            return _models.linen_branches(value)
        if not _models.is_registered(value):
            return None
        first = iter([False])  # A cyclic node is its own child, so only the first visit opens it.
        children, tree = jax.tree_util.tree_flatten_with_path(value, is_leaf=lambda _: next(first, True))
        # Equinox's bound methods are pytrees, and stand for their instance as Python's do.
        pairs = [(jax.tree_util.keystr(path).removeprefix(".__self__"), child) for path, child in children]
        if _models.is_instance(value, "jax.experimental.sparse.JAXSparse"):  # Its children have no keys.
            names = {id(member): f".{name}" for name, member in vars(value).items()}
            pairs = [(names.get(id(child), label), child) for label, child in pairs]
        return pairs, partial(jax.tree.unflatten, tree)

    def buffers(self, value: object) -> list[Array] | None:
        return [] if _models.is_module(value) else None

    def is_state(self, value: object) -> bool:
        return _models.is_state(value)

    def stopped(self, f: Flat, xs: Sequence[Array]) -> list[int]:
        program = _jaxprs.traced(f, xs)
        return [] if program is None else _jaxprs.stopped(program)

    def draws_inside(self, call: Callable[[], object]) -> bool:
        """One key gives other numbers in float64, so even a pure function with dropout has another value there."""
        calls: list[tuple[Flat, Sequence[Array]]] = []
        token = _CALLS.set(calls)
        try:
            call()
        finally:
            _CALLS.reset(token)
        programs = (_jaxprs.traced(f, xs) for f, xs in calls[:1])
        return any(program is not None and _jaxprs.draws(program) for program in programs)


def _zero(y: Array) -> Array:
    if is_inexact(y):
        return jax.device_put(np.zeros(np.shape(y), jax.typeof(y).dtype))
    return np.zeros(np.shape(y), jax.dtypes.float0)
