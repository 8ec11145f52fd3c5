"""`[tool.ruletest.rules."NAME"]`, which gives audited rules the options of `check`.

The tables are read before the program runs. The functions that they name are imported only afterwards, since an
import could load an engine before the program has configured it. For the same reason this module loads no NumPy.
"""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path
from pkgutil import resolve_name
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from .._backend.suspects import Treatment
from .._support.errors import UsageError, quote
from .._support.keywords import Keywords
from .._support.tables import KINDS, Table, document_of, project_file

HINTS = get_type_hints(Keywords)
_FUNCTION_NAME = re.compile(r"\w+(\.\w+)*:\w+(\.\w+)*")


@dataclass(frozen=True)
class Declarations:
    file: Path = field(default=Path("pyproject.toml"), compare=False)
    tables: tuple[tuple[str, Table], ...] = ()  # Each has the name or the glob that it is for.

    @classmethod
    def read(cls, rules: object, file: Path) -> Declarations:
        """From the value of `rules` in a project's settings. Raises `UsageError` for a mistake."""
        if not isinstance(rules, dict) or not all(isinstance(values, dict) for values in rules.values()):
            raise UsageError(f'{file}: Each declaration is a table, as in [tool.ruletest.rules."mine.Rule"].')
        tables = {name: Table(values, f'{file}, [tool.ruletest.rules."{name}"]') for name, values in rules.items()}
        for table in tables.values():
            _validate(table)
        return cls(file, tuple(tables.items()))

    @classmethod
    def near(cls, folder: Path) -> Declarations:
        """Those of the project that the folder lies in."""
        if (file := project_file(folder)) is None:
            return cls(folder / "pyproject.toml")
        rules: Any = document_of(file)
        for key in ("tool", "ruletest", "rules"):
            rules = rules.get(key, {}) if isinstance(rules, dict) else {}
        return cls.read(rules, file)

    def options(self, rule: str) -> dict[str, Any]:
        """The options of `check` for a rule. Raises `UsageError` for a function that cannot be imported."""
        return {key: self._value(table, key) for key, table in self._sources(rule).items()}

    def mistakes(self) -> Iterator[str]:
        """The functions that cannot be imported, whether or not their rules were called."""
        for _, table in self.tables:
            for key in table.values:
                try:
                    self._value(table, key)
                except UsageError as error:
                    yield str(error)

    def notices(self, rules: Collection[str]) -> Iterator[str]:
        """Which of these rules are declared, and which declarations are for none of them."""
        if declared := [f"{rule} ({', '.join(keys)})" for rule in rules if (keys := self._sources(rule))]:
            yield f"Declared: {', '.join(declared)}."
        for name, table in self.tables:
            if not any(_matches(name, rule) for rule in rules):
                near = [rule for rule in rules if rule.endswith(f".{name}")] or get_close_matches(name, rules, 1, 0.8)
                yield f"{table.place} matches no rule of this audit." + (f" Did you mean {near[0]!r}?" if near else "")

    def _sources(self, rule: str) -> dict[str, Table]:
        """The table that gives each key. A later glob overrides an earlier one, and the rule's own name all globs."""
        ordered = sorted(self.tables, key=lambda named: named[0] == rule)
        return {key: table for name, table in ordered if _matches(name, rule) for key in table.values}

    def _value(self, table: Table, key: str) -> Any:
        value = table.values[key]
        if not any(get_origin(kind) is Callable for kind in _alternatives(HINTS[key])):
            return value
        sys.path.append(root := str(self.file.parent))
        try:
            function = resolve_name(value)
        except (Exception, SystemExit) as error:
            raise table.mistake(f"{key} names {value!r}, which cannot be imported: {quote(error)}") from None
        finally:
            sys.path.pop(len(sys.path) - 1 - sys.path[::-1].index(root))
        if not callable(function):
            raise table.mistake(f"{key} names {value!r}, which is a {type(function).__name__} and no function.")
        return function


def treatment_in_model(options: Mapping[str, Any]) -> Treatment:
    """How a model's check sets aside a rule whose gradient is declared to differ. The rule's own row judges that.

    A surrogate gives way to the derivative of its forward, so that the layers before it are still checked. The forward
    of a solver or a kernel may have no such derivative, so any other rule is held at its value.
    """
    if "surrogate" in options:
        return Treatment.MEND
    is_unchecked = "reverse" in options.get("skip", ()) or "reverse" not in options.get("only", "reverse")
    return Treatment.HOLD if is_unchecked or options.keys() & {"accuracy", "wrt", "outputs"} else Treatment.KEEP


def require_arguments(options: Mapping[str, Any], names: Sequence[str], keywords: Collection[str]) -> None:
    """Raise `UsageError` unless each function that stands in for a rule can be called as the rule was."""
    for key in options.keys() & {"surrogate", "reference"}:
        try:
            with suppress(ValueError):  # A compiled function may not tell its signature.
                inspect.signature(options[key]).bind(*names, **dict.fromkeys(keywords))
        except TypeError as error:
            arguments = ", ".join([*names, *keywords])
            raise UsageError(f"{key} must take the rule's arguments, ({arguments}), and does not: {error}.") from None


def _matches(name: str, rule: str) -> bool:
    return name == rule or fnmatchcase(rule, name)


def _validate(table: Table) -> None:
    """The keys and their types are those of `check`, which judges the values themselves."""
    if any(isinstance(value, dict) and key not in HINTS for key, value in table.values.items()):
        raise table.mistake('Put the whole name of the rule in quotes, as in [tool.ruletest.rules."mine.ops.Rule"].')
    table.expect(optional=HINTS)
    for key, value in table.values.items():
        if not _fits(value, HINTS[key]):
            raise table.mistake(f"{key} must be {_described(HINTS[key])}, not {value!r}.")


def _alternatives(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def _fits(value: object, hint: Any) -> bool:
    def fits(kind: Any) -> bool:
        if get_origin(kind) is Callable:
            return isinstance(value, str) and bool(_FUNCTION_NAME.fullmatch(value))
        if get_origin(kind) is Iterable:
            return isinstance(value, list) and all(_fits(item, get_args(kind)[0]) for item in value)
        return type(value) is kind or (kind is float and type(value) is int)

    return any(map(fits, _alternatives(hint)))


def _described(hint: Any) -> str:
    words: dict[Any, str] = {**KINDS, Callable: 'a function, named as "module:name"', Iterable: "a list of such"}
    return " or ".join(filter(None, (words.get(get_origin(kind) or kind) for kind in _alternatives(hint))))
