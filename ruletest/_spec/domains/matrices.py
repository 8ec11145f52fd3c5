"""Families of matrices, each with its tangent space and its special members."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np

from ..._support.places import mistake
from .arrays import Complex, Floating, entry_forms, matrix_forms
from .base import Context, Host
from .intervals import Interval, anywhere

SMALLEST, LARGEST = 0.6, 2.6  # Ordinary spectra have a condition number under 5, which leaves every digit to the rule.
JITTER = 0.25  # This share of a spectrum's spacing keeps neighbours half a spacing apart.
WIDE_SPECTRUM = (0.03, 30.0)  # A condition number of 1000 shows an unstable formula and still can be differenced.
DEGENERATE = 1e-6  # A singular value or gap below this share of the largest is a zero that was rounded.
SKEW = 0.3  # Eigenvectors lean this far from orthogonal, so that the matrix is not normal and yet well conditioned.
LONGEST_SMALL = 8  # The small layouts have no longer axis.

_LINE = Interval("(-inf, inf)")


def _spectrum(shape: tuple[int, ...], rng: np.random.Generator) -> Host:
    """Positive values, well apart along the last axis."""
    places = np.arange(shape[-1]) + 0.5 + rng.uniform(-JITTER, JITTER, shape)
    return np.asarray(SMALLEST + (LARGEST - SMALLEST) * places / max(shape[-1], 1))


def _thinning(shape: tuple[int, ...]) -> float:
    """A factor for the entries of a random triangle, whose condition number would grow exponentially with its size."""
    return float(np.sqrt(LONGEST_SMALL / max(LONGEST_SMALL, *shape[-2:])))


def _orthonormal(shape: tuple[int, ...], rng: np.random.Generator, complex: bool) -> Host:
    return np.asarray(np.linalg.qr(anywhere(shape, rng, complex)).Q)


def _hermitian_part(a: Host) -> Host:
    return np.asarray((a + a.conj().mT) / 2)


def _apart(values: Host) -> bool:
    gaps = np.abs(values[..., :, None] - values[..., None, :])[..., ~np.eye(values.shape[-1], dtype=np.bool_)]
    return bool(np.all(gaps > DEGENERATE * np.abs(values).max(initial=0)))


def _clear_of_zero(values: Host) -> bool:
    return bool(np.all(values > DEGENERATE * np.abs(values).max(initial=0)))


class Matrices(Floating):
    """A stack of matrices in the last two axes."""

    def __init__(self, shape: str, complex: Complex, *, square: bool) -> None:
        super().__init__(shape, complex)
        last = self.shape.tokens[-2:]
        if len(self.shape.core) < 2 or last != [axis.text for axis in self.shape.core[-2:]]:
            raise mistake(f"the shape {shape!r} is not a matrix's", 'End it in two dimensions, as in "... n n".')
        if square and last[0] != last[1]:
            raise mistake(
                f"inconsistent dimensions: this family is square, but its shape is {shape!r}",
                f'End it in "{last[0]} {last[0]}".',
            )

    def forms(self, point: str, ordinary: Host, rng: np.random.Generator) -> Sequence[Host]:
        if point == "integers":
            return [np.round(4 * ordinary)]
        if point == "wide":
            left, values, right = np.linalg.svd(ordinary, full_matrices=False)
            return [(left * np.geomspace(*WIDE_SPECTRUM, values.shape[-1])) @ right]
        if point in ("zero", "one-zero"):
            return entry_forms(point, ordinary, _LINE, rng)
        return matrix_forms(point, ordinary, rng)


class FullRank(Matrices):
    def __init__(self, shape: str, complex: Complex, separated: bool) -> None:
        super().__init__(shape, complex, square=False)
        self.separated = separated

    def ordinary(self, shape: tuple[int, ...], rng: np.random.Generator, complex: bool) -> Host:
        *batch, rows, columns = shape
        rank = min(rows, columns)
        left, right = (_orthonormal((*batch, size, rank), rng, complex) for size in (rows, columns))
        signs = rng.choice([-1.0, 1.0], (*batch, 1, rank))  # Determinants must come with either sign.
        return np.asarray((left * signs * _spectrum((*batch, 1, rank), rng)) @ right.mT)

    def admits(self, value: Host) -> bool:
        values = np.linalg.svd(value, compute_uv=False)
        return _clear_of_zero(values) and (not self.separated or _apart(values))


class Diagonalisable(Matrices):
    """Real members have real eigenvalues."""

    def ordinary(self, shape: tuple[int, ...], rng: np.random.Generator, complex: bool) -> Host:
        lean = np.eye(shape[-1]) + SKEW * _thinning(shape) * np.triu(anywhere(shape, rng, complex), 1)
        vectors = _orthonormal(shape, rng, complex) @ lean
        values = _spectrum(shape[:-1], rng) * np.resize([1.0, -1.0], shape[-1])
        if complex:
            values = values + 1j * anywhere(shape[:-1], rng)
        return np.asarray((vectors * values[..., None, :]) @ np.linalg.inv(vectors))

    def admits(self, value: Host) -> bool:
        values = np.linalg.eigvals(value)
        return _apart(values.real) and (np.iscomplexobj(value) or not values.imag.any())


class Hermitian(Matrices):
    def __init__(self, shape: str, complex: Complex, *, definite: bool, separated: bool) -> None:
        super().__init__(shape, complex, square=True)
        self.definite, self.separated, self.space = definite, separated, _hermitian_part

    def ordinary(self, shape: tuple[int, ...], rng: np.random.Generator, complex: bool) -> Host:
        signs = 1.0 if self.definite else np.resize([1.0, -1.0], shape[-1])
        return self._compose(_orthonormal(shape, rng, complex), _spectrum(shape[:-1], rng) * signs)

    @staticmethod
    def _compose(vectors: Host, values: Host) -> Host:
        return _hermitian_part((vectors * values[..., None, :]) @ vectors.conj().mT)

    def forms(self, point: str, ordinary: Host, rng: np.random.Generator) -> Sequence[Host]:
        values, vectors = np.linalg.eigh(ordinary)
        size = values.shape[-1]
        if point == "repeated" and size > 1:
            return [self._compose(vectors, values[..., [0, *range(size - 1)]])]
        if point == "singular":
            kept = np.arange(size) > 0
            return [self._compose(vectors, values * kept), ordinary * kept * kept[:, None]]
        if point == "wide":
            return [self._compose(vectors, np.sign(values) * np.geomspace(*WIDE_SPECTRUM, size))]
        if point == "one-zero" and size > 1:
            changed = ordinary.copy()
            changed[..., 0, 1] = changed[..., 1, 0] = 0
            return [changed]
        return super().forms(point, ordinary, rng)

    def with_garbage(self, ordinary: Host, rng: np.random.Generator) -> Sequence[Host]:
        """Tangents stay Hermitian, since by convention the gradient is, whichever triangle is read."""
        garbage, above = (
            anywhere(ordinary.shape, rng, np.iscomplexobj(ordinary)),
            ~np.tri(ordinary.shape[-1], dtype=np.bool_),
        )
        return [np.where(unread, garbage, ordinary) for unread in (above, above.T)]

    def admits(self, value: Host) -> bool:
        if not np.array_equal(value, value.conj().mT):
            return False
        values = np.linalg.eigvalsh(value)
        return (not self.definite or _clear_of_zero(values)) and (not self.separated or _apart(values))


class Triangular(Matrices):
    """The diagonal is "nonzero", "positive" (and so real), "unit" (and so constant) or "any"."""

    def __init__(self, shape: str, complex: Complex, upper: bool | str, diagonal: str) -> None:
        super().__init__(shape, complex, square=False)
        if diagonal not in ("nonzero", "positive", "unit", "any"):
            raise mistake(f"cannot read diagonal={diagonal!r}", 'Use "nonzero", "positive", "unit" or "any".')
        self.upper, self.diagonal, self.space = upper, diagonal, self._project

    def mentions(self) -> Sequence[str]:
        return (self.upper,) if isinstance(self.upper, str) else ()

    def draw(self, ctx: Context, key: str) -> Any:
        if not isinstance(self.upper, str):
            return super().draw(ctx, key)
        settled = copy(self)
        settled.upper, settled.space = bool(ctx.argument(self.upper)), settled._project
        return settled.draw(ctx, key)

    def _project(self, a: Host) -> Host:
        eye = np.eye(*a.shape[-2:], dtype=np.bool_)
        on = 0 if self.diagonal == "unit" else a.real if self.diagonal == "positive" else a
        return np.where(eye, on, np.triu(a) if self.upper else np.tril(a))

    def _member(self, a: Host) -> Host:
        return np.asarray(self._project(a) + np.eye(*a.shape[-2:]) * (self.diagonal == "unit"))

    def ordinary(self, shape: tuple[int, ...], rng: np.random.Generator, complex: bool) -> Host:
        entries = anywhere(shape, rng, complex)
        # Heavy on the diagonal, since random triangular matrices are ill conditioned.
        heavy = (1 + np.abs(entries) / 2) * (1 if self.diagonal == "positive" else np.sign(entries))
        return self._member(np.where(np.eye(*shape[-2:], dtype=np.bool_), heavy, entries * _thinning(shape) / 2))

    def forms(self, point: str, ordinary: Host, rng: np.random.Generator) -> Sequence[Host]:
        if point == "wide":
            return [self._member(ordinary * np.geomspace(*WIDE_SPECTRUM, ordinary.shape[-1]))]
        if point == "singular":
            return [self._member(ordinary * (np.arange(ordinary.shape[-1]) > 0))]
        if point == "repeated":
            return [self._member(np.where(np.eye(*ordinary.shape[-2:], dtype=np.bool_), 1.5, ordinary))]
        return [self._member(form) for form in super().forms(point, ordinary, rng)]

    def with_garbage(self, ordinary: Host, rng: np.random.Generator) -> Sequence[Host]:
        garbage = anywhere(ordinary.shape, rng, np.iscomplexobj(ordinary))
        return [np.where(self._project(np.ones(ordinary.shape)) == 0, garbage, ordinary)]

    def space_with_garbage(self, tangent: Host) -> Host:
        """The garbage moves too, since the slope in an entry that is not read must be zero."""
        real = np.eye(*tangent.shape[-2:], dtype=np.bool_) & (self.diagonal == "positive")
        return np.where(real, tangent.real, tangent)

    def admits(self, value: Host) -> bool:
        diagonal = np.diagonal(value, axis1=-2, axis2=-1)
        if not np.array_equal(self._member(value), value):
            return False
        return self.diagonal == "any" or _clear_of_zero(diagonal.real if self.diagonal == "positive" else abs(diagonal))
