"""What a backend tells of the rules that a program calls, and the bounds on what is kept. Imports no NumPy."""

from __future__ import annotations

import inspect
import linecache
import re
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any

from .._support.errors import InternalError, quote
from .._support.places import frames, package_of
from .cutting import Cut, Form, fitting
from .snapshot import NEAR, Save, Snapshot, settings_of

MEBIBYTE = 2**20
MOST_CALLS = 8  # A rule takes a second or so to check at each of these distinct calls.
MOST_MEBIBYTES = 256  # The copies of all rules together take no more memory than this.
CALL_SHARE = 8  # One call may take an eighth of that, so that it leaves room for other rules.
MOST_PLAIN_CALLS = 2  # Calls that the program does not differentiate are checked only for lack of any others.
_OPTIONS = frozenset({bool, int, float, str, type(None)})


class Role(Enum):
    RULE = "a custom rule or a built-in"
    MODEL = "the outermost module that the program differentiates"
    COMPILED = "a compiled function, whose rules show their arguments only when it is called again without the compiler"


@dataclass(frozen=True, eq=False)
class Rule:
    """What has its calls recorded."""

    name: str  # This is qualified by the module.
    backend: str
    module: str
    definition: object = None  # This is the class or the function that gives the value.
    derivative: object = None  # This is the function that gives the derivative.
    caller: str = ""  # A built-in is known by the file and line that called it.
    role: Role = Role.RULE

    def place(self) -> str:
        """The file and line of the definition, and those of the derivative."""
        definition, derivative = _place(self.definition), _place(self.derivative)
        return f"{definition}, derivative at {derivative}" if definition and derivative else definition or derivative


def _place(source: Any) -> str:
    with suppress(OSError, TypeError, AttributeError):  # What was typed at a prompt, or compiled, has no source.
        if inspect.isclass(source):
            return _class_place(source)
        code = inspect.unwrap(source).__code__
        return f"{code.co_filename}:{code.co_firstlineno}"
    return ""


def _class_place(cls: type) -> str:
    """The heading above the class's methods. `inspect` would parse the whole file again for each class."""
    members = [getattr(member, "__func__", member) for member in vars(cls).values()]
    codes = [inspect.unwrap(member).__code__ for member in members if inspect.isfunction(member)]
    codes = [code for code in codes if code.co_qualname.startswith(f"{cls.__qualname__}.")]
    file, heading = codes[0].co_filename if codes else inspect.getfile(cls), re.compile(rf"\s*class {cls.__name__}\b")
    lines = linecache.getlines(file)[: codes[0].co_firstlineno if codes else None]
    return next((f"{file}:{number}" for number in range(len(lines), 0, -1) if heading.match(lines[number - 1])), "")


@dataclass(frozen=True, eq=False)
class Call:
    """A call that can be made again."""

    fn: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    moving: Sequence[Any]  # The program differentiated these arrays among the arguments.
    fixed: Sequence[Any] = ()  # The rule declares that these are not differentiable.
    note: str = ""  # This tells of results that the rule declares to have no derivative, which `fn` leaves out.


@dataclass(frozen=True, eq=False)
class Copy:
    """A call whose arrays wait on the host."""

    source: object  # This is the function, or the class that it is a method of.
    size: int  # This counts the bytes of the arguments.
    open: Callable[[], AbstractContextManager[Call]]  # Inside, the engine has the settings that the call had.
    state: Snapshot | None = None  # This is what the call could reach apart from its arguments, as that was.
    note: str = ""  # This says how the call differs from the program's.
    test: str = ""  # This test was running when the call was made.

    @property
    def bytes(self) -> int:
        return self.size + (self.state.size if self.state else 0)

    def is_of(self, fn: object) -> bool:
        return self.source is fn or self.source is getattr(fn, "__self__", None)


class Unrecordable(Exception):
    """The call cannot be made again, and the message says why."""


@dataclass(eq=False)
class Kind:
    """The calls of a rule that have the same shapes, dtypes and options."""

    differentiated: bool
    entries: int  # The program's arrays had so many, before any cut.
    first: Copy
    count: int = 1
    # Training starts from special values, such as zeros. So the 2nd, 4th, 8th ... call each take this place in turn.
    later: Copy | None = None


