"""Starts the command line's pytest session, which ignores the pytest configuration of the project around it."""

from __future__ import annotations

import os
import shlex
import signal
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pytest

from .._support.errors import UsageError
from . import process, pythonpath
from .collector import COLLECTOR, ResultCollector
from .progress import Progress
from .settings import Settings

ANY_NUMBER_OF_CRASHES = 10**9  # Each crash finishes an item, so the run ends without xdist's limit.
_UNUSED_PLUGINS = (
    "terminal",
    "terminalprogress",
    "cacheprovider",
    "stepwise",
    "faulthandler",
    "unraisableexception",
    "threadexception",
)


@dataclass(frozen=True)
class Request:
    settings: Settings
    files: Sequence[Path]
    keywords: str = ""
    workers: int | str = 0  # The only string is "auto".
    remotes: Sequence[str] = ()  # These are the values of xdist's --tx.
    extra: Sequence[str] = ()  # These go to pytest as they are.


class _Finish:
    """Calls back as soon as the run ends, because xdist may afterwards wait a long time for a busy worker."""

    def __init__(self, then: Callable[[ResultCollector], None]) -> None:
        self.then = then
        self.collector: ResultCollector | None = None
        self.error: UsageError | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self.collector = session.config.stash[COLLECTOR]

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if exitstatus == pytest.ExitCode.USAGE_ERROR:
            self.error = UsageError(str(sys.exception() or "pytest refused the request."))
            return
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)  # A second Ctrl-C must not interrupt the writing.
        try:
            self.then(session.config.stash[COLLECTOR])
        except UsageError as error:
            self.error = error
        finally:
            signal.signal(signal.SIGINT, handler)


def run(
    request: Request, then: Callable[[ResultCollector], None] = lambda _: None, plugins: Sequence[object] = ()
) -> ResultCollector:
    """Run the session and call `then`, even after Ctrl-C. Changes this process's environment, for the workers."""
    process.tune(os.environ)
    for name in ("PYTEST_ADDOPTS", "PYTEST_PLUGINS"):
        os.environ.pop(name, None)
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # A cancelled CI job should leave a partial report too.

    finish = _Finish(then)
    shows_progress = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
    status = pytest.main(_arguments(request), [finish, *plugins, *([Progress(sys.stderr)] if shows_progress else [])])
    if finish.error:
        raise finish.error
    if finish.collector is None:
        if status == pytest.ExitCode.INTERRUPTED:
            raise KeyboardInterrupt
        raise UsageError("The run could not start, for the reason above.")
    return finish.collector


def _arguments(request: Request) -> list[str]:
    """Every value is joined to its option: xdist takes a separate word that names a file for something to copy."""
    settings = request.settings
    words = [
        *(f"-p{name}" for name in ("xdist", "ruletest", "ruletest._runner.command")),
        *(f"-pno:{name}" for name in _UNUSED_PLUGINS),
        f"--config-file={os.devnull}",
        f"--rootdir={os.path.commonpath([file.parent for file in request.files])}",
        "--noconftest",
        f"--override-ini=pythonpath={shlex.join(map(str, pythonpath.find(settings.root)))}",
        "--assert=plain",
        "--pythonwarnings=ignore",  # Engines give many warnings, and this session has no summary to show them in.
        f"--ruletest-root={settings.root}",
        f"--ruletest-level={settings.level}",
        f"--ruletest-seed={settings.seed}",
        f"--ruletest-timeout={settings.timeout}",
        *(f"--ruletest-file={file}" for file in request.files),
        *(f"--ruletest-backend={name}" for name in settings.backend_names()),
        *([f"--ruletest-device={settings.device}"] if settings.device else []),
        *([f"--ruletest-shard={settings.shard}"] if settings.shard else []),
        *(["--ruletest-strict"] if settings.strict else []),
        *([] if settings.use_known else ["--ruletest-no-known"]),
        *([f"-k={request.keywords}"] if request.keywords else []),
    ]
    if request.remotes:
        words += ["--dist=worksteal", *(f"--tx={remote}" for remote in request.remotes)]
    elif request.workers:
        words += ["--dist=worksteal", f"--numprocesses={request.workers}"]
    else:
        words += ["--capture=no"]
    return [*words, f"--max-worker-restart={ANY_NUMBER_OF_CRASHES}", *request.extra]
