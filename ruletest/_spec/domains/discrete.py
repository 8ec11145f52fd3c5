"""Integer and boolean arrays. They have special points too, but no tangents."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._support.places import mistake
from .base import Context, Domain, Host, Rejected
from .shapes import Shape


class Indices(Domain):
    def __init__(self, shape: str, into: str, unique: bool, negative: bool) -> None:
        self.shape, self.into, self.unique, self.negative = Shape(shape), Shape(into), unique, negative
        if len(self.into.core) != 1 or self.into.batched:
            raise mistake(f"indices point into one dimension, not {into!r}", 'Name it, as in into="n".')

    def shapes(self) -> Sequence[Shape]:
        return self.shape, self.into

    def draw(self, ctx: Context, key: str) -> Any:
        shape, (size,), rng = ctx.shape(self.shape), ctx.shape(self.into), ctx.rng(key)
        if math.prod(shape) == 0:
            return np.zeros(shape, np.int64)
        if size == 0 or (self.unique and shape and shape[-1] > size):
            raise Rejected(f"{key} needs more indices than the dimension {self.into.text} has")
        if self.unique:
            order = np.argsort(rng.random((*shape[:-1], size)))
            value = order[..., : shape[-1]] if shape else order[0]
        else:
            value = rng.integers(0, size, shape)
            if shape:
                # An index always repeats, since assigning where one should add shows only there.
                value[..., -1] = value[..., 0]
            if shape and shape[-1] > 2:
                value[..., 1] = (
                    value[..., 0] + rng.integers(1, max(size, 2), shape[:-1])
                ) % size  # The indices are never all the same.
        if self.negative:
            value = value - size * (np.arange(value.size).reshape(shape) % 2 == 0)
        return ctx.special(np.array(value, np.int64, order="C"), lambda point: self._forms(point, shape, size))

    def _forms(self, point: str, shape: tuple[int, ...], size: int) -> list[Host]:
        if point == "ties" and not self.unique:
            return [np.full(shape, size - 1)]
        if point == "identity" and shape:
            return [np.broadcast_to(np.arange(shape[-1]) % size, shape)]
        return []


class Integers(Domain):
    def __init__(self, shape: str, low: int, high: int) -> None:
        if not low <= high:
            raise mistake(f"there are no integers from {low} to {high}", "Give the lower end first.")
        self.shape, self.low, self.high = Shape(shape), low, high

    def shapes(self) -> Sequence[Shape]:
        return (self.shape,)

    def draw(self, ctx: Context, key: str) -> Any:
        shape, rng = ctx.shape(self.shape), ctx.rng(key)
        value = np.asarray(rng.integers(self.low, self.high, shape, endpoint=True))
        if value.size > 1:
            value.flat[rng.choice(value.size, 2, replace=False)] = self.low, self.high

        def forms(point: str) -> list[Host]:
            constant = {"zero": 0, "one": 1, "minus-one": -1}.get(point)
            return [np.full(shape, constant)] if constant is not None and self.low <= constant <= self.high else []

        return ctx.special(value, forms)


class Mask(Domain):
    def __init__(self, shape: str) -> None:
        self.shape = Shape(shape)

    def shapes(self) -> Sequence[Shape]:
        return (self.shape,)

    def draw(self, ctx: Context, key: str) -> Any:
        shape, rng = ctx.shape(self.shape), ctx.rng(key)
        # Every row has both values, so that a masked mean or softmax is defined.
        row = np.arange(shape[-1]) % 2 == 0 if shape else np.array(True)
        value = rng.permuted(np.broadcast_to(row, shape), axis=-1) if shape else row
        return ctx.special(
            np.array(value, order="C"),
            lambda point: [np.full(shape, point == "one")] if point in ("zero", "one") else [],
        )