@dataclass(eq=False)
class Log:
    """The calls of one rule."""

    rule: Rule
    recorder: Recorder
    kinds: dict[Hashable, Kind] = field(default_factory=dict)
    left_out: dict[str, None] = field(default_factory=dict)  # These say why some calls were not recorded.
    called: bool = False
    differentiated: bool = False  # The program differentiated a call, whether or not that could be recorded.

    def __post_init__(self) -> None:
        plain = self.recorder.most_plain_calls if self.rule.role is Role.RULE else 0
        self._places = {True: self.recorder.most_calls, False: plain}
        self._most_entries = 0  # No differentiated call that was kept had more.
        self._largest: Hashable = None  # This kind has a place beyond the bound, for being the largest.
        self._settings: list[Callable[[], object]] | None = None

    def option(self, value: Any) -> Any:
        """What tells an argument that is no array from another.

        A float may be an exponent, or a time that differs at every call. So its value counts for half of the places.
        """
        if (kind := type(value)) is float and self._is_half_full():
            return kind
        if kind in _OPTIONS:
            return value
        return tuple(map(self.option, value[:MOST_CALLS])) if kind is tuple else kind

    def settings(self) -> Hashable:
        """The flags and numbers that the rule reads, as they are now. As a float may, any of them may be a counter."""
        if self._settings is None:
            is_read = self.rule.role is Role.RULE and not self.recorder.on_device
            self._settings = settings_of([self.rule.definition, self.rule.derivative]) if is_read else []
        return () if self._is_half_full() else tuple([self.option(read()) for read in self._settings])

    def _is_half_full(self) -> bool:
        return 2 * len(self.kinds) >= self.recorder.most_calls

    def _has_place(self, differentiated: bool, entries: int) -> bool:
        return bool(self._places[differentiated]) or (differentiated and entries > self._most_entries)

    def is_open(self, key: Hashable, differentiated: bool, entries: int) -> bool:
        """Whether a call of this kind, with so many entries in its arrays, could be kept."""
        self.called = True
        if key in self.kinds or self._has_place(differentiated, entries):
            return True
        if differentiated:
            self.leave_out(f"over the bound of {self.recorder.most_calls} distinct calls", True)
        return False

    def due(self, key: Hashable, differentiated: bool, entries: int) -> bool:
        """Count a call, and tell whether to copy it. This runs at every call."""
        if (kind := self.kinds.get(key)) is None:
            return self.is_open(key, differentiated, entries)
        kind.count = count = kind.count + 1
        return differentiated and not count & (count - 1) and kind.first.size <= self.recorder.most_bytes / CALL_SHARE

    def leave_out(self, why: str, differentiated: bool) -> None:
        self.called, self.differentiated = True, self.differentiated or differentiated
        if len(self.left_out) <= self.recorder.most_calls:
            self.left_out[why] = None

    @contextmanager
    def shielded(self, differentiated: bool) -> Iterator[None]:
        """Whatever goes wrong in recording must not reach the program."""
        try:
            yield
        except Exception as error:
            why = str(error) if isinstance(error, Unrecordable) else f"copying the arguments raises {quote(error)}"
            self.leave_out(why, differentiated)

    def cut(self, forms: Sequence[Form], options: Collection[object], has_weights: bool) -> Cut:
        """How to cut the arrays of a call, apart from a model's weights, so that their copies fit."""
        room = self.recorder.room()
        cut = fitting(forms, options, room, has_weights or self.rule.role is not Role.RULE)
        if (size := sum(map(cut.size, forms))) > room:
            raise Unrecordable(
                f"the call cannot be cut below {size / MEBIBYTE:.3g} MiB, and the bound of "
                f"{self.recorder.most_bytes / MEBIBYTE:g} mebibytes leaves it {room / MEBIBYTE:.3g} MiB"
            )
        return cut

    def snapshot(self, roots: Sequence[object], save: Save | None = None) -> Snapshot | None:
        """What the rule and the given parts of a call can reach, unless the call is to be checked at once."""
        if self.recorder.on_device:
            return None
        everything, room = (self.rule.definition, self.rule.derivative, *roots), self.recorder.room()
        if self.rule.role is Role.RULE:
            return Snapshot(everything, save, room / CALL_SHARE, NEAR)
        return Snapshot(everything, save, room)

    def keep(self, key: Hashable, differentiated: bool, entries: int, copy: Copy) -> None:
        """Call this once the call has returned: one that raises shows nothing about the derivative."""
        self.differentiated |= differentiated
        copy, dropped = replace(copy, test=self.recorder.test), list[Copy | None]()
        if kind := self.kinds.get(key):
            dropped, kind.later = [kind.later], copy
        elif self._has_place(differentiated, entries):
            if self._places[differentiated]:
                self._places[differentiated] -= 1
            else:
                if former := self.kinds.pop(self._largest, None):
                    dropped = [former.first, former.later]
                    self.leave_out(f"over the bound of {self.recorder.most_calls} distinct calls", True)
                self._largest = key
            self.kinds[key] = Kind(differentiated, entries, copy)
            self._most_entries = max(self._most_entries, entries if differentiated else 0)
        else:
            return
        self.recorder.used += copy.bytes - sum(each.bytes for each in dropped if each)


