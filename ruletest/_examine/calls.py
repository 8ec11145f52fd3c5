"""The two public calls."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Unpack

from .._backend import registry
from .._driver import Examination, examine_case, result_of
from .._function import MODES, Case, Label, Options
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
from .engines import infer_backend
from .explore import explore as explored
from .given import NO_CHUNKS, Given
from .naming import with_causes
from .progress import on_terminal

# A Jacobian with no more columns than this is judged entry by entry, which costs two evaluations for each.
MOST_ENTRIES = {Level.QUICK: 16, Level.STANDARD: 64, Level.DEEP: 256}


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
    names, label = read.argument_names(fn, len(args), kwargs or {}), Label(read.function_name(fn))
    case = Case(registry.load("numpy"), fn, args, dict(kwargs or {}), names, label, scalars=True)
    return _report(
        case, examined(case, {name: parameters[name] for name in Keywords.__annotations__}, on_every_rank=True)
    )


def examined(case: Case, keywords: Mapping[str, Any], on_every_rank: bool = False) -> Examination:
    """Examine a call under the options of `examine`. Those that are left out have their defaults.

    `on_every_rank` says that any other ranks which the call needs are examining it at the same time.
    """
    asked = SimpleNamespace(**{**(examine.__kwdefaults__ or {}), **keywords})
    level, order = read.level(asked.level), read.order(asked.order)
    required, named = read.check_names(asked.require, "require"), read.check_names(asked.only, "only")
    checks = read.selection(level, asked.only, asked.skip, required, order)
    explore, backend = asked.explore, asked.backend
    if explore and not set(checks) & set(MODES):
        raise UsageError(
            "explore=True runs `forward` and `reverse` at other inputs, but only= and skip= leave both out."
        )
    options = Options(
        level,
        read.seed(asked.seed),
        order,
        required,
        named=named,
        asked=required | named | ({"higher-order"} if order and order > 1 else set()),
        accuracy=read.accuracy(asked.accuracy),
        strict=bool(asked.strict),
        budget=read.budget(asked.budget),
    )
    case = replace(
        case,
        options=options,
        wrt=None if asked.wrt is None else read.paths(asked.wrt, case.names, "wrt"),
        select=read.selector(asked.outputs),
        mutates=read.paths(asked.mutates, case.names, "mutates"),
        reference=read.function(asked.reference, "reference"),
        surrogate=read.function(asked.surrogate, "surrogate"),
        stop_gradients=replace(read.stop_gradients(asked.stop_gradients), rules=case.stop_gradients.rules),
    )
    given = Given(read.function(asked.grad, "grad"), read.function(asked.vjp, "vjp"), read.function(asked.jvp, "jvp"))
    try:
        engine = infer_backend(case, bool(given)) if backend is None else registry.load(backend)
    except Untestable as error:
        found = Examination([replace(result_of(case, "primal", Status.INCONCLUSIVE, str(error)), backend="mixed")])
    else:
        # An engine that compiles may do so at every eager call of a loop, which makes evaluations dear.
        thrifty = engine.compiles_each_shape and level is Level.STANDARD
        options = replace(options, most_entries=MOST_ENTRIES[Level.QUICK if thrifty else level])
        scalars = case.scalars and engine.tracks_scalars
        case = replace(case, options=options, backend=engine, scalars=scalars, needs_rule=backend is None)
        if on_every_rank and (together := ranks.across_ranks(case, checks, vars(asked))):
            return together
        if engine.is_compiled((case.fn, case.args, case.kwargs)):
            case = replace(case, is_compiled=True)
            checks = read.selection(level, asked.only, asked.skip, required, order, also=["compiled"])
        case, deadline = _with_rule(case, given) if given else case, time.monotonic() + (options.budget or math.inf)
        with on_terminal(case.label.spec) as progress:
            found = examine_case(case, checks, progress)
            if not given and case.looks_inside and not found.lost_device:
                found = with_causes(found, deadline)
            found = explored(case, checks, found, deadline, progress) if explore and not found.lost_device else found
    return found


def _with_rule(case: Case, given: Given) -> Case:
    """The formulas know only the selected outputs, so the selection moves inside the function."""

    def selecting(fn: Function | None) -> Function | None:
        return fn and (lambda *args, **kwargs: case.select(fn(*args, **kwargs)))

    others = {"reference": selecting(case.reference), "surrogate": selecting(case.surrogate)}
    return replace(case, fn=given.attached_to(case), select=Case.select, no_chunks=NO_CHUNKS, **others)  # type: ignore[arg-type]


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


def _report(case: Case, found: Examination) -> Report:
    named = partial(by_package, top=(project_file(Path.cwd()) or Path.cwd() / "pyproject.toml").parent)
    results = tuple(reworded(result, named) for result in found.marked())
    report = Report(case.label.spec, results[0].backend, found.verdict, results, found.unverified)
    for observer in OBSERVERS:
        observer(report.results)
    return report
