"""Losses on rows of class scores, and on sequences of them."""

import functools
import itertools

import numpy as np
from numpy.typing import NDArray

from ruletest import array, spec
from ruletest.domains import choice, fixed, indices
from ruletest.formulas import XP, Args, Array

from ._networks import LOW, REDUCTION, builtins, indicator, reduced, state_gradients
from .activations import log_softmax, softmax

Labels = tuple[int, ...]


def _one_hot(xp: XP, label: Array, scores: Array) -> Array:
    return indicator(xp, label[:, None] == xp.arange(scores.shape[-1]), scores)


def _class_shares(xp: XP, scores: Array, label: Array, weight: Array, ignored: int, reduction: str) -> Array:
    """A column with each row's share of the loss, for `reduced`. Torch's mean divides by the labels' total weight."""
    kept = indicator(xp, label != ignored, scores)
    return (kept / xp.mean(kept * xp.take(weight, label)) if reduction == "mean" else kept)[:, None]


@spec(
    log_p=array("n c"),
    label=indices("n", into="c"),
    weight=fixed(array("c", "(0, inf)")),
    ignore_index=choice(-100, 1),
    reduction=REDUCTION,
    dtypes=LOW,
    native=builtins("nll_loss"),
)
def nll_loss(xp: XP, log_p: Array, label: Array, weight: Array, *, ignore_index: int, reduction: str) -> Array:
    mass = _class_shares(xp, log_p, label, weight, ignore_index, reduction) * weight * _one_hot(xp, label, log_p)
    return reduced(xp, -xp.sum(mass * log_p, axis=-1), reduction)


@state_gradients(nll_loss, rows=True)
def _(xp: XP, x: Args) -> dict[str, Array]:
    shares = _class_shares(xp, x.log_p, x.label, x.weight, x.ignore_index, x.reduction)
    return {"log_p": -shares * x.weight * _one_hot(xp, x.label, x.log_p)}


def _smoothed(target: Array, smoothing: float) -> Array:
    return (1 - smoothing) * target + smoothing / target.shape[-1]


def _cross_entropy_slope(xp: XP, x: Array, mass: Array) -> Array:
    """The gradient of -sum(mass * log_softmax(x))."""
    return softmax(xp, x, -1) * xp.sum(mass, axis=-1, keepdims=True) - mass


@spec(
    x=array("n c"),
    label=indices("n", into="c"),
    weight=fixed(array("c", "(0, inf)")),
    ignore_index=choice(-100, 1),
    reduction=REDUCTION,
    label_smoothing=choice(0.0, 0.1),
    dtypes=LOW,
    native=builtins("cross_entropy"),
)
def cross_entropy(
    xp: XP, x: Array, label: Array, weight: Array, *, ignore_index: int, reduction: str, label_smoothing: float
) -> Array:
    shares = _class_shares(xp, x, label, weight, ignore_index, reduction)
    mass = shares * weight * _smoothed(_one_hot(xp, label, x), label_smoothing)
    return reduced(xp, -xp.sum(mass * xp.special.log_softmax(x, axis=-1), axis=-1), reduction)


@state_gradients(cross_entropy, rows=True)
def _(xp: XP, x: Args) -> dict[str, Array]:
    shares = _class_shares(xp, x.x, x.label, x.weight, x.ignore_index, x.reduction)
    mass = shares * x.weight * _smoothed(_one_hot(xp, x.label, x.x), x.label_smoothing)
    return {"x": _cross_entropy_slope(xp, x.x, mass)}


for weighted in (nll_loss, cross_entropy):
    weighted.assume(lambda label, ignore_index: label.size == 0 or (label != ignore_index).any())


@spec(
    x=array("n c"),
    target=array("n c", "[0, 1]"),
    reduction=REDUCTION,
    label_smoothing=choice(0.0, 0.1),
    dtypes=LOW,
    native=builtins("cross_entropy"),
)
def soft_cross_entropy(xp: XP, x: Array, target: Array, *, reduction: str, label_smoothing: float) -> Array:
    mass = _smoothed(target, label_smoothing)
    return reduced(xp, -xp.sum(mass * xp.special.log_softmax(x, axis=-1), axis=-1), reduction)


