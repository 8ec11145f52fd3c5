"""A ruletest backend for HIPS autograd, which differentiates NumPy code by wrapping arrays in boxes."""

import warnings
from contextlib import contextmanager
from importlib.metadata import version

import autograd.numpy as anp
import numpy as np
from autograd import builtins, make_jvp, make_vjp
from autograd.extend import Box, defjvp_argnums, defvjp_argnums, primitive
from autograd.numpy.numpy_boxes import ArrayBox
from autograd.scipy import special
from autograd.tracer import getval

from ruletest import engine
from ruletest.extend import Backend, Unsupported

# Autograd knows these functions of the array API by NumPy's older names.
OLD_NAMES = {"concat": "concatenate", "permute_dims": "transpose", "pow": "power", "atan2": "arctan2"}
OLD_NAMES |= {f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
EXTENSIONS = {"linalg": anp.linalg, "fft": anp.fft, "special": special}

ArrayBox.mT = property(lambda box: anp.swapaxes(box, -1, -2))  # Boxes predate this part of the array API.


class Namespace:
    """ruletest's `xp` for plain arrays, and autograd's function of the same name for boxes."""

    def __init__(self, plain, boxed):
        self._plain, self._boxed = plain, boxed

    def __getattr__(self, name):
        plain = getattr(self._plain, name)
        if name in EXTENSIONS:
            return Namespace(plain, EXTENSIONS[name])
        boxed = getattr(self._boxed, OLD_NAMES.get(name, name), None)
        if isinstance(plain, type) or not callable(plain):
            return plain

        def function(*args, **kwargs):
            if not has_box([*args, *kwargs.values()]):
                return plain(*args, **kwargs)
            if boxed is None:
                raise Unsupported(f"autograd cannot differentiate {name}")
            return boxed(*args, **kwargs)

        return function


class AutogradBackend(Backend):
    name = "autograd"
    version = version("autograd")
    modes = frozenset({"forward", "reverse"})

    @property
    def xp(self):
        return Namespace(engine("numpy").xp, anp)

    def owns(self, value):
        return isinstance(value, np.ndarray | np.number | np.bool_ | ArrayBox)

    def to_host(self, array):
        return np.asarray(getval(array))

    def from_host(self, host, dtype, like=None):
        steps = [abs(stride) // host.itemsize for stride in host.strides]
        memory = np.zeros(1 + sum(step * length for step, length in zip(steps, host.shape, strict=True)), dtype)
        array = np.ndarray(host.shape, dtype, memory, strides=[step * memory.itemsize for step in steps])
        array[...] = host
        return array

    def session(self, *, wide):
        return np.errstate(all="ignore")

    def jvp(self, f, xs, tangents, *, chunked=False):
        moving = [i for i, tangent in enumerate(tangents) if tangent is not None]
        with differentiating(chunked):
            ys, dys = make_jvp(of_moving(f, xs, moving))(pick(xs, moving))(pick(tangents, moving))
        return unpack(ys), [dy if is_floating(y) else None for y, dy in zip(ys, dys, strict=True)]

    def vjp(self, f, xs, *, nested=False):
        moving = [i for i, x in enumerate(xs) if is_floating(x)]
        with differentiating():
            transpose, ys = make_vjp(of_moving(f, xs, moving))(pick(xs, moving))

        def pullback(cotangents, *, chunked=False):
            with differentiating(chunked):
                directions = [fit(conjugate(ct), y) for ct, y in zip(cotangents, ys, strict=True)]
                found = dict(zip(moving, transpose(builtins.tuple(directions)), strict=True))
            return [conjugate(found.get(i)) for i in range(len(xs))]

        return unpack(ys), pullback

    def install(self, rule):
        @primitive
        def function(*xs):
            return tuple(np.asarray(y) for y in rule.primal(list(xs)))

        def apply(kind, xs, ys, directions):
            if (formula := getattr(rule, kind)) is None:
                raise Unsupported(f"{rule.name} has no {kind} formula")
            return formula(list(xs), unpack(ys), directions)

        def jvp(positions, tangents, ys, xs, kwargs):
            given = dict(zip(positions, tangents, strict=True))
            dys = apply("jvp", xs, ys, [given.get(i) for i in range(len(xs))])
            return builtins.tuple([fit(dy, y) for dy, y in zip(dys, ys, strict=True)])

        def vjp(positions, ys, xs, kwargs):
            def transpose(cotangents):
                dys = [conjugate(ct) if is_floating(y) else None for ct, y in zip(cotangents, ys, strict=True)]
                dxs = apply("vjp", xs, ys, dys)
                return [fit(conjugate(dxs[i]), xs[i]) for i in positions]

            return transpose

        defjvp_argnums(function, jvp)
        defvjp_argnums(function, vjp)
        return lambda xs: unpack(function(*xs))


@contextmanager
def differentiating(chunked=False):
    """Word what autograd does not offer as `Unsupported`, so that the checks skip it."""
    if chunked:
        raise Unsupported("autograd takes one tangent at a time")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Output seems independent of input")
        try:
            yield
        except NotImplementedError as error:
            raise Unsupported(str(error)) from error


def of_moving(f, xs, moving):
    """`f` as a function of one tuple, which holds the inputs at the `moving` positions."""
    return lambda moved: builtins.tuple(f([moved[moving.index(i)] if i in moving else x for i, x in enumerate(xs)]))


def pick(arrays, positions):
    return builtins.tuple([arrays[i] for i in positions])


def unpack(arrays):
    return [array if is_floating(array) else getval(array) for array in arrays]


def has_box(value):
    return any(map(has_box, value)) if type(value) in (list, tuple) else isinstance(value, Box)


def is_floating(array):
    return np.asarray(getval(array)).dtype.kind in "fc"


def conjugate(array):
    """Autograd's pullback is the transpose, and ruletest's the adjoint."""
    return anp.conj(array) if np.iscomplexobj(getval(array)) else array


def fit(direction, like):
    """Autograd has no absent zeros, and a real array takes only the real part of a cotangent."""
    if direction is None:
        return np.zeros_like(getval(like))
    return (
        anp.real(direction) if np.iscomplexobj(getval(direction)) and not np.iscomplexobj(getval(like)) else direction
    )
