"""The pytest plugin. pytest loads it in every project, so it imports no engine, NumPy or Hypothesis."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import pytest

from .._support.errors import UsageError
from . import auditing
from . import settings as project
from .audit_options import ACCURACY, MEBIBYTES, ORDER
from .collector import COLLECTOR, ResultCollector
from .hooks import SPEC_HOOKS, SpecHooks
from .options import OPTIONS
from .summary import Summary


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("ruletest", "checks of derivative rules")
    for name, keywords in OPTIONS.items():
        group.addoption(f"--ruletest-{name}", **keywords)
    group.addoption(
        "--ruletest-gradcheck",
        choices=("shadow", "replace"),
        help="run ruletest beside every call of gradcheck, gradgradcheck and check_grads, or in its place",
    )
    group.addoption("--ruletest-audit", **auditing.OPTION)
    group.addoption("--ruletest-audit-accuracy", **ACCURACY)
    group.addoption("--ruletest-audit-order", **ORDER)
    group.addoption("--ruletest-audit-mebibytes", **MEBIBYTES)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "ruletest(spec, backend, subject): an item that ruletest made from a spec")
    # Only the command line gives a root, and it writes the reports itself.
    root = config.getoption("ruletest_root", None)
    is_worker = hasattr(config, "workerinput")
    try:
        settings = project.find(Path(root or config.rootpath).resolve())
        settings = settings.under(config.option, "ruletest_", config.invocation_params.dir)
        if settings.backends:
            settings.backend_names()
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None

    hooks = config.stash[SPEC_HOOKS] = SpecHooks(config, settings)
    config.pluginmanager.register(hooks)
    if not is_worker:
        collector = config.stash[COLLECTOR] = ResultCollector(settings, hooks.inventory)
        config.pluginmanager.register(collector)
        if not root:
            config.pluginmanager.register(Summary(collector))
    if mode := config.option.ruletest_gradcheck:
        from .gradcheck import GradcheckHooks

        config.pluginmanager.register(GradcheckHooks(config, mode))
    if config.option.ruletest_audit:
        config.pluginmanager.register(auditing.AuditHooks(config, settings))
    if not root:
        _add_configured_paths(config, settings)
        _join_out_option(config)


def _add_configured_paths(config: pytest.Config, settings: project.Settings) -> None:
    """A bare `pytest` at the top of the project runs the spec folders too, whatever `testpaths` says."""
    at_top = config.invocation_params.dir.resolve() == settings.root
    source = config.args_source
    if source is pytest.Config.ArgsSource.TESTPATHS or (source is pytest.Config.ArgsSource.INVOCATION_DIR and at_top):
        covered = [(config.invocation_params.dir / argument).resolve() for argument in config.args]
        config.args += [str(path) for path in settings.paths if not any(map(path.is_relative_to, covered))]


def _join_out_option(config: pytest.Config) -> None:
    """Join `--ruletest-out` to its value, which xdist would take for a folder to copy to a remote worker."""
    words = list(config.invocation_params.args)
    if "--ruletest-out" in words[:-1]:
        at = words.index("--ruletest-out")
        words[at : at + 2] = [f"--ruletest-out={words[at + 1]}"]
        config.invocation_params = replace(config.invocation_params, args=tuple(words))
