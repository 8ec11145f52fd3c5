"""NumPy functions on any engine's arrays, and SciPy's special functions by that route."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ruletest._backend.protocol import Array
from ruletest._support.errors import Unsupported

from .dtypes import Function, floating_type, is_complex, only_scalars, promoting
from .series import smoothed

OUTPUTS = {"airy": 4, "fresnel": 2, "shichi": 2, "sici": 2}

# Functions whose first argument is an order. SciPy refuses a floating one, or takes a less accurate route.
INTEGER_ORDER = ("eval_", "expn", "polygamma", "spherical_")


@dataclass(frozen=True)
class HostFunction:
    """An elementwise function that the engine cannot see into."""

    name: str
    function: Function

    def __call__(self, *arrays: NDArray[Any]) -> NDArray[Any]:
        """Evaluate in double precision. The arrays share one shape and dtype, which the result has too."""
        like = arrays[0]
        wide = np.complex128 if is_complex(like.dtype) else np.float64
        with np.errstate(all="ignore"):  # The other engines give NaN and inf silently.
            result = np.asarray(self.function(*(np.array(array, dtype=wide) for array in arrays)))
            if result.shape != like.shape:
                raise ValueError(
                    f"{self.name} is not elementwise: it maps shape {like.shape} to {result.shape}."
                    " Give on_host the result's shape="
                )
            if is_complex(result.dtype) and not is_complex(like.dtype):
                raise TypeError(f"{self.name} gave complex values for real arguments: pass a complex argument")
            return result.astype(like.dtype)

    def refusal(self) -> Unsupported:
        return Unsupported(f"{self.name} is evaluated on the host, so this engine cannot differentiate it")


# A bridge is an engine's way to call a host function under any transformation.
Bridge = Callable[[HostFunction, Sequence[Array]], Array]


def on_host(
    xp: Any, bridge: Bridge, function: Function, /, *, name: str | None = None, shape: Sequence[int] | None = None
) -> Function:
    """A NumPy function as one of the engine's arrays. Differentiating it raises `Unsupported`.

    It is elementwise, unless `shape` gives that of its result.
    """
    host = HostFunction(name or getattr(function, "__name__", "the function"), function)

    def call(*args: Array, **options: Any) -> Array:
        bound = HostFunction(host.name, partial(function, **options)) if options else host
        if shape is not None:
            return promoting(xp, partial(_on_whole_arrays, xp, bridge, bound, tuple(shape)))(*args)
        if only_scalars(args):
            return bound(*np.array(args, dtype=np.result_type(*args, np.float64))).item()
        return promoting(xp, lambda *arrays: bridge(bound, xp.broadcast_arrays(*arrays)))(*args)

    return call


def _on_whole_arrays(xp: Any, bridge: Bridge, host: HostFunction, shape: tuple[int, ...], *arrays: Array) -> Array:
    """A bridge keeps the shape, so the arguments go out and the result comes back in one vector with room for either.

    Under `vmap` the vector gains leading axes, and the function is called for each lane.
    """
    shapes, size = [tuple(array.shape) for array in arrays], math.prod(shape)
    ends = list(accumulate(map(math.prod, shapes)))
    room = max(ends[-1], size, 1)

    def lane(vector: NDArray[Any]) -> NDArray[Any]:
        parts = zip(np.split(vector, ends), shapes, strict=False)
        result = np.asarray(host.function(*(part.reshape(given) for part, given in parts)))
        if result.shape != shape:
            raise ValueError(f"{host.name} gave shape {result.shape}, but on_host was told shape={shape}")
        return np.pad(result.reshape(size), (0, room - size))

    def lanes(vectors: NDArray[Any]) -> NDArray[Any]:
        return np.array([lane(vector) for vector in vectors.reshape(-1, room)]).reshape(vectors.shape)

    flat = [xp.reshape(array, (math.prod(given),)) for array, given in zip(arrays, shapes, strict=True)]
    packed = xp.pad(xp.concat(flat), [(0, room - ends[-1])])
    return xp.reshape(bridge(HostFunction(host.name, lanes), [packed])[:size], shape)


def _scipy(name: str, output: int | None, *arrays: NDArray[Any], **options: Any) -> Any:
    if name.startswith(INTEGER_ORDER):
        order = arrays[0].real
        if np.all(order == np.round(order)):
            arrays = (order.astype(np.int64), *arrays[1:])
    # The import is slow, so it waits for the first use.
    result = getattr(import_module("scipy.special"), name)(*arrays, **options)
    return result if output is None else result[output]


def _suits_engine(xp: Any, name: str, args: Sequence[Array]) -> bool:
    """The engines take real arrays and a fixed order, and their `zeta` is Hurwitz's alone."""
    if name.startswith(INTEGER_ORDER) and type(args[0]) is not int:
        return False
    if name == "zeta" and len(args) == 1:
        return False
    return not only_scalars(args) and not is_complex(floating_type(xp, args))


def special(xp: Any, name: str, natives: Mapping[str, Function]) -> Function:
    """SciPy's function of that name: the engine's own where `natives` has one that takes the arguments."""
    outputs = range(OUTPUTS[name]) if name in OUTPUTS else [None]
    parts = [xp.on_host(partial(_scipy, name, output), name=f"xp.special.{name}") for output in outputs]
    native = natives.get(name)

    def call(*args: Array, **options: Any) -> Any:
        if native is not None and not options and _suits_engine(xp, name, args):
            if name.startswith(INTEGER_ORDER):
                return promoting(xp, partial(native, args[0]))(*args[1:])
            return promoting(xp, smoothed(xp, name, native))(*args)
        results = tuple(part(*args, **options) for part in parts)
        return results if name in OUTPUTS else results[0]

    return call
