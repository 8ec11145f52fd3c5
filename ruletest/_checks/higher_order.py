"""The derivative, as a function of the arguments and its direction, matches finite differences too."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from .._backend import Array
from .._errors import Unsupported
from .._evaluator import MODES, Directions, Evaluator, Leaf, Mode, derivative_name, direction_name
from .._evaluator.leaves import joined
from .._guard import Raised
from .._numerics.formats import Host, largest
from .._numerics.tolerances import CANCELLATION, DISTINCT, MARGIN, RELATIVE_TOLERANCE
from .._references import Comparison, FiniteDifferences, KernelReference
from .._references._vectors import same_compiled
from .._results import Level
from ._check import Check, Experiment, Outcome, Vacuous
from ._target import Target
from ._unit_direction import in_own_numbers

ORDINALS = {2: "second", 3: "third"}


def needs(target: Target) -> str | None:
    return "order=1 asks for first derivatives only" if target.case.options.order == 1 else None


def each_mode(target: Target, inner: Mode) -> Iterator[Outcome]:
    """The pullback is differentiated where there is one. The JVP is too only at the deep level, and only once."""
    deep, main = target.case.options.level is Level.DEEP, inner == target.modes[-1]
    if target.kernel:
        if main:
            yield Experiment(partial(_of_kernel, target, inner), "a differentiable derivative", f"reverse-over-{inner}")
    elif main or deep:
        evaluator = target.widest(inner)
        last = (target.case.options.order or (3 if deep else 2)) if main else 2
        yield _differentiate(target, evaluator, (inner,), last, compiled=evaluator.jit is not None)


def _differentiate(
    target: Target,
    evaluator: Evaluator,
    modes: tuple[Mode, ...],
    last: int,
    compiled: bool,
    starts: tuple[int, ...] = (),
) -> Experiment:
    """Judge the derivative in `modes[0]` of an evaluator that is itself a derivative in the other modes."""
    order, inner = len(modes) + 1, "-over-".join(modes)
    starts = (*starts, len(evaluator.inputs))  # The directions of each order start here among the inputs.

    def both_modes() -> Iterator[Outcome]:
        derived = derivative(evaluator, modes[0], compiled)
        reference, right = FiniteDifferences(derived, target.case.options.most_entries // MARGIN), set()

        def judge(outer: Mode) -> Iterator[Outcome]:
            found = _compare(reference, derived, outer)
            if found.doubt and not all(np.isfinite(y).all() for y in derived.value):
                yield Vacuous(f"the derivative of order {order - 1} is not finite here")
                return
            right.update([outer] * found.holds)
            found = in_own_numbers(found, derived, outer, starts) if found.fault else found
            fault = found.fault and f"{found.fault}\n{_remedy(order)}"
            # A higher derivative that is not finite at a kink is what most engines give, and training never sees it.
            yield replace(found, fault=fault, warnings=(), verified=frozenset())

        for outer in reversed(MODES):
            doing, mode = f"a derivative of order {order}", f"{outer}-over-{inner}"
            yield Experiment(partial(judge, outer), doing, mode, optional=outer not in target.modes)
        if order < last and modes[0] in right:
            yield _differentiate(target, derived, (modes[0], *modes), last, compiled, starts)

    return Experiment(both_modes, "a differentiable derivative", f"reverse-over-{inner}")


def _of_kernel(target: Target, mode: Mode) -> Iterator[Outcome]:
    """Finite differences cannot resolve a kernel, so its second derivative is held against the reference's."""
    assert target.kernel
    first, own = target.kernel.reference, target.own
    present = [i for i, dtype in enumerate(own.sample(mode).dtypes) if dtype]
    derived = _derived(own, mode, present, own.directions(mode))
    derived = replace(derived, known_value=_value(derived))

    def like(other: Evaluator) -> Evaluator:
        return _derived(other, mode, present, own.directions(mode))

    reference = KernelReference(like(first.truth), lambda: first.plain and like(first.plain))
    found = reference.compare(derived, "reverse")
    yield replace(found, fault=found.fault and f"{found.fault}\n{_remedy(2)}", warnings=(), verified=frozenset())


def _compare(reference: FiniteDifferences, derived: Evaluator, mode: Mode) -> Comparison:
    """A fault of compiled code counts only if the derivative is the same eagerly."""
    found = reference.compare(derived, mode)
    if not found.fault or not derived.compiled:
        return found
    eager = replace(derived, compiled=False, known_value=None)
    pairs = zip(derived.sample(mode).derivative, eager.sample(mode).derivative, strict=True)
    if all(
        np.allclose(a, b, rtol=0, atol=RELATIVE_TOLERANCE / DISTINCT * largest(b), equal_nan=True) for a, b in pairs
    ):
        return found
    return FiniteDifferences(eager).compare(eager, mode)


