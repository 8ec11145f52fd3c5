"""Rules that write to memory: their specs, and programs that compose them with pure rules."""

from ._inplace.cell import Buffer
from ._inplace.derivation import derive
from ._inplace.handle import Handle, Memory
from ._inplace.language import InPlaceSpec, output, scratch, spec, updated
from ._inplace.program import program
from ._inplace.tape import Tape

__all__ = [
    "Buffer",
    "Handle",
    "InPlaceSpec",
    "Memory",
    "Tape",
    "derive",
    "output",
    "program",
    "scratch",
    "spec",
    "updated",
]
