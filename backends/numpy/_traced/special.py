"""The special functions whose derivatives are special functions again, and the rest of `xp`'s extension."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from ruletest._backend.protocol import Array
from ruletest._rules.tape import concrete
from ruletest._support.errors import Unsupported

from ..._portable.derived import DERIVED
from .._xp import xp as plain
from .define import Term, smooth
from .namespace import OPERATIONS, has_tracer, xp

ROOT_PI = math.sqrt(math.pi)


def _density(x: Array) -> Array:
    return np.exp(-x * x / 2) / math.sqrt(2 * math.pi)


def _ratio(x: Array, y: Array) -> Array:
    """x / y, but zero where both are, as xlogy(0, y) is flat in y."""
    return x / np.where((x == 0) & (y == 0), 1, y)


def _gamma_density(a: Array, x: Array) -> Array:
    return x ** (a - 1) * np.exp(-x - xp.special.gammaln(a))


# There is one partial derivative for each argument. `None` marks a missing one, which raises only if it is needed.
PARTIALS: dict[str, tuple[Term | None, ...]] = {
    "beta": (
        lambda a, b, y: y * (xp.special.digamma(a) - xp.special.digamma(a + b)),
        lambda a, b, y: y * (xp.special.digamma(b) - xp.special.digamma(a + b)),
    ),
    "betaln": (
        lambda a, b, y: xp.special.digamma(a) - xp.special.digamma(a + b),
        lambda a, b, y: xp.special.digamma(b) - xp.special.digamma(a + b),
    ),
    "dawsn": (lambda x, y: 1 - 2 * x * y,),
    "digamma": (lambda x, y: xp.special.polygamma(1, x),),
    "entr": (lambda x, y: -1 - np.log(x),),
    "erf": (lambda x, y: 2 / ROOT_PI * np.exp(-x * x),),
    "erfc": (lambda x, y: -2 / ROOT_PI * np.exp(-x * x),),
    "erfcinv": (lambda x, y: -ROOT_PI / 2 * np.exp(y * y),),
    "erfcx": (lambda x, y: 2 * x * y - 2 / ROOT_PI,),
    "erfi": (lambda x, y: 2 / ROOT_PI * np.exp(x * x),),
    "erfinv": (lambda x, y: ROOT_PI / 2 * np.exp(y * y),),
    "exp1": (lambda x, y: -np.exp(-x) / x,),
    "expi": (lambda x, y: np.exp(x) / x,),
    "expit": (lambda x, y: y * xp.special.expit(-x),),
    "gamma": (lambda x, y: y * xp.special.digamma(x),),
    "gammainc": (None, lambda a, x, y: _gamma_density(a, x)),
    "gammaincc": (None, lambda a, x, y: -_gamma_density(a, x)),
    "gammaln": (lambda x, y: xp.special.digamma(x),),
    "i0": (lambda x, y: xp.special.i1(x),),
    "i1": (lambda x, y: (xp.special.i0(x) + xp.special.iv(2, x)) / 2,),
    "iv": (None, lambda v, x, y: (xp.special.iv(v - 1, x) + xp.special.iv(v + 1, x)) / 2),
    "j0": (lambda x, y: -xp.special.j1(x),),
    "j1": (lambda x, y: (xp.special.j0(x) - xp.special.jv(2, x)) / 2,),
    "jv": (None, lambda v, x, y: (xp.special.jv(v - 1, x) - xp.special.jv(v + 1, x)) / 2),
    "k0": (lambda x, y: -xp.special.k1(x),),
    "k1": (lambda x, y: -xp.special.k0(x) - y / x,),
    "kv": (None, lambda v, x, y: -(xp.special.kv(v - 1, x) + xp.special.kv(v + 1, x)) / 2),
    "log_expit": (lambda x, y: xp.special.expit(-x),),
    "log_ndtr": (lambda x, y: np.exp(-x * x / 2 - y) / math.sqrt(2 * math.pi),),
    "logit": (lambda x, y: 1 / (x * (1 - x)),),
    "ndtr": (lambda x, y: _density(x),),
    "ndtri": (lambda x, y: 1 / _density(y),),
    "polygamma": (None, lambda n, x, y: xp.special.polygamma(n + 1, x)),
    "xlog1py": (lambda a, b, y: np.log1p(b), lambda a, b, y: _ratio(a, 1 + b)),
    "xlogy": (lambda a, b, y: np.log(b), lambda a, b, y: _ratio(a, b)),
    "y0": (lambda x, y: -xp.special.y1(x),),
    "y1": (lambda x, y: xp.special.y0(x) - y / x,),
    "yv": (None, lambda v, x, y: (xp.special.yv(v - 1, x) - xp.special.yv(v + 1, x)) / 2),
    "zeta": (None, lambda s, q, y: -s * xp.special.zeta(s + 1, q)),
}


def _plain_special(name: str, *arguments: Array) -> Array:
    return np.asarray(getattr(plain.special, name)(*arguments))


def _on_host(*args: object, **kwargs: object) -> Callable[..., Array]:
    function = plain.on_host(*args, **kwargs)

    def guarded(*arguments: Array, **options: object) -> Array:
        if has_tracer((*arguments, *options.values())):
            raise Unsupported("a function that xp.on_host wraps cannot be differentiated")
        return function(*arguments, **options)

    return guarded


for _name, _partials in PARTIALS.items():
    smooth(f"special.{_name}", partial(_plain_special, _name), *_partials)
for _name, _function in DERIVED.items():
    OPERATIONS[_name] = partial(_function, xp)
OPERATIONS["stop_gradient"] = concrete
xp.on_host = _on_host
