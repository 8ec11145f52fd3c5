"""Decides what a value is to the walker: a leaf, a container, a constant, or something it cannot enter."""

from __future__ import annotations

import copy
import datetime
import logging
import numbers
import re
import struct
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from pathlib import PurePath
from types import (
    BuiltinFunctionType,
    EllipsisType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
    NoneType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from .._backend import registry
from .._backend.guard import Raised, attempt
from . import nodes, sparse


class Role(Enum):
    STATIC = auto()  # The value is passed along as it is.
    MEMORY = auto()  # A mutable array is one leaf, however often it is reached.
    VALUE = auto()  # An immutable array is a separate leaf at each place.
    SCALAR = auto()  # A Python float or complex number is a VALUE on request, and otherwise STATIC.


@dataclass(frozen=True)
class Opaque:
    """Passed along as it is, and reported."""

    why: str


Opener = Callable[[Any], nodes.Node | Opaque | None]  # None means that the value is static after all.

BUILT_IN: dict[type, Role | Opener] = {
    **dict.fromkeys((NoneType, bool, int, str, bytes, FunctionType, type), Role.STATIC),
    float: Role.SCALAR,
    complex: Role.SCALAR,
    np.ndarray: Role.MEMORY,
    tuple: lambda value: nodes.Tuple(value, list(value)) if value else None,
    list: lambda value: nodes.List(value, value.copy()),
    dict: nodes.Dict,
    MappingProxyType: nodes.ReadOnlyDict,
    MethodType: nodes.Method,
}

_CONSTANTS = (
    *(NoneType, str, bytes, numbers.Number, Enum, range, slice, EllipsisType, type, FunctionType, ModuleType),
    *(np.dtype, PurePath, re.Pattern, datetime.date, datetime.timedelta, logging.Logger, logging.LoggerAdapter),
)
# These types of the engines describe arrays, and hold no numbers to differentiate.
_DESCRIPTIONS = frozenset({"dtype", "device", "layout", "memory_format", "finfo", "iinfo"})
# Objects of these packages lead to the rest of the process, and a copy of one would not work.
_MACHINERY = frozenset(
    {"_pytest", "asyncio", "concurrent", "logging", "multiprocessing", "queue", "threading", "unittest", "weakref"}
)
_POINTER = struct.calcsize("P")


def package(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def role_of(value: Any, *, registered: bool = True) -> Role | Opener:
    """How to treat values of this one's type. `registered`: whether to ask the engines about containers."""
    kind = type(value)
    if isinstance(value, np.generic) and not isinstance(value, str | bytes):
        return Role.VALUE
    if isinstance(value, _CONSTANTS):
        return Role.STATIC
    if sparse.is_sparse(value):
        return sparse.Sparse
    if kind is OrderedDict:
        return _open_ordered
    if isinstance(value, set | frozenset):
        return _open_set
    if (backend := registry.owner(value)) is not None:
        return Role.MEMORY if backend.mutable else Role.VALUE
    if isinstance(value, tuple) and hasattr(value, "__match_args__"):
        return nodes.TupleObject
    if registered and kind not in (defaultdict, deque):
        for backend in registry.imported():
            if backend.branches(value) is not None:
                return partial(_open_registered, backend.branches)
    return _role_of_object(value)


def _role_of_object(value: Any) -> Role | Opener:
    kind = type(value)
    if isinstance(value, tuple):
        return nodes.TupleObject
    if isinstance(value, list | deque):
        return nodes.ListObject
    if isinstance(value, dict):
        return nodes.DictObject
    if isinstance(value, partial):
        return nodes.Partial
    if kind is object or kind.__name__.lower() in _DESCRIPTIONS:
        return Role.STATIC
    if any(package(base) in _MACHINERY for base in kind.__mro__):
        return partial(_refuse, "is not data")
    if _is_plain(kind):
        return _open_object
    if _is_generator(value):
        return nodes.State
    if callable(value) and hasattr(value, "__name__"):  # A compiled function has a name and holds no data.
        return Role.STATIC
    return partial(_refuse, "cannot be looked into")


def _is_plain(kind: type) -> bool:
    """Whether attributes are all the state that an instance has. A class written in C needs room for more."""
    if issubclass(kind, SimpleNamespace):
        return True
    pointers = len(nodes.layout(kind)[0]) + (kind.__dictoffset__ > 0) + (kind.__weakrefoffset__ > 0)
    return kind.__basicsize__ <= object.__basicsize__ + pointers * _POINTER and not any(
        isinstance(vars(base).get("__new__"), BuiltinFunctionType) for base in kind.__mro__[:-1]
    )


def _is_generator(value: Any) -> bool:
    if not any(hasattr(value, name) for name in ("bit_generator", "get_state", "getrandbits")):
        return False
    return not isinstance(attempt(lambda: copy.deepcopy(value)), Raised)


def _refuse(why: str, value: object) -> Opaque:
    return Opaque(f"an object of type {type(value).__qualname__} {why}")


def _open_object(value: Any) -> nodes.Node | None:
    node = nodes.Object(value)
    return node if node.children else None  # An object without state may be a sentinel, which a copy would not equal.


def _open_ordered(value: OrderedDict[Any, Any]) -> nodes.Node:
    return nodes.DictObject(value) if vars(value) else nodes.Dict(value)


def _open_set(value: set[Any] | frozenset[Any]) -> nodes.Node | Opaque | None:
    if not all(map(is_constant, value)):
        return Opaque("the members of a set have no order or name, so they are not looked into")
    return nodes.State(value) if isinstance(value, set) else None


def _open_registered(branches: Callable[[Any], Any], value: Any) -> nodes.Node:
    return nodes.Registered(value, *branches(value))


def open_sparse(array: Any) -> nodes.Node | None:
    """An engine's array as a container of its stored values, if it is sparse."""
    backend = registry.owner(array)
    branches = backend and backend.branches(array)
    return nodes.Registered(array, *branches) if branches else None


def is_constant(key: object) -> bool:
    """Whether a dict key or set member plainly holds no array."""
    pending = [key]
    while pending:
        value = pending.pop()
        if isinstance(value, tuple | frozenset):
            pending.extend(value)
        elif not isinstance(value, (*_CONSTANTS, np.generic)) and type(value).__name__.lower() not in _DESCRIPTIONS:
            return False
    return True


def keeps_identity(value: object) -> bool:
    """Whether an object that holds no array is better shared than copied.

    An engine looks its primitives and operators up by identity, and a copy's finaliser would free the original's
    resources.
    """
    kind = type(value)
    if hasattr(kind, "__del__"):
        return True
    return package(kind) in registry.backend_names() and all(
        backend.buffers(value) is None for backend in registry.imported()
    )
