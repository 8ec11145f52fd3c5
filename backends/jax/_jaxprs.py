"""What a function's traced program shows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr

from ruletest._backend import Array, Flat

# These primitives call one inner program on their own operands, in order, and have no derivative rule of the user's.
CALLS = frozenset({"checkpoint", "closed_call", "jit", "pjit", "remat2", "scan"})


def traced(f: Flat, xs: Sequence[Array]) -> Any:
    """The program, or None for a function that cannot be traced, as one that branches on its values."""
    try:
        return jax.make_jaxpr(lambda *arrays: f(arrays))(*xs).jaxpr
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):
        return None


def draws(program: Any) -> bool:
    """Whether the program turns a key into random numbers."""
    return any(
        equation.primitive.name in ("random_bits", "random_gamma") or any(map(draws, _inner(equation)))
        for equation in program.eqns
    )


def stopped(program: Any) -> list[int]:
    """The inputs that go into `stop_gradient` and nowhere else, which is how Equinox marks a buffer."""
    return [i for i, variable in enumerate(program.invars) if _uses(program, variable) == {"stop_gradient"}]


def _uses(program: Any, variable: object) -> set[str]:
    """The names of the primitives that read a variable, in the programs that this one calls too."""
    found = {"output"} if any(variable is result for result in program.outvars) else set()
    for equation in program.eqns:
        for position in (i for i, operand in enumerate(equation.invars) if operand is variable):
            if equation.primitive.name in CALLS:
                inner = next(_inner(equation))
                found |= _uses(inner, inner.invars[position])
            else:
                found.add(equation.primitive.name)
    return found


def _inner(equation: Any) -> Iterator[Any]:
    for parameter in equation.params.values():
        for member in parameter if isinstance(parameter, tuple) else (parameter,):
            if isinstance(member, ClosedJaxpr | Jaxpr):
                yield member.jaxpr if isinstance(member, ClosedJaxpr) else member
