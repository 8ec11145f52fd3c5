"""What another package needs to add a check, a reference, a backend or a report format. See docs/extending.md."""

from ._backend import Array, Backend, Branches, Device, Flat, FlatRule, Formula, Pullback, Storage
from ._checks import Check, Experiment, Holds, Outcome, Target, Vacuous, Violation
from ._errors import Unsupported
from ._evaluator import Evaluator, Leaf, Mode, Sample
from ._record import Record, Renderer
from ._references import Comparison, Computed, FiniteDifferences, Reference, compare
from ._results import Evidence, Level, Result, Status
from ._training import Training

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
