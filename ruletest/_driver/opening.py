"""Turns a case into a target, leaving out the arguments that the function cannot be differentiated in at all."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from .._backend import registry
from .._backend.guard import Raised
from .._checks import Target
from .._function import MODES, Case, Runtime
from .._function.flat import roots
from .._graph import flatten_all
from .._numerics.formats import FORMATS
from .._support.errors import Untestable
from .._truth.directional import MOST_RULE_INPUTS
from .frozen import without_frozen


def needs_float64(case: Case) -> bool:
    if case.backend.mutable:  # This spares a walk, since of the shipped engines only JAX has to be told.
        return False
    leaves = [leaf for leaf in flatten_all(roots(case)).leaves if str(leaf.dtype) in FORMATS]
    deciding = [leaf for leaf in leaves if case.backend.owns(leaf)] or leaves
    return not deciding or any(str(leaf.dtype) in ("float64", "complex128") for leaf in deciding)


def open_target(case: Case, runtime: Runtime) -> tuple[Target, dict[str, str]]:
    """The target, and for each argument that has no derivative in any mode, why not."""
    target = without_frozen(_with_scalars_if_possible(case, runtime))
    paths = [leaf.path for leaf in target.own.inputs[: MOST_RULE_INPUTS + 1]]
    if not 1 < len(paths) <= MOST_RULE_INPUTS or not _offers_nothing(target):
        return target, {}
    left_out = {}
    for path in paths:
        with suppress(Untestable):
            if _offers_nothing(alone := target.variant(wrt=(path,))):
                left_out[path] = str(alone.own.refusal("reverse"))
    if not 0 < len(left_out) < len(paths):
        return target, {}
    return target.variant(wrt=tuple(path for path in paths if path not in left_out)), left_out


def _offers_nothing(target: Target) -> bool:
    return all((refusal := target.own.refusal(mode)) and refusal.declined for mode in reversed(MODES))


def _with_scalars_if_possible(case: Case, runtime: Runtime) -> Target:
    """A Python float is often an option, which the function needs to be a real number and not an array."""
    if not case.scalars or case.wrt is not None or not _has_scalars(case):
        return Target.open(case, runtime)
    with suppress(Raised, Untestable):  # If the floats are not to blame, the second try raises the same.
        target = Target.open(case, runtime)
        if target.modes and all(refusal.declined for refusal in map(target.own.refusal, MODES) if refusal):
            return target
    with suppress(Untestable):
        return Target.open(replace(case, scalars=False), runtime)
    return Target.open(case, runtime)


def _has_scalars(case: Case) -> bool:
    return any(registry.owner(leaf) is None for leaf in flatten_all(roots(case), scalars=True).leaves)
