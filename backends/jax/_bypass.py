"""Sets every `custom_vjp` and `custom_jvp` aside, so that JAX differentiates their functions for itself.

The traced program is rewritten. Patching the two classes would leave programs without rules in the user's jit caches.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import jaxpr_as_fun

from ruletest._backend.proofs import Proof
from ruletest._backend.protocol import Array, Flat

from ._internals import as_plain_call, function_of_rule, with_equations
from ._jaxprs import with_inner_equations


def without_rules(f: Flat) -> Flat:
    PROOF.require()

    def bypassed(xs: Sequence[Array]) -> list[Array]:
        return list(jaxpr_as_fun(with_equations(jax.make_jaxpr(f)(list(xs)), _equation))(*xs))

    return bypassed


def _equation(equation: Any) -> Any:
    if (function := function_of_rule(equation)) is not None:
        return as_plain_call(equation, with_equations(function, _equation))
    return with_inner_equations(equation, _equation)


def _known_case() -> bool:
    """Two rules that claim a slope of zero, one of them inside `jit`, for functions whose slopes are 2 and 3."""
    double: Any = jax.custom_vjp(lambda x: 2 * x)
    double.defvjp(lambda x: (2 * x, None), lambda _, cotangent: (0 * cotangent,))
    triple: Any = jax.custom_jvp(lambda x: 3 * x)
    triple.defjvps(lambda tangent, y, x: 0 * tangent)
    plain = without_rules(lambda xs: [double(jax.jit(triple)(xs[0]))])
    slope = jax.jit(jax.grad(lambda x: plain([x])[0]))(jax.device_put(np.float32(1)))
    return float(jax.device_get(slope)) == 6


PROOF = Proof("jax", "set custom rules aside", _known_case)
