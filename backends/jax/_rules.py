"""Names a custom rule after the user's function, however a library has wrapped that."""

from __future__ import annotations

import gc
import inspect
import sys
from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Any

import jax

from ruletest._backend.watching import Rule, closed_over

from ._internals import DERIVATIVE_HOLDERS, FUNCTION_HOLDERS, NNX_RULES, RULE_WRAPPERS, nnx_rule_classes


def rule_of(custom: Any) -> Rule:
    """A rule has the name of the global that holds it, or else that of its function."""
    fun = _own(custom.fun, FUNCTION_HOLDERS)
    derivative = _own(_derivative(custom), DERIVATIVE_HOLDERS + FUNCTION_HOLDERS)
    modules = [str(getattr(f, "__module__", "")) for f in (fun, derivative)]
    # The function may be the engine's own, and so is the derivative that `defjvps` puts together.
    module = next((name for name in modules if not name.startswith("jax.")), modules[0])
    name = getattr(fun, "__qualname__", type(fun).__name__)
    members = getattr(sys.modules.get(module), "__dict__", {})
    if members.get(name) is not custom:
        name = next((key for key, value in dict(members).items() if value is custom), name)
    is_apart = modules[1] == module and derivative is not fun
    return Rule(f"{module}.{name}", "jax", module, fun, derivative if is_apart else None)


def serves_nnx(custom: Any) -> bool:
    """Whether a rule of NNX has made this one for itself, which runs only inside a call of that."""
    return type(custom.fun).__module__ == NNX_RULES


def live_rules() -> Iterator[Rule]:
    """JAX keeps no list of its rules. What has no derivative yet, or no name, is left out."""
    classes = jax.custom_jvp, jax.custom_vjp, *nnx_rule_classes()
    customs = [value for value in gc.get_objects() if issubclass(type(value), classes) and _derivative(value)]
    rules = (rule_of(custom) for custom in customs if not serves_nnx(custom))
    return (rule for rule in rules if not rule.name.endswith("<lambda>"))


def _derivative(custom: Any) -> Any:
    return vars(custom).get("jvp") or vars(custom).get("bwd")


def _own(function: Any, holders: tuple[str, ...]) -> Any:
    """The function inside the partials and the libraries' wrappers, under the first of those names."""
    pending, seen = deque([function]), set()
    while pending:
        if isinstance(inner := pending.popleft(), partial):
            is_wrapper = getattr(inner.func, "__module__", "") in RULE_WRAPPERS
            pending.extendleft([inner.func, *(filter(callable, inner.args) if is_wrapper else ())])
            continue
        module = inner.__globals__.get("__name__") if inspect.isfunction(inner) else type(inner).__module__
        if not str(module).startswith(RULE_WRAPPERS):
            return inner
        if id(inner) not in seen:
            seen.add(id(inner))
            held = closed_over(inner) if inspect.isfunction(inner) else vars(inner)
            pending.extendleft(held[name] for name in reversed(holders) if callable(held.get(name)))
    return function
