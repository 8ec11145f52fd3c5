"""The pytest plugin. pytest loads it in every project, so it imports no engine, NumPy or Hypothesis."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import pytest

from ._errors import UsageError
from ._runner import settings as project
from ._runner.collecting import Collecting
from ._runner.ledger import LEDGER, Ledger, Summary
from ._runner.options import OPTIONS

COLLECTING = pytest.StashKey[Collecting]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("ruletest", "checks of derivative rules")
    for name, keywords in OPTIONS.items():
        group.addoption(f"--ruletest-{name}", **keywords)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "ruletest(spec, backend, subject): an item that ruletest made from a spec")
    root = config.getoption("ruletest_root", None)  # given by `ruletest run`, which also does its own reporting
    is_worker = hasattr(config, "workerinput")
    try:
        settings = project.find(Path(root or config.rootpath).resolve())
        settings = settings.under(config.option, "ruletest_", config.invocation_params.dir)
        if settings.backends:
            settings.backend_names()
        if settings.out and not (root or is_worker or config.option.collectonly or config.option.help):
            from ._runner import output

            output.prepare(settings.out)
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None

    collecting = config.stash[COLLECTING] = Collecting(config, settings)
    config.pluginmanager.register(collecting)
    if not is_worker:
        ledger = config.stash[LEDGER] = Ledger(settings, collecting.census)
        config.pluginmanager.register(ledger)
        if not root:
            config.pluginmanager.register(Summary(ledger))
    if not root:
        _add_configured_paths(config, settings)
        _join_out_option(config)


def _add_configured_paths(config: pytest.Config, settings: project.Settings) -> None:
    """A bare `pytest` at the top of the project runs the spec folders too, whatever `testpaths` says."""
    if config.args_source is pytest.Config.ArgsSource.TESTPATHS:
        covered = [(config.invocation_params.dir / argument).resolve() for argument in config.args]
        config.args += [str(path) for path in settings.paths if not any(map(path.is_relative_to, covered))]


def _join_out_option(config: pytest.Config) -> None:
    """For a remote worker, xdist refuses any word of the command line that names a folder it was not told to copy."""
    words = list(config.invocation_params.args)
    if "--ruletest-out" in words[:-1]:
        at = words.index("--ruletest-out")
        words[at : at + 2] = [f"--ruletest-out={words[at + 1]}"]
        config.invocation_params = replace(config.invocation_params, args=tuple(words))
