"""An audit under a project's settings, as the command line and pytest both run it."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from .._audit.definitions import definitions, sources
from .._audit.watch import covers
from .._backend import registry
from .._backend.watching import MEBIBYTE, MOST_MEBIBYTES, Recorder
from .._results.result import Result
from . import known
from .settings import Settings


def package_names(given: Iterable[str]) -> list[str]:
    """Each option may hold several, with commas between them."""
    return list(dict.fromkeys(name.strip() for names in given for name in names.split(",")))


@dataclass
class ProjectAudit:
    settings: Settings
    packages: Sequence[str]  # If there are none, every rule that is called is audited.
    accuracy: float
    order: int | None
    mebibytes: float | None
    replay: Callable[[str], str]  # Given a test's id or none, it gives the command that audits those calls again.
    script: Path | None = None
    results: list[Result] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    # Each is a rule, its backend, its file and its seconds.
    times: list[tuple[str, str, str, float]] = field(default_factory=list)

    def __post_init__(self) -> None:
        """Raises `UsageError` for a mistake in a known-failures file, before the program has run for hours."""
        self._entries = [entry for file in self.settings.known if self.settings.use_known for entry in known.read(file)]
        covered = [*self.packages, "__main__"] if self.script and self.packages else self.packages
        most_bytes, models = (self.mebibytes or MOST_MEBIBYTES) * MEBIBYTE, bool(self.script and not self.packages)
        self.recorder = Recorder(partial(covers, covered), most_bytes=most_bytes, models=models)

    def modules(self) -> dict[str, Path]:
        """Raises `UsageError` for a package that cannot be found."""
        by_module = {name: file for package in self.packages for name, file in sources(package).items()}
        return by_module | ({"__main__": self.script} if self.script else {})

    def check(self, standby: bool) -> None:
        """The results grow rule by rule, so an interrupt loses only the rest. `standby` is as for `rows`.

        After the last rule, raises `UsageError` for a mistake in a declaration.
        """
        from .._audit.checking import rows
        from .._audit.judging import BUDGET, Request
        from .._audit.rows import require_sound

        settings, (defined, unread) = self.settings, definitions(self.modules())
        self.notices += (f"The audit could not read {file}, so a rule there may lack its row." for file in unread)
        budget = BUDGET if settings.chosen_timeout is None else settings.chosen_timeout or float("inf")
        for backend in {log.rule.backend for log in self.recorder.logs.values()} | self.recorder.faults.keys():
            self.versions[backend] = registry.load(backend).version
        common = settings.level, settings.seed, settings.strict, budget, self.accuracy, self.order
        request = Request(*common, settings.declarations.options, self.replay)
        places = {(log.rule.name, log.rule.backend): log.rule.place() for log in self.recorder.logs.values()}
        places |= {(each.name, each.backend): each.place for each in defined}
        start = time.perf_counter()
        for row in rows(self.recorder, defined, request, standby):
            entries = [entry for entry in self._entries if entry.holds_for(self.versions.get(entry.backend, ""))]
            self.results += (known.mark_known(known.acceptable(result), entries) for result in row)
            rule = row[0].spec, row[0].backend
            file = re.sub(r":\d+(, .*)?$", "", places.get(rule, ""))
            self.times.append((*rule, file, time.perf_counter() - start))
            start = time.perf_counter()
        require_sound(settings.declarations, self.results)
