"""A spec as its would-be user needs to see it: its signature, what each argument can be, and how to import it."""

from __future__ import annotations

import inspect
import re
import sys
from pathlib import Path

from .._graph import show
from .domains.arrays import Entries, Floating
from .domains.base import Domain
from .domains.composite import Choice, Constant, Fixed
from .domains.discrete import Indices, Integers, Mask
from .language import DEFINED, Spec
from .loading import SPEC_MODULES
from .signatures import written


def signature(spec: Spec, name: str | None = None) -> str:
    return written(spec.name if name is None else name, list(spec._definition.signature.parameters.values()))


def summary(spec: Spec) -> str:
    """The first paragraph of its docstring."""
    return " ".join(inspect.cleandoc(spec.__doc__ or "").partition("\n\n")[0].split())


def mentions(spec: Spec, word: str) -> bool:
    """Whether the word is in its name, its file's name or its docstring, however it is cased and joined."""

    def letters(text: str) -> str:
        return re.sub(r"[\W_]", "", text).casefold()

    # In a docstring it must start a word, or "rope" would find "property".
    words = re.findall(r"[^\W_]+", summary(spec))
    in_prose = any(letters("".join(words[start:])).startswith(letters(word)) for start in range(len(words)))
    return in_prose or any(letters(word) in letters(name) for name in (spec.name, Path(spec.file).stem))


def variable(spec: Spec) -> str:
    """What its file calls it, which differs from its name where that would hide a built-in."""
    loaded = [vars(module) for name, module in sys.modules.items() if name.startswith(SPEC_MODULES)]
    names = next((names for names in loaded if spec in names.get(DEFINED, ())), {})
    return next((name for name, value in names.items() if value is spec), spec.name)


def arguments(spec: Spec) -> list[tuple[str, str]]:
    return [(name, _described(domain)) for name, domain in spec._definition.domains.items()]


def _described(domain: Domain) -> str:
    parts = [_described(part) for _, part in domain.parts()]
    if isinstance(domain, Constant):
        return show(domain.value)
    if isinstance(domain, Choice):
        return " | ".join(parts)
    if isinstance(domain, Fixed):
        return f"{parts[0]}, not differentiated"
    if isinstance(domain, Indices):
        return f"indices[{domain.shape.text}] into {domain.into.text}"
    if isinstance(domain, Floating | Integers | Mask):
        kind = re.sub(r"(?<=.)(?=[A-Z])", " ", type(domain).__name__).lower()
        return f"{'array' if isinstance(domain, Entries) else kind}[{domain.shape.text}]"
    return ", ".join(parts) or "varies with the example"
