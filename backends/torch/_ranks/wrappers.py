"""`DistributedDataParallel` and `fully_shard`, which work only on their own parameters, in their own dtype.

In any other dtype they are set aside, and what they stand for is done plainly.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.fsdp import FSDPModule
from torch.distributed.tensor import DTensor, Partial, Replicate
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel

from ruletest._support.errors import Untestable

from .._internals import FORWARD_HOOK_TABLES, MEMBER_TABLES, base_of, data_parallel_mesh, has_comm_hook, member_tables
from .arguments import entered
from .splits import local

UNKNOWN = ("FullyShardedDataParallel", "DDP")  # These keep the gradients where they cannot be told apart or replaced.


def is_wrapper(module: Module) -> bool:
    return isinstance(module, DistributedDataParallel | FSDPModule) or _is_unknown(module)


def _is_unknown(module: Module) -> bool:
    return any(kind.__name__ in UNKNOWN and kind.__module__.startswith("torch.") for kind in type(module).__mro__)


class Wrappers:
    """Those among some modules."""

    def __init__(self, modules: Sequence[Module]) -> None:
        if unknown := [module for module in modules if _is_unknown(module)]:
            name = type(unknown[0]).__name__
            raise Untestable(f"{name} cannot be checked. DistributedDataParallel and fully_shard can.")
        self._modules = modules
        self._replicating = [each for each in modules if isinstance(each, DistributedDataParallel)]
        self._sharding = [each for each in modules if isinstance(each, FSDPModule)]
        self._reshard()
        self.has_comm_hook = any(map(has_comm_hook, self._replicating))
        self.replica = 0  # This rank belongs to that copy of the model.
        self.counts: dict[int, int] = {}  # The gradient of the parameter with this id is a mean over so many copies.
        self._groups: dict[int, Any] = {}  # The parameter with this id is summed over this process group.
        self._sharded: dict[int, int] = {}  # It is gathered along so many of the first axes of its mesh.
        for wrapper in self._replicating:
            self.replica, group = dist.get_rank(wrapper.process_group), wrapper.process_group
            for name, parameter in wrapper.module.named_parameters():
                if name not in wrapper.parameters_to_ignore:
                    self.counts[id(parameter)], self._groups[id(parameter)] = dist.get_world_size(group), group
        for unit in self._sharding:  # An inner unit comes later, and has the last word on its parameters.
            if (mesh := data_parallel_mesh(unit)) is not None:
                self.replica = mesh.mesh.flatten().tolist().index(dist.get_rank())
                for parameter in (each for each in unit.parameters() if isinstance(each, DTensor)):
                    self.counts[id(parameter)], self._sharded[id(parameter)] = mesh.size(), mesh.ndim

    def __bool__(self) -> bool:
        return bool(self.counts)

    def _reshard(self) -> None:
        """After a forward pass alone, the outermost unit still has its parameters whole."""
        for unit in self._sharding:
            unit.reshard()

    @contextmanager
    def at_work(self, values: Sequence[tuple[Tensor, Tensor, Tensor]]) -> Iterator[None]:
        """Each parameter holds the first values inside the context and the second after it. Its `.grad` is kept."""
        gradients = [(x, x.grad, None if x.grad is None else x.grad.clone()) for x, _, _ in values]
        with ExitStack() as stack:
            for wrapper in self._replicating:  # A pass without gradients changes this.
                stack.enter_context(entered(vars(wrapper), "require_forward_param_sync", True))
            try:
                for parameter, inside, _ in values:
                    local(parameter.data).copy_(inside)
                    parameter.grad = None
                yield
            finally:
                self._reshard()
                for parameter, _, after in values:
                    local(parameter.data).copy_(after)
                for parameter, gradient, saved in gradients:  # A gradient may be a view of the wrapper's buffer.
                    parameter.grad = None if gradient is None or saved is None else gradient.copy_(saved)

    @contextmanager
    def set_aside(self, others: Mapping[int, Tensor], whole: bool) -> Iterator[None]:
        """`others` stand in the modules for the parameters with those ids. With `whole`, nothing communicates."""
        package = "torch.distributed" if whole else "torch.distributed.fsdp"
        axes = {} if whole else {id(others[key]): count for key, count in self._sharded.items()}
        with ExitStack() as stack:
            for wrapper in self._replicating:
                stack.enter_context(entered(vars(wrapper), "forward", wrapper.module))
            for module in self._modules:
                attributes, parameters = vars(module), member_tables(module)[0]
                for name in FORWARD_HOOK_TABLES:
                    kept = type(attributes[name])(
                        item for item in attributes[name].items() if not _of(package, item[1])
                    )
                    stack.enter_context(entered(attributes, name, kept))
                if any(id(parameter) in axes for parameter in parameters.values()):
                    stack.enter_context(entered(attributes, MEMBER_TABLES[0], _Gathering(parameters, axes)))
            if axes:
                stack.enter_context(torch.autograd.graph.saved_tensors_hooks(_pack, _unpack))
            yield

    def summed(self, parameter: Tensor, gradient: Tensor) -> Tensor:
        """The gradient over all the copies of the model, which a wrapper that is set aside has not added up."""
        if id(parameter) in self._groups:
            dist.all_reduce(gradient := gradient.contiguous(), group=self._groups[id(parameter)])
        return gradient


def _of(package: str, hook: object) -> bool:
    return str(getattr(hook, "__module__", "")).startswith(package)


class _Gathering(dict[str, Any]):
    """A module's parameters. A sharded one is gathered when it is read, and let go when the reader is done."""

    def __init__(self, parameters: Mapping[str, Any], axes: Mapping[int, int]) -> None:
        super().__init__(parameters)
        self._axes = axes

    def __getitem__(self, name: str) -> Any:
        shard = super().__getitem__(name)
        return _gathered(shard, self._axes[id(shard)]) if id(shard) in self._axes else shard


def _gathered(shard: DTensor, count: int) -> Tensor:
    """Whole along the first axes of its mesh. Along any others it stays split, for tensor parallelism."""
    mesh, rest = shard.device_mesh, shard.placements[count:]
    wider = shard.redistribute(placements=[*[Replicate()] * count, *rest])
    values = local(wider.to_local(grad_placements=[*[Partial()] * count, *rest])).clone()
    if rest:
        inner = mesh[(mesh.mesh_dim_names or ())[count:]]
        return DTensor.from_local(values, inner, rest, shape=shard.shape, stride=shard.stride())
    vars(values)["gather_again"] = partial(_gathered, shard, count)
    return values


def _pack(tensor: Tensor) -> Callable[[], Tensor]:
    """What autograd saves of a gathered parameter is gathered again for the backward pass."""
    base, layout = base_of(tensor), (tensor.shape, tensor.stride(), tensor.storage_offset())
    if again := getattr(tensor if base is None else base, "gather_again", None):
        return lambda: again().as_strided(*layout)
    return tensor.detach().detach


def _unpack(packed: Callable[[], Tensor]) -> Tensor:
    return packed()
