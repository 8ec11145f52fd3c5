"""Models as Equinox, Flax and plain pytrees make them: which values are models, and which of their arrays train."""

from __future__ import annotations

import sys
from typing import Any

import jax

from ruletest._backend.protocol import Branches

LINEN_MODULE, NNX_MODULE = "flax.linen.Module", "flax.nnx.Module"
# Traversal handles these itself, so that they keep their sharing and cycles.
BUILT_IN_NODES = (tuple, list, dict, type(None))


class Collection(dict[str, Any]):
    """Variables of a bound linen module that are not its parameters."""


def is_instance(value: object, *names: str) -> bool:
    """`isinstance`, for classes of libraries that are not imported unless the caller did so."""
    classes = (getattr(sys.modules.get(module), name, ()) for module, _, name in (n.rpartition(".") for n in names))
    return isinstance(value, tuple(classes))


def is_framework_module(value: object) -> bool:
    return is_instance(value, "equinox.Module", LINEN_MODULE, NNX_MODULE)


def is_module(value: object) -> bool:
    """A framework's module, or any pytree that can be called."""
    return is_framework_module(value) or (callable(value) and is_registered(value))


def is_registered(value: object) -> bool:
    return not isinstance(value, BUILT_IN_NODES) and not jax.tree_util.all_leaves([value])


def own_path(module: Any) -> str:
    """The path of a linen module, which is made anew in each call and is no part of the arguments."""
    if not is_instance(module, LINEN_MODULE) or module.scope is None:
        return ""
    return "/".join(module.path) or type(module).__name__


def is_state(value: object) -> bool:
    if is_instance(value, "flax.nnx.Variable"):
        return not is_instance(value, "flax.nnx.Param")
    return isinstance(value, Collection) or is_instance(value, "equinox.nn.State", "equinox.nn.StateIndex")


def linen_branches(module: Any) -> Branches:
    """A bound module keeps its variables in a scope that belongs to one trace, so each call binds a new one."""
    if module.scope is None:
        return [], lambda children: module
    unbound, variables = module.unbind()
    scope = module.scope
    rngs = {name: rng.as_jax_rng() for name, rng in scope.rngs.items()}

    def construct(children: list[Any]) -> Any:
        return unbound.bind(dict(zip(variables, children, strict=True)), rngs=rngs, mutable=scope.mutable)

    return [
        (f".variables[{name!r}]", tree if name == "params" else Collection(tree)) for name, tree in variables.items()
    ], construct
