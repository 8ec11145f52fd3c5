"""The values that the arguments of a spec can take.

A shape is a string of dimensions: names, sizes and arithmetic, as in "m k", "n 3" or "n+1". "..." stands for batch
axes that broadcast against other arguments', "*" for the same axes in full, and "" for a scalar. With `complex=True`
a domain has real and complex members, with `complex="only"` just complex ones.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from ._graph.strategies import graphs
from ._spec.domains import arrays, composite, discrete, matrices
from ._spec.domains.arrays import Complex
from ._spec.domains.base import Domain, Host

__all__ = [
    "Domain",
    "array",
    "axis",
    "build",
    "choice",
    "derived",
    "diagonalisable",
    "fixed",
    "full_rank",
    "graphs",
    "indices",
    "integers",
    "mask",
    "options",
    "positive_definite",
    "same",
    "symmetric",
    "triangular",
]


def array(
    shape: str = "...",
    within: str = "(-inf, inf)",
    *,
    complex: Complex = False,
    space: Callable[[Host], Host] | None = None,
) -> Domain:
    """A floating array whose real values lie in an interval, such as "(0, inf)" or "[-1, 1]".

    `space` is an orthogonal projection of NumPy arrays. Values and tangents then lie in its range.
    """
    return arrays.Entries(shape, within, complex, space)


def symmetric(shape: str = "n n", *, complex: Complex = False, separated: bool = False) -> Domain:
    """Symmetric or Hermitian matrices, with tangents of the same kind. `separated`: no eigenvalue is repeated."""
    return matrices.Hermitian(shape, complex, definite=False, separated=separated)


def positive_definite(shape: str = "n n", *, complex: Complex = False, separated: bool = False) -> Domain:
    """Symmetric or Hermitian matrices with positive eigenvalues."""
    return matrices.Hermitian(shape, complex, definite=True, separated=separated)


def triangular(
    shape: str = "n n", *, upper: bool | str = False, diagonal: str = "nonzero", complex: Complex = False
) -> Domain:
    """Triangular matrices, with triangular tangents.

    `upper` may name the argument that decides it. `diagonal` is "nonzero", "positive", "unit" or "any".
    """
    return matrices.Triangular(shape, complex, upper, diagonal)


def full_rank(shape: str = "n n", *, complex: Complex = False, separated: bool = False) -> Domain:
    """Matrices of full rank. `separated`: no singular value is repeated."""
    return matrices.FullRank(shape, complex, separated)


def diagonalisable(shape: str = "n n", *, complex: Complex = False) -> Domain:
    """Square matrices whose eigenvalues have distinct real parts. Real members have real eigenvalues."""
    return matrices.Diagonalisable(shape, complex, square=True)


def indices(shape: str, into: str, *, unique: bool = False, negative: bool = False) -> Domain:
    """Indices into the dimension `into`. They repeat along the last axis, unless they are `unique` there."""
    return discrete.Indices(shape, into, unique, negative)


def integers(shape: str, low: int, high: int) -> Domain:
    """An integer array with entries from `low` to `high`, both included."""
    return discrete.Integers(shape, low, high)


def mask(shape: str = "...") -> Domain:
    """A boolean array."""
    return discrete.Mask(shape)


def choice(*values: Any) -> Domain:
    """Each of the values in turn. They may be domains: `choice(array("n"), None)`."""
    return composite.Choice(values)


def options(fn: Callable[..., Iterable[Any]]) -> Domain:
    """Each of the values that `fn` lists. It asks for other arguments and for dimensions by name."""
    return composite.Derived(fn, several=True)


def axis(of: str, *, none: bool = False, tuples: bool = False) -> Domain:
    """Each axis of the argument `of`, the last as -1; also `None` and a pair of axes, if asked."""
    return composite.Axis(of, none, tuples)


def derived(fn: Callable[..., Any]) -> Domain:
    """The value that `fn` computes in NumPy. It asks for other arguments, dimensions and `rng` by name."""
    return composite.Derived(fn, several=False)


def same(name: str) -> Domain:
    """The very object that the argument `name` is."""
    return composite.Same(name)


def fixed(domain: Any) -> Domain:
    """Values of the domain that are not differentiated."""
    return composite.Fixed(domain)


def build(fn: Callable[..., Any], /, **parts: Any) -> Domain:
    """What `fn` makes of the parts, each drawn from its domain: any object, with any sharing and cycles."""
    return composite.Built(fn, parts)
