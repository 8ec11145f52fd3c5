"""Sees the hooks that act in a backward pass, and leaves out those that a plan mends."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

from ruletest._backend.suspects import Kind, Site, Stack, Suspect, Treatment
from ruletest._backend.watching import replaced
from ruletest._support.places import is_ours

from ._internals import filtering_backward_hooks, is_plumbing
from ._parameters import ParameterHook
from ._witness import LIBRARIES, Witness

Hook = Callable[..., Any]
NODE_HOOKS = ("register_hook", "register_prehook")


def _definition(hook: Any) -> tuple[str, str]:
    """The name of a hook, and the file and line at which it is defined."""
    while isinstance(hook := inspect.unwrap(hook), partial):
        hook = hook.func
    code = getattr(hook, "__code__", None) or getattr(type(hook).__call__, "__code__", None)
    name = getattr(hook, "__qualname__", type(hook).__qualname__).rpartition(">.")[2]
    return name, f"{code.co_filename}:{code.co_firstlineno}" if code else ""


def _registered(hook: Hook, on: str, site: Site) -> Suspect:
    """A hook that the call itself registers is known by the line that does so."""
    name, line = _definition(hook)
    defined = f", defined at {line}," if line not in ("", site.line) else ""
    return Suspect(Kind.HOOK, site, name, f"the hook {name}{defined} on {on}")


def _standing(hook: Hook, what: str, site: Site) -> Suspect:
    """One that was there before the call is known by its definition."""
    name, line = _definition(hook)
    return Suspect(Kind.HOOK, Site(line or site.line, (), site.paths, site.classes), name, what.format(name))


def _idle(*gradients: object) -> None:
    return None


def register_hook(witness: Witness, tensor: Tensor, hook: Hook) -> Any:
    if isinstance(hook, ParameterHook):
        suspect = _standing(hook.hook, "the hook {} on a parameter", Site(paths=(hook.path(),)))
        treatment = witness.plan.treat(witness.plan.findings.suspects.setdefault(suspect, suspect))
    else:
        treatment = witness.meet(partial(_registered, hook, "a tensor"))
    return tensor.register_hook(_idle if treatment is Treatment.MEND else hook)


class _Node:
    """Stands in for a node of the graph, whose methods no mode sees."""

    def __init__(self, witness: Witness, node: Any) -> None:
        self._witness, self._node = witness, node

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._node, name)
        return partial(self._register, member) if name in NODE_HOOKS else member

    def _register(self, register: Callable[[Hook], Any], hook: Hook) -> Any:
        treatment = self._witness.meet(partial(_registered, hook, "a node of the graph"))
        return register(_idle if treatment is Treatment.MEND else hook)


def watched_node(witness: Witness, node: Any) -> Any:
    """A `grad_fn`. Only the user's code that goes on to register a hook gets a stand-in."""
    stack = Stack(LIBRARIES)
    asking = [frame for frame in stack.frames[-1:] if frame in stack.users and not is_ours(frame)]
    is_hooked = stack and any(name in frame.f_code.co_names for frame in asking for name in NODE_HOOKS)
    return _Node(witness, node) if is_hooked and node is not None else node


@contextmanager
def watching_hooks(witness: Witness) -> Iterator[None]:
    """Those of modules, and those on saved tensors."""
    enter = saved_tensors_hooks.__enter__

    def is_kept(hook: Hook) -> bool:
        return witness.meet(partial(_standing, hook, "the backward hook {} of a module")) is not Treatment.MEND

    def entering(hooks: saved_tensors_hooks) -> None:
        suspect = partial(_registered, hooks.pack_hook, "saved tensors")
        if not is_plumbing(type(hooks)) and witness.meet(suspect) is Treatment.MEND:
            hooks = saved_tensors_hooks(Tensor.detach, lambda saved: saved)
        enter(hooks)

    with filtering_backward_hooks(is_kept), replaced(saved_tensors_hooks, "__enter__", entering):
        yield