@state_gradients(soft_cross_entropy, rows=True)
def _(xp: XP, x: Args) -> dict[str, Array]:
    return {
        "x": _cross_entropy_slope(xp, x.x, _smoothed(x.target, x.label_smoothing)),
        "target": (x.label_smoothing - 1) * log_softmax(xp, x.x, -1),
    }


def _violations(xp: XP, x: Array, label: Array, margin: float) -> Array:
    """By how much each wrong class comes within the margin of the right one."""
    right = _one_hot(xp, label, x)
    return (1 - right) * xp.maximum(margin + x - xp.sum(right * x, axis=-1, keepdims=True), 0.0)


@spec(
    x=array("n c"),
    label=indices("n", into="c"),
    p=choice(1, 2),
    margin=choice(0.7, 1.0),
    weight=fixed(array("c", "[0, inf)")),
    reduction=REDUCTION,
    native=builtins("multi_margin_loss"),
)
def multi_margin_loss(xp: XP, x: Array, label: Array, p: int, margin: float, weight: Array, *, reduction: str) -> Array:
    return reduced(xp, xp.take(weight, label) * xp.mean(_violations(xp, x, label, margin) ** p, axis=-1), reduction)


@state_gradients(multi_margin_loss, rows=True)
def _(xp: XP, x: Args) -> dict[str, Array]:
    violations = _violations(xp, x.x, x.label, x.margin)
    slopes = 2 * violations if x.p == 2 else indicator(xp, violations > 0, x.x)
    slopes = slopes - _one_hot(xp, x.label, x.x) * xp.sum(slopes, axis=-1, keepdims=True)
    return {"x": slopes * xp.take(x.weight, x.label)[:, None] / x.x.shape[-1]}


@functools.cache
def _alignments(labels: Labels, length: int, classes: int, blank: int) -> NDArray[np.int64]:
    """The paths that spell the labels once repeats are merged and blanks dropped, as indices into (time, class)."""
    paths = itertools.product(range(classes), repeat=length)
    spelling = [path for path in paths if tuple(k for k, _ in itertools.groupby(path) if k != blank) == labels]
    return np.asarray(spelling + classes * np.arange(length))


def _paths(xp: XP, log_p: Array, labels: Labels, blank: int, unused: int) -> tuple[Array, Array]:
    """The alignments, and the log-probability of each."""
    paths = xp.asarray(_alignments(labels, log_p.shape[0] - unused, log_p.shape[1], blank))
    return paths, xp.sum(xp.take(xp.reshape(log_p, (-1,)), paths), axis=-1)


@spec(
    log_p=array("t 4"),
    labels=choice((2, 1), (2, 2), (1,), ()),
    blank=choice(0, 3),
    unused=choice(0, 1),
    sizes={"t": (4, 5)},
    native={
        "torch": lambda torch, log_p, labels, blank, unused: torch.nn.functional.ctc_loss(
            log_p,
            torch.tensor(labels, dtype=torch.int64, device=log_p.device),
            (len(log_p) - unused,),
            (len(labels),),
            blank,
            "sum",
        ),
        "jax": None,
    },
)
def ctc_loss(xp: XP, log_p: Array, labels: Labels, blank: int, unused: int) -> Array:
    """Connectionist temporal classification, summed path by path. The last `unused` time steps are padding."""
    return -xp.special.logsumexp(_paths(xp, log_p, labels, blank, unused)[1])


@ctc_loss.save
def _(xp: XP, x: Args) -> dict[str, Array]:
    paths, scores = _paths(xp, x.log_p, x.labels, x.blank, x.unused)
    posterior = xp.broadcast_to(softmax(xp, scores, -1)[:, None], paths.shape)
    occupancy = xp.scatter_add(xp.zeros_like(xp.reshape(x.log_p, (-1,))), paths, posterior)
    return {"gradient": -xp.reshape(occupancy, x.log_p.shape)}


ctc_loss.jvp(chunked=True)(lambda xp, dx, saved: xp.sum(saved.gradient * dx.log_p, axis=(-2, -1)))
ctc_loss.vjp(chunked=True)(lambda dy, saved: saved.gradient * dy[..., None, None])
