"""The kinds of container: how each is opened, labelled and put together again."""

from __future__ import annotations

import copy
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from types import MappingProxyType, MemberDescriptorType, MethodType, SimpleNamespace
from typing import Any

# A module keeps its members in these dicts and shows them as attributes, so paths do too.
MEMBER_TABLES = ("_parameters", "_buffers", "_modules")
# `Module.compile` stores a closure over the module here, through which a copy would call the original.
COMPILED_CALL = "_compiled_call_impl"


class Node:
    """One container of a graph.

    `links` maps the position of each child that is not static to a reference: `n` for node n, `~i` for leaf i.
    A mutable node is made empty and filled later, which is what lets a cycle close. Any other is made whole.
    """

    __slots__ = ("children", "links", "source")
    mutable = False

    def __init__(self, source: Any, children: list[Any]) -> None:
        self.source = source
        self.children = children
        self.links: dict[int, int] = {}

    def key(self, position: int) -> Any:
        """The child's index, key or field name."""
        return position

    def label(self, position: int) -> str:
        """What the child adds to a path."""
        return f"[{self.key(position)!r}]"

    def empty(self) -> Any:
        return None

    def finish(self, empty: Any, children: list[Any]) -> Any:
        """A container like the source with these children. It may keep the list."""
        raise NotImplementedError

    def refill(self, children: list[Any]) -> Any:
        """The source with these children, if it is mutable; otherwise a new container."""
        return self.finish(self.source if self.mutable else None, children)


class Tuple(Node):
    __slots__ = ()

    def finish(self, empty: None, children: list[Any]) -> Any:
        return tuple(children)


class List(Node):
    __slots__ = ()
    mutable = True

    def empty(self) -> list[Any]:
        return []

    def finish(self, empty: list[Any], children: list[Any]) -> Any:
        empty[:] = children
        return empty


class Dict(Node):
    __slots__ = ("keys", "members")
    mutable = True

    def __init__(self, source: Any) -> None:
        super().__init__(source, list(source.values()))
        self.keys = list(source)
        self.members = False  # The walker sets this for one of a module's MEMBER_TABLES.

    def key(self, position: int) -> Any:
        return self.keys[position]

    def label(self, position: int) -> str:
        return f".{self.keys[position]}" if self.members else f"[{self.keys[position]!r}]"

    def empty(self) -> Any:
        return {} if type(self.source) is not OrderedDict else OrderedDict()

    def finish(self, empty: dict[Any, Any], children: list[Any]) -> Any:
        empty.update(zip(self.keys, children, strict=True))
        return empty


class Roots(Dict):
    """The named values of `flatten_all`: their names start the paths."""

    __slots__ = ()

    def label(self, position: int) -> str:
        return str(self.keys[position])


class ReadOnlyDict(Dict):
    __slots__ = ()
    mutable = False

    def finish(self, empty: object, children: list[Any]) -> Any:
        return MappingProxyType(dict(zip(self.keys, children, strict=True)))


def _layout(kind: type) -> tuple[dict[str, MemberDescriptorType], frozenset[str]]:
    """A class's slots, and the attributes that only cache a value derived from the others."""
    slots: dict[str, MemberDescriptorType] = {}
    caches = set()
    for base in reversed(kind.__mro__):
        has_slots = "__slots__" in vars(base) or base is defaultdict
        for name, member in vars(base).items():
            if has_slots and isinstance(member, MemberDescriptorType):
                slots[name] = member
            elif isinstance(member, cached_property) or name == COMPILED_CALL:
                caches.add(name)
    return slots, frozenset(caches)


layout: Callable[[type], tuple[dict[str, MemberDescriptorType], frozenset[str]]] = cache(_layout)


class Object(Node):
    """An instance's attributes, after `items` children that a built-in base class holds.

    It is rebuilt without running any of the class's code, so frozen and validating classes take any leaves.
    """

    __slots__ = ("items", "keys")
    mutable = True

    def __init__(self, source: Any, keys: Sequence[Any] = (), items: Sequence[Any] = ()) -> None:
        slots, caches = layout(type(source))
        attributes = _attributes(source)
        if attributes is source:
            attributes = {}
        elif caches:  # A copied cache would still describe the old leaves.
            attributes = {name: child for name, child in attributes.items() if name not in caches}
        if slots:
            attributes = _slot_values(source, slots) | attributes
        super().__init__(source, [*items, *attributes.values()])
        self.keys = (*keys, *attributes)
        self.items = len(items)

    def key(self, position: int) -> Any:
        return self.keys[position]

    def label(self, position: int) -> str:
        if position < self.items:
            return f"[{self.keys[position]!r}]"
        return "" if self.holds_members(position) else f".{self.keys[position]}"

    def holds_members(self, position: int) -> bool:
        return (
            self.keys[position] in MEMBER_TABLES
            and position >= self.items
            and type(self.children[position]) in (dict, OrderedDict)
        )

    def empty(self) -> Any:
        base: Any = SimpleNamespace if isinstance(self.source, SimpleNamespace) else object
        return base.__new__(type(self.source))

    def finish(self, empty: Any, children: list[Any]) -> Any:
        slots, _ = layout(type(empty))
        attributes = _attributes(empty)
        if not slots and not self.items:
            attributes.update(zip(self.keys, children, strict=True))
            return empty
        for name, child in zip(self.keys[self.items :], children[self.items :], strict=True):
            if name in slots:
                slots[name].__set__(empty, child)
            else:
                attributes[name] = child
        return empty


