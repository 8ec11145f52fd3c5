"""Functions that rearrange, copy or lay out entries. All are linear, so each states only its adjoint."""

from ruletest import array, spec
from ruletest.domains import axis, choice
from ruletest.formulas import XP, Args, Array, unbroadcast

from ._arrays import named

ANY = array(complex=True)
MATRIX = array("m n", complex=True)


def _reshaped_back(xp: XP, x: Args, dy: Array) -> Array:
    return xp.reshape(dy, x.x.shape)


@spec(x=ANY, shape=choice((-1,), (2, -1)), native=named("reshape"))
def reshape(xp: XP, x: Array, shape: tuple[int, ...]) -> Array:
    return xp.reshape(x, shape)


reshape.linear(_reshaped_back)
reshape.assume(lambda x, shape: x.size % shape[0] == 0)


@spec(x=ANY, axis=axis("x"), native=named("expand_dims", torch="torch:unsqueeze"))
def expand_dims(xp: XP, x: Array, axis: int) -> Array:
    return xp.expand_dims(x, axis=axis)


expand_dims.linear(_reshaped_back)


@spec(x=array("m 1 n", complex=True), axis=-2, native=named("squeeze"))
def squeeze(xp: XP, x: Array, axis: int) -> Array:
    return xp.squeeze(x, axis=axis)


squeeze.linear(chunked=True)(lambda xp, x, dy: xp.expand_dims(dy, axis=x.axis))


@spec(
    x=array("l m n", complex=True),
    axes=choice((1, 2, 0), (0, 2, 1)),
    native=named("permute_dims", torch="torch:permute"),
)
def permute_dims(xp: XP, x: Array, axes: tuple[int, ...]) -> Array:
    return xp.permute_dims(x, axes)


permute_dims.linear(lambda xp, x, dy: xp.permute_dims(dy, tuple(map(x.axes.index, range(dy.ndim)))))


@spec(x=ANY, source=axis("x"), destination=0, native=named("moveaxis"))
def moveaxis(xp: XP, x: Array, source: int, destination: int) -> Array:
    return xp.moveaxis(x, source, destination)


moveaxis.linear(lambda xp, x, dy: xp.moveaxis(dy, x.destination, x.source))


@spec(x=ANY, axis=axis("x"), native=named("flip", torch=lambda torch, x, axis: torch.flip(x, (axis,))))
def flip(xp: XP, x: Array, axis: int) -> Array:
    return xp.flip(x, axis=axis)


flip.linear(lambda xp, x, dy: xp.flip(dy, axis=x.axis))


@spec(x=ANY, shift=choice(1, -5), axis=axis("x", none=True), native=named("roll"))
def roll(xp: XP, x: Array, shift: int, axis: int | None) -> Array:
    return xp.roll(x, shift, axis=axis)


roll.linear(lambda xp, x, dy: xp.roll(dy, -x.shift, axis=x.axis))


@spec(
    x=array("m 1", complex=True),
    leading=choice((2,), ()),
    native=dict.fromkeys(("torch", "jax"), lambda xp, x, leading: xp.broadcast_to(x, (*leading, len(x), 4))),
)
def broadcast_to(xp: XP, x: Array, leading: tuple[int, ...]) -> Array:
    return xp.broadcast_to(x, (*leading, x.shape[0], 4))


broadcast_to.linear(lambda xp, x, dy: unbroadcast(xp, dy, x.x))


@spec(
    a=array("m 1", complex=True),
    b=array("n", complex=True),
    native=named("broadcast_arrays", torch="torch:broadcast_tensors"),
)
def broadcast_arrays(xp: XP, a: Array, b: Array) -> tuple[Array, ...]:
    return tuple(xp.broadcast_arrays(a, b))


broadcast_arrays.linear(lambda xp, x, dy: {"a": unbroadcast(xp, dy[0], x.a), "b": unbroadcast(xp, dy[1], x.b)})


@spec(x=MATRIX, repeats=choice(2, 1), axis=axis("x"), native=named("repeat", torch="torch:repeat_interleave"))
def repeat(xp: XP, x: Array, repeats: int, axis: int) -> Array:
    return xp.repeat(x, repeats, axis=axis)


@repeat.linear
def _(xp: XP, x: Args, dy: Array) -> Array:
    after = x.axis % dy.ndim + 1
    return xp.sum(xp.reshape(dy, (*x.x.shape[:after], x.repeats, *x.x.shape[after:])), axis=after)


@spec(x=MATRIX, copies=choice((2, 3), (1, 2)), native=named("tile"))
def tile(xp: XP, x: Array, copies: tuple[int, int]) -> Array:
    return xp.tile(x, copies)


@tile.linear
def _(xp: XP, x: Args, dy: Array) -> Array:
    return xp.sum(xp.reshape(dy, (x.copies[0], x.x.shape[0], x.copies[1], x.x.shape[1])), axis=(0, 2))


@spec(arrays=(MATRIX, array("m k")), axis=-1, native=named("concat", jax="jax.numpy:concatenate"))
def concat(xp: XP, arrays: tuple[Array, Array], axis: int) -> Array:
    """The second array stays real, so a complex first one promotes it."""
    return xp.concat(arrays, axis=axis)


@concat.linear(chunked=True)
def _(xp: XP, x: Args, dy: Array) -> dict[str, Array]:
    n = x.arrays[0].shape[-1]
    return {"arrays": (dy[..., :n], xp.real(dy[..., n:]))}


