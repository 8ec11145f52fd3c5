"""Domains made of other things: options, containers, strategies and functions of other arguments."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from typing import Any

from ..._graph import flatten
from ..._support.calling import Asking
from ..._support.places import mistake
from .base import Context, Domain


class Constant(Domain):
    def __init__(self, value: Any) -> None:
        self.value = value
        self.differentiable = bool(flatten(value).leaves)

    def draw(self, ctx: Context, key: str) -> Any:
        return self.value


class FromStrategy(Domain):
    """Hypothesis draws the value beforehand, with the rest of the recipe."""

    differentiable = True

    def __init__(self, strategy: Any) -> None:
        self.strategy = strategy

    def draw(self, ctx: Context, key: str) -> Any:
        return ctx.recipe.drawn[key]


class Assembled(Domain):
    """A container, or whatever else a function makes of drawn parts."""

    def __init__(self, assemble: Callable[[list[Any]], Any], parts: Sequence[tuple[str, Domain]]) -> None:
        self._assemble, self._parts = assemble, parts
        self.differentiable = any(part.differentiable for _, part in parts)

    def parts(self) -> Sequence[tuple[str, Domain]]:
        return self._parts

    def draw(self, ctx: Context, key: str) -> Any:
        return self._assemble([part.draw(ctx, key + suffix) for suffix, part in self._parts])


class Built(Assembled):
    def __init__(self, fn: Callable[..., Any], parts: Mapping[str, Any]) -> None:
        domains = [(f"<{name}>", as_domain(part)) for name, part in parts.items()]
        super().__init__(lambda values: fn(**dict(zip(parts, values, strict=True))), domains)
        self.differentiable = True


class Choice(Domain):
    def __init__(self, values: Iterable[Any]) -> None:
        self._parts = [(f"<{index}>", as_domain(value)) for index, value in enumerate(values)]
        if not self._parts:
            raise mistake("choice() has nothing to choose from", "List the values, as in choice(False, True).")
        self.differentiable = any(part.differentiable for _, part in self._parts)

    def parts(self) -> Sequence[tuple[str, Domain]]:
        return self._parts

    def draw(self, ctx: Context, key: str) -> Any:
        suffix, part = self._parts[ctx.pick(key, len(self._parts))]
        return part.draw(ctx, key + suffix)


class Derived(Domain):
    """A value computed from other arguments and dimensions; with `several`, one of the values computed."""

    def __init__(self, fn: Callable[..., Any], *, several: bool) -> None:
        self._asking = Asking(fn, None, "the function of options()" if several else "the function of derived()")
        self._several, self.differentiable = several, not several

    def askers(self) -> Sequence[Asking]:
        return (self._asking,)

    def draw(self, ctx: Context, key: str) -> Any:
        value = ctx.ask(self._asking, key)
        if not self._several:
            return value
        values = list(value)
        return values[ctx.pick(key, len(values))]


class Axis(Domain):
    def __init__(self, of: str, none: bool, tuples: bool) -> None:
        self._of, self._none, self._tuples = of, none, tuples

    def mentions(self) -> Sequence[str]:
        return (self._of,)

    def draw(self, ctx: Context, key: str) -> Any:
        rank = ctx.argument(self._of).ndim
        values: list[Any] = [-1, *range(rank - 1)] if rank else []
        if self._none:
            values.append(None)
        if self._tuples and rank > 1:
            values.append((0, -1))
        return values[ctx.pick(key, len(values))]


class Same(Domain):
    differentiable = True

    def __init__(self, name: str) -> None:
        self._name = name

    def mentions(self) -> Sequence[str]:
        return (self._name,)

    def draw(self, ctx: Context, key: str) -> Any:
        return ctx.argument(self._name)


class Fixed(Domain):
    def __init__(self, domain: Any) -> None:
        self._domain = as_domain(domain)

    def parts(self) -> Sequence[tuple[str, Domain]]:
        return (("", self._domain),)

    def draw(self, ctx: Context, key: str) -> Any:
        ctx.fixed.append(value := self._domain.draw(ctx, key))
        return value


def _with_fields(template: Any, names: list[str], values: list[Any]) -> Any:
    filled = copy(template)
    for name, value in zip(names, values, strict=True):
        object.__setattr__(filled, name, value)  # The object may be frozen.
    return filled


def _opened(value: Any) -> tuple[list[tuple[str, Any]], Callable[[list[Any]], Any]] | None:
    """The members of a container that may hold domains, and how to make one like it."""
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return [(f".{name}", getattr(value, name)) for name in value._fields], lambda values: type(value)(*values)
    if type(value) in (tuple, list):
        return [(f"[{index}]", item) for index, item in enumerate(value)], type(value)
    if type(value) is dict:
        members = [(f"[{key!r}]", item) for key, item in value.items()]
        return members, lambda values: dict(zip(value, values, strict=True))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value) if hasattr(value, field.name)]
        return [(f".{name}", getattr(value, name)) for name in names], lambda values: _with_fields(value, names, values)
    return None


def _is_strategy(value: Any) -> bool:
    strategies = sys.modules.get("hypothesis.strategies")  # A spec without a strategy need not import Hypothesis.
    return strategies is not None and isinstance(value, strategies.SearchStrategy)


def _holds_domain(value: Any) -> bool:
    seen, waiting = set(), [value]
    while waiting:
        item = waiting.pop()
        if isinstance(item, Domain) or _is_strategy(item):
            return True
        if id(item) not in seen and (opened := _opened(item)):
            seen.add(id(item))
            waiting += [member for _, member in opened[0]]
    return False


def as_domain(value: Any, enclosing: tuple[int, ...] = ()) -> Domain:
    """The domain that a spec means by a domain, a strategy, a container of those, or a constant."""
    if isinstance(value, Domain):
        return value
    if _is_strategy(value):
        return FromStrategy(value)
    if getattr(value, "__module__", None) == "ruletest.domains" and callable(value):
        raise mistake(f"{value.__name__} makes a domain, but is not one", f"Call it: {value.__name__}(...).")
    opened = _opened(value)
    if opened is None or not _holds_domain(value):
        return Constant(value)
    if id(value) in enclosing:
        raise mistake("a container of domains contains itself", "Tie the cycle in a function, with domains.build().")
    members, assemble = opened
    return Assembled(assemble, [(suffix, as_domain(member, (*enclosing, id(value)))) for suffix, member in members])
