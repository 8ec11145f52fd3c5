"""A base for items that take part in pytest's fixtures and marks as a test function does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pytest


class _ItemWithParsedId(pytest.Item):
    """The id that pytest derives from a name with brackets does not match the one that --lf parses from its cache."""

    def __init__(self, name: str, parent: pytest.Collector, **kwargs: Any) -> None:
        super().__init__(name, parent, **{**kwargs, "nodeid": f"{parent.nodeid}::{name}"})


class FunctionItem(pytest.Function, _ItemWithParsedId):
    """A subclass overrides `runtest`. `pytest.Function` takes no id, so the second base sets it."""

    def __init__(self, *, marks: Sequence[pytest.Mark], **kwargs: Any) -> None:
        def test() -> None:
            """pytest reads the marks, and so the fixtures, from this function."""

        if marks:
            vars(test)["pytestmark"] = list(marks)
        super().__init__(callobj=test, **kwargs)
        requested = {name for mark in self.iter_markers("usefixtures") for name in mark.args}
        # The command line reads no conftest.py, so there a fixture may be missing without any mistake.
        strict = not self.config.option.noconftest
        self.fixturenames[:] = [
            name for name in self.fixturenames if self._can_set_up(name) or (strict and name in requested)
        ]

    def _can_set_up(self, name: str, askers: tuple[str, ...] = ()) -> bool:
        """Whether a fixture and all that it needs exist and have no parameters, for which an item has no values."""
        if name == "request" or name in askers:
            return True
        definitions = self._fixtureinfo.name2fixturedefs.get(name)
        if not definitions or definitions[-1].params is not None:
            return False
        return all(self._can_set_up(needed, (*askers, name)) for needed in definitions[-1].argnames)
