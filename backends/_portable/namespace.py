"""Assembles `xp` from an engine's own functions."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from ruletest._backend.protocol import Array
from ruletest._support.errors import suggest

from . import host, names
from .derived import DERIVED
from .dtypes import Function, only_scalars, promoting


class Namespace(ModuleType):
    """Only portable names, so that a spec that runs on one engine runs on the others."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise AttributeError(f"{self.__name__} has no {name!r}. {suggest(name, dir(self))}")

    def __dir__(self) -> list[str]:
        return sorted(name for name in vars(self) if not name.startswith("_"))


class Eigen(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class LU(NamedTuple):
    P: Array
    L: Array
    U: Array


class QR(NamedTuple):
    Q: Array
    R: Array


class Slogdet(NamedTuple):
    sign: Array
    logabsdet: Array


class SVD(NamedTuple):
    U: Array
    S: Array
    Vh: Array


RESULTS: dict[str, Function] = {"eig": Eigen, "eigh": Eigen, "lu": LU, "qr": QR, "slogdet": Slogdet, "svd": SVD}


def _keeping_scalars(name: str, function: Function) -> Function:
    """Python numbers in, a Python number out: an array would widen the float32 that it is multiplied with."""

    def call(*args: Array) -> Array:
        return np.asarray(getattr(np, name)(*args)).item() if only_scalars(args) else function(*args)

    return call


def _packing(result: Function, function: Function) -> Function:
    return lambda *args, **options: result(*function(*args, **options))


def assemble(base: Any, own: Mapping[str, Function], special: Mapping[str, Function], bridge: host.Bridge) -> Any:
    """Build `xp`.

    `base` is the engine's array API namespace, and `own` what it lacks or does differently, by dotted name.
    `special` has the special functions that the engine computes accurately and can differentiate.
    """
    xp: Any = Namespace("xp")
    for section in ("linalg", "fft", "special"):
        setattr(xp, section, Namespace(f"xp.{section}"))

    def find(path: str) -> Any:
        section, _, name = path.rpartition(".")
        return own[path] if path in own else getattr(getattr(base, section) if section else base, name)

    def offer(path: str, value: Any) -> None:
        section, _, name = path.rpartition(".")
        setattr(getattr(xp, section) if section else xp, name, value)

    for name in names.CONSTANTS + names.STRUCTURAL:
        offer(name, find(name))
    for name in names.ELEMENTWISE:
        offer(name, _keeping_scalars(name, find(name)))
    for name in names.FACTORING:
        function = promoting(xp, find(f"linalg.{name}"), arity=2 if name.startswith("solve") else 1)
        offer(f"linalg.{name}", _packing(RESULTS[name], function) if name in RESULTS else function)
    for name in names.PRODUCTS:
        offer(f"linalg.{name}", find(f"linalg.{name}"))
    for name in names.TRANSFORMS:
        offer(f"fft.{name}", promoting(xp, find(f"fft.{name}"), arity=1))
    for name in names.FREQUENCIES:
        offer(f"fft.{name}", find(f"fft.{name}"))
    offer("on_host", partial(host.on_host, xp, bridge))
    for name in names.SPECIAL:
        offer(f"special.{name}", host.special(xp, name, special))
    for path, function in DERIVED.items():
        offer(path, partial(function, xp))
    return xp