def _slot_values(value: object, slots: dict[str, MemberDescriptorType]) -> dict[str, Any]:
    values = {}
    for name, slot in slots.items():
        with suppress(AttributeError):  # A slot that was never set has no value.
            values[name] = slot.__get__(value)
    return values


def _attributes(value: object) -> dict[str, Any]:
    try:
        attributes: dict[str, Any] = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return attributes


class TupleObject(Object):
    """A named tuple, a struct sequence or another subclass of tuple."""

    __slots__ = ()
    mutable = False

    def __init__(self, source: tuple[Any, ...]) -> None:
        items = list(tuple.__iter__(source))
        names = getattr(source, "_fields", None) or getattr(source, "__match_args__", ())
        super().__init__(source, names if len(names) == len(items) else range(len(items)), items)

    def label(self, position: int) -> str:
        key = self.keys[position]
        return f".{key}" if isinstance(key, str) else f"[{key}]"

    def empty(self) -> None:
        return None

    def finish(self, empty: None, children: list[Any]) -> Any:
        kind, items = type(self.source), children[: self.items]
        try:
            made = tuple.__new__(kind, items)
        except TypeError:  # A class written in C can be made only by its own constructor.
            made = kind(items)
        return super().finish(made, children)


class ListObject(Object):
    """A deque, or a subclass of it or of list."""

    __slots__ = ()

    def __init__(self, source: list[Any] | deque[Any]) -> None:
        items = list.copy(source) if isinstance(source, list) else list(deque.__iter__(source))
        super().__init__(source, range(len(items)), items)

    def empty(self) -> Any:
        if isinstance(self.source, list):
            return list.__new__(type(self.source))
        made = deque.__new__(type(self.source))
        deque.__init__(made, (), self.source.maxlen)
        return made

    def finish(self, empty: Any, children: list[Any]) -> Any:
        base: Any = list if isinstance(empty, list) else deque
        base.clear(empty)
        base.extend(empty, children[: self.items])
        return super().finish(empty, children)


class DictObject(Object):
    """A subclass of dict."""

    __slots__ = ("base",)

    def __init__(self, source: dict[Any, Any]) -> None:
        self.base: Any = OrderedDict if isinstance(source, OrderedDict) else dict
        super().__init__(source, list(self.base.keys(source)), list(self.base.values(source)))

    def empty(self) -> Any:
        made = self.base.__new__(type(self.source))
        # Some dicts are their own `__dict__`, so that their items are attributes too.
        if _attributes(self.source) is self.source:
            object.__setattr__(made, "__dict__", made)
        return made

    def finish(self, empty: Any, children: list[Any]) -> Any:
        for position in range(self.items):
            self.base.__setitem__(empty, self.keys[position], children[position])
        return super().finish(empty, children)


class Partial(Object):
    __slots__ = ()

    def __init__(self, source: partial[Any]) -> None:
        super().__init__(source, ("func", "args", "keywords"), (source.func, source.args, source.keywords))

    def label(self, position: int) -> str:
        return f".{self.keys[position]}"

    def empty(self) -> Any:
        return partial.__new__(type(self.source), self.source.func)

    def finish(self, empty: Any, children: list[Any]) -> Any:
        empty.__setstate__((*children[: self.items], None))
        return super().finish(empty, children)


class Method(Node):
    """A bound method stands for its instance: the path of a weight is `fn.weight`."""

    __slots__ = ()

    def __init__(self, source: MethodType) -> None:
        super().__init__(source, [source.__self__])

    def label(self, position: int) -> str:
        return ""

    def finish(self, empty: None, children: list[Any]) -> Any:
        return MethodType(self.source.__func__, children[0])


class Registered(Node):
    """A container that an engine knows how to take apart."""

    __slots__ = ("construct", "labels")

    def __init__(self, source: Any, pairs: list[tuple[str, Any]], construct: Callable[[list[Any]], Any]) -> None:
        super().__init__(source, [child for _, child in pairs])
        self.labels = [label for label, _ in pairs]
        self.construct = construct

    def key(self, position: int) -> Any:
        label = self.labels[position]
        return position if label == f"[{position}]" else label.removeprefix(".").strip("[']")

    def label(self, position: int) -> str:
        return self.labels[position]

    def finish(self, empty: None, children: list[Any]) -> Any:
        return self.construct(children)


class State(Node):
    """State without arrays, such as a set of names or a random generator. Each rebuilt value starts from a copy."""

    __slots__ = ()
    mutable = True

    def __init__(self, source: Any) -> None:
        super().__init__(source, [])

    def empty(self) -> Any:
        return copy.copy(self.source) if isinstance(self.source, set) else copy.deepcopy(self.source)

    def finish(self, empty: Any, children: list[Any]) -> Any:
        return empty