@dataclass(eq=False)
class Recorder:
    """The logs of one watched run."""

    covers: Callable[[Rule], bool]
    most_calls: int = MOST_CALLS
    most_bytes: float = MOST_MEBIBYTES * MEBIBYTE
    most_plain_calls: int = MOST_PLAIN_CALLS
    on_device: bool = False  # The copies are checked at once, so they need not wait on the host.
    models: bool = False  # The outermost modules that the program differentiates are recorded too.
    logs: dict[tuple[str, str, str, Role], Log] = field(default_factory=dict)
    used: int = 0
    test: str = ""  # This is the id of the test that is running.
    faults: dict[str, str] = field(default_factory=dict)  # For each engine that could not be watched, this says why.

    @contextmanager
    def shielded(self, backend: str, version: str) -> Iterator[None]:
        """A fault in watching must not reach the program. It is kept, since the logs may now lack any call."""
        try:
            yield
        except InternalError as error:
            self.faults.setdefault(backend, str(error))
        except Exception as error:
            self.faults.setdefault(backend, f"ruletest cannot watch a rule on {backend} {version}: {quote(error)}")

    def log(self, rule: Rule) -> Log | None:
        """The rules that a factory makes have one name, and so one log."""
        if rule.role is Role.RULE and not self.covers(rule):
            return None
        return self.logs.setdefault((rule.name, rule.backend, rule.caller, rule.role), Log(rule, self))

    def differentiated_at(self, read: Callable[[Any], object]) -> list[object]:
        """What `read` gives for each array that was differentiated in the first call of each kind."""
        readings: list[object] = []
        for kind in (kind for log in self.logs.values() for kind in log.kinds.values()):
            with kind.first.open() as call:
                readings += map(read, call.moving)
        return readings

    def room(self) -> float:
        """The bytes that one call may take. As the copies near their bound calls are cut further, and none is lost."""
        if self.used < self.most_bytes / 2:
            return self.most_bytes / CALL_SHARE
        return max(self.most_bytes - self.used, self.most_bytes / CALL_SHARE**2) / CALL_SHARE**2


def applying(forward: Callable[..., Any]) -> Callable[..., Any]:
    """The function that calls a model on its arguments, which have the names that they have in its `forward`."""

    def apply(model: Any, /, *args: Any, **kwargs: Any) -> Any:
        return model(*args, **kwargs)

    with suppress(TypeError, ValueError):  # There is no signature, or an argument is called `model` too.
        first, *_ = inspect.signature(apply).parameters.values()
        vars(apply)["__signature__"] = inspect.Signature([first, *inspect.signature(forward).parameters.values()])
    return apply


def caller(engine: str) -> str:
    """The file and line of the innermost running code that is neither the engine's nor ruletest's."""
    others = (engine, "contextlib")
    outside = (frame for frame in frames() if package_of(frame) not in others)
    return next((f"{frame.f_code.co_filename}:{frame.f_lineno}" for frame in outside), "")


def subclasses(cls: Any) -> list[Any]:
    """Each class that derives from this one, directly or not."""
    return list(dict.fromkeys(each for child in cls.__subclasses__() for each in (child, *subclasses(child))))


def closed_over(function: object) -> dict[str, Any]:
    """The variables in a function's closure, by name."""
    variables = {}
    names = function.__code__.co_freevars if inspect.isfunction(function) else ()
    for name, cell in zip(names, getattr(function, "__closure__", None) or (), strict=False):
        with suppress(ValueError):  # The variable has no value yet.
            variables[name] = cell.cell_contents
    return variables


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    """Set an attribute for a while."""
    before = vars(owner).get(name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if before is None:
            delattr(owner, name)
        else:
            setattr(owner, name, before)
