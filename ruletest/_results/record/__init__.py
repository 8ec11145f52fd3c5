"""The record of a run: its JSON form, its text, and how records are merged and compared. Imports no NumPy."""

from ..wording import describe, printable
from .codec import SCHEMA, read, result_from_dict, result_to_dict, to_json
from .diffing import Change, Diff, diff
from .failures import explain
from .merging import merge
from .model import Item, Record, Renderer, fails_run

__all__ = [
    "SCHEMA",
    "Change",
    "Diff",
    "Item",
    "Record",
    "Renderer",
    "describe",
    "diff",
    "explain",
    "fails_run",
    "merge",
    "printable",
    "read",
    "result_from_dict",
    "result_to_dict",
    "to_json",
]
