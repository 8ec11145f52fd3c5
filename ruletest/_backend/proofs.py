"""Tries a mechanism that rests on an engine's internals on a tiny known case, before it is trusted.

When such a mechanism stops working it seldom raises. It sees nothing or changes nothing, and a check would then pass.
"""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from .._support.errors import InternalError, quote
from . import registry

_THREAD = threading.local()


def is_proving() -> bool:
    """Whether this thread is running a known case."""
    return getattr(_THREAD, "proving", False)


@dataclass
class Proof:
    """Call `require` wherever the mechanism's answer is about to be used. The known case may use the mechanism."""

    engine: str
    ability: str  # This completes the sentence "ruletest cannot ...".
    known_case: Callable[[], bool]  # It tells whether the mechanism gave the known answer.
    holds: bool = False

    def require(self) -> None:
        """Raise `InternalError` unless the known case comes out right. Once it has, it is not run again."""
        if self.holds or is_proving():
            return
        # A new thread has none of the caller's modes, traces and local settings, any of which could change the answer.
        with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(1) as thread:
            outcome = thread.submit(self._run)
            error = outcome.exception()
        if error or not outcome.result():
            what = f"raises {quote(error)}" if error else "gives the wrong answer"
            release = f"{self.engine} {registry.release(self.engine)}"
            raise InternalError(f"ruletest cannot {self.ability} on {release}: a known case {what}") from error
        self.holds = True

    def _run(self) -> bool:
        _THREAD.proving = True
        return self.known_case()
