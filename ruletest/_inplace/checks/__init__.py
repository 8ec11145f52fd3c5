"""The checks that an in-place spec brings with it, in the place of the ordinary ones of the same names."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from ..._checks import Check, graph, load
from ..harness import Harness
from . import accumulate, engine_memory, mutation, restore


def checks_of(harness: Harness) -> dict[str, Check]:
    if harness.has_formulas:
        of_memory = [
            Check("accumulate", partial(accumulate.run, harness=harness)),
            Check("restore", partial(restore.run, harness=harness)),
        ]
    else:  # The engine differentiates the code itself.
        of_memory = [
            Check("accumulate", partial(engine_memory.accumulates, harness=harness), needs=engine_memory.needs),
            Check("restore", partial(engine_memory.restores, harness=harness), needs=engine_memory.needs),
        ]
    checks = [
        *of_memory,
        Check("mutation", partial(mutation.run, harness=harness)),
        # The arguments are copied into buffers of the spec's own, so they cannot be made to share memory.
        replace(graph.CHECK, each_mode=graph.as_given),
        replace(load("training"), needs=lambda target: "an in-place spec runs in programs of its own"),
    ]
    return {check.name: check for check in checks}
