"""What a check is given: a case's function, called once, in the caller's dtypes and in float64."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._backend import Array, Backend
from .._errors import Untestable
from .._evaluator import MODES, Case, Evaluator, FlatFunction, Mode, Runtime
from .._evaluator.flat import Retype, Survey
from .._guard import Raised, attempt
from .._numerics.formats import Host, epsilon, largest, reals, rounded, widened
from .._numerics.tolerances import MARGIN
from .._references import Comparison, FiniteDifferences
from ._kernel import Kernel, open_kernel


@dataclass(frozen=True, eq=False)
class Target:
    """Its properties are computed when they are first read. No check leaves anything here for another."""

    case: Case
    function: FlatFunction
    survey: Survey
    own: Evaluator  # It computes in the caller's dtypes.
    kernel: Kernel | None = None  # With this, the function runs in those alone, and its arrays stay on the device.
    why_no_kernel: str = ""  # This says why a narrow function with a reference is not judged as a kernel.

    @classmethod
    def open(cls, case: Case, runtime: Runtime) -> Target:
        """Call the function once. Raises `Untestable`, or `Raised` if that plain call raises."""
        function, backend = FlatFunction(case), case.backend
        function.under(case.mutates, "mutates")
        rules = backend.rules_applied
        with runtime.running():
            survey = function.survey()
        runtime.settle()
        if case.needs_rule and rules is not None and rules == backend.rules_applied:
            raise Untestable(f"A {backend.name} function has no derivative of its own: pass grad=, vjp= or jvp=.")
        outputs = function.outputs(survey.outputs)
        if not any(leaf.size for leaf in function.inputs()):
            raise Untestable("Every differentiable argument is empty.")
        if not outputs:
            raise Untestable(f"The function returns no floating {backend.name} array to differentiate.")
        if not any(leaf.size for leaf in outputs):
            raise Untestable("Every differentiable result is empty.")
        arrays, survey = survey.outputs, replace(survey, outputs=[])
        if isinstance(kernel := open_kernel(function, runtime, arrays), Kernel):
            return cls(case, function, survey, kernel.candidate, kernel)
        return cls(case, function, survey, _evaluator(function, runtime, str, arrays, function.point), None, kernel)

    def variant(self, **changes: Any) -> Target:
        """Another function or other arguments, with the given fields of the case changed."""
        return Target.open(replace(self.case, jit=None, **changes), self.own.runtime)

    @property
    def backend(self) -> Backend:
        return self.case.backend

    @cached_property
    def dtype(self) -> str:
        """The narrowest dtype among the differentiated arguments, and of two such the complex one."""
        return max({leaf.dtype for leaf in self.own.inputs}, key=lambda name: (epsilon(name), name.startswith("c")))

    @cached_property
    def modes(self) -> tuple[Mode, ...]:
        """The modes in which the first derivative runs."""
        return tuple(mode for mode in MODES if mode in self.case.options.modes and self.own.refusal(mode) is None)

    @cached_property
    def random(self) -> bool:
        """Whether the function draws random numbers, perhaps under a seed of its own. This may cost a call."""
        if self.kernel:
            return False
        return self.own.runtime.draws or self.backend.draws_inside(lambda: self.own.evaluate(self.own.point))

    def retyped(self, retype: Retype, promote: bool = False) -> Evaluator:
        """The function with every floating argument in another dtype."""
        own, inputs = self.own, self.function.inputs(retype)
        setting = self.backend.promotion if promote else nullcontext
        point = [rounded(x, leaf.dtype) for x, leaf in zip(own.point, inputs, strict=True)]
        with own.running(), setting():
            outputs = self.backend.call(self.function.flat(retype=retype), own.arrays(point, inputs))
            found = _evaluator(self.function, own.runtime, retype, outputs, point)
        return replace(found, setting=setting, spaces=own.spaces, unseen=own.unseen)

    @cached_property
    def _promotion(self) -> Evaluator | str:
        own = self.own
        if all(leaf.dtype == widened(leaf.dtype) for leaf in own.inputs):
            return own
        if self.kernel:
            return "a kernel that has a reference runs only in its own dtype"
        if isinstance(wide := attempt(lambda: self.retyped(widened, promote=True)), Raised):
            return f"in float64 the function raises {wide}"
        if not all(map(_is_like, wide.value, own.value, [own] * len(own.value))) and not self.random:
            return "in float64 the function has quite another value"
        wide.share_directions(own)
        return wide

    @property
    def wide(self) -> Evaluator:
        """The function in float64 where it runs there, and otherwise as it is."""
        return self.own if isinstance(self._promotion, str) else self._promotion

    @property
    def why_narrow(self) -> str:
        """Why the function cannot be run in float64, if it cannot."""
        return self._promotion if isinstance(self._promotion, str) else ""

    def widest(self, mode: Mode) -> Evaluator:
        """`wide`, unless the rule alone refuses float64."""
        return self.own if self.wide.refusal(mode) else self.wide

    def computing(self, evaluator: Evaluator, fn: object) -> Evaluator:
        """Another function that is called like the case's, in the dtypes and at the point of `own` or `wide`."""
        assert callable(fn)
        return evaluator.computing(self.function.flat(fn, str if evaluator is self.own else widened))

    @cached_property
    def _differences(self) -> dict[Evaluator, FiniteDifferences]:
        return {}

    def differences(self, evaluator: Evaluator) -> FiniteDifferences:
        """The finite differences that `own` or `wide` is held against, whose evaluations all checks share."""
        if evaluator not in self._differences:
            surrogate = self.case.surrogate
            truth = evaluator if surrogate is None else self.computing(evaluator, surrogate)
            self._differences[evaluator] = FiniteDifferences(truth, self.case.options.most_entries)
        return self._differences[evaluator]

    def first_order(self, mode: Mode) -> Comparison:
        """The first derivative against a kernel's reference, or else finite differences in float64 if it runs there."""
        self.own.sample(mode)
        if self.kernel:
            return self.kernel.first_order(self.own, mode)
        evaluator = self.own if any(np.isnan(y).any() for y in self.own.value) else self.widest(mode)
        return self.differences(evaluator).compare(evaluator, mode)


