"""What a backend tells of the rules that a program calls, and the bounds on what is kept. Imports no NumPy."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from ._errors import InternalError, quote
from ._places import frames

MEBIBYTE = 2**20
MOST_CALLS = 8  # A rule takes a second or so to check at each of these distinct calls.
MOST_MEBIBYTES = 256  # The copies of all rules together take no more memory than this.
CALL_SHARE = 8  # One call may take an eighth of that, so that it leaves room for other rules.
MOST_PLAIN_CALLS = 2  # Calls that the program does not differentiate are checked only for lack of any others.
_OPTIONS = frozenset({bool, int, float, str, type(None)})


@dataclass(frozen=True, eq=False)
class Rule:
    """A custom rule or a built-in."""

    name: str  # This is qualified by the module.
    backend: str
    module: str
    definition: object = None  # This is the class or the function that gives the value.
    derivative: object = None  # This is the function that gives the derivative.
    caller: str = ""  # A built-in is known by the file and line that called it.

    def place(self) -> str:
        """The file and line of the definition, and those of the derivative."""
        definition, derivative = _place(self.definition), _place(self.derivative)
        return f"{definition}, derivative at {derivative}" if definition and derivative else definition or derivative


def _place(source: Any) -> str:
    with suppress(OSError, TypeError, AttributeError):  # What was typed at a prompt, or compiled, has no source.
        if inspect.isclass(source):
            return f"{inspect.getsourcefile(source)}:{inspect.getsourcelines(source)[1]}"
        code = inspect.unwrap(source).__code__
        return f"{code.co_filename}:{code.co_firstlineno}"
    return ""


@dataclass(frozen=True, eq=False)
class Call:
    """A call that can be made again."""

    fn: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    moving: Sequence[Any]  # The program differentiated these arrays among the arguments.
    fixed: Sequence[Any] = ()  # The rule declares that these are not differentiable.


@dataclass(frozen=True, eq=False)
class Copy:
    """A call whose arrays wait on the host."""

    source: object  # This is the function, or the class that it is a method of.
    size: int  # This is in bytes.
    open: Callable[[], AbstractContextManager[Call]]  # Inside, the engine has the settings that the call had.
    test: str = ""  # This test was running when the call was made.

    def is_of(self, fn: object) -> bool:
        return self.source is fn or self.source is getattr(fn, "__self__", None)


class Unrecordable(Exception):
    """The call cannot be made again, and the message says why."""


@dataclass(eq=False)
class Kind:
    """The calls of a rule that have the same shapes, dtypes and options."""

    differentiated: bool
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

    def __post_init__(self) -> None:
        self._room = {True: self.recorder.most_calls, False: self.recorder.most_plain_calls}

    def option(self, value: Any) -> Any:
        """What tells an argument that is no array from another.

        A float may be an exponent, or a time that differs at every call. So its value counts for half of the room.
        """
        if (kind := type(value)) is float and 2 * len(self.kinds) >= self.recorder.most_calls:
            return kind
        if kind in _OPTIONS:
            return value
        return tuple(map(self.option, value[:MOST_CALLS])) if kind is tuple else kind

    def is_open(self, key: Hashable, differentiated: bool) -> bool:
        """Whether a call of this kind could be kept."""
        self.called = True
        if key in self.kinds or self._room[differentiated]:
            return True
        if differentiated:
            self.left_out[f"over the bound of {self.recorder.most_calls} distinct calls"] = None
        return False

    def due(self, key: Hashable, differentiated: bool) -> bool:
        """Count a call, and tell whether to copy it. This runs at every call."""
        if (kind := self.kinds.get(key)) is None:
            return self.is_open(key, differentiated)
        kind.count = count = kind.count + 1
        return differentiated and not count & (count - 1)

    def copy(self, take: Callable[[Callable[[int], None]], Copy]) -> Copy | None:
        """`take` must pass the size of the arrays to its argument before it copies them."""
        with self.shielded():
            return replace(take(self.recorder.admit), test=self.recorder.test)
        return None

    @contextmanager
    def shielded(self) -> Iterator[None]:
        """Whatever goes wrong in recording must not reach the program."""
        try:
            yield
        except Exception as error:
            self.called = True
            why = str(error) if isinstance(error, Unrecordable) else f"copying the arguments raises {quote(error)}"
            if len(self.left_out) <= self.recorder.most_calls:
                self.left_out[why] = None

    def keep(self, key: Hashable, differentiated: bool, copy: Copy | None) -> None:
        """Call this once the call has returned: one that raises shows nothing about the derivative."""
        if copy is None:
            return
        if (kind := self.kinds.get(key)) is None:
            if not self._room[differentiated]:
                return
            self._room[differentiated] -= 1
            self.kinds[key] = Kind(differentiated, copy)
        else:
            self.recorder.used -= kind.later.size if kind.later else 0
            kind.later = copy
        self.recorder.used += copy.size


@dataclass(eq=False)
class Recorder:
    """The logs of one watched run."""

    covers: Callable[[Rule], bool]
    most_calls: int = MOST_CALLS
    most_bytes: float = MOST_MEBIBYTES * MEBIBYTE
    most_plain_calls: int = MOST_PLAIN_CALLS
    on_device: bool = False  # The copies are checked at once, so they need not wait on the host.
    logs: dict[tuple[str, str, str], Log] = field(default_factory=dict)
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
        if not self.covers(rule):
            return None
        return self.logs.setdefault((rule.name, rule.backend, rule.caller), Log(rule, self))

    def differentiated_at(self, read: Callable[[Any], object]) -> list[object]:
        """What `read` gives for each array that was differentiated in the first call of each kind."""
        found: list[object] = []
        for kind in (kind for log in self.logs.values() for kind in log.kinds.values()):
            with kind.first.open() as call:
                found += map(read, call.moving)
        return found

    def admit(self, size: int) -> None:
        if size > (share := self.most_bytes / CALL_SHARE):
            raise Unrecordable(f"{size / MEBIBYTE:.3g} MiB is over the bound of {share / MEBIBYTE:g} MiB for one call")
        if self.used + size > self.most_bytes:
            raise Unrecordable(f"over the bound of {self.most_bytes / MEBIBYTE:g} MiB for all calls")


def caller(engine: str) -> str:
    """The file and line of the innermost running code that is neither the engine's nor ruletest's."""
    others = (engine, "contextlib")
    found = (frame for frame in frames() if str(frame.f_globals.get("__name__")).partition(".")[0] not in others)
    return next((f"{frame.f_code.co_filename}:{frame.f_lineno}" for frame in found), "")


def closed_over(function: object) -> dict[str, Any]:
    """The variables in a function's closure, by name."""
    found = {}
    names = function.__code__.co_freevars if inspect.isfunction(function) else ()
    for name, cell in zip(names, getattr(function, "__closure__", None) or (), strict=False):
        with suppress(ValueError):  # The variable has no value yet.
            found[name] = cell.cell_contents
    return found


@contextmanager
def replaced(owner: type, name: str, value: object) -> Iterator[None]:
    """Set an attribute of a class for a while."""
    before = vars(owner).get(name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        delattr(owner, name) if before is None else setattr(owner, name, before)
