"""The pytest item: one spec, backend and subject."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from .._backend import registry
from .._backend.guard import watching_device
from .._checks import checks_at
from .._results.record import explain, fails_run
from .._results.result import Result, Status
from .._spec import running
from .._support import watchdog
from .._support.errors import UsageError, quote
from . import stale
from .function import FunctionItem
from .known import Entry, mark_known
from .payload import payload_of
from .settings import Settings, asks_light_effort

if TYPE_CHECKING:
    from .._spec.language import Spec


def time_limit(config: pytest.Config, seconds: float) -> AbstractContextManager[None]:
    worker = getattr(config, "workerinput", {})
    if worker.get("ruletest_replaceable"):
        return watchdog.ending_after(seconds, watchdog.dump_file(worker["testrunuid"], worker["workerid"]))
    return watchdog.interrupting_after(seconds)


class SpecItem(FunctionItem):
    """Passes, fails, or is skipped as a whole; its results, one for each check, go to the collector."""

    def __init__(
        self, *, spec: Spec, backend: str, subject: str, settings: Settings, entries: Sequence[Entry], **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.spec, self.backend, self.subject, self.settings = spec, backend, subject, settings
        self.entries = [entry for entry in entries if (entry.backend, entry.subject) == (backend, subject)]
        self.replay: Callable[[], str] = str  # The command depends on the other specs, so it is made late.

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, self.spec.line - 1, self.name

    def setup(self) -> None:
        super().setup()
        # Importing the engine here keeps it out of the time limit.
        version = registry.load(self.backend).version
        self.entries = [entry for entry in self.entries if entry.holds_for(version)]
        payload_of(self).versions[self.backend] = version
        payload_of(self).on_crash = self.every_cell(Status.ERROR, "The worker process was lost.")

    @cached_property
    def is_light(self) -> bool:
        return asks_light_effort(Path(self.spec.file).resolve().parent)

    def examine(self) -> list[Result]:
        return running.run_item(
            self.spec,
            self.backend,
            self.subject,
            level=self.settings.level,
            seed=self.settings.seed,
            strict=self.settings.strict,
            light=self.is_light,
            is_known=lambda result: any(entry.matches(result) for entry in self.entries),
        )

    def runtest(self) -> None:
        payload = payload_of(self)
        try:
            # Special points make engines warn, and a project's `filterwarnings = error` must not change the results.
            with (
                time_limit(self.config, self.settings.timeout),
                warnings.catch_warnings(action="ignore"),
                self._placed(),
            ):
                results = self.examine()
        except UsageError as error:
            payload.mistakes.append(str(error))
            payload.results = self.every_cell(Status.ERROR, str(error))
            pytest.fail(str(error), pytrace=False)
        except watchdog.TimeIsUp as error:
            payload.results = self.every_cell(Status.ERROR, str(error))
        except (KeyboardInterrupt, TimeoutError, pytest.skip.Exception, pytest.fail.Exception):
            raise  # These come from the caller. pytest-timeout, for one, ends a test with `pytest.fail`.
        except BaseException as error:  # A rule that calls sys.exit must not end the session.
            payload.results = self.every_cell(Status.ERROR, quote(error), type(error).__name__)
        else:
            payload.results = [self._finish(result) for result in results]
            payload.notices = self._stale_entries(results)
        _conclude(payload.results)

    @contextmanager
    def _placed(self) -> Iterator[None]:
        backend, device = registry.load(self.backend), self.settings.device
        with watching_device():
            try:
                backend.synchronize()
            except RuntimeError as error:
                raise RuntimeError(
                    "The device broke before this item. `ruletest run` would go on in a fresh process."
                ) from error
            with backend.on_device(device) if device else nullcontext():
                yield

    def every_cell(self, status: Status, reason: str, raised: str = "") -> list[Result]:
        """The item's results when the checks could not give their own."""
        cells = (
            Result(self.spec.name, self.backend, self.subject, check, status)
            for check in checks_at(self.settings.level)
        )
        return [self._finish(replace(cell, reason=reason, raised=raised)) for cell in cells]

    @cached_property
    def _command(self) -> str:
        return self.replay()

    def _finish(self, result: Result) -> Result:
        return mark_known(replace(result, replay=self._command), self.entries) if fails_run(result) else result

    def _stale_entries(self, results: Sequence[Result]) -> list[str]:
        points_at = cache(partial(running.points, self.spec, self.backend, self.subject, light=self.is_light))
        level = self.settings.level
        return [text for entry in self.entries for text in stale.after_run(entry, results, level, points_at)]


def _conclude(results: Sequence[Result]) -> None:
    """Give pytest one outcome for all the results."""
    if any(map(fails_run, results)):
        pytest.fail(explain(results), pytrace=False)
    if known := [result for result in results if result.status is Status.KNOWN]:
        pytest.xfail(" ".join(dict.fromkeys(result.notes[0] for result in known)))
    # A right value alone says nothing of the derivative.
    if not any(result.differentiated for result in results):
        reasons = (result.reason for result in results if result.check in ("forward", "reverse") and result.reason)
        pytest.skip(next(reasons, "No first derivative was checked."))
