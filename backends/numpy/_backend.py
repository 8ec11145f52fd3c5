"""The backend protocol on NumPy arrays and the shipped engine."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ruletest._backend.protocol import Array, Backend, Flat, FlatRule, Pullback, Storage
from ruletest._rules.tape import Lanes, Tracer, concrete, push_forward, record
from ruletest._support.errors import Unsupported

from ._storage import NumPyStorage


class NumPyBackend(Backend):
    name = "numpy"
    version = np.__version__
    rules_applied: int | None = 0

    @property
    def xp(self) -> Any:
        from ._traced import xp

        return xp

    def owns(self, value: object) -> bool:
        return isinstance(value, np.ndarray | np.number | np.bool_ | Tracer)

    def dtype(self, array: Array) -> str:
        return _dtype_name(array.dtype)

    def objection(self, array: Array) -> str | None:
        if isinstance(array, np.ma.MaskedArray | np.matrix):
            return f"it is a {type(array).__name__}, whose arithmetic is not an ndarray's"
        if array.dtype.kind == "O":
            return "it is an array of Python objects"
        return None

    def to_host(self, array: Array) -> NDArray[Any]:
        return np.asarray(concrete(array))

    def from_host(self, host: NDArray[Any], dtype: str, like: Array | None = None) -> Array:
        if dtype == "bfloat16":  # NumPy learns the name once JAX is imported, but not the arithmetic.
            raise Unsupported("NumPy has no bfloat16")
        host = np.asarray(host)
        if host.flags.c_contiguous or host.flags.f_contiguous or any(step % host.itemsize for step in host.strides):
            return np.array(host, dtype=dtype, order="K")
        steps = [step // host.itemsize for step in host.strides]
        reaches = [step * (length - 1) for step, length in zip(steps, host.shape, strict=True)]
        memory = np.zeros(1 + sum(map(abs, reaches)), dtype)
        start = -sum(reach for reach in reaches if reach < 0)
        size = memory.itemsize
        array: NDArray[Any] = np.ndarray(host.shape, memory.dtype, memory, start * size, [s * size for s in steps])
        array[...] = host
        return array

    def jvp(
        self, f: Flat, xs: Sequence[Array], tangents: Sequence[Array | None], *, chunked: bool = False
    ) -> tuple[list[Array], list[Array | None]]:
        from ._traced import TracedArray

        return push_forward(TracedArray, f, _arrays(xs), _arrays(tangents), _lanes(tangents, chunked))

    def vjp(self, f: Flat, xs: Sequence[Array], *, nested: bool = False) -> tuple[list[Array], Pullback]:
        from ._traced import TracedArray

        outputs, sweep = record(TracedArray, f, _arrays(xs))

        def pullback(cotangents: Sequence[Array | None], *, chunked: bool = False) -> list[Array | None]:
            return sweep(_arrays(cotangents), _lanes(cotangents, chunked))

        return outputs, pullback

    def install(self, rule: FlatRule) -> Flat:
        from ._install import install

        installed = install(rule)

        def counted(xs: Sequence[Array]) -> list[Array]:
            self.rules_applied = (self.rules_applied or 0) + 1
            return installed(xs)

        return counted

    def storage(self) -> Storage:
        return NumPyStorage()

    def session(self, *, wide: bool) -> AbstractContextManager[object]:
        return np.errstate(all="ignore")

    def checkpoint(self) -> Callable[[], bool]:
        numpy_state, python_state = np.random.get_state(legacy=False), random.getstate()

        def rewind() -> bool:
            numpy_drew = not _same_state(np.random.get_state(legacy=False), numpy_state)
            python_drew = random.getstate() != python_state
            if numpy_drew:
                np.random.set_state(numpy_state)
            if python_drew:
                random.setstate(python_state)
            return numpy_drew or python_drew

        return rewind


_NAMES: dict[np.dtype[Any], str] = {}


def _dtype_name(dtype: np.dtype[Any]) -> str:
    """NumPy takes microseconds to spell a name, and the checks ask for one at every leaf."""
    if dtype not in _NAMES:
        _NAMES[dtype] = dtype.name
    return _NAMES[dtype]


def _arrays(values: Sequence[Array | None]) -> list[Array | None]:
    return [np.asarray(value) if type(value) in (bool, int, float, complex) else value for value in values]


def _lanes(tangents: Sequence[Array | None], chunked: bool) -> Lanes:
    if not chunked:
        return ()
    widths = {tangent.shape[:1] for tangent in tangents if tangent is not None}
    if len(widths) > 1 or () in widths:
        shapes = [tangent.shape for tangent in tangents if tangent is not None]
        raise ValueError(f"The arrays of a chunk need one leading length, but their shapes are {shapes}")
    return next(iter(widths), (1,))


def _same_state(one: Any, other: Any) -> bool:
    if isinstance(one, dict):
        return one.keys() == other.keys() and all(_same_state(one[key], other[key]) for key in one)
    return one.tobytes() == other.tobytes() if isinstance(one, np.ndarray) else bool(one == other)
