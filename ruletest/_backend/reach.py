"""Finds the modules and tensors that a function can reach, without calling it.

A hook or a mode that watched the call would show to `torch.compile`, and would miss a direct call of `forward`.
"""

from __future__ import annotations

import gc
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from .._support.places import INSTALLED

# The classes and globals of these packages hold none of the caller's state, and lead to the rest of the process.
LIBRARIES = sys.stdlib_module_names | {"_pytest", "hypothesis", "jax", "numpy", "ruletest", "scipy", "torch"}
# Instances of their classes are entered only if they are containers, wrappers or part of the call that is checked.
ENTERED = frozenset({"builtins", "collections", "functools", "ruletest", "torch", "types"})
ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, CodeType, ModuleType})
# The search is breadth first, so a large data set that the function can reach delays it but hides nothing nearer.
MOST_OBJECTS = 200_000


def reachable(function: object) -> Iterator[object]:
    """The objects in the function's closure and defaults and among the globals that it names, and all inside them."""
    return _search([function], _children)


def held(function: object) -> Iterator[object]:
    """As `reachable`, without the methods of installed packages, which lead through all of such a package."""
    return _search([function], lambda value: () if _is_installed_class(value) else _children(value))


def _is_installed_class(value: object) -> bool:
    return issubclass(type(value), type) and _is_installed(_package(value))


@cache
def _is_installed(package: str) -> bool:
    return not set(Path(getattr(sys.modules.get(package), "__file__", None) or "").parts).isdisjoint(INSTALLED)


def surroundings(roots: Iterable[object]) -> Iterator[object]:
    """As `reachable`, for the program's own state. That includes an array's attributes and hooks, and no machinery."""
    return _search(roots, _own_children)


def _search(roots: Iterable[object], children: Callable[[object], Iterable[object]]) -> Iterator[object]:
    seen = {id(root): root for root in roots}
    pending = deque(seen.values())
    while pending:
        yield (value := pending.popleft())
        if len(seen) < MOST_OBJECTS:
            for child in children(value):
                if type(child) not in ATOMS and id(child) not in seen:
                    seen[id(child)] = child
                    pending.append(child)


def is_array(value: object) -> bool:
    """Whether the value is an array of any engine. Asking a backend would import it."""
    return hasattr(type(value), "__dlpack__")


def _children(value: object) -> Iterable[object]:
    # `isinstance` would ask a proxy for its `__class__`, which can run any code.
    kind = type(value)
    if type(value) is FunctionType:
        inner = [*(value.__closure__ or ()), value.__defaults__, value.__kwdefaults__]
        return [*inner, *(space[name] for space, name in named_globals(value))]
    if issubclass(kind, type):
        return () if _package(value) in LIBRARIES else [*vars(value).values(), *type.mro(value)]  # type: ignore[arg-type]
    if is_array(value) or issubclass(kind, ModuleType) or kind.__name__ in ("frame", "traceback"):
        return ()
    if _package(kind) in LIBRARIES and _package(kind) not in ENTERED:
        return ()
    return gc.get_referents(value)


def _own_children(value: object) -> Iterable[object]:
    kind = type(value)
    if is_array(value):
        return [each for each in gc.get_referents(value) if isinstance(each, dict)]
    if kind is FunctionType or issubclass(kind, type) or is_entered(kind):
        return _children(value)
    # A library's transformation of a function holds that function.
    return list(filter(callable, (attributes(value) or {}).values())) if callable(value) else ()


def is_entered(kind: type) -> bool:
    """Whether the class is a container, the program's own or one of torch's public ones, such as an optimiser."""
    if _package(kind) == "torch":
        return any(base.__module__.startswith(("torch.nn", "torch.optim", "torch.amp")) for base in kind.__mro__)
    return _package(kind) not in LIBRARIES or _package(kind) in ENTERED - {"ruletest"}


def attributes(value: object) -> dict[str, Any] | None:
    """An instance's table of attributes, without running any code of its class."""
    if type(value).__dictoffset__ and not issubclass(type(value), type | FunctionType | ModuleType):
        with suppress(AttributeError):
            table = object.__getattribute__(value, "__dict__")
            return table if type(table) is dict else None
    return None


def named_globals(function: FunctionType) -> Iterator[tuple[dict[str, Any], str]]:
    """Each name of the program's function with the globals that hold it: its own, or a module's that it names."""
    if _package(function) in LIBRARIES:
        return
    names, codes = set[str](), [function.__code__]
    while codes:
        code = codes.pop()
        names.update(code.co_names)
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    spaces = [function.__globals__]
    for space in spaces:
        for name, value in [(name, space[name]) for name in sorted(names) if name in space]:
            if type(value) is not ModuleType:
                yield space, name
            elif value.__name__.partition(".")[0] not in LIBRARIES and all(vars(value) is not s for s in spaces):
                spaces.append(vars(value))


def _package(definition: object) -> str:
    """The package of a class, or of a function's globals: `functools.wraps` changes a function's `__module__`."""
    name = definition.__globals__.get("__name__") if type(definition) is FunctionType else definition.__module__
    return str(name).partition(".")[0]
