"""Starts recording on each engine as the program imports it. Imports neither an engine nor NumPy before that."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from .._backend import registry
from .._backend.watching import Recorder, Rule
from .._support.importing import after_import


def covers(packages: Sequence[str], rule: Rule) -> bool:
    """Without packages, every rule is covered but the engines' own and those that ruletest makes of formulas.

    Equinox's count as JAX's own. They are parts of its transformations and loops, and not meant to be right alone.
    """
    if packages:
        return any(f"{rule.module}.".startswith(f"{package}.") for package in packages)
    return rule.module.partition(".")[0] not in ("ruletest", "equinox", *registry.backend_names())


@contextmanager
def watching(recorder: Recorder) -> Iterator[None]:
    """What goes wrong with a watch ends in the recorder's `faults`, and never in the program."""

    def start(name: str) -> None:
        backend, watch = registry.load(name), ExitStack()
        shielded = partial(recorder.shielded, name, backend.version)

        def stop() -> None:
            with shielded():
                watch.close()

        stack.callback(stop)
        with shielded():
            watch.enter_context(backend.watch(recorder))

    with ExitStack() as stack:
        for name in registry.backend_names()[1:]:  # The first is NumPy, which has no rules but ruletest's.
            stack.enter_context(after_import(name, partial(start, name)))
        yield
