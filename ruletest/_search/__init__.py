"""The one search over inputs, for the growth of a spec and for `explore`: which to try, and how to shrink a failure."""

from .planner import Factor, Ladder, Planner, Row
from .shrinker import Enough, Shrinker

__all__ = ["Enough", "Factor", "Ladder", "Planner", "Row", "Shrinker"]
