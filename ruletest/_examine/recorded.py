"""Examines a call that was recorded while a program ran."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from .._backend import registry
from .._backend.guard import OutOfTime, Raised
from .._backend.watching import Call, Copy, Log, Role, Unrecordable
from .._driver import Examination, examine_case, isolated, open_target
from .._function import Case, Evaluator, Label, Options
from .._function.flat import roots
from .._graph import flatten_all
from .._graph.algebra import dtype_of, is_inexact, shape_of
from .._support.errors import Untestable
from .options import argument_names
from .ranks import NOT_ALONE

SHOWN = 4  # A call's label describes this many arguments.
NOT_DIFFERENTIATED = "the program does not differentiate it"


def copies(log: Log) -> Iterator[tuple[Copy, bool]]:
    """The calls to check, each with whether it is the first of its kind.

    The smallest comes first, since it is the quickest to decide, and then the largest, lest the budget end before it.
    """
    kinds = [kind for kind in log.kinds.values() if kind.differentiated == log.differentiated]
    kinds.sort(key=lambda kind: kind.entries)
    kinds[1:] = kinds[1:][-1:] + kinds[1:-1]
    yield from ((kind.first, True) for kind in kinds)
    yield from ((kind.later, False) for kind in kinds if kind.later)


def examine_copy(log: Log, copy: Copy, checks: Sequence[str], options: Options) -> Examination:
    """Raises `Unrecordable` if the call, which returned in the program, cannot be repeated or has no derivative."""
    with copy.open() as call:
        return examine_case(case_of(log, call, options), checks)


def case_of(log: Log, call: Call, options: Options) -> Case:
    """The case, once the call has been seen to run again. Raises `Unrecordable` if it does not."""
    case = _case(log, call, options)
    if case.backend.communicates(case):
        raise Unrecordable(NOT_ALONE.rstrip("."))
    try:
        with isolated(case) as runtime:
            own = open_target(case, runtime)[0].own
            case = case if call.moving else replace(case, wrt=_claimed(own))
    except Raised as raised:
        raise Unrecordable(f"repeating the call raises {raised}") from None
    except (Untestable, MemoryError, OutOfTime) as error:
        raise Unrecordable(str(error).rstrip(".") or "the budget ran out") from None
    return replace(case, built_symmetric=True)


def with_frozen_arguments(log: Log, call: Call, options: Options, verified: Collection[str]) -> Case | None:
    """The case in every argument for which the rule gives a derivative, unless those are all verified already."""
    every = replace(call, moving=())
    if not call.moving or set(_case(log, every, options).wrt or ()) <= set(verified):
        return None
    with suppress(Unrecordable):  # A rule may refuse to differentiate what it expects to be constant.
        case = case_of(log, every, options)
        return None if set(case.wrt or ()) <= set(verified) else case
    return None


def _case(log: Log, call: Call, options: Options) -> Case:
    backend, names = registry.load(log.rule.backend), argument_names(call.fn, len(call.args), call.kwargs)
    case = Case(backend, call.fn, call.args, call.kwargs, names, options=options)
    is_model = log.rule.role is Role.MODEL
    graph = flatten_all(arguments := roots(case), scalars=is_model and backend.tracks_scalars)
    given = (x for value in arguments.values() for x in (value if type(value) in (list, tuple) else [value]))
    # An engine with mutable arrays differentiates only those that are passed directly, and not those inside objects.
    offered = call.moving or (list(given) if backend.mutable else graph.leaves)
    chosen = {id(x) for x in offered if backend.owns(x) and is_inexact(x)} - set(map(id, call.fixed))
    wrt = tuple(graph.path(i) for i, x in enumerate(graph.leaves) if id(x) in chosen)
    # Nobody could tell us of the statistics and the scratch space that a rule is handed to write to.
    buffers = tuple(graph.path(i) for i, x in enumerate(graph.leaves) if id(x) not in chosen and backend.mutable)
    shown = [f"{name}={_summary(value)}" for name, value in arguments.items()]
    example = ", ".join([*shown[:SHOWN], "..."] if len(shown) > SHOWN else shown)
    case = replace(case, label=Label(log.rule.name, example=f"at {example}"), mutates=buffers)
    if not is_model:
        return replace(case, wrt=wrt, looks_inside=False)
    # `examine` knows which of a model's arrays are frozen on purpose, unless it is told what to differentiate.
    constants = [] if backend.mutable else [graph.path(i) for i, x in enumerate(graph.leaves) if id(x) not in chosen]
    return replace(case, scalars=backend.tracks_scalars, constants=dict.fromkeys(constants, NOT_DIFFERENTIATED))


def _summary(value: object) -> str:
    """Shapes and options only, since a report must not hold the user's data."""
    if registry.owner(value) is not None:
        return f"{dtype_of(value)}[{','.join(map(str, shape_of(value)))}]"
    return repr(value) if type(value) in (bool, int, float, type(None)) else type(value).__name__


def _claimed(own: Evaluator) -> tuple[str, ...]:
    """Where the program did not say what it differentiates, that is whatever the rule gives a derivative for.

    A rule may rightly give none for a mask or a target.
    """
    if refusal := own.refusal("reverse"):
        if own.refusal("forward"):
            raise Untestable(f"the program did not differentiate it, and doing so raises {refusal}")
        return tuple(leaf.path for leaf in own.inputs)
    gradients = zip(own.inputs, own.sample("reverse").derivative, strict=True)
    if not (
        claimed := tuple(
            leaf.path
            for leaf, gradient in gradients
            if own.space.largest(gradient) or not own.space.is_finite(gradient)
        )
    ):
        raise Untestable("the program did not differentiate it, and its derivative there is zero")
    return claimed
