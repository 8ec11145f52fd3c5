"""What a function's traced program shows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from ruletest._backend.proofs import Proof
from ruletest._backend.protocol import Array, Flat

from ._internals import CALLS, DRAWS, inner_jaxprs, is_program, program_parts, with_equations
from ._refusals import NOT_TRACEABLE


def traced(f: Flat, xs: Sequence[Array]) -> Any:
    """The program, or None for a function that cannot be traced, as one that branches on its values."""
    PROOF.require()
    try:
        return program_parts(jax.make_jaxpr(lambda *arrays: f(arrays))(*xs))[0]
    except NOT_TRACEABLE:
        return None


def equations(program: Any) -> Iterator[Any]:
    """Those of the programs inside it too."""
    for equation in program.eqns:
        yield equation
        for inner in inner_jaxprs(equation):
            yield from equations(inner)


def with_inner_equations(equation: Any, change: Callable[[Any], Any]) -> Any:
    """The equation, with the change made to each equation of the programs that it calls."""

    def changed(value: Any) -> Any:
        if is_program(value):
            return with_equations(value, change)
        return tuple(map(changed, value)) if type(value) is tuple else value

    return equation.replace(params={name: changed(value) for name, value in equation.params.items()})


def draws(program: Any) -> bool:
    """Whether the program turns a key into random numbers."""
    return any(equation.primitive.name in DRAWS for equation in equations(program))


def stopped(program: Any) -> list[int]:
    """The inputs that go into `stop_gradient` and nowhere else, which is how Equinox marks a buffer."""
    return [i for i, variable in enumerate(program.invars) if _uses(program, variable) == {"stop_gradient"}]


def order_of_use(program: Any) -> Iterator[int]:
    """The positions of the inputs, each time that one is used."""
    positions = {id(variable): i for i, variable in enumerate(program.invars)}
    for equation in program.eqns:
        is_call = equation.primitive.name in CALLS
        order = order_of_use(next(inner_jaxprs(equation))) if is_call else range(len(equation.invars))
        yield from (positions[key] for i in order if (key := id(equation.invars[i])) in positions)


def _uses(program: Any, variable: object) -> set[str]:
    """The names of the primitives that read a variable, in the programs that this one calls too."""
    uses = {"output"} if any(variable is result for result in program.outvars) else set()
    for equation in program.eqns:
        for position in (i for i, operand in enumerate(equation.invars) if operand is variable):
            if equation.primitive.name in CALLS:
                inner = next(inner_jaxprs(equation))
                uses |= _uses(inner, inner.invars[position])
            else:
                uses.add(equation.primitive.name)
    return uses


def _known_case() -> bool:
    """A function that draws random numbers inside `jit`, and freezes the second of its arguments there."""
    noisy = jax.jit(lambda x, y: x * jax.lax.stop_gradient(y) * jax.random.uniform(jax.random.key(0), (), x.dtype))
    program = traced(lambda xs: [noisy(*xs)], [np.float32(1), np.float32(1)])
    return draws(program) and stopped(program) == [1]


PROOF = Proof("jax", "read a traced program", _known_case)