def _evaluator(
    function: FlatFunction, runtime: Runtime, retype: Retype, outputs: Sequence[Array], point: Sequence[Host]
) -> Evaluator:
    case, inputs = function.case, function.inputs(retype)
    evaluator = Evaluator(
        case.backend,
        function.flat(retype=retype),
        inputs,
        function.outputs(outputs),
        point,
        function.spaces(),
        case.options.seed,
        runtime,
        accuracy=case.options.accuracy,
        cancelled=case.options.absolute,
        jit=case.jit and case.jit.under((*function.active, *(leaf.dtype for leaf in inputs))),
    )
    return replace(evaluator, known_value=evaluator.hosts(outputs))


def _is_like(wide: Host, narrow: Host, own: Evaluator) -> bool:
    """Whether a float64 value is the same function's. A kernel that misreads float64 memory returns garbage.

    A sum in 16 bits can fall short by any factor, which `precision` must then report, so the same sign throughout
    and a size within the dtype's range of digits count as the same function too.
    """
    if wide.shape != narrow.shape:
        return False
    wide, narrow = (reals(host)[np.isfinite(reals(narrow))] for host in (wide, narrow))
    cancelled = MARGIN * own.epsilon * max(1.0, *map(largest, own.point))
    close = np.abs(wide - narrow) <= max(largest(narrow), largest(wide)) / MARGIN + cancelled
    stalled = (narrow / wide > own.epsilon) & (narrow / wide < 1)
    return not close.size or bool(np.mean(close) > 1 / 2 or (close | stalled).all())
