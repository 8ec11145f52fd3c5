"""The global state that a call may change: random generators, the modules in its reach, and what their hooks step."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn import Module, Parameter
from torch.nn.parameter import is_lazy
from torch.optim import Optimizer

from ruletest._backend.reach import held, surroundings
from ruletest._backend.snapshot import Snapshot

from ._internals import MEMBER_TABLES, backward_hooks_of, hooks_of, member_tables, version
from ._placing import Generators
from ._saving import saved_with_gradient

STATE_PER_WEIGHT = 8  # A weight, its gradient and its wider moments take at most so many times its memory.
LEAST_ROOM = 2**28  # This many bytes are for what else a hook may write to.


class Checkpoint:
    """Calling it puts the state back, and tells whether random numbers were drawn."""

    def __init__(self) -> None:
        self._generators = Generators()
        self._generators.restore_devices()
        self._tables: list[_SavedTable] = []
        self._tensors: dict[int, _SavedTensor] = {}
        self._stepped: Snapshot | None = None
        self.open = True  # Modules can be added until the state is first put back.

    def include(self, function: object) -> None:
        """Save the modules that a function can reach, before its first call."""
        self.open = False
        reached: list[Any] = list(held(function))
        modules = [value for value in reached if issubclass(type(value), Module) and _is_initialised(value)]
        self._stepped = _of_stepping(reached, modules)
        buffer_names = set()
        for module in modules:
            attributes = vars(module)
            parameters, buffers, submodules = member_tables(module)
            self._tables += map(_SavedTable, [attributes, parameters, buffers, submodules])
            self._save(*parameters.values(), *buffers.values(), *attributes.values())
            buffer_names.update(buffers.keys())
        if not buffer_names:
            return
        # `functional_call` takes a dict of tensors that stand in for a module's buffers, and updates those instead.
        for table in reached:
            if issubclass(type(table), dict):  # A subclass's own methods may load whatever it stands for.
                named = ((key, value) for key, value in dict.items(table) if type(key) is str)
                self._save(*(value for key, value in named if key.rpartition(".")[2] in buffer_names))

    def _save(self, *values: Any) -> None:
        for value in values:
            if issubclass(type(value), torch.Tensor) and id(value) not in self._tensors and _has_values(value):
                self._tensors[id(value)] = _SavedTensor(value)

    def undo_steps(self) -> None:
        if self._stepped:
            self._stepped.restore()

    def __call__(self) -> bool:
        self.open = False
        if drawn := self._generators.moved():
            self._generators.restore()
        self.undo_steps()
        for table in self._tables:
            table.restore()
        for tensor in self._tensors.values():
            tensor.restore()
        return drawn


def _of_stepping(reached: list[Any], modules: list[Module]) -> Snapshot | None:
    """All that a hook can reach, if it may take a step of training. One that only logs is left to do so."""
    weights = [value for value in reached if issubclass(type(value), torch.Tensor) and value.requires_grad]
    hooks = list(map(hooks_of, weights))
    others = [hook for before, _ in hooks for hook in before] + [hook for m in modules for hook in backward_hooks_of(m)]
    roots = [hook for _, after in hooks for hook in after] + [x for x in reached if issubclass(type(x), Optimizer)]
    if any(issubclass(type(value), Parameter | Optimizer) for value in surroundings(others)):
        roots += others
    if not roots:
        return None
    room = LEAST_ROOM + STATE_PER_WEIGHT * sum(weight.nbytes for weight in weights if _has_values(weight))
    # A hook is given its parameter, and may keep its state in that one's attributes.
    return Snapshot([*roots, *(vars(weight) for weight in weights)], saved_with_gradient, room)


class _SavedTable:
    """A module's attributes, or one of its tables of members. Those of a scripted module have fixed keys."""

    def __init__(self, table: Any) -> None:
        self._table, self._saved = table, dict(table.items())

    def restore(self) -> None:
        current = dict(self._table.items())
        for name in current.keys() - self._saved.keys():
            del self._table[name]
        for name, value in self._saved.items():
            if name not in current or current[name] is not value:
                self._table[name] = value


class _SavedTensor:
    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor, self._saved, self._version = tensor, tensor.detach().clone(), version(tensor)

    def restore(self) -> None:
        tensor, saved = self._tensor, self._saved
        # Parameters are too large to compare at every call. Buffers must be, since batch norm leaves their version.
        if isinstance(tensor, Parameter) and version(tensor) == self._version and tensor.dtype == saved.dtype:
            return
        if (tensor.shape, tensor.dtype, tensor.device) != (saved.shape, saved.dtype, saved.device):
            tensor.data = saved.clone()
        elif not torch.equal(_comparable(tensor), _comparable(saved)):
            _comparable(tensor.data).copy_(_comparable(saved))
        self._version = version(tensor)


def _comparable(tensor: torch.Tensor) -> torch.Tensor:
    """torch cannot compare packed dtypes, such as float4, but as bytes."""
    return tensor.view(torch.uint8) if tensor.is_floating_point() and tensor.itemsize == 1 else tensor


def _is_initialised(module: Module) -> bool:
    """A lazy module changes its class in its first call, which cannot be undone."""
    if not all(name in vars(module) for name in MEMBER_TABLES):
        return False
    parameters, buffers, _ = member_tables(module)
    members = (*parameters.values(), *buffers.values())
    return not any(member is not None and is_lazy(member) for member in members)


def _has_values(tensor: torch.Tensor) -> bool:
    return tensor.layout is torch.strided and not (tensor.is_meta or tensor.is_nested or is_lazy(tensor))
