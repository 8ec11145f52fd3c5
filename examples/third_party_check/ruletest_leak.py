"""A ruletest check, `leak`: a rule lets go of a call's arrays once its gradient has been taken.

A rule that appends to a global list, or memoises without a bound, gives the right numbers and passes every built-in
check. In training it holds on to the activations of every step, until the memory runs out.
"""

import gc
import weakref
from collections.abc import Iterator

from ruletest.extend import Array, Check, Evaluator, Holds, Outcome, Target, Violation

STEPS = 3  # A rule may remember its latest call, so only the earlier steps are judged.
ADVICE = "Look for a list or a cache that grows with every call, and save arrays through the engine instead."


def needs(target: Target) -> str | None:
    return None if "reverse" in target.modes else "reverse mode does not run, and only it saves arrays"


def training_step(evaluator: Evaluator) -> dict[str, weakref.ref[object]]:
    """Take one gradient, and return weak references to the memory that the rule was given."""
    with evaluator.running():
        inputs = evaluator.arguments()
        cotangents = evaluator.direction_arrays("reverse", evaluator.directions("reverse"))
        evaluator.run("reverse", inputs, cotangents)
    names = [leaf.path for leaf in evaluator.inputs] + [f"the cotangent of {leaf.path}" for leaf in evaluator.outputs]
    return {name: weakref.ref(owner(array)) for name, array in zip(names, [*inputs, *cotangents], strict=True)}


def owner(array: Array) -> object:
    """What owns the array's memory. The rule may be given a view, which keeps this alive but not the array."""
    if hasattr(array, "untyped_storage"):
        return array.untyped_storage()
    base = getattr(array, "base", None)
    return base if isinstance(base, type(array)) else array


def run(target: Target) -> Iterator[Outcome]:
    # Each step has a point of its own, so that a cache which is keyed by value grows too.
    rng = target.own.rng("leak")
    *earlier, _ = [training_step(target.own.nearby(rng)) for _ in range(STEPS)]

    def kept() -> list[str]:
        return [name for name in earlier[0] if all(step[name]() is not None for step in earlier)]

    if kept():
        gc.collect()  # This is slow, so it is left until a reference cycle might be the explanation.
    if names := kept():
        yield Violation(f"The rule keeps {', '.join(names)} of every call alive.\n{ADVICE}")
    else:
        yield Holds()


CHECK = Check("leak", run, needs=needs)
