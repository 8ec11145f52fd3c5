"""A function, or another that is called like it, in other dtypes than the caller's."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from .._backend.guard import Raised, attempt
from .._backend.protocol import Array, Flat, Widened
from .._graph import flatten_all
from .._numerics.allowance import Arithmetic
from .._numerics.formats import COMPLEX_OF, DOUBLE, EIGHT_BITS, FORMATS, epsilon, is_complex
from .evaluator import Evaluator
from .flat import MODULE_ROOT, FlatFunction, Retype
from .models import holds_module
from .space import Stored

SAME_ENTRY = 1 / 4  # An entry in another dtype is the same function's if it is within this share of the largest.
CANCELLED = 4  # So it is if both are within so many roundings of the arguments, whose terms may have cancelled.


def retyped(function: FlatFunction, own: Evaluator, retype: Retype, way: Widened, cast: bool = False) -> Evaluator:
    """With `cast`, its results are cast to the retyped dtypes of `own`'s. Otherwise it is called once to see them."""
    inputs = tuple(
        replace(new, bounds=old.bounds) for old, new in zip(own.inputs, function.inputs(retype), strict=True)
    )
    pairs = zip(own.point, own.inputs, inputs, strict=True)
    point = [own.space.rounded(x, new.dtype) if epsilon(new.dtype) > epsilon(old.dtype) else x for x, old, new in pairs]
    jit = function.case.jit and function.case.jit.under((*function.active, *(leaf.dtype for leaf in inputs)))
    other = replace(own, f=way.f, inputs=inputs, point=point, setting=way.setting, known_value=None, jit=jit)
    other.inside = Evaluator.inside
    if cast:
        outputs = tuple(replace(leaf, dtype=retype(leaf.dtype)) for leaf in own.outputs)
        return replace(other, f=function.cast(way.f, outputs), outputs=outputs, jit=None)
    with other.running():
        arrays = other.call(other.arguments())
        other.outputs = function.outputs(arrays)
        other.known_value = other.results(arrays)
    return other


def wider(dtype: str, given: str) -> str:
    """The given dtype, real or complex, with the digits of the first at least."""
    wanted = "float64" if epsilon(dtype) == DOUBLE else "float32"
    wanted = COMPLEX_OF[wanted] if is_complex(given) else wanted
    return wanted if epsilon(wanted) <= epsilon(given) else given


def widenings(
    function: FlatFunction, own: Evaluator, flat: Callable[[Retype], Flat], dtype: str, plain: bool = False
) -> Iterator[Evaluator | Raised]:
    """The function with every operation in that dtype, in each of the engine's ways, and last with its arguments alone.

    Each is at the point and the directions of `own`. `plain` says that it is plain code, whose results may be in any
    dtype and need no copy.
    """
    backend, dtypes, retype = own.backend, [leaf.dtype for leaf in own.inputs], partial(wider, dtype)
    ways: list[Widened] = []
    if backend.device and function.case.widens:
        ways += backend.device.widenings(lambda wide: flat(retype if wide else str), dtypes, dtype)
    promoted = Widened(flat(retype), backend.promotion if dtype == "float64" else nullcontext)
    for way in (*ways, promoted):
        wide = attempt(partial(retyped, function, own, retype, way, cast=plain or way is not promoted))
        if isinstance(wide, Evaluator):
            wide.trusted, wide.hidden = plain, Arithmetic.of(hiding(own)).unseen
            wide.sharing_directions(own)
        yield wide


def hiding(own: Evaluator) -> str:
    """The dtype whose rounding excuses a slight error in float64. What 8 bits would hide is not slight."""
    dtypes = (leaf.dtype for leaf in own.inputs if leaf.dtype not in EIGHT_BITS)
    return max((*dtypes, "float32"), key=epsilon)


def keeps_value(wide: Evaluator, own: Evaluator) -> bool:
    """Whether a wide value is the same function's. A kernel that misreads float64 memory returns garbage.

    A sum in 16 bits can fall short by any factor, which must then be reported, so the same sign throughout and a size
    within the dtype's range of digits count as the same function too.
    """
    space = own.space
    cancelled = CANCELLED * own.epsilon * max(1.0, *map(space.largest, own.point))
    for true, got in zip(wide.value, own.value, strict=True):
        if true.shape != got.shape:
            return False
        allowed = SAME_ENTRY * max(space.largest(true), space.largest(got)) + cancelled
        known, close, either = (float(each[0]) for each in space.reduce(_likeness, true, got, allowed, own.epsilon))
        if not (close > known / 2 or either == known):
            return False
    return True


def _likeness(xp: Any, wide: Stored, narrow: Stored, allowed: float, unit: float) -> list[Stored]:
    """The counts of the entries that are finite, of those that are close, and of those that are close or stalled."""
    known, close, ratio = xp.isfinite(narrow), xp.abs(wide - narrow) <= allowed, xp.real(narrow / wide)
    return [xp.count_nonzero(each) for each in (known, close, close | ((ratio > unit) & (ratio < 1)))]


def of_reference(function: FlatFunction) -> Callable[[Retype], Flat] | None:
    """A reference that is a module runs on those parameters of the function that have the same name and value."""
    reference, ours = function.case.reference, function.graph
    parameters = set(ours.under(MODULE_ROOT)) & set(function.active)
    if not holds_module(reference):
        return None if parameters else partial(function.flat, reference)
    theirs, backend = flatten_all({MODULE_ROOT: reference}), function.backend
    if (device := backend.device) is None:
        return None
    by_identity = {id(ours.leaves[i]): i for i in parameters}
    by_path = {ours.path(i): i for i in parameters}
    shared = {}
    for j, leaf in enumerate(theirs.leaves):
        i = by_identity.get(id(leaf), by_path.get(theirs.path(j)))
        if i is not None and device.same_bits(device.copy(leaf, function.dtypes[i]), ours.leaves[i]):
            shared[j] = i
    if set(shared.values()) != parameters:
        return None

    def f(retype: Retype, xs: Sequence[Array]) -> list[Array]:
        def constant(leaf: Any) -> Any:
            if not backend.owns(leaf):
                return leaf
            return device.copy(leaf, retype(dtype) if (dtype := backend.dtype(leaf)) in FORMATS else dtype)

        leaves = function.leaves(xs, retype)
        members = [leaves[shared[j]] if j in shared else constant(leaf) for j, leaf in enumerate(theirs.leaves)]
        return function.collect(function.call(leaves, theirs.rebuild(members)[MODULE_ROOT]), leaves)

    return lambda retype: function.treated(partial(f, retype))
