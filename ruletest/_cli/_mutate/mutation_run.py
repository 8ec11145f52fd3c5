"""Tries every mutant of one spec on one backend, with the very examples and checks that `ruletest run` gives it."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..._backend.guard import Raised, attempt
from ..._results.result import Level, Result, Status
from ..._spec.in_place.language import InPlaceSpec, harness_of
from ..._spec.language import Spec
from ..._spec.running import Item, never
from . import effects
from .mutants import Mutant, mutants
from .outcomes import Fate, Kind, Outcome

LANES = (2,)  # This is the narrowest chunk in which two lanes can be swapped.


def run_mutants(
    spec: Spec,
    backend: str,
    *,
    level: Level,
    seed: int,
    is_known: Callable[[Result], bool] = never,
    light: bool = False,
) -> tuple[list[Result], list[Outcome]]:
    """The failures of the rule as it is written and, if all of those are known, the fate of each mutant."""
    spec.validate()
    original = Item(spec, backend, "rule", level, seed, light=light)
    with original.backend.session(wide=True), np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        search = _Search(original, seed)
        failures = [result for results in search.baseline for result in results if result.status.failed]
        if not all(map(is_known, failures)):
            return failures, []
        examples = [trial.example for trial in search.trials]
        return failures, [search.outcome(mutant) for mutant in mutants(spec, examples, original.seed)]


class _Search:
    """A trial is known by its index."""

    def __init__(self, original: Item, seed: int) -> None:
        self.original, self.seed = original, seed
        self.trials = list(original.trials())
        self.baseline = [list(original.results(trial)) for trial in self.trials]
        self._cases = [original.case(trial) for trial in self.trials]
        self._effects: dict[tuple[int, str, bool, bool], list[effects.Host] | None] = {}

    def outcome(self, mutant: Mutant) -> Outcome:
        name, backend = self.original.spec.name, self.original.backend.name
        outcome = Outcome(name, backend, mutant.kind, mutant.mode, mutant.argument, Fate.UNCHANGED)
        witness = next(self._witnesses(mutant), None)
        if witness is None:
            return outcome
        if check := self._killer(mutant, witness[0]):
            return replace(outcome, fate=Fate.KILLED, check=check)
        return replace(outcome, fate=Fate.SURVIVED, detail=self._escape(mutant, *witness))

    def _mutated(self, mutant: Mutant, index: int) -> Item:
        original = self.original
        spec = mutant.of(original.spec, original.backend, self._cases[index].names)
        return Item(spec, original.backend.name, original.subject, original.level, self.seed, light=original.light)

    def _effect(self, item: Item, mutant: Mutant, index: int) -> list[effects.Host]:
        trial, rewind = self.trials[index], item.backend.checkpoint()
        try:
            if mutant.in_memory:
                assert isinstance(item.spec, InPlaceSpec)
                harness = harness_of(item.spec, item.backend, trial.example)
                return effects.memory(harness, trial.example.recipe.seed, mutant.mode)
            lanes = LANES if mutant.kind is Kind.LANES else ()
            return effects.derivative(item.case(trial), trial.example, mutant.mode, lanes)
        finally:
            rewind()

    def _original_effect(self, mutant: Mutant, index: int) -> list[effects.Host] | None:
        """`None` where the rule cannot be run at all, as at a singular matrix."""
        key = index, mutant.mode, mutant.in_memory, mutant.kind is Kind.LANES
        if key not in self._effects:
            effect = attempt(lambda: self._effect(self.original, mutant, index))
            # If a check could run it, the fault is here, and must not pass for a mutant that changes nothing.
            passed = any(r.check == mutant.check and r.status is Status.PASS for r in self.baseline[index])
            if isinstance(effect, Raised) and passed:
                raise effect.error
            self._effects[key] = None if isinstance(effect, Raised) else effect
        return self._effects[key]

    def _witnesses(self, mutant: Mutant) -> Iterator[tuple[int, float]]:
        """The trials at which the mutant's results are not the rule's, and by how much."""
        for index in range(len(self.trials)):
            if (before := self._original_effect(mutant, index)) is not None:
                after = self._effect(self._mutated(mutant, index), mutant, index)
                if change := effects.difference(before, after):
                    yield index, change

    def _run(self, mutant: Mutant, index: int, checks: Sequence[str]) -> Iterator[Result]:
        """A check that already fails at a trial proves nothing there, so it is left out."""
        trial, failing = self.trials[index], {r.check for r in self.baseline[index] if r.status.failed}
        chosen = tuple(check for check in trial.checks if check in checks and check not in failing)
        return self._mutated(mutant, index).results(replace(trial, checks=chosen))

    def _killer(self, mutant: Mutant, witness: int) -> str:
        """The first check that fails. An exception is no kill: it shows no fault, and might be the mutation's own."""
        order = [witness, *(index for index in range(len(self.trials)) if index != witness)]
        likely = [(index, (mutant.check,)) for index in order]
        for index, checks in [*likely, *((index, self.trials[index].checks) for index in order)]:
            for result in self._run(mutant, index, checks):
                if result.status is Status.FAIL and not result.raised:
                    return result.check
        return ""

    def _escape(self, mutant: Mutant, witness: int, change: float) -> str:
        results = list(self._run(mutant, witness, (mutant.check,)))
        said = f"`{mutant.check}` does not run there, or already fails"
        if result := next((result for result in results if result.mode in (mutant.mode, "")), None):
            resolution = f"resolution {result.resolution:.0e}" if result.resolution else ""
            remarks = "; ".join(filter(None, (result.reason.partition("\n")[0], resolution, *result.notes)))
            said = f"`{mutant.check}` says {result.status}" + (f" ({remarks})" if remarks else "")
        size = f"by {change:.0e} of its largest entry" if np.isfinite(change) else "from zero, or to NaN"
        return f"At {self.trials[witness].example.name!r} the result changes {size}, and {said}."
