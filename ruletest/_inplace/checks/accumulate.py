"""An in-place rule adds to the cotangents of what it reads, and consumes those of what it overwrites, once.

In forward mode likewise: it leaves the tangents of what it reads, and replaces those of what it overwrites.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..._backend.guard import guarded
from ..._checks import Experiment, Outcome, Target, Vacuous, Violation
from ..._function import MODES, Mode
from ..._numerics.allowance import Arithmetic
from ..._numerics.formats import DOUBLE, largest
from ..._results.wording import in_prose
from ..._rules.tape import Lanes
from ..._support.calling import Asking
from ..._truth import Comparison
from ..call import Call
from ..cell import Cell
from ..harness import STAGES, Harness
from ..program import Program
from ..rule import Access, Rule
from ..tape import Tape
from ..view import View
from .sweep import Sweep


def run(target: Target, harness: Harness) -> Iterator[Outcome]:
    for mode in MODES:
        yield Experiment(partial(_in_mode, target, harness, mode), "The rule", mode, plain=True)


def _in_mode(target: Target, harness: Harness, mode: Mode) -> list[Outcome]:
    if not harness.view.rule.offers(STAGES[mode]):
        return [Vacuous(f"the rule has no {STAGES[mode]}")]
    with guarded():
        return [(_forward if mode == "forward" else _reverse)(target, harness)]


def _groups(call: Call) -> tuple[list[str], list[str], list[str]]:
    """The floating arguments that are only read, those only overwritten, and the live ones that are both."""
    names: dict[Cell, list[str]] = {}
    for name, cell in call.cells.items():
        if cell.floating and all(cell.shape):
            names.setdefault(cell, []).append(name)
    read, overwritten, both = [], [], []
    for cell, shared in names.items():
        written = [name for name in shared if call.rule.access(name) in (Access.OUTPUT, Access.UPDATED)]
        if cell not in call.written:
            read.append(shared[0])
        elif all(call.rule.access(name) is Access.OUTPUT for name in shared):
            overwritten.append(shared[0])
        elif written:
            both.append(written[0])
    return read, overwritten, both


def _verdict(faults: Iterable[str], lanes: Lanes) -> str:
    reason = "\n".join(faults)
    return f"{reason}\nThis is the chunked formula." if reason and lanes else reason


def _agreement(target: Target) -> Comparison:
    """A pass, at the resolution that `compare` has for results which agree but for rounding."""
    arithmetic = Arithmetic.of(target.own.dtype)
    return Comparison(arithmetic.tolerance if arithmetic.unit == DOUBLE else arithmetic.least_bias)


def _forward(target: Target, harness: Harness) -> Outcome:
    read, overwritten, _ = _groups(harness.start())
    if not read and not overwritten:
        return Vacuous("every buffer is both read and written, so `forward` covers all the tangents")
    for lanes in harness.widths("jvp"):
        if reason := _verdict(_tangent_faults(target, harness, lanes), lanes):
            return Violation(reason)
    return _agreement(target)


def _tangent_faults(target: Target, harness: Harness, lanes: Lanes) -> Iterator[str]:
    call = harness.start()
    read, overwritten, _ = _groups(call)
    unused = {call.cells[name] for name in overwritten}
    inputs = [cell for cell in call.cells.values() if cell not in unused]
    clean = Sweep(target, harness, call, "forward", lanes, {}).adding_random(inputs, "accumulate")
    for name in read:
        cell = call.cells[name]
        if gap := clean.gap(cell, clean.before[cell], ("after", "before")):
            yield f"The JVP changes the tangent of {name}, which the call only reads.\n{gap}"
    for name in overwritten:
        stale = clean.adding_random([call.cells[name]], "old tangents")
        outputs = (cell for cell in call.outputs() if cell.floating)
        gaps = (stale.gap(cell, clean.after[cell], ("with it", "without")) for cell in outputs)
        if gap := next(filter(None, gaps), ""):
            yield f"{name} is overwritten, but its old tangent still counts. Call memory.{name}.clear() first.\n{gap}"


def _reverse(target: Target, harness: Harness) -> Outcome:
    read, overwritten, both = _groups(harness.start())
    if not (read or overwritten or both):
        return Vacuous("every floating argument is scratch, which has no cotangent before the pullback")
    for lanes in harness.widths("vjp"):
        if reason := _verdict(cotangent_faults(target, harness, lanes), lanes):
            return Violation(reason)
    # How often the cotangent of an output was used shows only against the true gradient.
    single = target.truth.first_order("reverse")
    if single.fault and (cause := _miscounted(target, harness, both)):
        return Violation(cause)
    if both and not single.holds:
        return Comparison(doubt=f"whether the cotangent of {in_prose(both)} is consumed once needs `reverse` to pass")
    return _agreement(target)


def cotangent_faults(target: Target, harness: Harness, lanes: Lanes) -> Iterator[str]:
    """What shows without knowing the true gradient."""
    call = harness.start()
    read, overwritten, _ = _groups(call)
    outputs = [cell for cell in call.outputs() if cell in call.written or cell in call.fresh]
    alone = Sweep(target, harness, call, "reverse", lanes, {}).adding_random(outputs, "accumulate")
    for name in overwritten:
        cell = call.cells[name]
        if gap := alone.gap(cell, np.zeros_like(alone.after[cell])):
            state = "is not zero after the pullback" if alone.gap(cell, alone.before[cell]) else "is not cleared"
            yield f"{name} is overwritten, but its cotangent {state}. {_clear(call.rule, name)}.\n{gap}"

    # An existing cotangent is at least as large as what the pullback adds, or losing it could pass for rounding.
    inputs = [call.cells[name] for name in read]
    drawn = harness.random_shadows(inputs, target.own.rng("existing cotangents"), lanes)
    existing = {cell: max(1.0, largest(alone.after[cell])) * drawn[cell] for cell in inputs}
    added = alone.adding(existing)
    for name, cell in zip(read, inputs, strict=True):
        if gap := added.gap(cell, alone.after[cell] + existing[cell]):
            how = "is not added to" if added.gap(cell, alone.after[cell]) else "is assigned, not added to"
            remedy = call.rule.advice(f"memory.{name}.accumulate()", f"d{name} += ...")
            yield f"The cotangent that {name} already had {how}. Use {remedy} alone.\n{gap}"


def _clear(rule: Rule, name: str) -> str:
    return rule.advice(f"Call memory.{name}.clear()", f"Set d{name}[...] = 0")


def _miscounted(target: Target, harness: Harness, both: list[str]) -> str:
    """A cause of a wrong gradient, if mending it makes the gradient right."""

    def mends(program: Program) -> bool:
        return target.variant(fn=harness.running(program)).truth.first_order("reverse").holds

    view = harness.view
    returned = [name for name in view.rule.returns or () if name]
    pullbacks = {key: formula for key, formula in view.rule.formulas.items() if "dy" in formula.names}
    if returned and pullbacks and view.rule.handled:
        for names in _each_then_all(returned):
            blind = {key: _without_dy(formula, view, names) for key, formula in pullbacks.items()}
            if mends(replace(view, rule=replace(view.rule, formulas=view.rule.formulas | blind)).program):
                return (
                    f"The cotangent of {in_prose(names)} is counted twice: `dy` and `memory` show the same one, "
                    "because that memory is both argument and result. Use one of them."
                )
    for names in _each_then_all(both):
        if mends(_with_cotangent_added(view, names, -1)):
            return (
                f"The cotangent of {in_prose(names)} is not cleared: the gradient is too large by just the cotangent "
                f"that came in. {_clear(view.rule, names[0])} once it is read, and then accumulate."
            )
        if mends(_with_cotangent_added(view, names, 1)):
            return (
                f"The cotangent of {in_prose(names)} is lost: the old contents stay in the result, so it must stay too."
            )
    return ""


def _each_then_all(names: list[str]) -> list[list[str]]:
    each = [[name] for name in names]
    return [*each, names] if len(names) > 1 else each


def _without_dy(formula: Asking, view: View, names: list[str]) -> Asking:
    def blind(dy: Any, **others: Any) -> Any:
        pairs = zip(view.rule.returns or (), dy if isinstance(dy, tuple) else (dy,), strict=True)
        parts = tuple(part * 0 if alias in names and part is not None else part for alias, part in pairs)
        return formula.fn(dy=parts if isinstance(dy, tuple) else parts[0], **others)

    changed = copy(formula)
    changed.fn = blind
    return changed


def _with_cotangent_added(view: View, names: list[str], sign: int) -> Program:
    """The call, with the cotangents that the buffers have before its pullback added again after it."""

    def body(tape: Tape, cells: list[Cell]) -> list[Cell]:
        incoming: dict[Cell, Any] = {}

        def add(lanes: Lanes) -> None:
            for cell, cotangent in incoming.items():
                cell.add_to_shadow(sign * cotangent)

        tape._on_pullback(add)
        call = view.call(tape, cells)
        chosen = [call.cells[name] for name in names]
        tape._on_pullback(lambda lanes: incoming.update({cell: cell.read_shadow(lanes) for cell in chosen}))
        return list(call.outputs())

    return Program(view.backend, body)
