"""The state that a rule can reach apart from its arguments: globals, closures, attributes and the arrays in them.

A snapshot at a call lets the call be repeated as it was. One before the checks lets the program go on as it was.
"""

from __future__ import annotations

import os
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import partial
from itertools import islice
from types import CellType, FunctionType
from typing import Any, NamedTuple

from .reach import LIBRARIES, attributes, is_array, is_entered, named_globals, surroundings

NEAR = 2000  # What a rule reads is taken to be among so many of the objects nearest to it.
MOST_SETTINGS = 16  # These are read at every call.
# These pairs of methods get and set the state of a random generator of Python, NumPy or torch.
GENERATOR_METHODS = {
    "Random": ("getstate", "setstate"),
    "RandomState": ("get_state", "set_state"),
    "Generator": ("get_state", "set_state"),
}
_ABSENT = object()

Undo = Callable[[], object]
StandIns = Mapping[int, object]  # Each takes the place of the object with that id, wherever that is held.
Save = Callable[[Any, float], tuple[Undo, int] | None]  # This is as `Backend.saved`.


class Variable(NamedTuple):
    get: Callable[[], object]
    set: Callable[[Any], None]


class Snapshot:
    """It keeps the objects themselves, and what they held. Arrays are copied, nearest first, while there is room."""

    def __init__(self, roots: Iterable[object], save: Save | None, room: float, most: int | None = None) -> None:
        self.objects = list(islice(surroundings(roots), most))
        self.size = 0  # This counts the bytes of the copies.
        self._undo: list[Undo] = [partial(_put_back_environment, dict(os.environ))]
        self._holders: list[Callable[[StandIns], None]] = []
        for value in self.objects:
            saver = _saved_on_host if type(value).__module__ == "numpy" else save
            if saver and is_array(value) and (saved := saver(value, room - self.size)):
                self._undo.append(saved[0])
                self.size += saved[1]
            self._undo += _generator_state(value)
            self._holders += (partial(_put_back, variable, variable.get()) for variable in _variables(value))
            self._holders += _contents(value)

    def restore(self, stand_ins: StandIns | None = None) -> None:
        for undo in self._undo:
            undo()
        for put_back in self._holders:
            put_back(stand_ins or {})


def settings_of(roots: Iterable[object]) -> list[Callable[[], object]]:
    """Readers of the flags and numbers that a rule's code can read. Calls under other settings are other calls."""
    variables = (variable for value in islice(surroundings(roots), NEAR) for variable in _variables(value))
    simple = (variable.get for variable in variables if isinstance(variable.get(), int | float | str | Enum | None))
    return list(islice(simple, MOST_SETTINGS))


def _variables(value: Any) -> Iterator[Variable]:
    """Those of a closure, the globals that a function names, and the attributes of a class."""
    if type(value) is CellType:
        yield Variable(partial(_in_cell, value), partial(setattr, value, "cell_contents"))
    elif type(value) is FunctionType:
        for space, name in named_globals(value):
            yield Variable(partial(space.get, name, _ABSENT), partial(space.__setitem__, name))
    elif issubclass(type(value), type) and value.__module__.partition(".")[0] not in LIBRARIES:
        for name in [name for name in vars(value) if not name.startswith(("__", "_abc_"))]:
            yield Variable(partial(vars(value).get, name, _ABSENT), partial(type.__setattr__, value, name))


def _saved_on_host(array: Any, room: float) -> tuple[Undo, int] | None:
    if array.nbytes > room or not array.flags.writeable:
        return None
    return partial(array.__setitem__, ..., array.copy()), array.nbytes


def _in_cell(cell: CellType) -> object:
    with suppress(ValueError):  # The variable has no value yet.
        return cell.cell_contents
    return _ABSENT


def _swapped(value: Any, stand_ins: StandIns) -> object:
    if stand_ins and isinstance(value, tuple):
        items = [_swapped(item, stand_ins) for item in value]
        return value if _are_same(value, items) else getattr(value, "_make", tuple)(items)
    return stand_ins.get(id(value), value)


def _put_back(variable: Variable, saved: object, stand_ins: StandIns) -> None:
    if saved is not _ABSENT and variable.get() is not (value := _swapped(saved, stand_ins)):
        variable.set(value)


def _contents(value: Any) -> Iterator[Callable[[StandIns], None]]:
    """Saves the items of a container, or the attributes of an object."""
    kind = type(value)
    if kind in (dict, OrderedDict, defaultdict, Counter):
        yield partial(_put_back_items, value, dict(value))
    elif kind in (list, deque, set):
        yield partial(_put_back_members, value, list(value))
    elif is_entered(kind) and (table := attributes(value)) is not None:
        yield partial(_put_back_items, table, dict(table))


def _generator_state(value: Any) -> Iterator[Undo]:
    kind = type(value)
    if kind.__name__ in GENERATOR_METHODS and kind.__module__.startswith(("random", "numpy.random", "torch")):
        if hasattr(value, "bit_generator"):
            yield partial(setattr, value.bit_generator, "state", value.bit_generator.state)
        else:
            get, put = (getattr(value, name) for name in GENERATOR_METHODS[kind.__name__])
            yield partial(put, get())


def _are_same(now: Iterable[object], saved: Iterable[object]) -> bool:
    return list(map(id, list(now))) == list(map(id, saved))


def _put_back_items(table: dict[Any, Any], saved: dict[Any, Any], stand_ins: StandIns) -> None:
    saved = {key: _swapped(value, stand_ins) for key, value in saved.items()} if stand_ins else saved
    if not (_are_same(table, saved) and _are_same(table.values(), saved.values())):
        table.clear()
        table.update(saved)


def _put_back_members(members: Any, saved: list[object], stand_ins: StandIns) -> None:
    saved = [_swapped(value, stand_ins) for value in saved] if stand_ins else saved
    if not _are_same(members, saved):
        members.clear()
        (members.update if isinstance(members, set) else members.extend)(saved)


def _put_back_environment(saved: dict[str, str]) -> None:
    for name in os.environ.keys() - saved.keys():
        del os.environ[name]
    os.environ.update({name: value for name, value in saved.items() if os.environ.get(name) != value})
