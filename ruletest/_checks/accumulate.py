"""A rule adds to the cotangents it finds. Only an in-place spec can, and that brings its own form of this check."""

from ._check import Check

REASON = "here the engine adds up the cotangents, and not the rule, so this could not fail"

CHECK = Check("accumulate", needs=lambda target: REASON)
