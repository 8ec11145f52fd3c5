"""The two public calls, and the course of a check."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from .._backend import registry
from .._driver import Examination, examine_case, result_of
from .._function import Case, Label
from .._results.observers import OBSERVERS
from .._results.report import CheckFailed, Report
from .._results.result import Level, Status
from .._results.wording import reworded
from .._support.errors import Untestable, UsageError
from .._support.keywords import Function, Keywords, Names, Places
from .._support.places import by_package
from .._support.tables import project_file
from . import options as read
from . import ranks
from .explore import explore as explored
from .naming import with_causes
from .progress import on_terminal
from .request import Request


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
    outputs: Places | None = None,
    accuracy: float | None = None,
    surrogate: Function | None = None,
    stop_gradients: bool | Names = False,
    placements: Mapping[str, Any] | None = None,
    explore: bool = False,
    strict: bool = False,
    budget: float | None = None,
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
        outputs: the parts of the result to differentiate, by position or path ("x"). By default all of it.
        accuracy: declares the rule approximate, by at most this share of each derivative's largest entry.
        surrogate: a function whose derivative the rule gives instead of that of `fn`, as for a straight-through one.
        stop_gradients: declares cuts in the graph to be meant: all of them, or those inside the submodules and
            functions of these names. Their values are held fixed, and everything else is still checked.
        placements: across ranks, how the tensors at these paths are split: `Shard(1)`, `Replicate()` or `Partial()`.
        explore: whether to check the first derivative at other sizes, values and options too.
        strict: whether a warning is a failure.
        budget: the seconds after which no more calls are made. What is left unchecked is `inconclusive`.

    Raises:
        UsageError: for a mistake in the options.
    """
    parameters, args = dict(locals()), read.arguments(fn, args, kwargs)
    keywords = {name: parameters[name] for name in Keywords.__annotations__}
    names, label = read.argument_names(fn, len(args), kwargs or {}), Label(read.function_name(fn))
    call = Case(registry.load("numpy"), fn, args, dict(kwargs or {}), names, label, scalars=True)
    return _report(call, examined(call, keywords, on_every_rank=True))


def examined(call: Case, keywords: Mapping[str, Any], on_every_rank: bool = False) -> Examination:
    """The whole course of a check, for `examine` and for each call that an audit has recorded.

    The options that `keywords` leaves out have their defaults. `on_every_rank` says that any other ranks which the
    call needs are examining it at the same time.
    """
    # First settle what is asked, and of which engine.
    request = Request.of({**(examine.__kwdefaults__ or {}), **keywords})
    try:
        case = request.applied_to(call)
    except Untestable as error:
        return Examination([replace(result_of(call, "primal", Status.INCONCLUSIVE, str(error)), backend="mixed")])

    # A call that talks to other ranks is examined by all of them together.
    if on_every_rank and (together := ranks.across_ranks(case, request.checks(), request.keywords)):
        return together

    case, checks = request.with_formulas(case), request.checks(case.is_compiled)
    deadline = time.monotonic() + (case.options.budget or math.inf)
    with on_terminal(case.label.spec) as progress:
        # The driver calls the function, holds its derivatives against the truth in each check, and gives statuses.
        examination = examine_case(case, checks, progress)

        # A failure is traced to its line. After a pass, each custom rule inside is judged alone.
        if case.looks_inside and not examination.lost_device:
            examination = with_causes(examination, deadline)

        # A rule that is right at this input may be wrong at other sizes, values and options.
        if request.explores and not examination.lost_device:
            examination = explored(case, checks, examination, deadline, progress)
    return examination


def check(
    fn: Function, args: tuple[Any, ...], kwargs: Mapping[str, Any] | None = None, **options: Unpack[Keywords]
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


def _report(case: Case, examination: Examination) -> Report:
    named = partial(by_package, top=(project_file(Path.cwd()) or Path.cwd() / "pyproject.toml").parent)
    results = tuple(reworded(result, named) for result in examination.marked())
    report = Report(case.label.spec, results[0].backend, examination.verdict, results, examination.unverified)
    for observer in OBSERVERS:
        observer(report.results)
    return report
