"""Sets every `custom_vjp` and `custom_jvp` aside, so that JAX differentiates their functions for itself.

The traced program is rewritten. Patching the two classes would leave programs without rules in the user's jit caches.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, jaxpr_as_fun, primitives

from ruletest._backend import Array, Flat

RULES = ("custom_vjp_call", "custom_jvp_call")


def without_rules(f: Flat) -> Flat:
    def bypassed(xs: Sequence[Array]) -> list[Array]:
        return list(jaxpr_as_fun(_rewritten(jax.make_jaxpr(f)(list(xs))))(*xs))

    return bypassed


def _rewritten(value: Any) -> Any:
    if isinstance(value, ClosedJaxpr):
        return ClosedJaxpr(_rewritten(value.jaxpr), value.consts)
    if isinstance(value, Jaxpr):
        return value.replace(eqns=list(map(_equation, value.eqns)))
    return tuple(map(_rewritten, value)) if type(value) is tuple else value


def _equation(equation: Any) -> Any:
    if equation.primitive.name in RULES:
        body = {"call_jaxpr": _rewritten(equation.params["call_jaxpr"])}
        return equation.replace(primitive=primitives.closed_call_p, params=body)
    return equation.replace(params={name: _rewritten(value) for name, value in equation.params.items()})
