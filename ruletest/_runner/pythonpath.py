"""Reads pytest's `pythonpath` setting, the only one of the project's pytest settings that the command line obeys."""

from __future__ import annotations

import configparser
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._support.errors import UsageError
from .._support.tables import parse_toml, read_text

# These are pytest's configuration files, in its order of precedence, each with the section that holds its settings.
_SECTIONS = {
    "pytest.toml": "pytest",
    ".pytest.toml": "pytest",
    "pytest.ini": "pytest",
    ".pytest.ini": "pytest",
    "pyproject.toml": "tool.pytest",
    "tox.ini": "pytest",
    "setup.cfg": "tool:pytest",
}


def find(root: Path) -> list[Path]:
    """The folders that pytest would put at the front of `sys.path` in this project."""
    for name, section in _SECTIONS.items():
        if not (root / name).is_file():
            continue
        values = _section(root / name, section)
        # A file that is named after pytest takes precedence even if it is empty.
        if values or "pytest" in name:
            folders = values.get("pythonpath", [])
            try:
                return [root / folder for folder in (shlex.split(folders) if isinstance(folders, str) else folders)]
            except (TypeError, ValueError):
                raise UsageError(f"{root / name}: pythonpath must list folders, not {folders!r}.") from None
    return []


def _section(file: Path, section: str) -> Mapping[str, Any]:
    text = read_text(file)
    if file.suffix == ".toml":
        values: Any = parse_toml(text, file)
        for key in section.split("."):
            values = values.get(key) if isinstance(values, dict) else None
        values = values.get("ini_options", values) if isinstance(values, dict) else None
        return values if isinstance(values, dict) else {}
    parser = configparser.ConfigParser(interpolation=None, strict=False, allow_no_value=True)
    try:
        parser.read_string(text, str(file))
    except configparser.Error as error:
        raise UsageError(f"Cannot read {file}: {error}") from None
    return parser[section] if parser.has_section(section) else {}
