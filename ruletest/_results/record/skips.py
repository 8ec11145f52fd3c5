"""Which skipped checks a reader is told of. The files of a report hold them all."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..result import CHECKS, Result, Status

# These reasons say that a check cannot apply, or follow from another result. Any other reason is shown.
_NOTHING_MISSED = re.compile(
    "|".join(
        [
            "only an in-place spec restores",
            "an in-place spec runs in programs of its own",
            "here the engine adds up the cotangents",
            "nothing is shared or cyclic here",
            "the rule has no chunked",
            "the arguments are float64, and no narrower",
            "the arrays are too small to lie another way",
            r"\w+ (has no compiler|cannot map a function|arrays have no layout|arrays cannot be written to)",
            "it needs both modes",
            r"the first derivative in \w+ mode is wrong",
            "the plain call gave nothing to check",
        ]
    )
)


def worth_telling(results: Sequence[Result]) -> list[Result]:
    """The skips of one subject that leave something untested. If only a few checks were picked, every skip does."""
    skips = [result for result in results if result.status is Status.SKIPPED]
    if len({result.check for result in results}) < len(CHECKS) / 2:
        return skips
    # A mode that the rule lacks is told once, and not again for each check that needs it.
    lacking = {skip.reason for skip in skips if skip.check in ("forward", "reverse")}
    return [
        skip
        for skip in skips
        if skip.check in ("forward", "reverse") or not (skip.reason in lacking or _NOTHING_MISSED.match(skip.reason))
    ]
