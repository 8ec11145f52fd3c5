"""Convolutions. A convolution and its two adjoints are the three ways to read one trilinear form."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ruletest import Spec, array, spec
from ruletest.domains import choice
from ruletest.formulas import XP, Args, Array, Chunk

from ._networks import LOW, builtins
from ._windows import Windows


@dataclass(frozen=True)
class Form:
    """sum(out * correlate(image, weight)), for (n, channels, *space) arrays. A chunk axis may lead any one of them."""

    xp: XP
    windows: Windows
    groups: int

    def _grouped(self, v: Array) -> Array:
        """(..., channels, last) to (..., group, channel of the group, last)."""
        return self.xp.reshape(v, (*v.shape[:-2], self.groups, v.shape[-2] // self.groups, v.shape[-1]))

    def _patches(self, image: Array) -> Array:
        v = self.windows.gather(self.xp, image)
        return self._grouped(self.xp.reshape(v, (*v.shape[:-3], v.shape[-3] * v.shape[-2], v.shape[-1])))

    def _filters(self, weight: Array) -> Array:
        start = -len(self.windows.kernel) - 1
        flat = self.xp.reshape(weight, (*weight.shape[:start], math.prod(weight.shape[start:])))
        return self._grouped(flat)[..., None, :, :, :]

    def out(self, image: Array, weight: Array) -> Array:
        v = self._filters(weight) @ self._patches(image)
        return self.xp.reshape(v, (*v.shape[:-3], self.groups * v.shape[-2], *self.windows.grid))

    def image(self, weight: Array, out: Array) -> Array:
        v = self._filters(weight).mT @ self._grouped(self.windows.flatten(self.xp, out))
        taps = math.prod(self.windows.kernel)
        channels = self.groups * v.shape[-2] // taps
        return self.windows.scatter(self.xp, self.xp.reshape(v, (*v.shape[:-3], channels, taps, v.shape[-1])))

    def weight(self, image: Array, out: Array) -> Array:
        v = self.xp.sum(self._grouped(self.windows.flatten(self.xp, out)) @ self._patches(image).mT, axis=-4)
        kernel = self.windows.kernel
        return self.xp.reshape(v, (*v.shape[:-3], self.groups * v.shape[-2], v.shape[-1] // math.prod(kernel), *kernel))


def _by_channel(xp: XP, bias: Array, rank: int) -> Array:
    return xp.reshape(bias, (*bias.shape[:-1], 1, bias.shape[-1], *(1,) * rank))


def _channel_sums(xp: XP, dy: Array, rank: int) -> Array:
    return xp.sum(dy, axis=(-rank - 2, *range(-rank, 0)))


def _form(xp: XP, x: Array, weight: Array, stride: int, padding: int, dilation: int) -> Form:
    windows = Windows(tuple(x.shape[2:]), tuple(weight.shape[2:]), stride, padding, dilation)
    return Form(xp, windows, groups=x.shape[1] // weight.shape[1])


def _torch_conv(torch: Any, x: Array, weight: Array, bias: Array, stride: int, padding: int, dilation: int) -> Array:
    convolve = getattr(torch, f"conv{x.ndim - 2}d")
    return convolve(x, weight, bias, stride, padding, dilation, x.shape[1] // weight.shape[1])


def _jax_conv(
    jax: Any, xp: XP, x: Array, weight: Array, bias: Array, stride: int, padding: int, dilation: int
) -> Array:
    rank, groups = x.ndim - 2, x.shape[1] // weight.shape[1]
    y = jax.lax.conv_general_dilated(
        x, weight, (stride,) * rank, [(padding, padding)] * rank, None, (dilation,) * rank, feature_group_count=groups
    )
    return y + _by_channel(xp, bias, rank)


def _convolution(name: str, x: str, weight: str, *, complex: bool = False) -> Spec:
    """The number of groups is the image's channels over the weight's."""

    @spec(
        name=name,
        x=array(x, complex=complex),
        weight=array(weight, complex=complex),
        bias=array(weight.split()[0], complex=complex),
        stride=choice(1, 2),
        padding=choice(0, 1),
        dilation=choice(1, 2),
        dtypes=LOW,
        native={"torch": _torch_conv, "jax": _jax_conv},
    )
    def conv(xp: XP, x: Array, weight: Array, bias: Array, stride: int, padding: int, dilation: int) -> Array:
        return _form(xp, x, weight, stride, padding, dilation).out(x, weight) + _by_channel(xp, bias, x.ndim - 2)

    @conv.jvp(chunked=True)
    def _(xp: XP, x: Args, dx: Args) -> Array:
        form = _form(xp, x.x, x.weight, x.stride, x.padding, x.dilation)
        return form.out(dx.x, x.weight) + form.out(x.x, dx.weight) + _by_channel(xp, dx.bias, x.x.ndim - 2)

    @conv.vjp(chunked=True)
    def _(xp: XP, x: Args, dy: Array) -> dict[str, Array]:
        form = _form(xp, x.x, x.weight, x.stride, x.padding, x.dilation)
        return {
            "x": form.image(xp.conj(x.weight), dy),
            "weight": form.weight(xp.conj(x.x), dy),
            "bias": _channel_sums(xp, dy, x.x.ndim - 2),
        }

    return conv


conv1d = _convolution("conv1d", "n 4 w+4", "2 2 3", complex=True)  # two groups
conv2d = _convolution("conv2d", "2 2 h+2 w+2", "3 2 2 2")
conv3d = _convolution("conv3d", "1 2 3 4 w+2", "4 1 2 2 2")  # depthwise


def _transposed_form(xp: XP, x: Array, weight: Array, stride: int, padding: int, dilation: int) -> Form:
    """The form of the smallest image that a convolution takes to the shape of `x`."""
    kernel = tuple(weight.shape[2:])
    space = (stride * (n - 1) + dilation * (k - 1) + 1 - 2 * padding for n, k in zip(x.shape[2:], kernel, strict=True))
    return Form(xp, Windows(tuple(space), kernel, stride, padding, dilation), groups=1)


@spec(
    x=array("2 3 h+1 w+1"),
    weight=array("3 2 2 3"),
    bias=array("2"),
    stride=choice(2, 1),
    padding=choice(0, 1),
    dilation=choice(1, 2),
    dtypes=LOW,
    native={
        "torch": "torch:conv_transpose2d",
        "jax": lambda jax, x, weight, bias, stride, padding, dilation: (
            bias[:, None, None]
            + jax.lax.conv_transpose(
                x,
                weight,
                (stride, stride),
                [(dilation * (size - 1) - padding,) * 2 for size in weight.shape[2:]],
                (dilation, dilation),
                ("NCHW", "OIHW", "NCHW"),
                transpose_kernel=True,
            )
        ),
    },
)
def conv_transpose2d(
    xp: XP, x: Array, weight: Array, bias: Array, *, stride: int, padding: int, dilation: int
) -> Array:
    return _transposed_form(xp, x, weight, stride, padding, dilation).image(weight, x) + _by_channel(xp, bias, 2)


@conv_transpose2d.jvp(chunked=True)
def _(xp: XP, x: Args, dx: Args) -> Array:
    form = _transposed_form(xp, x.x, x.weight, x.stride, x.padding, x.dilation)
    return form.image(x.weight, dx.x) + form.image(dx.weight, x.x) + _by_channel(xp, dx.bias, 2)


@conv_transpose2d.vjp(chunked=True)
def _(xp: XP, x: Args, dy: Array) -> dict[str, Array]:
    form = _transposed_form(xp, x.x, x.weight, x.stride, x.padding, x.dilation)
    return {"x": form.out(dy, x.weight), "weight": form.weight(dy, x.x), "bias": _channel_sums(xp, dy, 2)}


@spec(
    x=array("2 h+2 w+2"),
    dilation=choice(1, 2),
    padding=choice(0, 1),
    stride=choice(1, 2),
    native={
        "torch": lambda torch, x, dilation, padding, stride: torch.nn.functional.unfold(
            x, 2, dilation, padding, stride
        ),
        "jax": lambda jax, x, dilation, padding, stride: jax.lax.conv_general_dilated_patches(
            x[None], (2, 2), (stride, stride), [(padding, padding)] * 2, rhs_dilation=(dilation, dilation)
        ).reshape(4 * len(x), -1),
    },
)
def unfold(xp: XP, x: Array, dilation: int, padding: int, stride: int) -> Array:
    """Each 2 by 2 patch of a (channels, height, width) image, as a column."""
    patches = Windows(tuple(x.shape[-2:]), (2, 2), stride, padding, dilation).gather(xp, x)
    return xp.reshape(patches, (*x.shape[:-3], 4 * x.shape[-3], patches.shape[-1]))


@unfold.linear(chunked=True)
def _(xp: XP, x: Args, dy: Array, chunk: Chunk) -> Array:
    windows = Windows(tuple(x.x.shape[-2:]), (2, 2), x.stride, x.padding, x.dilation)
    return windows.scatter(xp, xp.reshape(dy, (*chunk, x.x.shape[0], 4, dy.shape[-1])))


@spec(columns=array("8 6"), size=choice((3, 4), (7, 2)), kernel=(2, 2), native=builtins("fold"))
def fold(xp: XP, columns: Array, size: tuple[int, int], kernel: tuple[int, int]) -> Array:
    """The adjoint of `unfold`."""
    return Windows(size, kernel).scatter(xp, xp.reshape(columns, (*columns.shape[:-2], -1, 4, columns.shape[-1])))


fold.linear(chunked=True)(lambda xp, dy: unfold.primal(xp, dy, 1, 0, 1))


def _sliding(xp: XP, a: Array, v: Array, mode: str) -> Form:
    padding = {"full": v.shape[-1] - 1, "same": v.shape[-1] // 2, "valid": 0}[mode]
    return Form(xp, Windows((a.shape[-1],), (v.shape[-1],), padding=padding), groups=1)


def _signal_product(name: str, taps: Callable[[XP, Array], Array]) -> Spec:
    """Slides `taps(v)` along `a`. `taps` is its own adjoint."""

    @spec(
        name=name,
        a=array("n+2", complex=True),
        v=array("3", complex=True),
        mode=choice("full", "same", "valid"),
        sizes="n > 0",
        native={"torch": None, "jax": f"jax.numpy:{name}"},
    )
    def product(xp: XP, a: Array, v: Array, mode: str) -> Array:
        return _sliding(xp, a, v, mode).out(a[..., None, None, :], taps(xp, v)[..., None, None, :])[..., 0, 0, :]

    @product.multilinear(chunked=True)
    def _(xp: XP, x: Args, dy: Array) -> dict[str, Array]:
        form, out = _sliding(xp, x.a, x.v, x.mode), dy[..., None, None, :]
        return {
            "a": form.image(xp.conj(taps(xp, x.v))[None, None], out)[..., 0, 0, :],
            "v": taps(xp, form.weight(xp.conj(x.a)[None, None], out)[..., 0, 0, :]),
        }

    return product


convolve = _signal_product("convolve", lambda xp, v: xp.flip(v, axis=-1))
correlate = _signal_product("correlate", lambda xp, v: xp.conj(v))
