"""The tensors of a call. A wrapper cannot be copied, so other values are put into the caller's modules for a while."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import ExitStack, contextmanager
from copy import copy
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from ruletest._backend.reach import reachable
from ruletest._function import Case
from ruletest._function.models import MODULE_ROOT
from ruletest._graph import flatten_all

from .._internals import member_tables
from .._parameters import hooked


class Arguments:
    """`tensors` has those in the arguments and in their modules, by path."""

    def __init__(self, case: Case) -> None:
        self.case = case
        given = {**dict(zip(case.names, case.args, strict=True)), **case.kwargs}
        self.modules = _modules({**given, MODULE_ROOT: getattr(case.fn, "__self__", case.fn)})
        self._graph = flatten_all(given, whole=self.submodules)
        leaves = {self._graph.path(i): x for i, x in enumerate(self._graph.leaves) if isinstance(x, Tensor)}
        members = {
            f"{name}.{path}": tensor
            for name, module in self.modules.items()
            for path, tensor in (*module.named_parameters(), *module.named_buffers())
        }
        first = {id(tensor): path for path, tensor in reversed({**members, **leaves}.items())}
        self.tensors = {path: x for path, x in {**leaves, **members}.items() if first[id(x)] == path}

    @property
    def submodules(self) -> list[Module]:
        return [each for module in self.modules.values() for each in module.modules()]

    @contextmanager
    def holding(self, values: Mapping[str, Tensor]) -> Iterator[Callable[[Callable[..., Any]], Any]]:
        """Inside the context the modules have those values. It gives a function that calls another with them."""
        others = {id(self.tensors[path]): value for path, value in values.items()}

        def call(fn: Callable[..., Any]) -> Any:
            # torch refuses a write to a leaf, and the function may write to its arguments.
            leaves = [others[id(x)].clone() if id(x) in others else copy(x) for x in self._graph.leaves]
            given = self._graph.rebuild(leaves)
            kwargs = {name: given.pop(name) for name in self.case.kwargs}
            return self.case.select(fn(*given.values(), **kwargs))

        with swapped(self.submodules, others):
            yield call


@contextmanager
def swapped(modules: Sequence[Module], others: Mapping[int, Tensor]) -> Iterator[None]:
    """Other tensors, by the ids of the present ones, as the parameters and buffers of those modules."""
    with ExitStack() as stack:
        for table in (table for module in modules for table in member_tables(module)[:2]):
            for name in [name for name, member in table.items() if id(member) in others]:
                stack.enter_context(entered(table, name, others[id(table[name])]))
        yield


@contextmanager
def entered(table: MutableMapping[str, Any], name: str, value: Any) -> Iterator[None]:
    before = {name: table[name]} if name in table else {}
    table[name] = value
    try:
        yield
    finally:
        if before:
            table.update(before)
        else:
            del table[name]


def stand_ins(originals: Mapping[str, Tensor], leaves: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The leaves with the originals' hooks and attributes, by which hand-written parallelism knows its parameters."""
    replacements = {}
    for path, leaf in leaves.items():
        replacements[path] = hooked(leaf, original := originals[path], partial(str, path))
        if type(original) is torch.nn.Parameter:
            vars(replacements[path]).update(vars(original))
    return replacements


def _modules(roots: Mapping[str, Any]) -> dict[str, Module]:
    """The outermost modules by name. One that a plain function only closes over is no argument."""
    outermost: dict[str, Module] = {}
    seen: set[int] = set()
    for name, root in roots.items():
        inner = [root] if isinstance(root, Module) or hasattr(root, "__code__") else reachable(root)
        for module in inner:
            if isinstance(module, Module) and id(module) not in seen:
                outermost[name if module is root else f"{name}.{type(module).__name__}{len(outermost)}"] = module
                seen.update(map(id, module.modules()))
    return outermost
