"""Rules that write to memory: their specs, and programs that compose them with pure rules."""

from ._inplace.cell import Buffer
from ._inplace.handle import Handle, Memory
from ._inplace.program import program
from ._inplace.tape import Tape
from ._spec.in_place.derivation import derive
from ._spec.in_place.language import InPlaceSpec, output, scratch, spec, updated
from ._spec.in_place.routine import routine

__all__ = [
    "Buffer",
    "Handle",
    "InPlaceSpec",
    "Memory",
    "Tape",
    "derive",
    "output",
    "program",
    "routine",
    "scratch",
    "spec",
    "updated",
]