@spec(arrays=(MATRIX, MATRIX), axis=choice(-1, -3), native=named("stack"))
def stack(xp: XP, arrays: tuple[Array, Array], axis: int) -> Array:
    return xp.stack(arrays, axis=axis)


stack.linear(chunked=True)(lambda xp, x, dy: {"arrays": tuple(xp.unstack(dy, axis=x.axis))})


@spec(x=MATRIX, axis=choice(-2, -1), sizes="m > 0 and n > 0", native=named("unstack", torch="torch:unbind"))
def unstack(xp: XP, x: Array, *, axis: int) -> tuple[Array, ...]:
    return tuple(xp.unstack(x, axis=axis))


unstack.linear(chunked=True)(lambda xp, x, dy: xp.stack(dy, axis=x.axis))


@spec(x=array("... m n", complex=True), k=choice(0, -1, 1), native=named("tril"))
def tril(xp: XP, x: Array, k: int) -> Array:
    return xp.tril(x, k=k)


tril.linear(chunked=True)(lambda xp, x, dy: xp.tril(dy, k=x.k))


@spec(x=array("... m n", complex=True), k=choice(0, -1, 1), native=named("triu"))
def triu(xp: XP, x: Array, k: int) -> Array:
    return xp.triu(x, k=k)


triu.linear(chunked=True)(lambda xp, x, dy: xp.triu(dy, k=x.k))


@spec(x=array("n", complex=True), offset=choice(0, 1, -2), native=named("diag"))
def diag(xp: XP, x: Array, offset: int) -> Array:
    return xp.diag_embed(x, offset=offset)


diag.linear(chunked=True)(lambda xp, x, dy: xp.linalg.diagonal(dy, offset=x.offset))

WIDTHS = (2, 1)
TORCH_MODES = {"reflect": "reflect", "edge": "replicate", "wrap": "circular"}


def _sources(n: int, mode: str) -> list[int]:
    """The entry that each place of the padded row copies."""
    places = range(-WIDTHS[0], n + WIDTHS[1])
    if mode == "reflect":
        return [n - 1 - abs(n - 1 - abs(place)) for place in places]
    return [place % n if mode == "wrap" else min(max(place, 0), n - 1) for place in places]


@spec(
    x=MATRIX,
    mode=choice(*TORCH_MODES),
    sizes="n > 2",
    native={
        "torch": lambda torch, x, mode: torch.nn.functional.pad(x, WIDTHS, TORCH_MODES[mode]),
        "jax": lambda jax, x, mode: jax.numpy.pad(x, ((0, 0), WIDTHS), mode),
    },
)
def pad(xp: XP, x: Array, mode: str) -> Array:
    return xp.take(x, xp.asarray(_sources(x.shape[-1], mode)), axis=-1)


@pad.linear(chunked=True)
def _(xp: XP, x: Args, dy: Array) -> Array:
    n = x.x.shape[-1]
    return xp.scatter_add(xp.zeros((*dy.shape[:-1], n), dtype=dy.dtype), xp.asarray(_sources(n, x.mode)), dy, axis=-1)


# Creation functions, in the arguments that can be arrays.


@spec(
    x=array(),
    native={
        "torch": lambda torch, x: x.to(torch.promote_types(x.dtype, torch.complex64)),
        "jax": lambda xp, x: x.astype(xp.result_type(x.dtype, xp.complex64)),
    },
)
def astype(xp: XP, x: Array) -> Array:
    """From real to complex."""
    return xp.astype(x, xp.result_type(x.dtype, xp.complex64))


astype.linear(chunked=True)(lambda xp, dy: xp.real(dy))


@spec(
    shape=choice((3, 4), ()),
    value=array("", complex=True),
    native=named("full", torch=lambda shape, value: value.new_empty(shape).fill_(value)),
)
def full(xp: XP, shape: tuple[int, ...], value: Array) -> Array:
    return value * xp.ones(shape, dtype=value.dtype)


full.linear(lambda xp, dy: xp.sum(dy))


def _fractions(xp: XP, like: Array, num: int, endpoint: bool) -> Array:
    return xp.astype(xp.arange(num), like.dtype) / max(num - endpoint, 1)


@spec(
    start=array("", complex=True),
    stop=array("", complex=True),
    num=choice(4, 1),
    endpoint=choice(True, False),
    native=named("linspace", torch=None),
)
def linspace(xp: XP, start: Array, stop: Array, num: int, endpoint: bool) -> Array:
    return start[..., None] + (stop - start)[..., None] * _fractions(xp, start, num, endpoint)


@linspace.linear(chunked=True)
def _(xp: XP, x: Args, dy: Array) -> dict[str, Array]:
    fractions = _fractions(xp, dy, x.num, x.endpoint)
    return {"start": xp.sum(dy * (1 - fractions), axis=-1), "stop": xp.sum(dy * fractions, axis=-1)}


@spec(a=array("m", complex=True), b=array("n", complex=True), indexing=choice("xy", "ij"), native=named("meshgrid"))
def meshgrid(xp: XP, a: Array, b: Array, *, indexing: str) -> tuple[Array, ...]:
    return tuple(xp.meshgrid(a, b, indexing=indexing))


@meshgrid.linear
def _(xp: XP, x: Args, dy: Array) -> dict[str, Array]:
    along_b = int(x.indexing == "ij")
    return {"a": xp.sum(dy[0], axis=along_b), "b": xp.sum(dy[1], axis=1 - along_b)}
