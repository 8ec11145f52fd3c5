"""Floating arrays, and the special values of their entries."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from ..._support.places import mistake
from .base import Context, Domain, Host
from .intervals import Interval, anywhere
from .shapes import Shape

Complex = bool | Literal["only"]

CONSTANTS = {"zero": 0.0, "one": 1.0, "minus-one": -1.0, "two": 2.0, "half": 0.5}
INTEGERS = {"integers": (2.0, 1.0, 3.0, 4.0, 5.0), "negative-integers": (-2.0, -1.0, -3.0, -4.0, -5.0)}
# Entries of order one stand beside the extremes, so that the true derivative is never all rounding. The first form
# reaches where 1 + exp(-x) rounds to 1; the second where exp(x) overflows and x**2 vanishes beside 1.
WIDE = ((40.0, 1e-4, 1.3, 11.0, 0.02), (1e3, 1e-9, 1.3, 90.0, 1e-5))


class Floating(Domain):
    """A real or complex array of some family."""

    differentiable = True
    space: Callable[[Host], Host] | None = None
    bounds: tuple[float, float] | None = None

    def __init__(self, shape: str, complex: Complex) -> None:
        if complex not in (True, False, "only"):
            raise mistake(f"cannot read complex={complex!r}", 'Use False, True (real and complex) or "only".')
        self.shape, self.complex = Shape(shape), complex

    def shapes(self) -> Sequence[Shape]:
        return (self.shape,)

    def ordinary(self, shape: tuple[int, ...], rng: np.random.Generator, complex: bool) -> Host:
        raise NotImplementedError

    def forms(self, point: str, ordinary: Host, rng: np.random.Generator) -> Sequence[Host]:
        """Candidates for a special point; those that the domain does not admit are dropped."""
        raise NotImplementedError

    def admits(self, value: Host) -> bool:
        raise NotImplementedError

    def with_garbage(self, ordinary: Host, rng: np.random.Generator) -> Sequence[Host]:
        """The array with other numbers in the entries that its family fixes, and that a function need not read."""
        return ()

    def space_with_garbage(self, tangent: Host) -> Host:
        return tangent if self.space is None else self.space(tangent)

    def draw(self, ctx: Context, key: str) -> Any:
        rng = ctx.rng(key)
        complex = self.complex == "only" or (self.complex is True and ctx.recipe.complex and key not in ctx.recipe.real)
        ordinary = self.ordinary(ctx.shape(self.shape), rng, complex)
        if ctx.is_at("ignored") and (with_garbage := self.with_garbage(ordinary, rng)):
            return ctx.keep(ctx.special(ordinary, lambda point: with_garbage), self.admits, self.space_with_garbage)
        value = ctx.special(ordinary, lambda point: [v for v in self.forms(point, ordinary, rng) if self.admits(v)])
        return ctx.keep(value, self.admits, self.space, self.bounds)


def _cycle(values: Host, like: Host, rng: np.random.Generator) -> list[Host]:
    """The values over and over, starting where another argument is unlikely to."""
    return [np.resize(np.roll(values, rng.integers(values.size)), like.shape)] if values.size else []


def _with(ordinary: Host, value: float, *places: tuple[int, ...]) -> Host:
    changed = ordinary.copy()
    for place in places:
        changed[place] = value
    return changed


def entry_forms(point: str, ordinary: Host, within: Interval, rng: np.random.Generator) -> list[Host]:
    """The special points that any array has."""
    long_axes = [axis for axis in reversed(range(ordinary.ndim)) if ordinary.shape[axis] > 1]
    middle = tuple(size // 2 for size in ordinary.shape)
    if point in CONSTANTS:
        return [np.full(ordinary.shape, CONSTANTS[point])]
    if point in INTEGERS:
        integers = np.array(INTEGERS[point])
        return _cycle(integers[within.holds(integers)], ordinary, rng)
    if point == "edge":
        return [np.full(ordinary.shape, edge) for edge in within.edges if edge not in CONSTANTS.values()]
    if point == "wide":
        return [form for magnitudes in WIDE for form in _cycle(within.spread(magnitudes), ordinary, rng)]
    if point == "imaginary" and np.iscomplexobj(ordinary):
        return [1j * ordinary.imag]
    if point == "one-zero" and long_axes:
        return [_with(ordinary, 0.0, middle), _with(ordinary, 0.0, (0,) * ordinary.ndim)]
    if point == "two-zeros" and ordinary.size > 2:
        return [_with(ordinary, 0.0, middle, (*middle[:axis], 0, *middle[axis + 1 :])) for axis in long_axes]
    if point == "ties" and long_axes:
        # Two equal slices along each axis in turn, and then every entry the same.
        pairs = [np.take(ordinary, [0, *range(ordinary.shape[axis] - 1)], axis=axis) for axis in long_axes]
        return [*pairs, np.full(ordinary.shape, ordinary.flat[0])]
    return []


def matrix_forms(point: str, ordinary: Host, rng: np.random.Generator) -> list[Host]:
    """The special points of a stack of general matrices."""
    rows, columns = ordinary.shape[-2:]
    eye = np.broadcast_to(np.eye(rows, columns), ordinary.shape)
    if point == "identity":
        return [eye]
    if min(rows, columns) < 2:
        return []
    if point == "diagonal":
        return [ordinary * eye]
    if point == "singular":
        # A doubled row and a doubled column, so that elimination meets an exact zero on the matrix and on its
        # transpose; a heavy diagonal, so that the rank drops by just one.
        short = rng.integers(1, 3, ordinary.shape) + 6.0 * eye
        short[..., :, -1] = 2 * short[..., :, 0]
        short[..., -1, :] = -2 * short[..., 0, :]
        hollow = ordinary * (np.arange(columns) > 0 if rows >= columns else np.arange(rows)[:, None] > 0)
        return [short, hollow, short[..., :, :1] * short[..., :1, :]]
    if point == "repeated":
        left, values, right = np.linalg.svd(ordinary, full_matrices=False)
        values[..., 1] = values[..., 0]
        forms = [(left * values[..., None, :]) @ right]
        if rows == columns:
            forms += [(left * values[..., None, :]) @ left.conj().mT, 1.5 * eye + np.eye(rows, k=1)]
        return forms  # These are degenerate in their singular values, in their eigenvalues, and as a Jordan block.
    return []


class Entries(Floating):
    """An array whose entries are independent."""

    def __init__(self, shape: str, within: str, complex: Complex, space: Callable[[Host], Host] | None) -> None:
        super().__init__(shape, complex)
        self.within, self.space = Interval(within), space
        self.bounds = self.within.bounds

    def ordinary(self, shape: tuple[int, ...], rng: np.random.Generator, complex: bool) -> Host:
        value = anywhere(shape, rng, complex=True) if complex else self.within.draw(shape, rng)
        return value if self.space is None else np.asarray(self.space(value))

    def forms(self, point: str, ordinary: Host, rng: np.random.Generator) -> Sequence[Host]:
        forms = entry_forms(point, ordinary, self.within, rng)
        if len(self.shape.core) == 2 and self.shape.tokens[-2:] == [axis.text for axis in self.shape.core]:
            forms += matrix_forms(point, ordinary, rng)
        return forms

    def admits(self, value: Host) -> bool:
        if self.space is not None and not np.array_equal(self.space(value), value):
            return False
        # Real entries of a complex array obey the interval too, which keeps them off the branch cuts.
        return bool(np.all(self.within.holds(value.real) | (value.imag != 0)))
