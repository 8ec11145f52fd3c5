"""Functions of functions. Their rules call back into the engine."""

from collections.abc import Callable

from ruletest import Engine, array, spec
from ruletest.domains import choice
from ruletest.formulas import XP, Args, Array

Row = Callable[[XP, Array], Array]


def _wave(xp: XP, row: Array) -> Array:
    return xp.sin(row) * xp.sum(row)


def _energy(xp: XP, row: Array) -> Array:
    return xp.sum(xp.exp(row / 4) * row)


@spec(f=choice(_wave, _energy), xs=array("m n"), name="map")
def map_rows(xp: XP, f: Row, xs: Array) -> Array:
    return xp.stack([f(xp, xs[i]) for i in range(xs.shape[0])])


@map_rows.jvp
def _(xp: XP, x: Args, dx: Args, engine: Engine) -> Array:
    rows = range(x.xs.shape[0])
    return xp.stack([engine.jvp(lambda row: x.f(xp, row), (x.xs[i],), (dx.xs[i],))[1] for i in rows])


@map_rows.vjp
def _(xp: XP, x: Args, dy: Array, engine: Engine) -> Array:
    pullbacks = [engine.vjp(lambda row: x.f(xp, row), (x.xs[i],))[1] for i in range(x.xs.shape[0])]
    return xp.stack([pullback(dy[i])[0] for i, pullback in enumerate(pullbacks)])


# One evaluation of each row serves the whole chunk.
@map_rows.chunked_vjp
def _(xp: XP, x: Args, dy: Array, engine: Engine) -> Array:
    pullbacks = [engine.vjp_many(lambda row: x.f(xp, row), (x.xs[i],))[1] for i in range(x.xs.shape[0])]
    return xp.stack([pullback(dy[:, i])[0] for i, pullback in enumerate(pullbacks)], axis=1)
