"""Discrete Fourier and cosine transforms.

The adjoint of a Fourier transform is the transform of the opposite sign with the same scale, cut or padded to the
argument's shape. Half a spectrum as a result is the whole one, cut. As an argument, its inner terms count twice.
"""

from collections.abc import Sequence

import numpy as np

from ruletest import Spec, array, spec
from ruletest.domains import axis, choice
from ruletest.formulas import XP, Args, Array, Axes, from_end, real_if

from ._matrices import resized

Lengths = Sequence[int] | None

SAME_SCALE = {"backward": "forward", "forward": "backward", "ortho": "ortho"}  # for the opposite sign
NORMS = choice(*SAME_SCALE)
REAL, ANY, HALF = array("m n"), array("m n", complex=True), array("m n", complex="only")
TWO_TERMS = "m > 1 and n > 1"  # half a spectrum with one term stands for a signal of length 0
LENGTHS, AXIS = choice(None, 5, 2), choice(-1, 0)  # as it is, padded and odd, cut and even
SHAPES, AXES = choice(None, (2, 5), (4, 2)), choice((0, 1), (-1, -2))


def _built_in(name: str) -> dict[str, str]:
    return {"torch": f"torch:fft.{name}", "jax": f"jax.numpy:fft.{name}"}


def _lengths_and_axes(x: Args) -> tuple[Lengths, tuple[int, ...]]:
    if "axes" in vars(x):
        return x.s, from_end(tuple(x.axes), x.x.ndim)
    return None if x.n is None else (x.n,), (from_end(x.axis, x.x.ndim),)


def _rules(transform: Spec, *, opposite: str, from_half: bool = False) -> None:
    @transform.jvp(chunked=True)
    def _(xp: XP, x: Args, dx: Args) -> Array:
        lengths, axes = _lengths_and_axes(x)
        if "axes" in vars(x):
            return transform(xp, dx.x, lengths, axes, x.norm)
        return transform(xp, dx.x, x.n, axes[0], x.norm)

    @transform.vjp(chunked=True)
    def _(xp: XP, x: Args, dy: Array) -> Array:
        lengths, axes = _lengths_and_axes(x)
        if lengths is None:
            lengths = [(dy if from_half else x.x).shape[each] for each in axes]
        whole = getattr(xp.fft, opposite)(dy, s=lengths, axes=axes, norm=SAME_SCALE[x.norm])
        if from_half:
            n = lengths[-1]
            counts = xp.asarray([0 if 2 * k > n else 1 if 2 * k in (0, n) else 2 for k in range(n)], dtype=dy.dtype)
            whole = whole * xp.reshape(counts, (n, *(1,) * (-1 - axes[-1])))
        return real_if(xp, resized(xp, whole, {each: x.x.shape[each] for each in axes}), x.x)


@spec(x=ANY, n=LENGTHS, axis=AXIS, norm=NORMS, native=_built_in("fft"))
def fft(xp: XP, x: Array, n: int | None, axis: int, norm: str) -> Array:
    return xp.fft.fft(x, n=n, axis=axis, norm=norm)


_rules(fft, opposite="ifftn")


@spec(x=ANY, n=LENGTHS, axis=AXIS, norm=NORMS, native=_built_in("ifft"))
def ifft(xp: XP, x: Array, n: int | None, axis: int, norm: str) -> Array:
    return xp.fft.ifft(x, n=n, axis=axis, norm=norm)


_rules(ifft, opposite="fftn")


@spec(x=REAL, n=LENGTHS, axis=AXIS, norm=NORMS, native=_built_in("rfft"))
def rfft(xp: XP, x: Array, n: int | None, axis: int, norm: str) -> Array:
    return xp.fft.rfft(x, n=n, axis=axis, norm=norm)


_rules(rfft, opposite="ifftn")


@spec(x=HALF, n=LENGTHS, axis=AXIS, norm=NORMS, sizes=TWO_TERMS, native=_built_in("irfft"))
def irfft(xp: XP, x: Array, n: int | None, axis: int, norm: str) -> Array:
    return xp.fft.irfft(x, n=n, axis=axis, norm=norm)


_rules(irfft, opposite="fftn", from_half=True)


@spec(x=HALF, n=LENGTHS, axis=AXIS, norm=NORMS, sizes=TWO_TERMS, native=_built_in("hfft"))
def hfft(xp: XP, x: Array, n: int | None, axis: int, norm: str) -> Array:
    return xp.fft.hfft(x, n=n, axis=axis, norm=norm)


_rules(hfft, opposite="ifftn", from_half=True)