def _remedy(order: int) -> str:
    return (
        f"The {ORDINALS.get(order, f'{order}th')} derivative is silently wrong. Compute the rule from the saved inputs "
        "and outputs with differentiable operations, or declare that there is none: mark a torch backward "
        f"once_differentiable, or pass order={order - 1}."
    )


def _only_rounding(evaluator: Evaluator, mode: Mode, index: int) -> bool:
    """Whether a leaf of the derivative is what rounding left of a zero. Its own derivative then means nothing."""
    sample = evaluator.sample(mode)
    size = largest(sample.derivative[index])
    faint = 0 < size <= CANCELLATION * evaluator.epsilon * max(map(largest, sample.derivative))
    return faint and size <= largest(evaluator.noise(mode, sample.directions)[index])


def _derived(evaluator: Evaluator, mode: Mode, present: Sequence[int], given: Directions) -> Evaluator:
    """The leaves `present` of the JVP or VJP, as a function of the arguments and the directions."""
    backend, count, forward = evaluator.backend, len(evaluator.inputs), mode == "forward"
    if not any(evaluator.targets(mode)[i].size for i in present):
        raise Raised(Unsupported("the derivative is a constant zero"))

    def f(zs: Sequence[Array]) -> list[Array]:
        xs, given = zs[:count], zs[count:]
        found = (
            backend.jvp(evaluator.f, xs, given)[1] if forward else backend.vjp(evaluator.f, xs, nested=True)[1](given)
        )
        if any(found[i] is None for i in present):
            raise Unsupported("part of the derivative has no graph")
        return [found[i] for i in present]

    def renamed(kind: str, leaf: Leaf) -> Leaf:
        return replace(leaf, name=partial(lambda leaf: f"{kind}({leaf.path})", leaf))

    directions = [evaluator.project(i, d) if forward else d for i, d in enumerate(given) if d is not None]
    return replace(
        evaluator,
        f=f,
        inputs=(*evaluator.inputs, *(renamed(direction_name(mode), leaf) for leaf in evaluator.sources(mode))),
        outputs=tuple(renamed(derivative_name(mode), evaluator.targets(mode)[i]) for i in present),
        point=[*evaluator.point, *directions],
        spaces=[*evaluator.spaces, *(evaluator.spaces if forward else [None] * len(directions))],
        seed=evaluator.seed + 1,  # With the same seed, its directions would be its own arguments.
        known_value=None,
        order=evaluator.order + 1,
        jit=evaluator.jit and evaluator.jit.under((mode, *present)),
    )


def _value(derived: Evaluator) -> list[Host]:
    """Raises if the derivative cannot be differentiated again."""
    with derived.running():
        outputs = derived.call(derived.arguments())
        if why := derived.backend.first_order_only([y for y in outputs if y is not None]):
            raise Unsupported(why)
        return derived.hosts(outputs)


def derivative(evaluator: Evaluator, mode: Mode, compiled: bool = False) -> Evaluator:
    """The JVP or VJP, as a function of the arguments and the directions.

    With `compiled`, it and its derivatives are compiled, unless that changes its value.
    """
    sample = evaluator.sample(mode)
    present = [i for i, dtype in enumerate(sample.dtypes) if dtype and not _only_rounding(evaluator, mode, i)]
    # The derivative may be what is left of terms of the value's size, as 1 - tanh(17)**2 is.
    terms = max(map(largest, evaluator.value)) / max(1.0, *map(largest, evaluator.point))
    cancelled = max(evaluator.cancelled, CANCELLATION / MARGIN * evaluator.epsilon * terms)
    derived = replace(_derived(evaluator, mode, present, sample.directions), cancelled=cancelled, compiled=compiled)
    value = _value(derived)
    if compiled:
        pairs = zip(present, value, strict=True)
        found = value if mode == "forward" else [evaluator.project(i, host) for i, host in pairs]
        if not same_compiled(joined(found), joined([sample.derivative[i] for i in present]), evaluator.epsilon):
            return derivative(evaluator, mode)
    return replace(derived, known_value=value)


CHECK = Check("higher-order", each_mode=each_mode, needs=needs, after=MODES)
