"""What a check is given: a case's function, called once, and the truth that it is held against."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from .._backend.protocol import Backend, Widened
from .._backend.suspects import Plan
from .._function import MODES, Case, Evaluator, FlatFunction, Leaf, Mode, Runtime, Space, Stored
from .._function.flat import Retype, Survey
from .._function.leaves import customary_bounds
from .._function.widening import retyped
from .._numerics.formats import epsilon
from .._numerics.tolerances import coarsest_pass
from .._support.errors import Untestable
from .._truth import Truth


@dataclass(frozen=True, eq=False)
class Target:
    """Its properties are computed when they are first read. No check leaves anything here for another."""

    case: Case
    function: FlatFunction
    survey: Survey
    own: Evaluator  # It computes in the caller's dtypes.
    excuses_ties: bool = False  # In the caller's dtypes, the rule may break a tie otherwise than the truth does.
    routes_differ: bool = False  # A route that computes another function is held against its own finite differences.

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
        inputs, outputs = function.inputs(), function.outputs(survey.outputs)
        if not any(leaf.size for leaf in inputs):
            raise Untestable("Every differentiable argument is empty.")
        if not outputs:
            raise Untestable(f"The function returns no floating {backend.name} array to differentiate.")
        if not any(leaf.size for leaf in outputs):
            raise Untestable("Every differentiable result is empty.")
        space = function.space_with(survey.outputs)
        point = function.point(space)
        own = Evaluator(
            backend,
            space,
            function.flat(),
            _fenced(function, inputs, point, space),
            outputs,
            point,
            function.by_input(case.spaces),
            case.options.seed,
            runtime,
            coarsest=coarsest_pass(max(epsilon(leaf.dtype) for leaf in (*inputs, *outputs))),
            accuracy=case.options.accuracy,
            cancelled=case.options.absolute,
            jit=case.jit and case.jit.under((*function.active, *(leaf.dtype for leaf in inputs))),
        )
        target = cls(case, function, replace(survey, outputs=[]), own)
        own.known_value, own.inside = own.results(survey.outputs), target.truth.arithmetic
        return target

    def variant(self, **changes: Any) -> Target:
        """Another function or other arguments, with the given fields of the case changed."""
        return Target.open(replace(self.case, jit=None, **changes), self.own.runtime)

    def following(self, plan: Plan) -> Target:
        """With the suspects inside the function treated as the plan says."""
        return self._with_function(self.function.following(plan))

    @cached_property
    def hooked(self) -> Target:
        """With the gradient that an optimiser reads. A parameter's hooks are no part of a rule, so few checks ask."""
        function = self.function.with_hooks()
        return self if function is self.function else self._with_function(function)

    def _with_function(self, function: FlatFunction) -> Target:
        """Another way to call the function, which has the same value."""
        target = replace(self, function=function, own=replace(self.own, f=function.flat(), jit=None))
        target.own.inside = lambda: self.own.arithmetic
        return target

    @cached_property
    def held(self) -> Target:
        """With each cut that is declared held at its value here, so that its derivative is zero for differences too."""
        if not self.case.stop_gradients or self.function.plan:
            return self
        return self.following(Plan(self.case.stop_gradients.treat, self.own.point))

    def holding(self, evaluator: Evaluator) -> Evaluator:
        """A variant of `own` or of `wide`, with the declared cuts held."""
        if self.held is self:
            return evaluator
        return evaluator.computing((self.held.own if evaluator.dtype == self.own.dtype else self.held.wide).f)

    def uncompiled(self) -> Target:
        """With whatever the caller has compiled run as plain code, unless the function works only compiled."""
        if not self.case.is_compiled or self.survey.inside.needs_compiler:
            return self
        eager = replace(self.own, setting=self.backend.eagerly, known_value=None)
        return replace(self, own=eager.sharing_directions(self.own))

    def on_host(self) -> Target:
        """With NumPy arrays in every evaluator."""
        return self if self.own.on_host is self.own else replace(self, own=self.own.on_host)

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
    def truth(self) -> Truth:
        """It is kept with the evaluator, so that a waiver which changes neither repeats no call."""
        if (key := (Truth, self.excuses_ties)) not in self.own.kept:
            self.own.kept[key] = Truth(self.function, self.own, self.survey.inside, self.excuses_ties)
        truth: Truth = self.own.kept[key]
        return truth

    @property
    def wide(self) -> Evaluator:
        """The function in the widest dtype that it runs in, which may be the caller's."""
        return self.truth.wide

    def retyped(self, retype: Retype) -> Evaluator:
        """The function with every floating argument in another dtype."""
        own = self.own.on_host if retype("float64").startswith("complex") else self.own
        other = retyped(self.function, own, retype, Widened(self.function.flat(retype=retype), own.setting))
        other.coarsest = coarsest_pass(other.epsilon)
        return other


def _fenced(function: FlatFunction, inputs: tuple[Leaf, ...], point: list[Stored], space: Space) -> tuple[Leaf, ...]:
    """The inputs with the bounds of a spec's domains, or with customary ones where a failed assertion is fatal.

    From inside, a wrong slope on the very edge looks like a subgradient. So above `quick` a point on the edge is
    not fenced if it lies on the host, where a refusal costs nothing.
    """
    device, parameters, fenced = function.backend.device, None, []
    steps_past_edges = function.case.options.effort.steps_past_edges
    for index, (leaf, x, bounds) in enumerate(zip(inputs, point, function.by_input(function.case.bounds), strict=True)):
        is_fatal = device and leaf.like is not None and device.is_accelerator(leaf.like)
        if leaf.size and not leaf.complex and (bounds or is_fatal):
            least, greatest = space.ends(x)
            if bounds is None:
                parameters = function.parameters() if parameters is None else parameters
                bounds = None if index in parameters else customary_bounds(least, greatest)
            if bounds and (is_fatal or not steps_past_edges or (least not in bounds and greatest not in bounds)):
                bounded = replace(leaf, bounds=bounds)
                leaf = bounded if bounded.admits(least, greatest) else leaf
        fenced.append(leaf)
    return tuple(fenced)
