"""The options of `examine`, read and checked, and the case that they make of a plain call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .._backend import registry
from .._function import MODES, Case, Options
from .._function.effort import effort_for
from .._results.result import Level
from .._support.errors import UsageError
from .._support.keywords import Function
from . import options as read
from .engines import infer_backend
from .given import NO_CHUNKS, Given


@dataclass(frozen=True)
class Request:
    """`keywords` has a value for every option."""

    keywords: Mapping[str, Any]
    level: Level
    options: Options
    formulas: Given  # These came as `grad=`, `vjp=` and `jvp=`.

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Request:
        """Raises `UsageError` for a mistake."""
        level, order = read.level(keywords["level"]), read.order(keywords["order"])
        required, named = read.check_names(keywords["require"], "require"), read.check_names(keywords["only"], "only")
        options = Options(
            seed=read.seed(keywords["seed"]),
            order=order,
            require=required,
            named=named,
            asked=required | named | ({"higher-order"} if order and order > 1 else set()),
            accuracy=read.accuracy(keywords["accuracy"]),
            strict=bool(keywords["strict"]),
            budget=read.budget(keywords["budget"]),
        )
        formulas = Given(*(read.function(keywords[name], name) for name in ("grad", "vjp", "jvp")))
        request = cls(keywords, level, options, formulas)
        if set(request.checks()).isdisjoint(MODES) and request.explores:
            raise UsageError(
                "explore=True runs `forward` and `reverse` at other inputs, but only= and skip= leave both out."
            )
        return request

    @property
    def explores(self) -> bool:
        return bool(self.keywords["explore"])

    def checks(self, is_compiled: bool = False) -> Sequence[str]:
        """A function that the caller has compiled gets `compiled` at every level."""
        options, only, skip = self.options, self.keywords["only"], self.keywords["skip"]
        also = ["compiled"] if is_compiled else []
        return read.selection(self.level, only, skip, options.require, options.order, also=also)

    def applied_to(self, call: Case) -> Case:
        """With the options, and on its engine. Raises `Untestable` if the arrays belong to several."""
        keywords = self.keywords
        case = replace(
            call,
            options=self.options,
            wrt=None if keywords["wrt"] is None else read.paths(keywords["wrt"], call.names, "wrt"),
            select=read.selector(keywords["outputs"]),
            mutates=read.paths(keywords["mutates"], call.names, "mutates"),
            reference=read.function(keywords["reference"], "reference"),
            surrogate=read.function(keywords["surrogate"], "surrogate"),
            stop_gradients=replace(read.stop_gradients(keywords["stop_gradients"]), rules=call.stop_gradients.rules),
        )
        named = keywords["backend"]
        backend = infer_backend(case, bool(self.formulas)) if named is None else registry.load(named)
        return replace(
            case,
            backend=backend,
            options=replace(self.options, effort=effort_for(self.level, backend.compiles_each_shape)),
            scalars=case.scalars and backend.tracks_scalars,
            needs_rule=named is None,
            is_compiled=backend.is_compiled((case.fn, case.args, case.kwargs)),
        )

    def with_formulas(self, case: Case) -> Case:
        """With the formulas as a rule of the engine. They know only the selected outputs, so those are the result."""
        if not self.formulas:
            return case

        def selecting(fn: Function | None) -> Function | None:
            return fn and (lambda *args, **kwargs: case.select(fn(*args, **kwargs)))

        return replace(
            case,
            fn=self.formulas.attached_to(case),
            select=Case.select,
            no_chunks=NO_CHUNKS,
            reference=selecting(case.reference),
            surrogate=selecting(case.surrogate),
            looks_inside=False,
        )
