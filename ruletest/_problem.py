"""What a check is given: a case, bound and called once, in the caller's precision and in float64."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from . import _registry
from ._case import Case
from ._errors import SpecError, Unsupported, quote
from ._results import Result, Status
from ._subject import MODES, Binding, Host, Mode, Subject, Untestable
from ._subject.leaves import epsilon, largest, reals, rounded, widened
from ._subject.subject import Tally, no_exit

# A kernel that reads float64 memory as something narrower returns garbage, which is far off by any measure.
SAME_FUNCTION = 0.25
CANCELLED = 4  # roundings of the arguments, or of 1: a value this small may be all rounding, which `precision` reports


class Replay:
    """Puts back the global state of the engine and of NumPy, whose generator any function may draw from."""

    def __init__(self, case: Case) -> None:
        host = _registry.load("numpy")
        self._all = [backend.checkpoint() for backend in dict.fromkeys((case.backend, host))]
        self._each_call = self._all
        self.draws = False

    def settle(self) -> None:
        """After the first call. NumPy's state is slow to compare, so it is replayed only if that call drew."""
        self.draws = self.restore()
        if not self.draws:
            self._each_call = self._all[:-1]

    def restore(self) -> bool:
        drew = [rewind() for rewind in self._all]
        return any(drew)

    def __call__(self) -> None:
        for rewind in self._each_call:
            rewind()


class Problem:
    """Making one calls the function once. It raises `Untestable`, or whatever the plain call raises."""

    def __init__(self, case: Case, replay: Replay) -> None:
        self.case, self.backend, self.replay = case, case.backend, replay
        self.tally = Tally(1)
        self.findings: list[Result] = []  # of the checks that have run
        self.verified: set[int] = set()  # the inputs whose first derivative passed in some mode
        self.shared: dict[Any, Any] = {}  # work that one check leaves for another
        self.binding = binding = Binding(case)
        self.declared = binding.under(case.mutates, "mutates")
        rules = self.backend.rules_applied
        with no_exit():
            self.survey = binding.survey()
        if case.needs_rule and rules is not None and rules == self.backend.rules_applied:
            raise Untestable(f"A {self.backend.name} function has no derivative of its own: pass grad=, vjp= or jvp=.")
        self.subject = self._subject(str, self.survey.outputs, binding.point)
        self.survey.outputs.clear()
        replay.settle()
        if not any(leaf.size for leaf in self.subject.inputs):
            raise Untestable("Every differentiable argument is empty.")
        if not self.subject.outputs:
            raise Untestable(f"The function returns no floating {self.backend.name} array to differentiate.")
        if not any(leaf.size for leaf in self.subject.outputs):
            raise Untestable("Every differentiable result is empty.")

    def _subject(self, retype: Callable[[str], str], outputs: Sequence[Any], point: Sequence[Host]) -> Subject:
        binding, shared, inputs = self.binding, self.case.shortcut, self.binding.inputs(retype)
        subject = Subject(
            self.backend,
            binding.flat(retype=retype),
            inputs,
            binding.outputs(outputs),
            point,
            binding.spaces(),
            self.case.seed,
            self.tally,
            self.replay,
            shortcut=shared and shared.under((*binding.active, *(leaf.dtype for leaf in inputs))),
        )
        return replace(subject, known_value=subject.hosts(outputs, subject.outputs))

    def retyped(self, retype: Callable[[str], str], promote: bool = False) -> Subject:
        """The subject with every floating argument in another dtype. Raises if the function does."""
        inputs, setting = self.binding.inputs(retype), self.backend.promotion if promote else nullcontext
        point = [rounded(x, leaf.dtype) for x, leaf in zip(self.subject.point, inputs, strict=True)]
        with self.subject.running(), setting():
            outputs = self.backend.call(self.binding.flat(retype=retype), self.subject.arrays(point, inputs))
            return replace(self._subject(retype, outputs, point), setting=setting, spaces=self.subject.spaces)

    @cached_property
    def random(self) -> bool:
        """Whether the function draws random numbers, perhaps under a seed of its own. It may cost a call."""
        return self.replay.draws or self.backend.draws_inside(lambda: self.subject.evaluate(self.subject.point))

    @cached_property
    def _promotion(self) -> Subject | str:
        if all(leaf.dtype == widened(leaf.dtype) for leaf in self.subject.inputs):
            return self.subject
        try:
            wide = self.retyped(widened, promote=True)
        except SpecError:
            raise
        except Exception as error:
            return f"in float64 the function raises {quote(error)}"
        cancelled = CANCELLED * self.subject.epsilon * max(1.0, *map(largest, wide.point))
        pairs = zip(wide.value, self.subject.value, strict=True)
        if all(_roughly_equal(one, other, cancelled) for one, other in pairs) or self.random:
            return wide
        return "in float64 the function has quite another value"

    @property
    def wide(self) -> Subject:
        """The subject in float64 where it runs there, else as it is."""
        return self.subject if isinstance(self._promotion, str) else self._promotion

    @property
    def why_narrow(self) -> str:
        """Why the function cannot be run in float64, if so."""
        return self._promotion if isinstance(self._promotion, str) else ""

    def widest(self, mode: Mode) -> Subject:
        """`wide`, unless the rule alone refuses float64."""
        return self.subject if self.wide.refusal(mode) else self.wide

    def modes(self) -> list[Mode]:
        """The modes in which the first derivative runs."""
        return [mode for mode in MODES if self.subject.refusal(mode) is None]

    def on(self, subject: Subject) -> Problem:
        """The same problem at another point, or in other tangent spaces."""
        other = copy(self)
        other.subject, other.shared, other.verified = subject, {}, set(self.verified)
        vars(other).pop("_promotion", None)
        return other

    def become(self, other: Problem) -> None:
        self.__dict__ = vars(other)

    @cached_property
    def dtype(self) -> str:
        """The narrowest dtype among the differentiated arguments; complex before real."""
        return max({leaf.dtype for leaf in self.subject.inputs}, key=lambda d: (epsilon(d), d.startswith("c")))

    def result(self, check: str, status: Status, reason: str = "", **details: Any) -> Result:
        """A result for this case. The details are further fields of `Result`."""
        return outcome(self.case, check, status, reason, **{"dtype": self.dtype, **details})

    def refused(self, check: str, mode: str, error: Exception, doing: str = "") -> Result:
        """An exception under a transformation that ruletest added: `skipped`, unless the check is required."""
        if isinstance(error, SpecError):
            raise error
        reason = quote(error) if isinstance(error, Unsupported) or not doing else f"{doing} raises {quote(error)}"
        return self.result(check, Status.ERROR if check in self.case.require else Status.SKIPPED, reason, mode=mode)

    def failed(self, *checks: str) -> bool:
        return any(result.check in checks and result.status.failed for result in self.findings)


def outcome(case: Case, check: str, status: Status, reason: str = "", **details: Any) -> Result:
    name = case.backend.name
    return Result(
        case.spec, name, case.subject, check, status, example=case.example, point=case.point, reason=reason, **details
    )


def _roughly_equal(wide: Host, narrow: Host, floor: float) -> bool:
    if wide.shape != narrow.shape:
        return False
    wide, narrow = reals(wide), reals(narrow)
    gaps = np.abs(wide - narrow)[np.isfinite(narrow)]
    return not gaps.size or bool(np.mean(gaps <= SAME_FUNCTION * max(largest(narrow), largest(wide)) + floor) > 0.5)
