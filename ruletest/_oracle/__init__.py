"""Finite differences with an error bar. docs/numerical-method.md tells how the modules fit together."""

from .judgement import Judgement, judge
from .site import Site

__all__ = ["Judgement", "Site", "judge"]
