"""What another package needs to add a check, a reference, a backend or a report format. See docs/extending.md."""

from ._backend.protocol import Array, Backend, Branches, Device, Flat, FlatRule, Formula, Pullback, Storage
from ._backend.training import Training
from ._checks import Check, Experiment, Holds, Outcome, Target, Vacuous, Violation
from ._function import Evaluator, Leaf, Mode, Sample
from ._results.record import Record, Renderer
from ._results.result import Evidence, Level, Result, Status
from ._support.errors import Unsupported
from ._truth import Comparison, Computed, FiniteDifferences, Reference, compare

__all__ = [
    "Array",
    "Backend",
    "Branches",
    "Check",
    "Comparison",
    "Computed",
    "Device",
    "Evaluator",
    "Evidence",
    "Experiment",
    "FiniteDifferences",
    "Flat",
    "FlatRule",
    "Formula",
    "Holds",
    "Leaf",
    "Level",
    "Mode",
    "Outcome",
    "Pullback",
    "Record",
    "Reference",
    "Renderer",
    "Result",
    "Sample",
    "Status",
    "Storage",
    "Target",
    "Training",
    "Unsupported",
    "Vacuous",
    "Violation",
    "compare",
]
