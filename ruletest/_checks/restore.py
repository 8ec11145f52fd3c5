"""After its pullback an in-place rule has put every argument back, and no sooner than it could spare the outputs.

A restore that comes too early passes the comparison of bits, so a program that uses the buffers twice follows.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from .._backend import Array
from .._errors import SpecError
from .._graph import flatten
from .._inplace.bench import Bench, judge
from .._inplace.call import Call
from .._inplace.cell import Cell
from .._inplace.differences import change, changed_entries, listed
from .._inplace.handle import Handle
from .._inplace.program import Program
from .._inplace.tape import Tape
from .._inplace.view import packed
from .._problem import Problem
from .._results import Result, Status
from .._subject import Host
from .._subject.leaves import largest, same_bits, wide_copy
from .._tape import Lanes
from .accumulate import cotangent_faults

# Arithmetic often undoes a write exactly by luck. Other contents give it more chances to slip, and a sum swallows
# the tiny ones whole.
RESCALINGS = (1e-9, 0.3, 0.7, 1.9)
NEARLY = 1e-6  # a buffer that comes back this close, on the scale of its contents, was recomputed and not copied


def run(problem: Problem) -> Iterable[Result]:
    bench: Bench | None = problem.case.inplace
    if bench is None:
        reason = "only an in-place spec restores memory in its pullback"
    elif problem.case.subject != "rule":
        reason = "the engine's own AD keeps copies of what it needs, so a restore could not fail"
    elif not bench.view.rule.offers("vjp"):
        reason = "the rule has no pullback"
    else:
        return [_check(problem, bench)]
    return [problem.result("restore", Status.SKIPPED, reason)]


def _check(problem: Problem, bench: Bench) -> Result:
    notes = (f"on {problem.backend.storage().name} storage, ordered by ruletest's tape",)
    if fault := next(_bit_faults(problem, bench), None):
        return problem.result("restore", Status.FAIL, fault, notes=notes)
    before, after = bench.initial(problem.case.args), bench.contents(bench.start(problem))
    if not any(changed_entries(before[name], after[name]).any() for name in before):
        return problem.result("restore", Status.SKIPPED, "at this example the call leaves every buffer as it was")

    twice = _Twice(problem, bench)
    found = twice.judge()
    status, reason = found.status, found.reason and f"In a program that calls the rule twice: {found.reason}"
    if status is Status.FAIL:
        if early := twice.restored_early():
            reason = (
                f"The pullback restores {listed(early)} before it has read what the call wrote there: with that "
                f"restore put off to its end, the gradient is right.\n{reason}"
            )
        elif any(cotangent_faults(problem, bench, ())):
            status, reason = Status.INCONCLUSIVE, "the bits come back, but a program needs `accumulate` to pass"
        elif bench.reverse(problem).status.failed:
            status, reason = Status.INCONCLUSIVE, "the bits come back, but even one call has a wrong gradient"
        else:
            buffers = listed(bench.view.rule.written)
            reason = f"One call has the right gradient, but two on the same {buffers} do not.\n{reason}"
    details = {"resolution": found.resolution, "evidence": found.evidence if status is found.status else None}
    return problem.result("restore", status, reason, notes=notes, **details)


def _bit_faults(problem: Problem, bench: Bench) -> Iterator[str]:
    args, rng = problem.case.args, problem.subject.rng("restore")

    def faults(call: Call, arrays: Sequence[Array], lanes: Lanes, *, seeded: bool, context: str) -> Iterator[str]:
        before, written = bench.initial(arrays), bench.contents(call)
        if seeded:
            bench.seed(call.outputs(), rng, lanes)
        call.pull(lanes)
        after = bench.contents(call)
        lines = [_unrestored(bench, call, name, before[name], written[name], after[name]) for name in before]
        if any(lines):
            yield "\n".join(filter(None, [*lines, context]))

    for lanes in bench.widths("vjp"):
        context = "This is the chunked pullback." if lanes else ""
        yield from faults(bench.start(problem), args, lanes, seeded=True, context=context)
    yield from faults(bench.start(problem), args, (), seeded=False, context="Every cotangent was zero.")
    for factor in RESCALINGS:
        arrays = [
            _scaled(problem, arg, factor) if name in bench.view.written else arg
            for name, arg in zip(bench.view.names, args, strict=True)
        ]
        context = f"The written arguments were {factor:g} times the example's."
        try:
            yield from faults(bench.start(problem, arrays), arrays, (), seeded=True, context=context)
        except SpecError:
            raise
        except Exception:
            continue  # these contents lie outside the domain


def _scaled(problem: Problem, array: Array, factor: float) -> Array:
    host = problem.backend.to_host(array)
    return problem.backend.from_host(host * factor, problem.backend.dtype(array)) if host.dtype.kind in "fc" else array


def _unrestored(bench: Bench, call: Call, name: str, before: Host, written: Host, after: Host) -> str:
    difference = change(name, before, after)
    if not difference:
        return ""
    copy = call.copies.get(call.cells[name])
    if call.cells[name] not in call.written:
        cause = "It is declared read-only."
    elif copy is not None and changed_entries(before, bench.view.backend.to_host(copy)).any():
        cause = f"Its saved copy is not the original: save {name} before writing to it."
    elif not changed_entries(written, after).any():
        cause = f"It still holds what the call wrote: end the pullback with memory.{name}.restore()."
    elif largest(wide_copy(after) - wide_copy(before)) <= NEARLY * max(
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

    def __init__(self, problem: Problem, bench: Bench) -> None:
        self.problem, self.bench = problem, bench
        view, case = bench.view, problem.case
        self.loaded = [name for name in view.names if name not in view.overwritten]
        self.unwritten = [name for name in view.names if name not in view.written]
        self.keeps_arguments = bench.gauge is not None and "x" in bench.gauge.names
        other = bench.other_data() or [problem.backend.to_host(arg) for arg in case.args]
        second = {
            name: problem.backend.from_host(host, problem.backend.dtype(arg))
            for name, host, arg in zip(view.names, other, case.args, strict=True)
            if name in self.loaded
        }
        renamed = {name: f"next_{name}" for name in second}
        spaces = case.spaces or {}
        self.case = replace(
            case,
            args=(*case.args, *second.values()),
            names=(*view.names, *renamed.values()),
            wrt=tuple(path for name in case.wrt or () for path in (name, renamed.get(name)) if path),
            spaces={**spaces, **{renamed[name]: space for name, space in spaces.items() if name in renamed}},
        )

    def judge(self, put_off: Collection[str] = ()) -> Result:
        rule = self._program(put_off).rule(self.bench.view.rule.name)
        installed = self.problem.backend.install(replace(rule, primal=self._value))
        return judge(replace(self.case, fn=lambda *arrays: installed(arrays)))

    def _rounds(self, given: Sequence[Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        names = self.bench.view.names
        return dict(zip(names, given, strict=False)), dict(zip(self.loaded, given[len(names) :], strict=True))

    def _value(self, given: Sequence[Array]) -> list[Array]:
        """What the program should compute: the same readings, with fresh buffers for each call."""
        xp, view = self.problem.backend.xp, self.bench.view
        first, second = self._rounds(given)
        readings = []
        for data in (first, second):
            arrays = list((first | data).values())
            readings += _squares(xp, *data.values())
            readings += self._read_outputs(xp, *arrays * self.keeps_arguments, *view.program.run(arrays))
            readings += _squares(xp, *(data[name] for name in self.unwritten))
        return readings

    def _program(self, put_off: Collection[str]) -> Program:
        """With `put_off`, those arguments are restored after the pullback, and not by it."""
        view = self.bench.view

        def handle(call: Call, name: str, cell: Cell) -> Handle:
            waits = any(cell is call.cells[other] for other in put_off)
            return _Waiting(call, name, cell) if waits else view.rule.handle(call, name, cell)

        changed = replace(view, rule=replace(view.rule, handle=handle))

        def body(tape: Tape, given: list[Cell]) -> list[Cell]:
            buffers, second = self._rounds(given)
            readings: list[Cell] = []
            for data in (buffers, second):
                for name in second if data is second else ():
                    tape.write(buffers[name], second[name])
                readings += tape.call(_squares, *(buffers[name] for name in data))
                kept = tape.call(lambda xp, *arrays: arrays, *buffers.values()) if self.keeps_arguments else ()
                for name in put_off:
                    cell = buffers[view.shared.get(name, name)]
                    tape.write(cell, cell)  # its pullback follows the rule's, and restores
                call = changed.call(tape, list(buffers.values()))
                readings += tape.call(self._read_outputs, *kept, *call.outputs())
                readings += tape.call(_squares, *(buffers[name] for name in self.unwritten))
            return readings

        return Program(view.backend, body)

    def _read_outputs(self, xp: Any, *arrays: Array) -> list[Array]:
        """Given the call's outputs, after its arguments if the gauge needs them."""
        count = len(self.bench.view.names) * self.keeps_arguments
        arguments = self.bench.arguments(arrays[:count]) if count else {}
        return _squares(xp, *flatten(self.bench.unique(arguments, packed(arrays[count:]))).leaves)

    def restored_early(self) -> list[str]:
        """The arguments whose restore, if put off, mends the gradient."""
        args, written = self.case.args, list(self.bench.view.rule.written)
        cotangents = self._value(args)

        def gradient(put_off: Collection[str]) -> list[Host]:
            with self.problem.subject.running():
                return [self.problem.backend.to_host(g) for g in self._program(put_off).pull(args, cotangents)]

        # Finite differences are dear, so they are spent only on the restores whose timing changes something.
        late = gradient(written)
        names = [name for name in written if not all(map(same_bits, late, gradient(set(written) - {name})))]
        # A rule may rightly restore one buffer in order to read its old contents, and another too soon.
        candidates = [names] * bool(names) + [[name] for name in names] * (len(names) > 1)
        return next((chosen for chosen in candidates if self.judge(chosen).status is Status.PASS), [])


def _squares(xp: Any, *arrays: Array) -> list[Array]:
    """A reader whose pullback needs the values, and so goes wrong unless memory holds them again."""
    return [array * array for array in arrays if xp.isdtype(array.dtype, ("real floating", "complex floating"))]
