"""The `mutation` check of an in-place spec: it writes what it declares, and computes what its pure twin does."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from ..._backend.guard import Raised, attempt, guarded
from ..._backend.protocol import Array
from ..._checks import Experiment, Holds, Outcome, Target, Violation
from ..._function import Evaluator, Mode, derivative_name
from ..._numerics.formats import FORMATS
from ..._support.errors import Misshapen
from ..._truth import Comparison, Computed, compare
from ..differences import change
from ..harness import STAGES, Harness
from ..view import packed
from . import engine_memory


def run(target: Target, harness: Harness) -> Iterator[Outcome]:
    yield Experiment(partial(_writes, target, harness), "The rule", plain=True)


def _writes(target: Target, harness: Harness) -> Iterator[Outcome]:
    with target.own.running():
        faults = "\n".join(_primal_faults(harness))
    if faults:
        yield Violation(faults)
        return
    twin = None if harness.view.rule.pure is None else _twin(harness, target)
    values = [_without_contents(harness, target, name) for name in harness.view.overwritten]
    if twin and isinstance(outcome := attempt(lambda: twin.value), Raised) and isinstance(outcome.error, Misshapen):
        yield Violation(f"The results do not match {_pure_name(harness)}'s. {outcome.error}")
        return
    if twin:
        values.append(_against_twin(harness, target, twin, None))
    yield Holds()
    yield from values
    if any(value.fault for value in values):
        return
    for mode in target.modes:
        yield Experiment(partial(_in_mode, harness, target, twin, mode), "The rule", mode, plain=True)


def _in_mode(harness: Harness, target: Target, twin: Evaluator | None, mode: Mode) -> Iterator[Outcome]:
    refusal = twin and twin.refusal(mode)
    if harness.has_formulas:
        with guarded():
            faults = "\n".join(_formula_faults(harness, target, STAGES[mode]))
        yield (
            Violation(faults)
            if faults
            else Holds(f"not compared with {_pure_name(harness)}: {refusal}" if refusal else "")
        )
    elif mode == "reverse" and target.backend.mutable:
        with target.own.running():
            faults = "\n".join(engine_memory.overwritten(target, harness))
        yield Violation(faults) if faults else Holds()
    if twin and not refusal:
        yield from (Holds(), _against_twin(harness, target, twin, mode))


def _against_twin(harness: Harness, target: Target, twin: Evaluator, mode: Mode | None) -> Comparison:
    heading = f"The {derivative_name(mode) or 'value'} is not that of {_pure_name(harness)}."
    return Computed(twin, ("in place", "pure"), heading).compare(target.own, mode)


def _primal_faults(harness: Harness) -> Iterator[str]:
    call = harness.start()
    before, after = harness.initial(), harness.contents(call)
    for name, cell in call.cells.items():
        if cell not in call.written and (difference := change(name, before[name], after[name])):
            yield (
                f"The call writes to {name}, which is read-only: {difference}. "
                "Work on a copy, or declare it with inplace.updated() or inplace.scratch()."
            )
    yield from call.broken_aliases()


def _formula_faults(harness: Harness, target: Target, stage: str) -> Iterator[str]:
    """A pullback may write where the call did, in order to restore. A JVP may not write at all."""
    for lanes in harness.widths(stage):
        call = harness.start()
        watched = {cell: name for name, cell in call.cells.items() if stage == "jvp" or cell not in call.written}
        watched |= {cell: name for cell, name in call.outputs().items() if cell in call.fresh}
        before = {cell: target.backend.to_host(cell.read()) for cell in watched}
        cells = call.cells.values() if stage == "jvp" else call.outputs()
        harness.randomise(cells, target.own.rng("mutation"), lanes)
        (call.push if stage == "jvp" else call.pull)(lanes)
        for cell, name in watched.items():
            if difference := change(name, before[cell], target.backend.to_host(cell.read())):
                yield f"The {'chunked ' if lanes else ''}{stage} writes to {name}: {difference}."


def _pure_name(harness: Harness) -> str:
    name = getattr(harness.view.rule.pure, "__name__", "<lambda>")
    return "the pure function" if name == "<lambda>" else f"the pure {name}"


def _twin(harness: Harness, target: Target) -> Evaluator:
    rule = harness.view.rule
    with target.own.running():
        count = len(harness.destinations)

    def pure(arguments: Mapping[str, Any]) -> Any:
        leaves = harness.pure(arguments)
        if len(leaves) != count:
            raise rule.place.mistake(
                f"{_pure_name(harness)} returns {len(leaves)} arrays, but {rule.name} produces {count}",
                "It must return the results, and then the other outputs and updated arguments, each once.",
            )
        return packed(leaves)

    return target.own.computing(target.function.flat(harness.gauged(pure)))


def _without_contents(harness: Harness, target: Target, name: str) -> Comparison:
    """An output buffer may be uninitialised, so not even a product with zero may involve it."""
    own, xp = target.own, target.backend.xp
    if target.backend.dtype(harness.arguments(harness.args)[name]) not in FORMATS:
        return Comparison()

    def poisoned(*arrays: Array) -> Any:
        pairs = zip(harness.view.names, arrays, strict=True)
        return target.case.fn(*(xp.full_like(array, np.nan) if each == name else array for each, array in pairs))

    value = attempt(lambda: target.truth.computing(own, poisoned).value)
    if isinstance(value, Raised):
        if value.declined:
            raise value
        value = [np.full_like(y, np.nan) for y in own.value]  # It looked at the NaN, and objected.
    heading = (
        f"{name} is declared an output, but what it held before shows in the results. Overwrite all of it "
        "without reading it, or declare it with inplace.updated()."
    )
    return compare(own, None, value, own.value, (f"with NaN in {name}", "otherwise"), heading=heading)
