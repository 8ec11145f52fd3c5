"""Matches a spec's arguments to the parameters of a function that was written without it in mind."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from inspect import Parameter, Signature
from typing import Any

ByName = Callable[[Mapping[str, Any]], Any]

POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


class Mismatch(Exception):
    """The function cannot be called with the spec's arguments, for this reason."""


def written(name: str, parameters: Sequence[Parameter]) -> str:
    """A signature as a `def` has it, without annotations."""
    return name + str(Signature([parameter.replace(annotation=Parameter.empty) for parameter in parameters]))


def _is_apply(fn: Any) -> bool:
    return getattr(fn, "__name__", "") == "apply" and hasattr(getattr(fn, "__self__", None), "forward")


def shown(fn: Any) -> str:
    name = f"{fn.__self__.__name__}.apply" if _is_apply(fn) else getattr(fn, "__name__", type(fn).__name__)
    return written(name, parameters_of(fn))


def parameters_of(fn: Any) -> list[Parameter]:
    """A torch `Function` or module tells in its `forward`. A built-in does not tell, and is taken to accept all."""
    owner = fn.__self__ if _is_apply(fn) else fn
    try:
        parameters = list(inspect.signature(getattr(owner, "forward", fn)).parameters.values())
    except ValueError:
        return [Parameter("args", Parameter.VAR_POSITIONAL), Parameter("kwargs", Parameter.VAR_KEYWORD)]
    if not _is_apply(fn):
        return parameters
    # A Function without `setup_context` of its own takes the context first, under any name.
    defined = (base for base in owner.__mro__ if "setup_context" in vars(base))
    has_context = all(base.__module__.startswith("torch.autograd") for base in defined)
    parameters = parameters[1:] if has_context and parameters and parameters[0].kind in POSITIONAL else parameters
    return [p for p in parameters if p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD)]


def fitted(fn: Callable[..., Any], ours: Sequence[Parameter], optional: Collection[str]) -> ByName:
    """`fn` as a function of the spec's arguments, each passed to the parameter of its name or else at its position.

    The `optional` ones are left out if it has no place for them. Raises `Mismatch`.
    """
    if inspect.isclass(fn) and hasattr(fn, "apply"):
        raise Mismatch(f"it is a class, so pass {fn.__name__}.apply")
    theirs = parameters_of(fn)
    slots = [p for p in theirs if p.kind in POSITIONAL]
    kinds, names = {p.kind for p in theirs}, {p.name for p in ours}
    source = {p.name: p.name for p in theirs if p.name in names and p.kind in (*POSITIONAL, p.KEYWORD_ONLY)}
    keywords = [p.name for p in theirs if p.name in source and p.kind is p.KEYWORD_ONLY]
    extra: list[str] = []
    position = 0
    for argument in ours:
        name, slot = argument.name, slots[position] if position < len(slots) else None
        if source.get(name) == name:
            position += name not in keywords
        elif slot and slot.name not in source and not (name in optional and slot.default is not slot.empty):
            source[slot.name], position = name, position + 1
        elif argument.kind is argument.KEYWORD_ONLY and Parameter.VAR_KEYWORD in kinds:
            keywords.append(name)
        elif not slot and Parameter.VAR_POSITIONAL in kinds:
            extra.append(name)
        elif name not in optional:
            raise Mismatch(f"it has no parameter for {name}")
    for p in theirs:
        if p.name not in source and p.default is p.empty and p.kind in (*POSITIONAL, p.KEYWORD_ONLY):
            raise Mismatch(f"the spec has no argument for its {p.name}")
    # A Function's backward returns a gradient for each argument that was passed, so trailing defaults stay unsaid.
    passed = slots[: max((i + 1 for i, p in enumerate(slots) if extra or p.name in source), default=0)]

    def call(arguments: Mapping[str, Any]) -> Any:
        positional = [arguments[source[p.name]] if p.name in source else p.default for p in passed]
        return fn(*positional, *(arguments[name] for name in extra), **{name: arguments[name] for name in keywords})

    return call
