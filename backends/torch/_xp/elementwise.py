"""Elementwise functions: numbers as arguments, integers to float64, and no writes that `vmap` refuses."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import array_api_compat.torch as base
import torch
from torch import Tensor

from ..._portable.dtypes import Function
from ..._portable.names import ELEMENTWISE, FLOATING
from .promotion import promote, promoted, resolved


def sign(x: Tensor) -> Tensor:
    if x.is_complex():
        return torch.sgn(x)
    return torch.where(torch.isnan(x), math.nan, torch.sign(x)) if x.is_floating_point() else torch.sign(x)


def cbrt(x: Tensor) -> Tensor:
    root = torch.abs(x) ** (1 / 3)
    # 1/3 is rounded, which costs digits far from 1. A constant factor from one Newton step restores them.
    guess, cube = root.detach(), torch.abs(x.detach())
    polish = torch.nan_to_num((2 + cube / guess / guess / guess) / 3, nan=1.0)
    return torch.copysign(root * polish, x.detach())


def power(x: Any, y: Any) -> Tensor:
    """A Python exponent stays one: torch then multiplies, and differentiates exactly at zero."""
    tensors = promote(x, y)
    return torch.pow(tensors[0], y if type(y) in (int, float) else tensors[1])


def where(condition: Any, x: Any, y: Any, /) -> Tensor:
    x, y = promote(x, y)
    return torch.where(promote(condition)[0].to(torch.bool), x, y)


def clip(x: Tensor, /, min: Any = None, max: Any = None) -> Tensor:
    if min is None and max is None:
        return x.clone()
    x, *bounds = promote(x, *(bound for bound in (min, max) if bound is not None))
    return torch.clamp(x, None if min is None else bounds[0], None if max is None else bounds[-1])


_MENDED: dict[str, Function] = {
    "cbrt": cbrt,
    "conj": lambda x: resolved(torch.conj(x)),
    "floor_divide": partial(torch.div, rounding_mode="floor"),  # torch.floor_divide has no derivative.
    "imag": lambda x: resolved(torch.imag(x)) if x.is_complex() else torch.zeros_like(x),
    "sign": sign,
}

OWN: dict[str, Function] = {
    name: promoted(_MENDED.get(name) or getattr(base, name), inexact=name in FLOATING) for name in ELEMENTWISE
} | {"clip": clip, "pow": power, "where": where}
