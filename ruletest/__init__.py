"""Tells you whether a derivative rule is right, and if not, what is wrong with it.

Names load on first use: pytest imports this package in every project that has it installed.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._audit.calls import Audit, audit
    from ._backend.protocol import Backend, FlatRule
    from ._examine import check, examine
    from ._results.report import CheckFailed, Report
    from ._results.result import Level, Result, Status, Verdict
    from ._rules.engine import Engine, engine
    from ._spec.language import Spec, spec
    from ._support.errors import SpecError, Unsupported, UsageError
    from .domains import array

__version__ = "0.1.0"

__all__ = [
    "Audit",
    "Backend",
    "CheckFailed",
    "Engine",
    "FlatRule",
    "Level",
    "Report",
    "Result",
    "Spec",
    "SpecError",
    "Status",
    "Unsupported",
    "UsageError",
    "Verdict",
    "array",
    "audit",
    "check",
    "engine",
    "examine",
    "spec",
]

_HOMES = {
    "._audit.calls": ("Audit", "audit"),
    "._backend.protocol": ("Backend", "FlatRule"),
    "._rules.engine": ("Engine", "engine"),
    "._support.errors": ("SpecError", "Unsupported", "UsageError"),
    "._examine": ("check", "examine"),
    "._results.report": ("CheckFailed", "Report"),
    "._results.result": ("Level", "Result", "Status", "Verdict"),
    "._spec.language": ("Spec", "spec"),
    ".domains": ("array",),
}
_PUBLIC_MODULES = ("compat", "domains", "extend", "formulas", "inplace", "tangents")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _PUBLIC_MODULES:
            return import_module(f".{name}", __name__)
        for home, names in _HOMES.items():
            if name in names:
                globals()[name] = value = getattr(import_module(home, __name__), name)
                return value
        raise AttributeError(f"module 'ruletest' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*__all__, *_PUBLIC_MODULES, "__version__"})
