"""Reads the options of `examine`, and says what is wrong with them."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from numbers import Integral, Real
from typing import Any

from .._backend import registry
from .._backend.suspects import Declaration
from .._checks import checks_at
from .._results.result import HIGHEST_ORDER, Level
from .._support.errors import UsageError, suggest


def arguments(fn: object, args: object, kwargs: object) -> tuple[Any, ...]:
    if not callable(fn):
        raise UsageError(f"The first argument must be the function to check, not a {type(fn).__name__}.")
    if inspect.isclass(fn) and hasattr(fn, "apply") and hasattr(fn, "backward"):
        raise UsageError(f"Pass {fn.__name__}.apply, not the class.")
    if kwargs is not None and not (isinstance(kwargs, Mapping) and all(isinstance(key, str) for key in kwargs)):
        raise UsageError(f"kwargs must be a dict of keyword arguments, not a {type(kwargs).__name__}.")
    if type(args) in (tuple, list):
        return tuple(args)  # type: ignore[arg-type]
    if hasattr(args, "shape"):  # This is one array, as gradcheck allows.
        return (args,)
    raise UsageError(f"args must be a tuple of arguments, not a {type(args).__name__}. For one argument, write (x,).")


def level(given: object) -> Level:
    if not isinstance(given, str) or given not in list(Level):
        raise UsageError(f"There is no level {given!r}. {suggest(str(given), [str(level) for level in Level])}")
    return Level(given)


def seed(given: object) -> int:
    if not isinstance(given, Integral):
        raise UsageError(f"seed must be an integer, not {given!r}.")
    return int(given)


def order(given: object) -> int | None:
    if given is not None and not (isinstance(given, Integral) and 1 <= int(given) <= HIGHEST_ORDER):
        raise UsageError(f"order must be an integer from 1 to {HIGHEST_ORDER}, not {given!r}.")
    return None if given is None else int(given)


def accuracy(given: object) -> float:
    if given is not None and not (isinstance(given, Real) and 0 < float(given) < 1):
        raise UsageError(f"accuracy must be a relative error between 0 and 1, such as 1e-4, not {given!r}.")
    return 0.0 if given is None else float(given)


def budget(given: object) -> float | None:
    if given is not None and (isinstance(given, bool) or not (isinstance(given, Real) and float(given) > 0)):
        raise UsageError(f"budget must be a positive number of seconds, not {given!r}.")
    return None if given is None else float(given)


def stop_gradients(given: object) -> Declaration:
    if given is None or isinstance(given, bool):
        return Declaration(everywhere=bool(given))
    names = [given] if callable(given) else _listed(given)
    for name in names:
        if not isinstance(name, str) or not re.search(r"\w", name):
            shown = repr(name) if isinstance(name, str) else f"a {type(name).__name__}"
            raise UsageError(
                f"stop_gradients= takes True, or the names of submodules or functions such as ['teacher'], not {shown}."
            )
    return Declaration(tuple(map(str, names)))


def selector(given: object) -> Callable[[Any], Any]:
    """The function that picks `outputs=` out of a result: one value, or a tuple of them if a list was given."""
    places = _listed(given)
    if given is not None and not (places and all(isinstance(place, str | Integral) for place in places)):
        raise UsageError(f"outputs= takes positions or paths in the result, such as 0 or 'x', not {given!r}.")
    if given is None or isinstance(given, str | Integral):
        return lambda result: result if given is None else _at(result, str(given))
    return lambda result: tuple(_at(result, str(place)) for place in places)


def _at(value: Any, path: str) -> Any:
    steps = re.findall(r"[^.\[\]'\"]+", path)
    for position, step in enumerate(steps):
        key = int(step) if re.fullmatch(r"-?\d+", step) else step
        if (isinstance(value, Mapping) and key in value) or (
            isinstance(key, int) and isinstance(value, tuple | list) and -len(value) <= key < len(value)
        ):
            value = value[key]
        elif hasattr(value, step):
            value = getattr(value, step)
        elif position or step != "out":  # Reports call the whole result "out".
            names = map(str, value) if isinstance(value, Mapping) else (n for n in dir(value) if not n.startswith("_"))
            hint = (
                f"It has {len(value)} items."
                if isinstance(key, int) and isinstance(value, tuple | list)
                else suggest(step, names)
            )
            raise UsageError(f"outputs= names {path!r}, but the {type(value).__name__} there has no {step!r}. {hint}")
    return value


def function(given: object, option: str) -> Callable[..., Any] | None:
    if given is not None and not callable(given):
        raise UsageError(f"{option}= must be a function, not a {type(given).__name__}.")
    return given


def _listed(given: object) -> list[object]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def check_names(given: object, option: str) -> frozenset[str]:
    known = registry.check_names()
    names = [name if name in known else name.replace("_", "-") for name in map(str, _listed(given or ()))]
    for name in names:
        if name not in registry.check_names():
            raise UsageError(
                f"{option}= names the check {name!r}, which does not exist. {suggest(name, registry.check_names())}"
            )
    return frozenset(names)


def selection(
    at: Level, only: object, skip: object, required: frozenset[str], highest: int | None, also: Iterable[str] = ()
) -> list[str]:
    """A check that is asked for by name runs at any level. Those in `also` count as the level's own."""
    left_out = check_names(skip, "skip")
    usual = {*checks_at(at), *also, *(["higher-order"] if highest and highest > 1 else [])}
    chosen = (usual if only is None else check_names(only, "only")) | required
    if clash := sorted(required & left_out):
        raise UsageError(f"{clash[0]!r} is both required and skipped.")
    if highest == 1 and "higher-order" in required:
        raise UsageError("'higher-order' is required, but order=1 rules it out.")
    if not chosen - left_out:
        raise UsageError("only= and skip= leave no check to run.")
    return [name for name in registry.check_names() if name in chosen - left_out]


def paths(given: object, names: tuple[str, ...], option: str) -> tuple[str, ...]:
    if given is None:
        return ()
    chosen = []
    for place in _listed(given):
        if isinstance(place, str):
            chosen.append(place)
        elif isinstance(place, Integral) and -len(names) <= int(place) < len(names):
            chosen.append(names[int(place)])
        else:
            raise UsageError(
                f"{option}= takes names, paths or positions among the {len(names)} arguments, not {place!r}."
            )
    return tuple(chosen)


def function_name(fn: object) -> str:
    while isinstance(fn, partial):
        fn = fn.func
    if inspect.isclass(owner := getattr(fn, "__self__", None)):
        return owner.__name__  # This is for Function.apply.
    return str(getattr(fn, "__name__", None) or getattr(fn, "_name", None) or type(fn).__name__)


def argument_names(fn: Any, count: int, kwargs: Mapping[str, Any]) -> tuple[str, ...]:
    """As the function calls them; a torch `Function` or module tells in its `forward`."""
    owner = getattr(fn, "__self__", None) if getattr(fn, "__name__", "") == "apply" else fn
    try:
        parameters = list(inspect.signature(getattr(owner, "forward", None) or fn).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    named = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    named = named[1:] if named[:1] == ["ctx"] else named
    names = [name if name not in kwargs and name not in ("self", "_") else "" for name in named[:count]]
    names += [""] * (count - len(names))
    return tuple(name or ("x" if count == 1 and "x" not in kwargs else f"args[{i}]") for i, name in enumerate(names))
