"""`xp` for NumPy: the plain namespace, which hands any call with a tracer in it to a registered operation."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from ruletest._rules.tape import Tracer, concrete
from ruletest._support.errors import Unsupported

from .._xp import xp as plain

Function = TypeVar("Function", bound=Callable[..., Any])

OPERATIONS: dict[str, Callable[..., Any]] = {}
EXTENSIONS = ("fft", "linalg", "special")

# The result is constant, or constant between jumps, so these may see the values under a tracer.
CONSTANT = frozenset(
    """
    all any argmax argmin argsort can_cast ceil count_nonzero empty_like equal finfo floor floor_divide greater
    greater_equal iinfo isfinite isin isinf isnan less less_equal logical_and logical_not logical_or logical_xor
    nonzero not_equal ones_like result_type round searchsorted signbit trunc zeros_like linalg.matrix_rank
    allclose isclose iscomplexobj isrealobj ndim rint shape size
    """.split()  # noqa: SIM905
)


def operation(*names: str) -> Callable[[Function], Function]:
    """Register what the named functions do when an argument is traced."""

    def register(function: Function) -> Function:
        OPERATIONS.update(dict.fromkeys(names, function))
        return function

    return register


def dispatch(name: str, original: Callable[..., Any], args: Iterable[Any], kwargs: Mapping[str, Any]) -> Any:
    if name in CONSTANT:
        return original(*map(_stripped, args), **{key: _stripped(value) for key, value in kwargs.items()})
    if name not in OPERATIONS:
        raise Unsupported(f"the NumPy engine has no derivative rule for {name}")
    try:
        return OPERATIONS[name](*args, **kwargs)
    except TypeError:
        try:
            inspect.signature(OPERATIONS[name]).bind(*args, **kwargs)
        except TypeError as error:
            raise Unsupported(f"the NumPy engine has no derivative rule for this call of {name}: {error}") from None
        raise


def has_tracer(values: Iterable[Any]) -> bool:
    for value in values:  # noqa: SIM110 - a generator would double the cost of every plain call
        if isinstance(value, Tracer) or (type(value) in (list, tuple) and has_tracer(value)):
            return True
    return False


def _stripped(value: Any) -> Any:
    return type(value)(map(_stripped, value)) if type(value) in (list, tuple) else concrete(value)


def _guarded(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    def function(*args: Any, **kwargs: Any) -> Any:
        if has_tracer(args) or (kwargs and has_tracer(kwargs.values())):
            return dispatch(name, original, args, kwargs)
        return original(*args, **kwargs)

    function.__name__ = function.__qualname__ = name.rpartition(".")[2]
    function.__doc__ = original.__doc__
    return function


class _Namespace:
    def __init__(self, namespace: Any, prefix: str = "") -> None:
        self._namespace, self._prefix = namespace, prefix

    def __getattr__(self, name: str) -> Any:
        if name in ("_namespace", "_prefix"):  # These are unset during a copy, and looking them up would recurse.
            raise AttributeError(name)
        member = getattr(self._namespace, name)
        if name in EXTENSIONS and not self._prefix:
            member = _Namespace(member, f"{name}.")
        elif callable(member) and not isinstance(member, type):
            member = _guarded(self._prefix + name, member)
        setattr(self, name, member)
        return member

    def __dir__(self) -> list[str]:
        return dir(self._namespace)

    def __repr__(self) -> str:
        return f"<xp.{self._prefix}".rstrip(".") + " for numpy>"


xp: Any = _Namespace(plain)
