"""Turns the command line's pytest session into a mutation run, with the same items, workers and time limit."""

from __future__ import annotations

import json
from dataclasses import asdict

import pytest

from ..._results.result import Result
from ..._runner.hooks import SPEC_HOOKS
from ..._runner.items import SpecItem
from .mutation_run import run_mutants
from .summary import PROPERTY


class MutantsItem(SpecItem):
    def examine(self) -> list[Result]:
        failures, outcomes = run_mutants(
            self.spec,
            self.backend,
            level=self.settings.level,
            seed=self.settings.seed,
            light=self.is_light,
            is_known=lambda result: any(entry.matches(result) for entry in self.entries),
        )
        self.user_properties.append((PROPERTY, json.dumps([asdict(outcome) for outcome in outcomes])))
        return failures


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    config.stash[SPEC_HOOKS].catalogue().item_type = MutantsItem


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """A native subject has no formulas to break."""
    items[:] = [item for item in items if isinstance(item, SpecItem) and item.subject == "rule"]
