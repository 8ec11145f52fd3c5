"""Runs the user's function and its rules on their engine, with arrays on the host going in and out."""

from .case import Case, Label, Options
from .device import DeviceEvaluator
from .evaluator import MODES, Directions, Evaluator, Mode, Sample, derivative_name, direction_name
from .flat import FlatFunction
from .leaves import Leaf
from .runtime import Runtime

__all__ = [
    "MODES",
    "Case",
    "DeviceEvaluator",
    "Directions",
    "Evaluator",
    "FlatFunction",
    "Label",
    "Leaf",
    "Mode",
    "Options",
    "Runtime",
    "Sample",
    "derivative_name",
    "direction_name",
]
