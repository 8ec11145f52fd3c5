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
from ..._numerics.formats import Host, largest, wide_copy
from ..._numerics.tolerances import RELATIVE_TOLERANCE
from ..._rules.tape import Lanes
from ..._support.calling import Asking
from ..._truth import Comparison
from ..call import Call
from ..cell import Cell
from ..differences import first_entry, listed
from ..harness import STAGES, Harness, random_like
from ..program import Program
from ..rule import Access, Rule
from ..tape import Tape
from ..view import View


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


def _gap(name: str, got: Host, expected: Host, scale: float = 1.0) -> str:
    """Where two (co)tangents differ, as in "x[2] is 0.5, not 1.5"; empty if nowhere."""
    got, expected = wide_copy(got), wide_copy(expected)
    marked = np.isfinite(expected) & ~(np.abs(got - expected) <= RELATIVE_TOLERANCE * max(scale, largest(expected)))
    if not marked.any():
        return ""
    entry, index = first_entry(name, marked)
    return f"at {entry} it is {got[index].item():.6g}, not {expected[index].item():.6g}"


def _verdict(faults: Iterable[str], lanes: Lanes) -> str:
    lines = list(faults)
    return "\n".join(lines + ["This is the chunked formula."] * bool(lines and lanes))


def _forward(target: Target, harness: Harness) -> Outcome:
    read, overwritten, _ = _groups(harness.start())
    if not read and not overwritten:
        return Vacuous("every buffer is both read and written, so `forward` covers all the tangents")
    for lanes in harness.widths("jvp"):
        if reason := _verdict(_tangent_faults(target, harness, lanes), lanes):
            return Violation(reason)
    return Comparison(RELATIVE_TOLERANCE)


def _tangent_faults(target: Target, harness: Harness, lanes: Lanes) -> Iterator[str]:
    def push(stale: Iterable[str]) -> tuple[Call, dict[str, Host]]:
        call, rng = harness.start(), target.own.rng("accumulate")
        unused = {call.cells[name] for name in _groups(call)[1]}
        harness.randomise((cell for cell in dict.fromkeys(call.cells.values()) if cell not in unused), rng, lanes)
        harness.randomise((call.cells[name] for name in stale), rng, lanes)
        given = {name: harness.shadow(call.cells[name], lanes) for name in _groups(call)[0]}
        call.push(lanes)
        return call, given

    clean, given = push(())
    for name, tangent in given.items():
        if gap := _gap(name, harness.shadow(clean.cells[name], lanes), tangent):
            yield f"The JVP changes the tangent of {name}, which the call only reads: {gap}."
    for name in _groups(clean)[1]:
        call = push([name])[0]
        pairs = zip(call.outputs().items(), clean.outputs(), strict=True)
        gaps = (
            _gap(label, harness.shadow(a, lanes), harness.shadow(b, lanes)) for (a, label), b in pairs if a.floating
        )
        if gap := next(filter(None, gaps), ""):
            yield f"{name} is overwritten, but its old tangent still counts: {gap}. Call memory.{name}.clear() first."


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
        return Comparison(doubt=f"whether the cotangent of {listed(both)} is consumed once needs `reverse` to pass")
    return Comparison(RELATIVE_TOLERANCE)


def cotangent_faults(target: Target, harness: Harness, lanes: Lanes) -> Iterator[str]:
    """What shows without knowing the true gradient."""

    def with_cotangents() -> Call:
        call = harness.start()
        outputs = (cell for cell in call.outputs() if cell in call.written or cell in call.fresh)
        harness.randomise(outputs, target.own.rng("accumulate"), lanes)
        return call

    call = with_cotangents()
    read, overwritten, _ = _groups(call)
    directions = {name: harness.shadow(call.cells[name], lanes) for name in overwritten}
    call.pull(lanes)
    for name, given in directions.items():
        left = harness.shadow(call.cells[name], lanes)
        if gap := _gap(name, left, np.zeros_like(left)):
            state = "is not zero after the pullback" if _gap(name, left, given) else "is not cleared"
            yield f"{name} is overwritten, but its cotangent {state}: {gap}. {_clear(call.rule, name)}."

    alone = {name: harness.shadow(call.cells[name], lanes) for name in read}
    call, rng = with_cotangents(), target.own.rng("existing cotangents")
    scales = {name: max(1.0, largest(wide_copy(alone[name]))) for name in read}
    existing = {name: scales[name] * random_like(call.cells[name], rng, lanes) for name in read}
    for name in read:
        harness.add(call.cells[name], existing[name])
    call.pull(lanes)
    for name in read:
        total = harness.shadow(call.cells[name], lanes)
        if gap := _gap(name, total, alone[name] + existing[name], scales[name]):
            how = "is not added to" if _gap(name, total, alone[name], scales[name]) else "is assigned, not added to"
            remedy = call.rule.advice(f"memory.{name}.accumulate()", f"d{name} += ...")
            yield f"The cotangent that {name} already had {how}: {gap}. Use {remedy} alone."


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
        for names in _one_or_all(returned):
            blind = {key: _without_dy(formula, view, names) for key, formula in pullbacks.items()}
            if mends(replace(view, rule=replace(view.rule, formulas=view.rule.formulas | blind)).program):
                return (
                    f"The cotangent of {listed(names)} is counted twice: `dy` and `memory` show the same one, because "
                    "that memory is both argument and result. Use one of them."
                )
    for names in _one_or_all(both):
        if mends(_with_cotangent_added(view, names, -1)):
            return (
                f"The cotangent of {listed(names)} is not cleared: the gradient is too large by just the cotangent "
                f"that came in. {_clear(view.rule, names[0])} once it is read, and then accumulate."
            )
        if mends(_with_cotangent_added(view, names, 1)):
            return (
                f"The cotangent of {listed(names)} is lost: the old contents stay in the result, so it must stay too."
            )
    return ""


def _one_or_all(names: list[str]) -> list[list[str]]:
    return [[name] for name in names] + [names] * (len(names) > 1)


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

        tape._pullbacks.append(add)
        call = view.call(tape, cells)
        chosen = [call.cells[name] for name in names]
        tape._pullbacks.append(lambda lanes: incoming.update({cell: cell.read_shadow(lanes) for cell in chosen}))
        return list(call.outputs())

    return Program(view.backend, body)
