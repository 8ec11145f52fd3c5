"""Runs the user's function and its rules on their engine, and computes with what goes in and out."""

from .case import Case, Label, Options
from .evaluator import MODES, Directions, Evaluator, Mode, Sample, derivative_name, direction_name
from .flat import FlatFunction
from .leaves import Leaf
from .runtime import Runtime
from .space import HostSpace, Space, Stored

__all__ = [
    "MODES",
    "Case",
    "Directions",
    "Evaluator",
    "FlatFunction",
    "HostSpace",
    "Label",
    "Leaf",
    "Mode",
    "Options",
    "Runtime",
    "Sample",
    "Space",
    "Stored",
    "derivative_name",
    "direction_name",
]
