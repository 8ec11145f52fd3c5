"""The JVP or the pullback of an in-place rule, as a function of the (co)tangents that its buffers hold beforehand.

That makes it an `Evaluator` like any other, whose results `compare` judges and whose noise it measures.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ..._backend.protocol import Array
from ..._checks import Target
from ..._function import Evaluator, Mode
from ..._numerics.formats import Host, largest
from ..._rules.tape import Lanes
from ..._truth import Noise, compare, tolerance
from ..._truth.comparing import Labels
from ..call import Call
from ..cell import Cell
from ..harness import Harness, shadow_leaf

Shadows = Mapping[Cell, Host]  # These are (co)tangents. A cell that is left out has none, which stands for zeros.


@dataclass(frozen=True)
class Sweep:
    """Each run has fresh buffers. The cells of `call` stand for those in the same places."""

    target: Target
    harness: Harness
    call: Call
    mode: Mode
    lanes: Lanes
    before: Shadows

    def adding(self, shadows: Shadows) -> Sweep:
        """The same sweep, in which some more cells start with a (co)tangent."""
        return replace(self, before={**self.before, **shadows})

    def adding_random(self, cells: Iterable[Cell], purpose: str) -> Sweep:
        return self.adding(self.harness.random_shadows(cells, self.target.own.rng(purpose), self.lanes))

    @cached_property
    def after(self) -> Shadows:
        return dict(zip(_floating(self.call), self._evaluator.value, strict=True))

    def gap(self, cell: Cell, expected: Host, labels: Labels = ("got", "expected")) -> str:
        """Where the (co)tangent that the sweep leaves in a cell is not as expected. Empty if nowhere."""
        wanted = {**self.after, cell: expected}  # The other cells are held against themselves.
        evaluator = self._evaluator
        # Noise excuses what is left where (co)tangents cancel, but not a rule that rounds them to a narrower format.
        ceiling = tolerance(evaluator) * max(map(largest, self.before.values()), default=0.0)
        noise = Noise.of(evaluator, None).at_most(ceiling)
        return compare(evaluator, None, evaluator.value, list(wanted.values()), labels, noise).fault

    @cached_property
    def _evaluator(self) -> Evaluator:
        """It has no declared accuracy, since the rule's own errors are the same on both sides of a comparison."""
        own, names = self.target.own, {cell: name for name, cell in self.call.cells.items()} | self.call.outputs()
        leaves = {cell: shadow_leaf(cell, self.lanes, names[cell]) for cell in _floating(self.call)}
        return Evaluator(
            own.backend,
            own.space,
            self._run,
            inputs=tuple(leaves[cell] for cell in self.before),
            outputs=tuple(leaves.values()),
            point=list(self.before.values()),
            tangent_spaces=[None] * len(self.before),
            seed=own.seed,
            runtime=own.runtime,
        )

    def _run(self, shadows: Sequence[Array]) -> list[Array]:
        call = self.harness.start()
        fresh = dict(zip(self.call.buffers, call.buffers, strict=True))
        for cell, shadow in zip(self.before, shadows, strict=True):
            # The way through the host drops the engine's tracking, which a routine that writes in place may refuse.
            self.harness.add(fresh[cell], call.backend.to_host(shadow))
        (call.push if self.mode == "forward" else call.pull)(self.lanes)
        return [cell.read_shadow(self.lanes) for cell in _floating(call)]


def _floating(call: Call) -> list[Cell]:
    return [cell for cell in call.buffers if cell.floating]
