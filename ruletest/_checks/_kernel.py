"""A narrow function with a reference is a kernel. It runs in its own dtype alone, and its arrays stay on the device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any

from .._backend import Array, Backend, Flat
from .._evaluator import MODES, DeviceEvaluator, Evaluator, FlatFunction, Leaf, Mode, Runtime
from .._evaluator.flat import MODULE_ROOT, Retype
from .._evaluator.models import holds_module
from .._graph import flatten_all
from .._guard import Raised, attempt
from .._numerics.formats import DOUBLE, FORMATS, epsilon, widened
from .._numerics.tolerances import FEW, GROSS
from .._references import Comparison, FiniteDifferences, KernelReference
from .._references._kernel_words import percent
from .._references.screen import Screen
from .._results import Level


@dataclass(frozen=True, eq=False)
class Kernel:
    function: FlatFunction
    candidate: Evaluator
    reference: KernelReference
    screen: Screen

    @cached_property
    def on_host(self) -> Evaluator:
        """The reference in float64, for finite differences. Only a suspicion brings the arrays to the host."""
        truth = self.reference.truth
        shared = {field.name: getattr(truth, field.name) for field in fields(Evaluator) if field.init}
        return Evaluator(**{**shared, "point": self.function.point})

    def first_order(self, candidate: Evaluator, mode: Mode) -> Comparison:
        found = self.reference.compare(candidate, mode)
        if mode == "forward" and found.holds:
            found = self._each_input(candidate, found)
        if not found.holds:
            return found
        if not self.screen.passes:
            truth = replace(self.on_host, spaces=candidate.spaces)
            if (own := FiniteDifferences(truth).compare(truth, mode)).fault:
                return replace(own, fault=f"The rule agrees with its reference, but both are wrong.\n{own.fault}")
        return replace(found, notes=(f"a bias above {percent(found.resolution)} would have shown", *found.notes))

    def _each_input(self, candidate: Evaluator, together: Comparison) -> Comparison:
        """A large input's share of the tangent hides a small one's. At `quick`, the gradient is left to show those."""
        given = candidate.directions("forward")
        count = min(len(given), FEW)
        hurried = self.function.case.options.level is Level.QUICK and not candidate.refusal("reverse")
        for turn in range(0 if count == 1 or hurried else count):
            alone = [each if i % count == turn else None for i, each in enumerate(given)]
            if (found := self.reference.along(candidate, "forward", alone)).fault:
                return replace(found, fault=f"With a tangent in {candidate.inputs[turn].path}: {found.fault}")
        return together


def open_kernel(function: FlatFunction, runtime: Runtime, arrays: Sequence[Array]) -> Kernel | str:
    """The kernel, or else why a narrow function with a reference is none. `arrays` are the function's outputs."""
    case, device = function.case, function.device
    inputs, outputs = function.inputs(), function.outputs(arrays)
    if device is None or all(epsilon(leaf.dtype) == DOUBLE for leaf in inputs):
        return ""
    if case.surrogate or any(function.spaces()) or any(leaf.complex for leaf in (*inputs, *outputs)):
        return ""
    if runtime.draws:
        return "the function draws random numbers, which differ between dtypes"
    if (reference := _reference(function)) is None:
        return "the reference does not have the module's parameters"

    def rounding(mode: Mode | None) -> list[float]:
        return judge.rounding(own, mode)

    point = [device.detached(function.argument(i)) for i in range(len(inputs))]
    spaces, options = function.spaces(), case.options
    own = DeviceEvaluator(case.backend, function.flat(), inputs, outputs, point, spaces, options.seed, runtime)
    own = replace(own, known_value=own.hosts(arrays), accuracy=options.accuracy, rounding=rounding)
    wide = tuple(replace(leaf, dtype=widened(leaf.dtype)) for leaf in outputs)
    truth = replace(own, f=cast(case.backend, reference(widened), wide), known_value=None, trusted=True)
    truth = replace(truth, inputs=function.inputs(widened), outputs=wide, setting=case.backend.promotion)
    plain = replace(own, f=cast(case.backend, reference(str), outputs), known_value=None, trusted=True)
    mode = next((mode for mode in reversed(MODES) if mode in options.modes and not own.refusal(mode)), None)
    failures = []
    # A reference that closes over a narrow matrix cannot multiply a float64 one by it.
    for wide_enough in truth, replace(truth, f=device.widened(truth.f)):
        screen = Screen(own, wide_enough)
        judge = KernelReference(wide_enough, lambda: plain, on_truth=screen.record)
        if not isinstance(failure := attempt(partial(judge.point, own, mode)), Raised):
            return Kernel(function, own, judge, screen)
        failures.append(failure)
    return f"in float64 the reference raises {failures[0]}"


def cast(backend: Backend, f: Flat, leaves: Sequence[Leaf]) -> Flat:
    """The function with its results in the dtypes of the leaves, so that it takes the same cotangents as another."""
    assert backend.device
    xp = backend.device.xp
    return lambda xs: [xp.astype(y, getattr(xp, leaf.dtype), copy=False) for y, leaf in zip(f(xs), leaves, strict=True)]


def _reference(function: FlatFunction) -> Callable[[Retype], Flat] | None:
    """A reference that is a module runs on the parameters of the kernel's module that have the same name and value."""
    reference, ours = function.case.reference, function.graph
    parameters = set(ours.under(MODULE_ROOT)) & set(function.active)
    if not holds_module(reference):
        return None if parameters else partial(function.flat, reference)
    assert function.device
    device, theirs, backend = function.device, flatten_all({MODULE_ROOT: reference}), function.backend
    by_identity = {id(ours.leaves[i]): i for i in parameters}
    by_path = {ours.path(i): i for i in parameters}
    shared = {}
    for j, leaf in enumerate(theirs.leaves):
        i = by_identity.get(id(leaf), by_path.get(theirs.path(j)))
        if i is not None and device.same_bits(device.copy(leaf, function.dtypes[i]), ours.leaves[i]):
            shared[j] = i
    if set(shared.values()) != parameters:
        return None

    def f(retype: Retype, xs: Sequence[Array]) -> list[Array]:
        def constant(leaf: Any) -> Any:
            if not backend.owns(leaf):
                return leaf
            return device.copy(leaf, retype(dtype) if (dtype := backend.dtype(leaf)) in FORMATS else dtype)

        leaves = function.leaves(xs, retype)
        own = [leaves[shared[j]] if j in shared else constant(leaf) for j, leaf in enumerate(theirs.leaves)]
        return function.collect(function.call(leaves, theirs.rebuild(own)[MODULE_ROOT]), leaves)

    return lambda retype: partial(f, retype)


def without_rules(narrow: Evaluator, wide: Evaluator) -> Evaluator | None:
    """The engine's own derivative of the forward, as plain code, if in float64 that is the function's derivative."""

    def bypassed(evaluator: Evaluator) -> Evaluator:
        return evaluator.computing(evaluator.backend.without_rules(evaluator.f))

    def is_true() -> bool:
        mode: Mode = "forward" if wide.refusal("reverse") else "reverse"
        true = wide.sample(mode)
        pairs = zip(bypassed(wide).derive(mode, true.directions), true.derivative, strict=True)
        most = max(map(wide.largest, true.derivative))
        return all(wide.largest(a - b) <= GROSS * max(wide.largest(b), GROSS**2 * most) for a, b in pairs)

    return bypassed(narrow) if attempt(is_true) is True else None
