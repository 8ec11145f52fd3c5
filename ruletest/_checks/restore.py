"""A pullback puts the arguments back. Only an in-place spec does, and that brings its own form of this check."""

from ._check import Check

CHECK = Check("restore", needs=lambda target: "only an in-place spec restores memory in its pullback")
