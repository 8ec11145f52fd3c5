"""The tracer as a user's function meets it: an array that never turns into a constant unnoticed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from ruletest._backend.protocol import Array
from ruletest._rules.tape import Tracer, concrete
from ruletest._support.errors import Unsupported

from .namespace import OPERATIONS, dispatch, xp

# NumPy's own names for these functions differ from the array API's.
ALIASES = {
    "absolute": "abs",
    "amax": "max",
    "amin": "min",
    "arccos": "acos",
    "arccosh": "acosh",
    "arcsin": "asin",
    "arcsinh": "asinh",
    "arctan": "atan",
    "arctan2": "atan2",
    "arctanh": "atanh",
    "concatenate": "concat",
    "conjugate": "conj",
    "fabs": "abs",
    "power": "pow",
    "psi": "special.digamma",
    "transpose": "permute_dims",
}
# These methods of ndarray take the same arguments as NumPy's function of that name.
METHODS = frozenset(
    """
    all any argmax argmin argsort clip conj conjugate copy cumprod cumsum diagonal dot max mean min prod ravel repeat
    round squeeze std sum swapaxes take trace var
    """.split()  # noqa: SIM905
)


def _binary(name: str, *, reflected: bool = False) -> Callable[[Any, Any], Any]:
    original = getattr(np, name)
    if reflected:
        return lambda self, other: dispatch(name, original, (other, self), {})
    return lambda self, other: dispatch(name, original, (self, other), {})


def _refusal(what: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise Unsupported(f"the NumPy engine cannot differentiate through {what}")

    return refuse


class TracedArray(Tracer):
    """Immutable, like a JAX array: `x += y` makes a new one."""

    __slots__ = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.value.shape)

    @property
    def dtype(self) -> Any:
        return self.value.dtype

    @property
    def ndim(self) -> int:
        return len(self.value.shape)

    @property
    def size(self) -> int:
        return int(self.value.size)

    @property
    def device(self) -> str:
        return "cpu"

    @property
    def T(self) -> Array:
        return OPERATIONS["permute_dims"](self)

    @property
    def mT(self) -> Array:
        return OPERATIONS["matrix_transpose"](self)

    @property
    def real(self) -> Array:
        return OPERATIONS["real"](self)

    @property
    def imag(self) -> Array:
        return OPERATIONS["imag"](self)

    def astype(self, dtype: Any, *, copy: bool = True) -> Array:
        return OPERATIONS["astype"](self, dtype)

    def flatten(self) -> Array:
        return self.reshape(-1)

    def reshape(self, *shape: Any) -> Array:
        return OPERATIONS["reshape"](self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Array:
        return OPERATIONS["permute_dims"](self, axes[0] if len(axes) == 1 else axes or None)

    def __getattr__(self, name: str) -> Any:
        if name in METHODS:
            return lambda *args, **kwargs: getattr(np, name)(self, *args, **kwargs)
        if not name.startswith("_") and hasattr(np.ndarray, name):
            raise _NoSuchMember(f"the NumPy engine cannot differentiate through ndarray.{name}")
        raise AttributeError(f"a traced array has no attribute {name!r}")

    def __getitem__(self, index: Any) -> Array:
        return OPERATIONS["getitem"](self, index)

    def __len__(self) -> int:
        return len(self.value)

    def __iter__(self) -> Iterator[Array]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.value)

    def __repr__(self) -> str:
        return f"traced({concrete(self)!r})"

    def __copy__(self) -> TracedArray:
        return self

    def __deepcopy__(self, memo: object) -> TracedArray:
        return self  # The differentiation in progress would not recognise a copy of its trace.

    def __neg__(self) -> Array:
        return OPERATIONS["negative"](self)

    def __pos__(self) -> Array:
        return self

    def __abs__(self) -> Array:
        return OPERATIONS["abs"](self)

    __add__, __radd__ = _binary("add"), _binary("add", reflected=True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", reflected=True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", reflected=True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", reflected=True)
    __floordiv__, __rfloordiv__ = _binary("floor_divide"), _binary("floor_divide", reflected=True)
    __mod__, __rmod__ = _binary("remainder"), _binary("remainder", reflected=True)
    __pow__, __rpow__ = _binary("pow"), _binary("pow", reflected=True)
    __matmul__, __rmatmul__ = _binary("matmul"), _binary("matmul", reflected=True)
    __lt__, __le__, __eq__ = _binary("less"), _binary("less_equal"), _binary("equal")
    __gt__, __ge__, __ne__ = _binary("greater"), _binary("greater_equal"), _binary("not_equal")

    __array__ = _refusal("a conversion to ndarray, as by numpy.asarray or by a SciPy routine")
    __dlpack__ = _refusal("a conversion by DLPack")
    __float__ = _refusal("float()")
    __complex__ = _refusal("complex()")
    __int__ = _refusal("int()")
    __reduce_ex__ = _refusal("pickling")
    __setitem__ = _refusal("an assignment to an array's entries")

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return xp

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        name = ufunc.__name__
        if "out" in kwargs:
            raise Unsupported(f"the NumPy engine cannot differentiate through {name} written into an array")
        if method != "__call__":
            raise Unsupported(f"the NumPy engine has no derivative rule for {name}.{method}")
        name = ALIASES.get(name, name if hasattr(np, name) else f"special.{name}")
        return dispatch(name, ufunc, args, kwargs)

    def __array_function__(
        self, function: Callable[..., Any], types: object, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
        if kwargs.get("out") is not None:
            raise Unsupported(f"the NumPy engine cannot differentiate through {name} written into an array")
        return dispatch(ALIASES.get(name, name), function, args, kwargs)


class _NoSuchMember(Unsupported, AttributeError):
    """Also an `AttributeError`, so that `hasattr` answers."""
