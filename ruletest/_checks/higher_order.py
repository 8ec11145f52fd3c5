"""The derivative, as a function of the arguments and its direction, matches finite differences too."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from .._backend.guard import Raised
from .._backend.protocol import Array
from .._function import MODES, Directions, Evaluator, Leaf, Mode, Stored, derivative_name, direction_name
from .._function.leaves import joined
from .._numerics.formats import largest
from .._support.errors import Unsupported
from .._truth import Comparison, FiniteDifferences, Noise, OwnDtype
from .._truth.base import COMPILED, KINK
from .._truth.comparing import agree
from .._truth.noise import CANCELLED
from .._truth.vectors import same_compiled
from ._check import Check, Experiment, Outcome, Vacuous, Violation
from ._target import Target
from ._unit_direction import at_unit_directions

FEWER_ENTRIES = 4  # A derivative costs more to evaluate, so this many times fewer of its entries are judged alone.
SAME_EAGERLY = 5e-9  # A compiled derivative that is this close to the eager one has the eager one's faults.
CANCELLED_ROUNDINGS = 2**12  # A derivative may be what is left of terms of the value's size, with this many roundings.
ORDINALS = {2: "second", 3: "third"}


def needs(target: Target) -> str | None:
    return "order=1 asks for first derivatives only" if target.case.options.order == 1 else None


def each_mode(target: Target, inner: Mode) -> Iterator[Outcome]:
    """The pullback is differentiated where there is one. The JVP is too only with more effort, and only once."""
    target, options = target.held, target.case.options
    is_main = inner == target.modes[-1]
    if not is_main and not options.effort.every_mode:
        return
    if target.case.label.point and not options.effort.higher_order_at_kinks and _is_kink(target, inner):
        yield Vacuous("the light effort takes no higher derivative at a kink")
        return
    evaluator = target.truth.widest(inner)
    if evaluator is target.own and (wider := target.truth.own_dtype(inner)):
        if is_main:
            run = partial(_in_own_dtype, target.own, wider, inner)
            yield Experiment(run, "a differentiable derivative", f"reverse-over-{inner}")
    else:
        last = (options.order or options.effort.order) if is_main else 2
        yield _differentiate(target, evaluator, (inner,), last, compiled=evaluator.jit is not None)


def _is_kink(target: Target, mode: Mode) -> bool:
    return any(waiver.startswith(KINK) for waiver in target.truth.first_order(mode).waivers)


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
        if (derived := derivative(evaluator, modes[0], compiled)) is None:
            yield _without_graph(modes[0], order)
            return
        reference, right = FiniteDifferences(derived, target.case.options.effort.most_entries // FEWER_ENTRIES), set()

        def judge(outer: Mode) -> Iterator[Outcome]:
            comparison = _compare(reference, derived, outer)
            if comparison.doubt and not all(map(derived.space.is_finite, derived.value)):
                yield Vacuous(f"the derivative of order {order - 1} is not finite here")
                return
            if comparison.holds:
                right.add(outer)
            if comparison.fault:
                comparison = replace(at_unit_directions(comparison, derived, outer, starts), waivers=comparison.waivers)
            yield _of_order(comparison, order)

        for outer in reversed(MODES):
            doing, mode = f"a derivative of order {order}", f"{outer}-over-{inner}"
            yield Experiment(partial(judge, outer), doing, mode, optional=outer not in target.modes)
        if order < last and modes[0] in right:
            yield _differentiate(target, derived, (modes[0], *modes), last, compiled, starts)

    return Experiment(both_modes, "a differentiable derivative", f"reverse-over-{inner}")


def _in_own_dtype(own: Evaluator, wider: OwnDtype, mode: Mode) -> Iterator[Outcome]:
    """Where only the truth runs in float64, the function's second derivative is held against the truth's."""
    present = [i for i, dtype in enumerate(own.sample(mode).dtypes) if dtype]

    def like(other: Evaluator) -> Evaluator:
        return _derived(other, mode, present, own.directions(mode))

    derived = like(own)
    derived.known_value = _value(derived)
    if derived.known_value is None:
        yield _without_graph(mode, 2)
        return
    second = replace(wider, truth=like(wider.truth), find_plain=lambda: wider.plain and like(wider.plain))
    yield _of_order(second.compare(derived, "reverse"), 2)


def _of_order(comparison: Comparison, order: int) -> Comparison:
    """It has no warnings: most engines give no finite higher derivative at a kink, and training never sees it."""
    return replace(comparison.followed_by(_remedy(order)), warnings=(), verified=frozenset())


def _compare(reference: FiniteDifferences, derived: Evaluator, mode: Mode) -> Comparison:
    """A fault of compiled code earns an eager run, unless the derivative is the same eagerly."""
    comparison = reference.compare(derived, mode)
    if not comparison.fault or not derived.compiled:
        return comparison
    eager = replace(derived, compiled=False, known_value=None)
    got, expected = derived.sample(mode).derivative, eager.sample(mode).derivative
    if agree(derived.space, derived.targets(mode), got, expected, SAME_EAGERLY):
        return comparison
    return comparison.naming(COMPILED)


def _remedy(order: int) -> str:
    return (
        f"The {ORDINALS.get(order, f'{order}th')} derivative is silently wrong. Compute the rule from the saved inputs "
        "and outputs with differentiable operations, or declare that there is none: mark a torch backward "
        f"once_differentiable, or pass order={order - 1}."
    )


def _without_graph(mode: Mode, order: int) -> Violation:
    cause = f"The rule's {derivative_name(mode)} has no graph, so inside a larger function it counts as a constant."
    return Violation(f"{cause}\n{_remedy(order)}")


def _only_rounding(evaluator: Evaluator, mode: Mode) -> list[int]:
    """The leaves of the derivative that are what rounding left of a zero. Their own derivatives mean nothing."""
    sizes = list(map(evaluator.space.largest, evaluator.sample(mode).derivative))
    small = [i for i, size in enumerate(sizes) if 0 < size <= CANCELLED * evaluator.epsilon * max(sizes)]
    noises = Noise.of(evaluator, mode).per_entry(small)
    return [i for i, noise in zip(small, noises, strict=True) if sizes[i] <= largest(noise)]


def _derived(evaluator: Evaluator, mode: Mode, present: Sequence[int], along: Directions) -> Evaluator:
    """The leaves `present` of the JVP or VJP, as a function of the arguments and the directions."""
    backend, count, forward = evaluator.backend, len(evaluator.inputs), mode == "forward"
    if not any(evaluator.targets(mode)[i].size for i in present):
        raise Raised(Unsupported("the derivative is a constant zero"))

    def f(zs: Sequence[Array]) -> list[Array]:
        xs, vs = zs[:count], zs[count:]
        arrays = backend.jvp(evaluator.f, xs, vs)[1] if forward else backend.vjp(evaluator.f, xs, nested=True)[1](vs)
        if any(arrays[i] is None for i in present):
            raise Unsupported("part of the derivative has no graph")
        return [arrays[i] for i in present]

    def renamed(kind: str, leaf: Leaf) -> Leaf:
        return replace(leaf, name=partial(lambda leaf: f"{kind}({leaf.path})", leaf), bounds=None)

    directions = [evaluator.project(i, d) if forward else d for i, d in enumerate(along) if d is not None]
    direction_spaces = evaluator.tangent_spaces if forward else [None] * len(directions)
    return replace(
        evaluator,
        f=f,
        inputs=(*evaluator.inputs, *(renamed(direction_name(mode), leaf) for leaf in evaluator.sources(mode))),
        outputs=tuple(renamed(derivative_name(mode), evaluator.targets(mode)[i]) for i in present),
        point=[*evaluator.point, *directions],
        tangent_spaces=[*evaluator.tangent_spaces, *direction_spaces],
        seed=evaluator.seed + 1,  # With the same seed, its directions would be its own arguments.
        known_value=None,
        order=evaluator.order + 1,
        arrays_of=evaluator.arrays_of or len(evaluator.inputs),
        jit=evaluator.jit and evaluator.jit.under((mode, *present)),
    )


def _value(derived: Evaluator) -> list[Stored] | None:
    """Raises if the derivative refuses to be differentiated again. None if it is silently a constant.

    That is wrong without any differencing, since a derivative that is not zero grows with its direction.
    """
    with derived.running():
        outputs = derived.call(derived.arguments())
        present = [y for y in outputs if y is not None]
        if why := derived.backend.first_order_only(present):
            raise Unsupported(why)
        value = derived.results(outputs)
    return value if any(map(derived.backend.tracks, present)) or not any(map(derived.space.largest, value)) else None


def derivative(evaluator: Evaluator, mode: Mode, compiled: bool = False) -> Evaluator | None:
    """The JVP or VJP, as a function of the arguments and the directions. None if it has no graph.

    With `compiled`, it and its derivatives are compiled, unless that changes its value.
    """
    sample = evaluator.sample(mode)
    noise, size = _only_rounding(evaluator, mode), evaluator.space.largest
    present = [i for i, dtype in enumerate(sample.dtypes) if dtype and i not in noise]
    # The derivative may be what is left of terms of the value's size, as 1 - tanh(17)**2 is.
    terms = max(map(size, evaluator.value)) / max(1.0, *map(size, evaluator.point))
    cancelled = max(evaluator.cancelled, CANCELLED_ROUNDINGS * evaluator.epsilon * terms)
    derived = replace(_derived(evaluator, mode, present, sample.directions), cancelled=cancelled, compiled=compiled)
    if (value := _value(derived)) is None:
        return None
    if compiled:
        pairs = zip(present, value, strict=True)
        projected = value if mode == "forward" else [evaluator.project(i, host) for i, host in pairs]
        to_host = derived.space.to_host
        eager = joined([to_host(sample.derivative[i]) for i in present])
        if not same_compiled(joined(list(map(to_host, projected))), eager, evaluator.epsilon):
            return derivative(evaluator, mode)
    return replace(derived, known_value=value)


CHECK = Check("higher-order", each_mode=each_mode, needs=needs, after=MODES)
