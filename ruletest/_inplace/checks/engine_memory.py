"""The checks of memory for in-place code that the engine's own AD differentiates, such as a Function with `mark_dirty`.

An engine may refuse a program, as torch does when a saved tensor has been overwritten. Wrong numbers are the fault.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ..._backend.guard import Raised, attempt
from ..._backend.protocol import Array
from ..._checks import Experiment, Holds, Outcome, Target, Vacuous, Violation
from ..._function import Mode, derivative_name
from ..._numerics.formats import Host
from ..._rules.adapter import is_floating
from ..._truth import Computed
from ..differences import change
from ..harness import Harness
from ..uses import AROUND, STRIDED, VIEWS, Buffers, Use, reuses

VIEW_ADVICE = (
    "It is right on other buffers, so the engine loses track of the view. "
    "In torch, a view that a Function marks dirty must be its first argument and its only result."
)


def is_too_costly(target: Target) -> bool:
    """Whether every further variation of the call would be compiled, for an example that is not worth it."""
    effort = target.case.options.effort
    return not (effort.variations or effort.new_programs)


def needs(target: Target) -> str | None:
    if is_too_costly(target):
        return "the engine would compile each program, so here they run only at the deep level"
    return None if target.modes else "no first derivative runs"


def accumulates(target: Target, harness: Harness) -> Iterator[Outcome]:
    """The readers give every buffer a cotangent that the call must add to, or consume."""
    yield from (_experiment(target, harness, AROUND, mode) for mode in target.modes)


def restores(target: Target, harness: Harness) -> Iterator[Outcome]:
    if target.backend.mutable and "reverse" in target.modes:
        yield Experiment(partial(_bits, target, harness), "The pullback", "reverse", plain=True)
    with target.own.running(calls=0):
        uses = [*reuses(harness), STRIDED, VIEWS] if target.backend.mutable else [*reuses(harness), VIEWS]
    modes = target.modes if target.case.options.effort.variations else target.modes[-1:]
    yield from (_experiment(target, harness, use, mode) for mode in modes for use in uses)


def _experiment(target: Target, harness: Harness, use: Use, mode: Mode) -> Experiment:
    run = partial(_program, target, harness, use, mode)
    return Experiment(run, f"a program that {use.doing}", mode, plain=use is AROUND, optional=use is not AROUND)


def _program(target: Target, harness: Harness, use: Use, mode: Mode) -> Iterator[Outcome]:
    program = target.variant(fn=use.function(harness))
    in_place, heading = program.own, f"In a program that {use.doing}"
    twin = in_place.computing(program.function.flat(use.function(harness, harness.twin)))
    if isinstance(value := attempt(lambda: twin.value), Raised) or not all(np.isfinite(y).all() for y in value):
        yield Vacuous(f"a program that {use.doing} leaves the function's domain")
        return
    in_place.sample(mode)
    reference = Computed(twin, ("in place", "pure"))
    comparison = reference.compare(in_place, None)
    if comparison.fault:
        yield comparison.under(f"{heading}, the values are not those of the pure function.\n")
        return
    # The twin is cheap, but only finite differences know which slopes are valid at a kink.
    if harness.is_twin_independent and not twin.refusal(mode):
        comparison = reference.compare(in_place, mode)
        if comparison.holds:
            yield comparison
            return
    comparison = replace(program.truth.first_order(mode), notes=(), warnings=(), verified=frozenset())
    fault = f"{heading}, the {derivative_name(mode)} is wrong, and nothing raises."
    if not comparison.fault:
        yield comparison
    elif target.truth.first_order(mode).fault:
        yield Vacuous(f"the first derivative in {mode} mode is wrong")
    elif use is VIEWS:
        yield Violation(f"{fault} {VIEW_ADVICE}", fragile=True)
    else:
        # The causes that finite differences suggest are those of a wrong formula, and the formula is right.
        yield replace(comparison, fault=f"{fault}\n{comparison.fault.splitlines()[0]}")


class _Snapshots(NamedTuple):
    """By name: the buffers, the fresh results and the cotangents."""

    written: dict[str, Host]  # This is what they hold after the call.
    pulled: dict[str, Host]  # And this is what they hold after the pullback.


def _around_pullback(target: Target, harness: Harness, arrays: Sequence[Array]) -> _Snapshots:
    backend, rng, runs = target.backend, target.own.rng("restore"), []

    def f(xs: Sequence[Array]) -> list[Array]:
        runs.append(Buffers(harness, xs))
        return [y for y in runs[-1].call() if is_floating(backend, y)]

    outputs, pullback = backend.vjp(f, arrays)
    cotangents = [backend.from_host(rng.uniform(1, 2, tuple(y.shape)), backend.dtype(y), y) for y in outputs]
    watched = {name: cell.data for name, cell in runs[-1].cells.items()}
    watched |= {f"fresh results[{i}]": y for i, y in enumerate(runs[-1].returned)}
    watched |= {f"cotangents[{i}]": w for i, w in enumerate(cotangents)}

    def snapshot() -> dict[str, Host]:
        return {name: np.array(backend.to_host(array)) for name, array in watched.items()}

    written = snapshot()
    pullback(cotangents)
    return _Snapshots(written, snapshot())


def overwritten(target: Target, harness: Harness) -> Iterator[str]:
    """What the pullback writes to, beyond the buffers that the call wrote."""
    written, pulled = _around_pullback(target, harness, harness.args)
    for name in written:
        if name not in harness.view.written and (difference := change(name, written[name], pulled[name])):
            yield f"The pullback writes to memory that other operations may still read: {difference}. Work on a copy."


def _bits(target: Target, harness: Harness) -> Iterator[Outcome]:
    with target.own.running():
        faults = list(_bit_faults(target, harness, harness.args, ""))
        for arrays, context in harness.other_forms(target.case.options.dtypes):
            more = attempt(partial(list[str], _bit_faults(target, harness, arrays, context)))
            if not isinstance(more, Raised):  # The code may not accept this form.
                faults += more
    yield Violation(faults[0]) if faults else Holds(f"on {target.backend.storage().name} storage, under its own AD")


def _bit_faults(target: Target, harness: Harness, arrays: Sequence[Array], context: str) -> Iterator[str]:
    """Code that does not promise to restore may still do so, but it must not leave a buffer in some third state."""
    before, (written, pulled) = harness.initial(arrays), _around_pullback(target, harness, arrays)
    for name in harness.view.names:
        unrestored = change(name, before[name], pulled[name]) if name in harness.view.written else ""
        if unrestored and harness.view.rule.restores:
            yield f"The pullback does not restore {name}: {unrestored}. {context}".rstrip()
        elif unrestored and name in harness.destinations and (left := change(name, written[name], pulled[name])):
            yield (
                f"After the pullback {name} holds neither the call's result nor its old contents: {left}. "
                f"Leave it alone, or restore all of it. {context}"
            ).rstrip()
