"""Who wants to hear of each examination. The pytest plugin listens here, so this module imports nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .result import Result

OBSERVERS: list[Callable[[tuple[Result, ...]], None]] = []
