"""Records to and from strict JSON. `reports/report.schema.json` describes the same format."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from pathlib import Path
from typing import Any, TypeVar

from ..._support.errors import UsageError
from ..result import Evidence, Result, Status
from ..wording import one_line
from .model import Item, Record

SCHEMA = 1  # This goes up only if an older reader would misread a report. A new key does not raise it.

REQUIRED = ("spec", "backend", "subject", "check", "mode", "dtype", "example", "status", "reason")
_NOT_FINITE = ("NaN", "Infinity", "-Infinity")  # JSON has no such numbers, so they are written as strings.
_SHOWN_LENGTH = 60  # This many characters are enough to recognise a bad value.

T = TypeVar("T")
Reader = Callable[[Any, str], T]  # A reader takes a JSON value and its path in the report.


def to_json(record: Record) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        "environment": _plain(record.environment),
        "partial": record.partial,
        "notices": _plain(record.notices),
        **({"items": [_plain(vars(item)) for item in record.items]} if record.items else {}),
        "results": [result_to_dict(result) for result in record.results],
    }


def result_to_dict(result: Result) -> dict[str, Any]:
    """Built-in types only. Optional fields that hold their default are left out."""
    return {name: _plain(getattr(result, name)) for name in REQUIRED} | _set_fields(result, _RESULT_DEFAULTS)


def result_from_dict(data: Mapping[str, Any]) -> Result:
    return _result(data, "result")


def read(path: str | os.PathLike[str]) -> Record:
    """Load a report, or the `report.json` in a folder. Raises `UsageError` if it is damaged or too new."""
    file = Path(path)
    try:
        if file.is_dir():
            file /= "report.json"
        content = file.read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read the report {file}: {error.strerror}.") from None
    try:
        return _record(_parse(content))
    except UsageError as error:
        raise UsageError(f"Cannot read the report {file}: {error}") from None


def _plain(value: object) -> Any:
    if isinstance(value, str):
        # A lone surrogate is not Unicode: strict parsers, and the channel between workers, refuse it.
        return value.encode("utf-8", "backslashreplace").decode("utf-8")
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real):
        number = float(value)
        return number if math.isfinite(number) else json.dumps(number)
    if isinstance(value, Evidence):
        return _set_fields(value, _EVIDENCE_DEFAULTS)
    if isinstance(value, Mapping):
        return {_plain(str(key)): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist"):  # An engine's scalars and NumPy's bool are not `numbers` types.
        return _plain(value.tolist())
    return _plain(str(value))


def _set_fields(value: Result | Evidence, defaults: Mapping[str, object]) -> dict[str, Any]:
    return {name: _plain(held) for name, default in defaults.items() if (held := getattr(value, name)) != default}


def _parse(content: bytes) -> Any:
    if not content.strip():
        raise UsageError("the file is empty.")
    try:
        return json.loads(content)  # Given bytes, `json` itself handles a byte-order mark.
    except UnicodeDecodeError as error:
        raise UsageError(f"it is not UTF-8 text (byte {error.start}). Give a run's report.json.") from None
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise UsageError(f"it is damaged, or not JSON ({error.msg}: {place}). Give a run's report.json.") from None
    except (RecursionError, ValueError):
        raise UsageError("it is damaged: it is nested too deeply, or holds an enormous number.") from None


def _record(data: Any) -> Record:
    if not isinstance(data, dict) or "schema" not in data:
        raise UsageError('it has no "schema" key, so it is not a ruletest report.')
    schema = _count(data["schema"], "schema")
    if schema > SCHEMA:
        raise UsageError(f"it has schema {schema}, which is newer than this ruletest's {SCHEMA}. Upgrade ruletest.")
    if schema == 0:
        raise _damaged("schema", "at least 1", schema)
    readers: dict[str, Reader[Any]] = {
        "environment": _object,
        "results": _list_of(_result),
        "partial": _flag,
        "notices": _list_of(_text),
        "items": _list_of(_item),
    }
    return Record(**_fields(data, "", readers, ("environment", "results")))


def _fields(data: Any, place: str, readers: Mapping[str, Reader[Any]], required: tuple[str, ...]) -> dict[str, Any]:
    """The known keys of an object. Others belong to a later release, and null means "not given"."""
    given = _object(data, place)
    for name in required:
        if name not in given:
            raise UsageError(f'it is damaged: {place or "the top level"} has no "{name}".')
    prefix = f"{place}." if place else ""
    return {
        name: readers[name](value, prefix + name)
        for name, value in given.items()
        if name in readers and (value is not None or name in required)
    }


def _damaged(place: str, expected: str, value: object) -> UsageError:
    shown = one_line(json.dumps(value, ensure_ascii=False, default=str))
    if len(shown) > _SHOWN_LENGTH:
        shown = shown[:_SHOWN_LENGTH] + "..."
    return UsageError(f"it is damaged: {place} should be {expected}, but is {shown}.")


def _instance_of(kind: type[T], expected: str) -> Reader[T]:
    def read_instance(value: Any, place: str) -> T:
        if not isinstance(value, kind):
            raise _damaged(place, expected, value)
        return value

    return read_instance


_text = _instance_of(str, "a string")
_flag = _instance_of(bool, "true or false")
_object = _instance_of(dict, "an object")
_list = _instance_of(list, "a list")


def _list_of(read_item: Reader[T]) -> Reader[tuple[T, ...]]:
    return lambda value, place: tuple(read_item(item, f"{place}[{i}]") for i, item in enumerate(_list(value, place)))


def _optional_text(value: Any, place: str) -> str:
    return "" if value is None else _text(value, place)


def _count(value: Any, place: str) -> int:
    whole = type(value) is int or (type(value) is float and value.is_integer())
    if not whole or value < 0:
        raise _damaged(place, "a whole number, not negative", value)
    return int(value)


def _number(value: Any, place: str) -> float:
    if type(value) not in (int, float) and value not in _NOT_FINITE:
        raise _damaged(place, "a number", value)
    return float(str(value))  # Through a string, an enormous integer becomes infinite and does not raise.


def _step_and_error(value: Any, place: str) -> tuple[float, float]:
    if len(_list(value, place)) != 2:
        raise _damaged(place, "a step and an error", value)
    return _number(value[0], f"{place}[0]"), _number(value[1], f"{place}[1]")


def _seconds(value: Any, place: str) -> float:
    if not 0 <= (seconds := _number(value, place)) < math.inf:
        raise _damaged(place, "a number of seconds", value)
    return seconds


def _grid(value: Any, place: str) -> tuple[tuple[float, ...], ...]:
    rows = _list_of(_list_of(_number))(value, place)
    if len({len(row) for row in rows}) > 1:
        raise _damaged(place, "rows of one length", value)
    return rows


def _status(value: Any, place: str) -> Status:
    try:
        return Status(value)
    except ValueError:
        raise _damaged(place, f"one of {', '.join(Status)}", value) from None


def _evidence(value: Any, place: str) -> Evidence:
    return Evidence(**_fields(value, place, _EVIDENCE_READERS, ()))


def _result(value: Any, place: str) -> Result:
    return Result(**_fields(value, place, _RESULT_READERS, REQUIRED))


def _item(value: Any, place: str) -> Item:
    return Item(**_fields(value, place, _ITEM_READERS, ("spec", "backend", "subject")))


_ITEM_READERS: dict[str, Reader[Any]] = {
    **dict.fromkeys(("spec", "backend", "subject", "file"), _text),
    "seconds": _seconds,
}
_EVIDENCE_READERS: dict[str, Reader[Any]] = {
    **dict.fromkeys(("where", "leaf", "heat_unit"), _text),
    **dict.fromkeys(("got", "expected", "bar", "discrepancy"), _number),
    **dict.fromkeys(("shape", "wrong"), _list_of(_count)),
    "ladder": _list_of(_step_and_error),
    "wrong_complete": _flag,
    "heat": _grid,
}
_RESULT_READERS: dict[str, Reader[Any]] = {
    **dict.fromkeys(
        ("spec", "backend", "subject", "check", "point", "input", "replay", "raised", "computed_in"), _text
    ),
    **dict.fromkeys(("condition", "looks", "declaration"), _text),
    **dict.fromkeys(("mode", "dtype", "example", "reason"), _optional_text),
    **dict.fromkeys(("count", "evaluations"), _count),
    "status": _status,
    "resolution": _number,
    **dict.fromkeys(("notes", "warnings", "waivers", "differentiated", "unverified"), _list_of(_text)),
    "evidence": _evidence,
}
_EVIDENCE_DEFAULTS = vars(Evidence())
_RESULT_DEFAULTS = {
    name: default for name, default in vars(Result("", "", "", "", Status.PASS)).items() if name not in REQUIRED
}
