"""A rule keeps no state between calls: not for a second pullback, an interleaved call, or an earlier result."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from .._backend import Array
from .._comparison import Trial, compare, conclude, derivative_name, line, noise
from .._problem import Problem
from .._results import Result, Status
from .._subject import MODES, Host, Mode, Subject
from .._subject.leaves import largest

CHECK = "repeat"
# The most that another order of summing can explain, of the largest entry in any leaf: so many roundings, but at
# least what float32 sums inside float64 need, and at most what still leaves 16 bits a check.
LAST_BITS, AT_LEAST, AT_MOST = 2**14, 1e-4, 2.0**-4
STATE = "The rule keeps state between calls: look for a shared workspace, or a saved value that it uses up."
REUSED = "A later call overwrote an earlier result: the rule returns a buffer that it uses again."


def run(problem: Problem) -> Iterator[Result]:
    subject = problem.subject
    if not problem.verified and not problem.failed(*MODES) and not subject.repeatable():
        reason = "the function gives another value at each call, as it would with a random generator of its own"
        yield problem.result(CHECK, Status.INCONCLUSIVE, reason)
        return
    for mode in problem.modes():
        notes: list[str] = []
        try:
            trials = list(_Repeats(subject, mode).trials(notes, "repeat" in problem.case.require))
        except Exception as error:
            yield problem.refused(CHECK, mode, error, "a repeated call")
        else:
            yield conclude(problem, CHECK, mode, trials, notes=tuple(notes))


class _Repeats:
    def __init__(self, subject: Subject, mode: Mode) -> None:
        self.subject, self.mode, self.first = subject, mode, subject.sample(mode)

    def trials(self, notes: list[str], strict: bool) -> Iterator[Trial]:
        subject, mode, backend = self.subject, self.mode, self.subject.backend
        rng = subject.rng(CHECK)
        other, other_seeds = subject.elsewhere(rng), subject.draw(mode, rng)
        with subject.running(calls=2):
            xs, seeds = subject.arrays(subject.point, subject.inputs), subject.seed_arrays(mode, self.first.seeds)
            outputs, derivative = subject.run(mode, xs, seeds)
            value, found = self._read(outputs, derivative)
            subject.run(mode, subject.arrays(other.point, subject.inputs), subject.seed_arrays(mode, other_seeds))
            value_later, found_later = self._read(outputs, derivative)
        yield self._trial(found, self.first.derivative, "called again", "at first", STATE)
        yield self._trial(found_later, found, "after another call", "when returned", REUSED, exact=True)
        comparison = compare(
            value_later, value, subject.outputs, line(subject), lambda: [np.zeros(y.size) for y in subject.outputs]
        )
        yield Trial(comparison, lambda found: f"{found.words('after another call', 'when returned')}\n{REUSED}")
        if mode == "forward":
            return
        with subject.running(calls=3):
            pullback = backend.vjp(subject.f, subject.arrays(subject.point, subject.inputs))[1]
            backend.vjp(subject.f, subject.arrays(other.point, subject.inputs))
            interleaved = subject.derivative_hosts(mode, pullback(subject.seed_arrays(mode, self.first.seeds)))
            try:
                second = subject.derivative_hosts(mode, pullback(subject.seed_arrays(mode, self.first.seeds)))
            except Exception:
                if strict:
                    raise
                second = interleaved
                notes.append("a second pullback raises, so there was none to judge")
        yield self._trial(interleaved, found, "with another call before the pullback", "without", STATE)
        yield self._trial(second, found, "from a second pullback", "from the first", STATE)

    def _read(self, outputs: Sequence[Array], derivative: Sequence[Array]) -> tuple[list[Host], list[Host]]:
        return self.subject.hosts(outputs, self.subject.outputs), self.subject.derivative_hosts(self.mode, derivative)

    def _trial(
        self, got: list[Host], expected: list[Host], now: str, then: str, advice: str, exact: bool = False
    ) -> Trial:
        subject, mode = self.subject, self.mode

        def measure() -> list[Host]:
            # The noise of a rule with state is that very state, so only what rounding could explain counts.
            share = 0.0 if exact else min(max(LAST_BITS * subject.epsilon, AT_LEAST), AT_MOST)
            limit = share * max(map(largest, expected))
            return [np.minimum(found, limit) for found in noise(subject, mode, self.first.seeds)]

        comparison = compare(got, expected, subject.targets(mode), line(subject), measure)
        return Trial(comparison, lambda found: f"{found.words(now, then, derivative_name(mode))}\n{advice}")
