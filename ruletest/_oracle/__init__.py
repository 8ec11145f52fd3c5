"""Finite differences with an error bar. docs/numerical-method.md tells how the modules fit together."""

from .hidden import inner_rounding
from .judgement import Judgement, judge
from .site import Site

__all__ = ["Judgement", "Site", "inner_rounding", "judge"]
