"""The two public calls."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, TypedDict, Unpack

from .. import _registry
from .._case import Case
from .._checks import Examination, examine_case
from .._errors import UsageError
from .._observers import OBSERVERS
from .._problem import outcome
from .._report import CheckFailed, Report
from .._results import Level, Status
from .._subject import Untestable
from . import options as read
from .engines import infer_backend
from .given import NO_CHUNKS, Given

Function = Callable[..., Any]
Names = str | Iterable[str]
Places = int | str | Iterable[int | str]


class Options(TypedDict, total=False):
    level: Level | str
    seed: int
    wrt: Places | None
    reference: Function | None
    grad: Function | None
    vjp: Function | None
    jvp: Function | None
    order: int | None
    mutates: Places
    only: Names | None
    skip: Names
    require: Names
    backend: str | None


def examine(
    fn: Function,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any] | None = None,
    *,
    level: Level | str = "standard",
    seed: int = 0,
    wrt: Places | None = None,
    reference: Function | None = None,
    grad: Function | None = None,
    vjp: Function | None = None,
    jvp: Function | None = None,
    order: int | None = None,
    mutates: Places = (),
    only: Names | None = None,
    skip: Names = (),
    require: Names = (),
    backend: str | None = None,
) -> Report:
    """Check the derivatives of `fn(*args, **kwargs)`. Never raises for a bad rule: read the report's `verdict`.

    Args:
        level: "quick", "standard" or "deep".
        seed: chooses the directions; the same seed gives the same report.
        wrt: what to differentiate, by position, name or path ("p.w"). By default the tensors that require grad,
            and on JAX and NumPy every floating leaf.
        reference: a plain implementation, which must have the same value and derivative.
        grad: `grad(*args)` gives the gradient of a scalar function, an elementwise derivative, or a Jacobian.
        vjp: `vjp(*args, cotangent)` gives a gradient for each differentiated argument.
        jvp: `jvp(*args, *tangents)` takes a tangent for each differentiated argument.
        order: the highest derivative to check.
        mutates: the arguments that `fn` may write to.
        only, skip: checks to run, or to leave out, by name.
        require: checks for which "not offered" is an error.
        backend: the engine's name, where the arrays do not tell.

    Raises:
        UsageError: for a mistake in the options.
    """
    args = read.arguments(fn, args, kwargs)
    level, names = read.level(level), read.argument_names(fn, len(args), kwargs or {})
    required = read.check_names(require, "require")
    checks = read.selection(level, only, skip, required, read.order(order))
    case = Case(
        _registry.load("numpy"),
        fn,
        args,
        dict(kwargs or {}),
        names,
        spec=read.function_name(fn),
        level=level,
        seed=read.seed(seed),
        wrt=None if wrt is None else read.paths(wrt, names, "wrt"),
        reference=read.function(reference, "reference"),
        reference_derivative=reference is not None,
        mutates=read.paths(mutates, names, "mutates"),
        order=order,
        require=required,
        named=read.check_names(only, "only"),
    )
    given = Given(read.function(grad, "grad"), read.function(vjp, "vjp"), read.function(jvp, "jvp"))
    try:
        engine = infer_backend(case, bool(given)) if backend is None else _registry.load(backend)
    except Untestable as error:
        found = Examination([replace(outcome(case, "primal", Status.INCONCLUSIVE, str(error)), backend="mixed")])
    else:
        case = replace(case, backend=engine, scalars=engine.tracks_scalars, needs_rule=backend is None)
        if given:
            case = replace(case, fn=given.attached_to(case), no_chunks=NO_CHUNKS)
        found = examine_case(case, checks)
    return _report(case, found)


def check(
    fn: Function, args: tuple[Any, ...], kwargs: Mapping[str, Any] | None = None, **options: Unpack[Options]
) -> Report:
    """As `examine`, but raises `CheckFailed`, an `AssertionError` with a `.report`, unless the verdict is "pass"."""
    __tracebackhide__ = True
    try:
        report = examine(fn, args, kwargs, **options)
    except UsageError as error:
        raise error.with_traceback(None) from None
    if report.verdict != "pass":
        raise CheckFailed(report)
    return report


def _report(case: Case, found: Examination) -> Report:
    report = Report(case.spec, found.results[0].backend, found.verdict, tuple(found.results), found.unverified)
    for observer in OBSERVERS:
        observer(report.results)
    return report
