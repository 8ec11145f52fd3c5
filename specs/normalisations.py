"""Normalisations. Those by mean and variance differ only in which entries share their statistics."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from ruletest import Spec, array, spec
from ruletest.domains import axis, choice, fixed
from ruletest.formulas import XP, Args, Array, Chunk, from_end, unbroadcast

from ._networks import LOW, builtins, p_norm, signed_power

EPSILON = choice(1e-5, 0.1)  # the usual value, and one large enough that a rule which forgets it is plainly wrong
LENGTH_FLOOR = 1e-12  # what torch's normalize divides by when a vector is shorter
RENORM_GUARD = 1e-7  # torch adds this to a norm before dividing by it, so it is part of the function


@dataclass(frozen=True)
class Statistics:
    """z = (x - mean) / sqrt(variance + eps), with moments over `axes`, which count from the end."""

    axes: tuple[int, ...]
    centred: bool = True
    groups: int | None = None  # of the channels of an (n, c, length) array, each with its own moments

    def mean(self, xp: XP, v: Array) -> Array:
        if self.groups is None:
            return xp.mean(v, axis=self.axes, keepdims=True)
        *batch, channels, length = v.shape
        grouped = xp.reshape(v, (*batch, self.groups, channels // self.groups * length))
        return xp.repeat(xp.mean(grouped, axis=-1, keepdims=True), channels // self.groups, axis=-2)

    def centre(self, xp: XP, v: Array) -> Array:
        return v - self.mean(xp, v) if self.centred else v

    def standardise(self, xp: XP, x: Array, eps: float) -> tuple[Array, Array]:
        """z, and the deviation that it was divided by."""
        centred = self.centre(xp, x)
        deviation = xp.sqrt(self.mean(xp, centred * centred) + eps)
        return centred / deviation, deviation

    def times(self, xp: XP, z: Array, deviation: Array, v: Array) -> Array:
        """The Jacobian of z is symmetric, so this serves both modes."""
        return (self.centre(xp, v) - z * self.mean(xp, z * v)) / deviation


FEATURES, SQUARES, BATCH = Statistics((-1,)), Statistics((-1,), centred=False), Statistics((-3, -1))


def _state_affine_rules(norm: Spec, statistics: Callable[[Args], Statistics], *, by_channel: bool) -> None:
    """The rules of z * weight + bias for an x with three axes; the parameters run along the middle or the last."""

    def spread(parameter: Array) -> Array:
        return parameter[..., None, :, None] if by_channel else parameter[..., None, None, :]

    @norm.jvp(chunked=True)
    def _(xp: XP, x: Args, dx: Args) -> Array:
        z, deviation = statistics(x).standardise(xp, x.x, x.eps)
        dy = statistics(x).times(xp, z, deviation, dx.x) * spread(x.weight) + z * spread(dx.weight)
        return dy + spread(dx.bias) if "bias" in vars(x) else dy

    @norm.vjp(chunked=True)
    def _(xp: XP, x: Args, dy: Array) -> dict[str, Array]:
        z, deviation = statistics(x).standardise(xp, x.x, x.eps)
        others = (-3, -1) if by_channel else (-3, -2)
        found = {
            "x": statistics(x).times(xp, z, deviation, dy * spread(x.weight)),
            "weight": xp.sum(dy * z, axis=others),
        }
        return {**found, "bias": xp.sum(dy, axis=others)} if "bias" in vars(x) else found


@spec(
    x=array("n c d"),
    weight=array("d"),
    bias=array("d"),
    eps=EPSILON,
    sizes="d != 2",  # two numbers standardise to -1 and 1, whatever they are
    dtypes=LOW,
    native={
        "torch": lambda torch, x, weight, bias, eps: torch.nn.functional.layer_norm(x, weight.shape, weight, bias, eps),
        "jax": None,
    },
)
def layer_norm(xp: XP, x: Array, weight: Array, bias: Array, eps: float) -> Array:
    return FEATURES.standardise(xp, x, eps)[0] * weight + bias


_state_affine_rules(layer_norm, lambda x: FEATURES, by_channel=False)


@spec(
    x=array("n c d"),
    weight=array("d"),
    eps=EPSILON,
    sizes="d != 2",
    dtypes=LOW,
    native={
        "torch": lambda torch, x, weight, eps: torch.nn.functional.rms_norm(x, weight.shape, weight, eps),
        "jax": None,
    },
)
def rms_norm(xp: XP, x: Array, weight: Array, eps: float) -> Array:
    return SQUARES.standardise(xp, x, eps)[0] * weight


_state_affine_rules(rms_norm, lambda x: SQUARES, by_channel=False)


@spec(
    x=array("n c d"),
    weight=array("c"),
    bias=array("c"),
    eps=EPSILON,
    sizes="d != 2 and n * d != 1",
    dtypes=LOW,
    native={
        "torch": lambda torch, x, weight, bias, eps: torch.nn.functional.batch_norm(
            x, None, None, weight, bias, training=True, eps=eps
        ),
        "jax": None,
    },
)
def batch_norm(xp: XP, x: Array, weight: Array, bias: Array, eps: float) -> Array:
    return BATCH.standardise(xp, x, eps)[0] * weight[:, None] + bias[:, None]


_state_affine_rules(batch_norm, lambda x: BATCH, by_channel=True)


@spec(
    x=array("n c d"),
    weight=array("c"),
    bias=array("c"),
    eps=EPSILON,
    sizes="d > 2",
    dtypes=LOW,
    native={
        "torch": lambda torch, x, weight, bias, eps: torch.nn.functional.instance_norm(
            x, weight=weight, bias=bias, eps=eps
        ),
        "jax": None,
    },
)
def instance_norm(xp: XP, x: Array, weight: Array, bias: Array, eps: float) -> Array:
    return FEATURES.standardise(xp, x, eps)[0] * weight[:, None] + bias[:, None]


_state_affine_rules(instance_norm, lambda x: FEATURES, by_channel=True)


@spec(
    x=array("n 4 d"),
    groups=choice(2, 1, 4),
    weight=array("4"),
    bias=array("4"),
    eps=EPSILON,
    sizes="d > 2",
    dtypes=LOW,
    native=builtins("group_norm"),
)
def group_norm(xp: XP, x: Array, groups: int, weight: Array, bias: Array, eps: float) -> Array:
    return Statistics((), groups=groups).standardise(xp, x, eps)[0] * weight[:, None] + bias[:, None]


_state_affine_rules(group_norm, lambda x: Statistics((), groups=x.groups), by_channel=True)


@spec(
    x=array("n c"),
    mean=fixed(array("c")),
    variance=fixed(array("c", "[0, inf)")),
    weight=array("c"),
    bias=array("c"),
    eps=EPSILON,
    native={
        "torch": lambda torch, x, mean, variance, weight, bias, eps: torch.nn.functional.batch_norm(
            x, mean, variance, weight, bias, eps=eps
        ),
        "jax": lambda jax, x, mean, variance, weight, bias, eps: (
            jax.nn.standardize(x, 0, mean, variance, eps) * weight + bias
        ),
    },
)
def batch_norm_inference(
    xp: XP, x: Array, mean: Array, variance: Array, weight: Array, bias: Array, eps: float
) -> Array:
    return (x - mean) / xp.sqrt(variance + eps) * weight + bias


batch_norm_inference.partials(
    x=lambda xp, variance, weight, eps: weight / xp.sqrt(variance + eps),
    weight=lambda xp, x, mean, variance, eps: (x - mean) / xp.sqrt(variance + eps),
    bias=lambda: 1,
)


@spec(
    x=array(),
    axis=axis("x"),
    eps=EPSILON,
    algorithm=choice("fast", "stable"),
    dtypes=LOW,
    native={
        "torch": None,
        "jax": lambda jax, x, axis, eps, algorithm: jax.nn.standardize(x, axis, epsilon=eps, algorithm=algorithm),
    },
)
def standardize(xp: XP, x: Array, axis: int, eps: float, algorithm: str) -> Array:
    """`algorithm` selects how JAX computes the variance; the function is the same."""
    return Statistics((axis,)).standardise(xp, x, eps)[0]


def _standardize_times(xp: XP, x: Args, v: Array) -> Array:
    statistics = Statistics((from_end(x.axis, x.x.ndim),))
    return statistics.times(xp, *statistics.standardise(xp, x.x, x.eps), v)


standardize.jvp(chunked=True)(lambda xp, x, dx: _standardize_times(xp, x, dx.x))
standardize.vjp(chunked=True)(lambda xp, x, dy: _standardize_times(xp, x, dy))


def _row_sums(xp: XP, v: Array) -> Array:
    return xp.sum(v, axis=-1, keepdims=True)


def _row_norms(xp: XP, x: Array, p: int) -> Array:
    return p_norm(xp, x, p)[..., None]


@spec(x=array("n d"), p=choice(2, 1, 3), dtypes=LOW, native=builtins("normalize"))
def normalize(xp: XP, x: Array, p: int) -> Array:
    return x / xp.maximum(_row_norms(xp, x, p), LENGTH_FLOOR)


@normalize.save
def _(xp: XP, x: Args, y: Array) -> dict[str, Array]:
    # Below the floor the divisor is a constant. The stand-in keeps the root's derivative finite there.
    short = _row_norms(xp, xp.stop_gradient(x.x), x.p) < LENGTH_FLOOR
    norms = xp.where(short, LENGTH_FLOOR, _row_norms(xp, xp.where(short, 1.0, x.x), x.p))
    return {"norms": norms, "slopes": xp.where(short, 0.0, signed_power(xp, y, x.p - 1))}


normalize.jvp(chunked=True)(lambda xp, y, dx, saved: (dx.x - y * _row_sums(xp, saved.slopes * dx.x)) / saved.norms)
normalize.vjp(chunked=True)(lambda xp, y, dy, saved: (dy - saved.slopes * _row_sums(xp, y * dy)) / saved.norms)


@spec(
    direction=array("n d"),
    length=array("n 1"),
    sizes="n > 0 and d > 0",  # an empty array kills torch's process with SIGFPE, and every other result with it
    dtypes=LOW,
    # The operator behind torch.nn.utils.parametrizations.weight_norm.
    native={"torch": lambda torch, direction, length: torch._weight_norm(direction, length, 0), "jax": None},
)
def weight_norm(xp: XP, direction: Array, length: Array) -> Array:
    return length * direction / _row_norms(xp, direction, 2)


@weight_norm.save
def _(xp: XP, x: Args) -> dict[str, Array]:
    norms = _row_norms(xp, x.direction, 2)
    return {"unit": x.direction / norms, "gain": x.length / norms}


def _across(xp: XP, unit: Array, v: Array) -> Array:
    """The part of each row of `v` that is orthogonal to the unit vector."""
    return v - unit * _row_sums(xp, unit * v)


@weight_norm.jvp(chunked=True)
def _(xp: XP, dx: Args, saved: Args) -> Array:
    return saved.gain * _across(xp, saved.unit, dx.direction) + saved.unit * dx.length


@weight_norm.vjp(chunked=True)
def _(xp: XP, x: Args, dy: Array, saved: Args, chunk: Chunk) -> dict[str, Array]:
    length = unbroadcast(xp, saved.unit * dy, x.length, chunk)
    return {"direction": saved.gain * _across(xp, saved.unit, dy), "length": length}


def _window_means(xp: XP, v: Array, before: int, after: int) -> Array:
    """Means over a window of channels, with zeros beyond the ends. Swapping `before` and `after` gives the adjoint."""
    channels = range(v.shape[-2])
    band = [[-before <= other - channel <= after for other in channels] for channel in channels]
    return xp.reshape(xp.asarray(band, dtype=v.dtype), (len(channels),) * 2) @ v / (before + after + 1)


@spec(
    x=array("n c d"),
    size=choice(2, 3),
    alpha=0.8,
    beta=choice(0.75, 1.0),
    k=1.5,
    native=builtins("local_response_norm"),
)
def local_response_norm(xp: XP, x: Array, size: int, alpha: float, beta: float, k: float) -> Array:
    return x / (k + alpha * _window_means(xp, x * x, size // 2, (size - 1) // 2)) ** beta


@local_response_norm.save
def _(xp: XP, x: Args, y: Array) -> dict[str, Array]:
    base = x.k + x.alpha * _window_means(xp, x.x * x.x, x.size // 2, (x.size - 1) // 2)
    return {"gain": base**-x.beta, "damping": 2 * x.alpha * x.beta * y / base}


@local_response_norm.jvp(chunked=True)
def _(xp: XP, x: Args, dx: Args, saved: Args) -> Array:
    return saved.gain * dx.x - saved.damping * _window_means(xp, x.x * dx.x, x.size // 2, (x.size - 1) // 2)


@local_response_norm.vjp(chunked=True)
def _(xp: XP, x: Args, dy: Array, saved: Args) -> Array:
    return saved.gain * dy - x.x * _window_means(xp, saved.damping * dy, (x.size - 1) // 2, x.size // 2)


@spec(
    x=array("n d"),
    p=choice(2, 1, 3),
    limit=choice(math.sqrt(5), 0.3),
    native={"torch": lambda torch, x, p, limit: torch.renorm(x, p, 0, limit), "jax": None},
)
def renorm(xp: XP, x: Array, p: int, limit: float) -> Array:
    """Shortens the rows that are longer than the limit."""
    norms = _row_norms(xp, x, p)
    return xp.where(norms > limit, x * limit / (norms + RENORM_GUARD), x)


@renorm.save
def _(xp: XP, x: Args) -> dict[str, Array]:
    long = _row_norms(xp, xp.stop_gradient(x.x), x.p) > x.limit
    norms = _row_norms(xp, xp.where(long, x.x, 1.0), x.p)
    slopes = signed_power(xp, x.x / norms, x.p - 1) / (norms + RENORM_GUARD)
    return {"gain": xp.where(long, x.limit / (norms + RENORM_GUARD), 1.0), "slopes": xp.where(long, slopes, 0.0)}


renorm.jvp(chunked=True)(lambda xp, x, dx, saved: saved.gain * (dx.x - x.x * _row_sums(xp, saved.slopes * dx.x)))
renorm.vjp(chunked=True)(lambda xp, x, dy, saved: saved.gain * (dy - saved.slopes * _row_sums(xp, x.x * dy)))
