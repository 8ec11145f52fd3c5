"""After its pullback an in-place rule has put every argument back, and no sooner than it could spare the outputs.

A restore that comes too early passes the comparison of bits, so a program that uses the buffers twice follows.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ..._backend.guard import Raised, attempt, guarded
from ..._backend.protocol import Array
from ..._checks import Experiment, Holds, Outcome, Target, Vacuous, Violation
from ..._graph import flatten
from ..._numerics.formats import Host, largest, same_bits, wide_copy
from ..._results.wording import in_prose
from ..._rules.tape import Lanes
from ..._truth import Comparison
from ..call import Call
from ..cell import Cell
from ..differences import change, changed_entries
from ..handle import Handle
from ..harness import Harness, squares
from ..program import Program
from ..tape import Tape
from ..view import packed
from . import engine_memory
from .accumulate import cotangent_faults

# Arithmetic often undoes a write exactly by luck. Other contents give it more chances to slip, and a sum swallows
# the tiny ones whole.
RESCALINGS = (1e-9, 0.3, 0.7, 1.9)
INEXACT = 1.2e-6  # A buffer that is restored to within this share was computed back, and not saved.


def run(target: Target, harness: Harness) -> Iterator[Outcome]:
    if harness.view.rule.offers("vjp"):
        yield Experiment(partial(_restores, target, harness), "The rule", plain=True)
    else:
        yield Vacuous("the rule has no pullback")


def _restores(target: Target, harness: Harness) -> Iterator[Outcome]:
    with target.own.running():
        fault = next(_bit_faults(target, harness), None)
        before, after = harness.initial(), harness.contents(harness.start())
    if not fault and not any(changed_entries(before[name], after[name]).any() for name in before):
        yield Vacuous("at this example the call leaves every buffer as it was")
        return
    yield Holds(f"on {target.backend.storage().name} storage, ordered by ruletest's tape")
    if not harness.view.rule.restores:
        yield Holds("the code does not promise to restore, so the tape did")
    if fault:
        yield Violation(fault)
    twice = _Twice(target, harness)
    comparison = replace(twice.compare(), notes=(), warnings=(), verified=frozenset())
    with guarded():
        comparison = _diagnosed(target, harness, twice, comparison) if comparison.fault else comparison
    yield comparison


def _diagnosed(target: Target, harness: Harness, twice: _Twice, comparison: Comparison) -> Comparison:
    if harness.view.rule.handled and (early := twice.restored_early()):
        cause = (
            f"The pullback restores {in_prose(early)} before it has read what the call wrote there: with that "
            "restore put off to its end, the gradient is right."
        )
    elif any(cotangent_faults(target, harness, ())):
        return Comparison(doubt="the bits come back, but a program needs `accumulate` to pass")
    elif target.truth.first_order("reverse").fault:
        return Comparison(doubt="the bits come back, but even one call has a wrong gradient")
    else:
        cause = f"One call has the right gradient, but two on the same {in_prose(harness.view.rule.written)} do not."
    return replace(comparison, fault=f"{cause}\nIn a program that calls the rule twice: {comparison.fault}")


def _bit_faults(target: Target, harness: Harness) -> Iterator[str]:
    args, rng = target.case.args, target.own.rng("restore")

    def faults(arrays: Sequence[Array], lanes: Lanes, *, weighted: bool, context: str) -> Iterator[str]:
        call = harness.start(arrays)
        before, written = harness.initial(arrays), harness.contents(call)
        if weighted:
            harness.randomise(call.outputs(), rng, lanes)
        call.pull(lanes)
        after = harness.contents(call)
        lines = [_unrestored(harness, call, name, before[name], written[name], after[name]) for name in before]
        if any(lines):
            yield "\n".join(filter(None, [*lines, context]))

    for lanes in harness.widths("vjp"):
        context = "This is the chunked pullback." if lanes else ""
        yield from faults(args, lanes, weighted=True, context=context)
    yield from faults(args, (), weighted=False, context="Every cotangent was zero.")
    forms = [] if engine_memory.is_too_costly(target) else list(harness.other_forms(target.case.options.dtypes))
    for factor in RESCALINGS:
        arrays = [
            _scaled(target, arg, factor) if name in harness.view.written else arg
            for name, arg in zip(harness.view.names, args, strict=True)
        ]
        forms.append((arrays, f"The written arguments were {factor:g} times the example's."))
    for arrays, context in forms:
        outcome = attempt(partial(list[str], faults(arrays, (), weighted=True, context=context)))
        if not isinstance(outcome, Raised):  # The rule may not accept these contents.
            yield from outcome


def _scaled(target: Target, array: Array, factor: float) -> Array:
    host = target.backend.to_host(array)
    return target.backend.from_host(host * factor, target.backend.dtype(array)) if host.dtype.kind in "fc" else array


def _unrestored(harness: Harness, call: Call, name: str, before: Host, written: Host, after: Host) -> str:
    difference = change(name, before, after)
    if not difference:
        return ""
    copy = call.copies.get(call.cells[name])
    if call.cells[name] not in call.written:
        cause = "It is declared read-only."
    elif copy is not None and changed_entries(before, harness.view.backend.to_host(copy)).any():
        cause = f"Its saved copy is not the original: save {name} before writing to it."
    elif not changed_entries(written, after).any():
        remedy = call.rule.advice(
            f"with memory.{name}.restore()", "by writing the old contents back, or pass restores=False"
        )
        cause = f"It still holds what the call wrote: end the pullback {remedy}."
    elif largest(wide_copy(after) - wide_copy(before)) <= INEXACT * max(
        largest(wide_copy(a)) for a in (before, written)
    ):
        cause = "That is rounding: arithmetic cannot undo a write exactly, so save a copy and restore it."
    else:
        cause = ""
    return f"The pullback does not restore {name}: {difference}. {cause}".rstrip()


class _Waiting(Handle):
    def restore(self) -> None:
        """Left to the program."""


class _Twice:
    """Load the inputs, call the rule, load other data, and call it again, squaring all live memory at each step."""

    def __init__(self, target: Target, harness: Harness) -> None:
        self.target, self.harness = target, harness
        view, case = harness.view, target.case
        self.loaded = [name for name in view.names if name not in view.overwritten]
        self.unwritten = [name for name in view.names if name not in view.written]
        self.keeps_arguments = harness.gauge is not None and "x" in harness.gauge.names
        other = harness.other_data() or [target.backend.to_host(arg) for arg in case.args]
        second = {
            name: target.backend.from_host(host, target.backend.dtype(arg))
            for name, host, arg in zip(view.names, other, case.args, strict=True)
            if name in self.loaded
        }
        renamed = {name: f"next_{name}" for name in second}
        spaces = case.spaces or {}
        self.args = (*case.args, *second.values())
        self.variant = partial(
            target.variant,
            args=self.args,
            names=(*view.names, *renamed.values()),
            wrt=tuple(path for name in case.wrt or () for path in (name, renamed.get(name)) if path),
            spaces={**spaces, **{renamed[name]: space for name, space in spaces.items() if name in renamed}},
        )

    def compare(self, put_off: Collection[str] = ()) -> Comparison:
        rule = self._program(put_off).rule(self.harness.view.rule.name)
        installed = self.target.backend.install(replace(rule, primal=self._value))
        return self.variant(fn=lambda *arrays: installed(arrays)).truth.first_order("reverse")

    def _rounds(self, given: Sequence[Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        names = self.harness.view.names
        return dict(zip(names, given, strict=False)), dict(zip(self.loaded, given[len(names) :], strict=True))

    def _value(self, given: Sequence[Array]) -> list[Array]:
        """What the program should compute: the same readings, with fresh buffers for each call."""
        xp, view = self.target.backend.xp, self.harness.view
        first, second = self._rounds(given)
        readings = []
        for data in (first, second):
            arrays = list((first | data).values())
            readings += squares(xp, *data.values())
            kept = arrays if self.keeps_arguments else ()
            readings += self._read_outputs(xp, *kept, *view.program.run(arrays))
            readings += squares(xp, *(data[name] for name in self.unwritten))
        return readings

    def _program(self, put_off: Collection[str]) -> Program:
        """With `put_off`, those arguments are restored after the pullback, and not by it."""
        view = self.harness.view

        def handle(call: Call, name: str, cell: Cell) -> Handle:
            waits = any(cell is call.cells[other] for other in put_off)
            return _Waiting(call, name, cell) if waits else view.rule.handle(call, name, cell)

        changed = replace(view, rule=replace(view.rule, handle=handle))

        def body(tape: Tape, given: list[Cell]) -> list[Cell]:
            buffers, second = self._rounds(given)
            readings: list[Cell] = []
            for data in (buffers, second):
                if data is second:
                    for name in second:
                        tape.write(buffers[name], second[name])
                readings += tape.call(squares, *(buffers[name] for name in data))
                kept = tape.call(lambda xp, *arrays: arrays, *buffers.values()) if self.keeps_arguments else ()
                for name in put_off:
                    cell = buffers[view.shared.get(name, name)]
                    tape.write(cell, cell)  # Its pullback follows the rule's, and restores.
                call = changed.call(tape, list(buffers.values()))
                readings += tape.call(self._read_outputs, *kept, *call.outputs())
                readings += tape.call(squares, *(buffers[name] for name in self.unwritten))
            return readings

        return Program(view.backend, body)

    def _read_outputs(self, xp: Any, *arrays: Array) -> list[Array]:
        """Given the call's outputs, after its arguments if the gauge needs them."""
        count = len(self.harness.view.names) if self.keeps_arguments else 0
        arguments = self.harness.arguments(arrays[:count]) if count else {}
        return squares(xp, *flatten(self.harness.unique(arguments, packed(arrays[count:]))).leaves)

    def restored_early(self) -> list[str]:
        """The arguments whose restore, if put off, mends the gradient."""
        args, written = self.args, list(self.harness.view.rule.written)
        cotangents = self._value(args)

        def gradient(put_off: Collection[str]) -> list[Host]:
            with self.target.own.running():
                return [self.target.backend.to_host(g) for g in self._program(put_off).pull(args, cotangents)]

        # Finite differences are costly, so they are spent only on the restores whose timing changes something.
        late = gradient(written)
        names = [name for name in written if not all(map(same_bits, late, gradient(set(written) - {name})))]
        # A rule may rightly restore one buffer in order to read its old contents, and another too soon.
        candidates = [names] if names else []
        if len(names) > 1:
            candidates += [[name] for name in names]
        return next((chosen for chosen in candidates if self.compare(chosen).holds), [])
