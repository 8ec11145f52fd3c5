"""The places in a call where a gradient can go wrong, and what a backend is to do with each. Imports no NumPy."""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from types import CodeType, FrameType
from typing import Any

from .._support.places import is_ours, package_of


class Kind(StrEnum):
    CUT = "cut"
    HOOK = "hook"
    CHECKPOINT = "checkpoint"
    RULE = "rule"
    BUILT_IN = "built-in"


class Treatment(StrEnum):
    KEEP = "keep"
    HOLD = "hold"  # The value of a cut or of a rule stays what it is at the point, and has no derivative.
    # A cut is joined, a hook or a checkpoint is left out, and the engine differentiates a rule's forward.
    MEND = "mend"


@dataclass(frozen=True)
class Site:
    """A line, with the functions and the submodules that it runs inside, the outermost first."""

    line: str = ""  # This is like "model.py:12".
    functions: tuple[str, ...] = ()  # These are qualified names.
    paths: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()  # These are the classes of the submodules.

    @property
    def path(self) -> str:
        return self.paths[-1] if self.paths else ""

    def is_inside(self, name: str) -> bool:
        """Whether the name is that of the line, a function, a class, or consecutive steps of a submodule's path."""
        return (
            f"{os.sep}{self.line}".endswith(f"{os.sep}{name.lstrip(os.sep)}")
            or any(f".{function}".endswith(f".{name}") for function in self.functions)
            or name in self.classes
            or any(_steps(name) in _steps(path) for path in self.paths)
        )


def _steps(path: str) -> str:
    """One spelling for `layers.0.norm`, `layers[0].norm` and `layers/0/norm`."""
    return " ".join(["", *re.findall(r"\w+", path), ""])


@dataclass(frozen=True)
class Suspect:
    """The cuts on one line are one suspect, and so are all those in a block that runs without gradients."""

    kind: Kind
    site: Site
    name: str = ""  # This is the qualified name of a rule, a built-in or a hook.
    what: str = field(default="", compare=False)  # A message calls a cut or a hook this.
    inner: Site | None = field(default=None, compare=False)  # In a block, this is where the value was cut.

    def is_inside(self, name: str) -> bool:
        return self.site.is_inside(name) or bool(self.inner and self.inner.is_inside(name))


@dataclass(frozen=True)
class Declaration:
    """The cuts that `stop_gradients=` declares to be meant, and the rules that an audit judges by declarations."""

    names: tuple[str, ...] = ()
    everywhere: bool = False
    rules: Mapping[str, Treatment] = field(default_factory=dict)  # Each is set aside in this way, by its name.

    def __bool__(self) -> bool:
        return self.everywhere or bool(self.names or self.rules)

    def covers(self, suspect: Suspect) -> bool:
        return self.treat(suspect) is not Treatment.KEEP

    def treat(self, suspect: Suspect) -> Treatment:
        if suspect.kind is Kind.CUT and (self.everywhere or any(map(suspect.is_inside, self.names))):
            return Treatment.HOLD
        return self.rules.get(suspect.name, Treatment.KEEP) if suspect.kind is Kind.RULE else Treatment.KEEP


@dataclass(eq=False)
class Findings:
    """What a backend has seen of one function at one point. Plans that share it hold each value alike."""

    suspects: dict[Hashable, Suspect] = field(default_factory=dict)  # They are in the order of the call.
    values: dict[Hashable, Any] = field(default_factory=dict)  # The suspects have these values at the point.
    used: dict[int, None] = field(default_factory=dict)  # These inputs were used, first in this order.


@dataclass(frozen=True, eq=False)
class Plan:
    treat: Callable[[Suspect], Treatment]
    point: Sequence[Any]  # Values are held as they are at these inputs, which the first call must have.
    findings: Findings = field(default_factory=Findings)


Running = Sequence[tuple[object, FrameType | None]]  # Each module has the user's frame that it was called from.


@dataclass(frozen=True)
class Scene:
    """One call of the user's function."""

    paths: Callable[[Running], list[str]]
    trail: tuple[Hashable, ...] = ()  # These steps came before, if the call repeats a part of another.


def perform(scene: Scene, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call the function. Inside, a `Stack` ends at this frame."""
    return fn(*args, **kwargs)


class Stack:
    """The frames that run inside `perform`, the outermost first. It is false anywhere else."""

    def __init__(self, libraries: Collection[str]) -> None:
        self.frames: list[FrameType] = []
        frame = inspect.currentframe()
        while frame is not None and frame.f_code is not perform.__code__:
            if not is_ours(frame):
                self.frames.append(frame)
            frame = frame.f_back
        self.frames.reverse()
        self._performing = frame
        self.users = [each for each in self.frames if package_of(each) not in libraries]

    def __bool__(self) -> bool:
        return self._performing is not None

    @property
    def scene(self) -> Scene:
        assert self._performing
        scene: Scene = self._performing.f_locals["scene"]
        return scene

    @property
    def trail(self) -> tuple[Hashable, ...]:
        """It is the same whenever the user's code reaches this place by the same calls."""
        return (*self.scene.trail, *((frame.f_code, frame.f_lasti) for frame in self.users))

    def site(self, is_module: Callable[[object], bool], own_path: Callable[[Any], str] = lambda module: "") -> Site:
        """`own_path` gives the path of a module that knows it."""
        if not self:
            return Site()
        running: dict[int, tuple[object, FrameType | None]] = {}
        caller = None
        for frame in self.frames:
            if (name := _receiver(frame.f_code)) and is_module(module := frame.f_locals.get(name)):
                running.setdefault(id(module), (module, caller))
            caller = frame if frame in self.users else caller
        pairs = zip(running.values(), self.scene.paths(list(running.values())), strict=True)
        modules = [(module, own_path(module) or path) for (module, _), path in pairs if path]
        last = (self.users or self.frames)[-1:]
        return Site(
            "".join(f"{frame.f_code.co_filename}:{frame.f_lineno}" for frame in last),
            tuple(frame.f_code.co_qualname for frame in self.users),
            tuple(path for _, path in modules),
            tuple(type(module).__name__ for module, _ in modules),
        )


def _receiver(code: CodeType) -> str:
    """The variable that holds the instance, in a method or in a function inside one."""
    owner = code.co_qualname.rpartition(".")[0]
    if owner and not owner.endswith(">") and code.co_argcount:
        return code.co_varnames[0]
    return "self" if "self" in (*code.co_varnames[:1], *code.co_freevars) else ""
