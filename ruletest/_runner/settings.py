"""`[tool.ruletest]` in pyproject.toml, with the command line on top."""

from __future__ import annotations

import re
from argparse import ArgumentTypeError, Namespace
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from .._audit.declarations import Declarations
from .._backend import registry
from .._results.result import Level
from .._support.errors import UsageError
from .._support.tables import Table, document_of, project_file
from . import options

DEFAULT_FOLDER = "specs"
DEFAULT_KNOWN = "known-failures.toml"
DEFAULT_OUT = "ruletest-report"
KEYS = (
    "paths",
    "backends",
    "level",
    "effort",
    "seed",
    "timeout",
    "strict",
    "out",
    "known-failures",
    "in-tests",
    "rules",
)
_NEAR = 0.85  # This similarity admits one wrong or swapped letter in "ruletest", but not "pytest" or "unittest".


@dataclass(frozen=True)
class Settings:
    """`root` is the project's folder, and `paths` are the configured spec folders and files."""

    root: Path
    paths: tuple[Path, ...] = ()
    backends: tuple[str, ...] = ()  # If none is named, all the installed ones are used.
    device: str = ""  # If none is named, each engine uses its default.
    level: Level = Level.STANDARD
    is_light: bool = False  # The specs that lie in this project get the light effort.
    seed: int = 0
    chosen_timeout: float | None = None
    strict: bool = False  # A warning about a spec's item is a failure.
    out: Path | None = None
    known: tuple[Path, ...] = ()  # These are the project's known-failures files.
    use_known: bool = True
    in_tests: bool = True  # If false, specs and `check` calls in test modules are ignored.
    shard: options.Shard | None = None
    configured: bool = False  # The project has a [tool.ruletest] table, so it is known to use ruletest.
    usual_level: Level = Level.STANDARD  # A replay command need not name the configured level.
    declarations: Declarations = field(default_factory=Declarations)

    @property
    def timeout(self) -> float:
        usual = options.DEEP_TIMEOUT if self.level is Level.DEEP else options.DEFAULT_TIMEOUT
        return usual if self.chosen_timeout is None else self.chosen_timeout

    @property
    def folders(self) -> tuple[Path, ...]:
        return self.paths or (self.root / DEFAULT_FOLDER,)

    def backend_names(self) -> list[str]:
        """The backends to check on. Raises `UsageError` for one that was asked for and is missing."""
        for name in self.backends:
            registry.require(name)
        names = registry.backend_names()
        if self.backends:
            return [name for name in names if name in self.backends]
        on_host = self.device.partition(":")[0] in ("", "cpu")
        installed = [name for name in names if registry.is_installed(name) and (on_host or name != "numpy")]
        if not installed:
            raise UsageError(f"The device {self.device!r} needs torch or JAX, and neither is installed.")
        return installed

    def under(self, arguments: Namespace, prefix: str, cwd: Path) -> Settings:
        """These settings, overridden by the shared options that were given."""

        def given(name: str, default: Any) -> Any:
            value = getattr(arguments, prefix + name, None)
            return default if value is None else value

        out = given("out", None)
        return replace(
            self,
            backends=tuple(given("backend", self.backends)),
            device=given("device", self.device),
            level=given("level", self.level),
            seed=given("seed", self.seed),
            chosen_timeout=given("timeout", self.chosen_timeout),
            strict=given("strict", self.strict),
            shard=given("shard", None),
            out=self.out if out is None else cwd / Path(out).expanduser(),
            use_known=not given("no_known", False),
        )


def find(start: Path) -> Settings:
    """The settings of the project that a folder lies in: those in the nearest pyproject.toml."""
    file = project_file(start)
    return _read(file) if file else Settings(start, known=_default_known(start))


def asks_light_effort(folder: Path) -> bool:
    """A spec gets the effort of the project that it lies in, wherever it is run from."""
    return find(folder).is_light


def _default_known(root: Path) -> tuple[Path, ...]:
    return (root / DEFAULT_KNOWN,) if (root / DEFAULT_KNOWN).is_file() else ()


def _read(file: Path) -> Settings:
    root, document = file.parent, document_of(file)
    _refuse_misspelt_table(document, file)
    tools = document.get("tool")
    if not isinstance(tools, dict):
        tools = {}
    values = tools.get("ruletest", {})
    table = Table(values, f"{file}, [tool.ruletest]")
    if not isinstance(values, dict):
        raise table.mistake("This must be a table.")
    table.expect(optional=KEYS)

    def existing(key: str) -> tuple[Path, ...]:
        for name in table.words(key):
            if not (root / name).exists():
                raise table.mistake(f"{key} names {name!r}, but there is no {root / name}.")
        return tuple((root / name).resolve() for name in table.words(key))

    if values.get("out") == "":
        raise table.mistake("out is empty. Name a folder, or remove the key.")
    level = Level(table.word("level", [str(level) for level in Level], str(Level.STANDARD)))
    try:
        seed = options.seed(str(table.get("seed", int, 0)))
        timeout = options.seconds(str(table.get("timeout", float, 0))) if "timeout" in values else None
    except ArgumentTypeError as error:
        raise table.mistake(str(error)) from None
    return Settings(
        root,
        paths=existing("paths"),
        backends=table.words("backends", registry.backend_names()) if "backends" in values else (),
        level=level,
        usual_level=level,
        is_light=table.word("effort", ("full", "light"), "full") == "light",
        seed=seed,
        chosen_timeout=timeout,
        strict=table.get("strict", bool, False),
        out=root / table.get("out", str, "") if "out" in values else None,
        known=existing("known-failures") or _default_known(root),
        in_tests=table.get("in-tests", bool, True),
        configured="ruletest" in tools,
        declarations=Declarations.read(values.get("rules", {}), file),
    )


def _refuse_misspelt_table(document: dict[str, Any], file: Path) -> None:
    """Settings under a misspelt heading would be ignored, and with them the spec folders that they name."""
    headings = [*document]
    for name, table in document.items():
        if isinstance(table, dict):
            headings += (f"{name}.{key}" for key in table)
    for heading in headings:
        *outer, name = heading.lower().split(".", 1)
        # A name such as ruletest-extras belongs to another tool.
        near = get_close_matches(name, ["ruletest"], cutoff=_NEAR) and not re.match(r"ruletest[-_]\w", name)
        if near and heading != "tool.ruletest" and (not outer or get_close_matches(outer[0], ["tool"])):
            raise UsageError(f"{file}: ruletest does not read [{heading}]. Did you mean [tool.ruletest]?")