@spec(x=REAL, n=LENGTHS, axis=AXIS, norm=NORMS, native=_built_in("ihfft"))
def ihfft(xp: XP, x: Array, n: int | None, axis: int, norm: str) -> Array:
    return xp.fft.ihfft(x, n=n, axis=axis, norm=norm)


_rules(ihfft, opposite="fftn")


@spec(x=ANY, s=SHAPES, axes=AXES, norm=NORMS, native=_built_in("fftn"))
def fftn(xp: XP, x: Array, s: Lengths, axes: Sequence[int], norm: str) -> Array:
    return xp.fft.fftn(x, s=s, axes=axes, norm=norm)


_rules(fftn, opposite="ifftn")


@spec(x=ANY, s=SHAPES, axes=AXES, norm=NORMS, native=_built_in("ifftn"))
def ifftn(xp: XP, x: Array, s: Lengths, axes: Sequence[int], norm: str) -> Array:
    return xp.fft.ifftn(x, s=s, axes=axes, norm=norm)


_rules(ifftn, opposite="fftn")


@spec(x=REAL, s=SHAPES, axes=AXES, norm=NORMS, native=_built_in("rfftn"))
def rfftn(xp: XP, x: Array, s: Lengths, axes: Sequence[int], norm: str) -> Array:
    return xp.fft.rfftn(x, s=s, axes=axes, norm=norm)


_rules(rfftn, opposite="ifftn")


@spec(x=HALF, s=SHAPES, axes=AXES, norm=NORMS, sizes=TWO_TERMS, native=_built_in("irfftn"))
def irfftn(xp: XP, x: Array, s: Lengths, axes: Sequence[int], norm: str) -> Array:
    return xp.fft.irfftn(x, s=s, axes=axes, norm=norm)


_rules(irfftn, opposite="fftn", from_half=True)


@spec(x=ANY, axes=axis("x", none=True), native=_built_in("fftshift"))
def fftshift(xp: XP, x: Array, axes: Axes) -> Array:
    return xp.fft.fftshift(x, axes=axes)


@spec(x=ANY, axes=axis("x", none=True), native=_built_in("ifftshift"))
def ifftshift(xp: XP, x: Array, axes: Axes) -> Array:
    return xp.fft.ifftshift(x, axes=axes)


# Each is a permutation, and the other undoes it.
fftshift.jvp(chunked=True)(lambda xp, x, dx: fftshift(xp, dx.x, from_end(x.axes, x.x.ndim)))
fftshift.vjp(chunked=True)(lambda xp, x, dy: ifftshift(xp, dy, from_end(x.axes, x.x.ndim)))
ifftshift.jvp(chunked=True)(lambda xp, x, dx: ifftshift(xp, dx.x, from_end(x.axes, x.x.ndim)))
ifftshift.vjp(chunked=True)(lambda xp, x, dy: fftshift(xp, dy, from_end(x.axes, x.x.ndim)))


def _cosines(xp: XP, x: Array, n: int | None, norm: str | None, *, inverse: bool) -> Array:
    """The matrix that multiplies rows of x for the cosine transform of type II, 2 cos(pi k (2j + 1) / 2n) at (j, k)."""
    length = x.shape[-1] if n is None else n
    k = np.arange(length)
    matrix = 2 * np.cos(np.pi * np.outer(2 * k + 1, k) / (2 * length))
    squares = np.sum(matrix**2, axis=0)  # the columns are orthogonal
    if norm == "ortho" or inverse:
        matrix /= np.sqrt(squares) if norm == "ortho" else squares
    return resized(xp, xp.asarray(matrix.T if inverse else matrix, dtype=x.dtype), {0: x.shape[-1]})


@spec(x=REAL, n=LENGTHS, norm=choice(None, "ortho"), native={"torch": None, "jax": "jax.scipy.fft:dct"})
def dct(xp: XP, x: Array, *, n: int | None, norm: str | None) -> Array:
    return x @ _cosines(xp, x, n, norm, inverse=False)


@spec(x=REAL, n=LENGTHS, norm=choice(None, "ortho"), native={"torch": None, "jax": "jax.scipy.fft:idct"})
def idct(xp: XP, x: Array, *, n: int | None, norm: str | None) -> Array:
    return x @ _cosines(xp, x, n, norm, inverse=True)


dct.linear(chunked=True)(lambda xp, x, dy: dy @ _cosines(xp, x.x, x.n, x.norm, inverse=False).mT)
idct.linear(chunked=True)(lambda xp, x, dy: dy @ _cosines(xp, x.x, x.n, x.norm, inverse=True).mT)
