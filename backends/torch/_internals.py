"""Everything that the backend uses of torch beyond its documented interface, each with the reason.

No other module uses a private name of torch. Apart from the imports, each is looked up when it is used, so one that has
gone costs only the checks that need it. tests/backends/test_internals_torch.py pins them.
"""

from __future__ import annotations

import copy
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from importlib import import_module
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.autograd.function import BackwardCFunction

# torch's manual describes dispatch modes and pytrees, but they have no public module.
from torch.utils._python_dispatch import TorchDispatchMode as TorchDispatchMode
from torch.utils._pytree import tree_leaves as tree_leaves
from torch.utils._pytree import tree_map as tree_map
from torch.utils._pytree import tree_unflatten

from ruletest._backend.protocol import Branches
from ruletest._backend.watching import closed_over, replaced
from ruletest._support.importing import after_import
from ruletest._support.places import frames

# Tensors


def version(tensor: Tensor) -> int:
    """The count of writes, which shows one without a comparison of the values. An inference tensor keeps none."""
    return 0 if tensor.is_inference() else tensor._version


def base_of(tensor: Tensor) -> Tensor | None:
    """What autograd takes the tensor to be a view of. Shared memory does not tell that."""
    return tensor._base


def is_zero_stand_in(tensor: Tensor) -> bool:
    """Forward mode's stand-in for zeros looks like any tensor, and has no memory."""
    return bool(tensor._is_zerotensor())


def stored_entries(sparse: Tensor) -> tuple[Tensor, Tensor]:
    """The indices and values of a COO tensor. The public methods refuse one that has repeated places."""
    return sparse._indices(), sparse._values()


@contextmanager
def unseen_by_modes() -> Iterator[None]:
    """A mode has no public way to be left for a moment."""
    with unseen_by_dispatch_modes(), torch._C.DisableTorchFunction():
        yield


def unseen_by_dispatch_modes() -> AbstractContextManager[object]:
    context: AbstractContextManager[object] = torch._C._DisableTorchDispatch()
    return context


def hooks_of(tensor: Tensor) -> tuple[list[Any], list[Any]]:
    """A leaf's hooks on its gradient, and those that run once that is in `.grad`. No public call lists them."""
    with unseen_by_modes():
        tables = (tensor._backward_hooks, tensor._post_accumulate_grad_hooks) if tensor.is_leaf else (None, None)
    before, after = (list(table.values()) if table else [] for table in tables)
    return before, after


def keeping_version(tensor: Tensor) -> AbstractContextManager[None]:
    """A write inside does not count, so a graph of the caller's that has saved the tensor stays valid."""
    return torch.autograd.grad_mode._unsafe_preserve_version_counter(tensor)


GRAD_SWITCH = "_set_grad_enabled"  # A mode sees `no_grad` and its kin as calls of the function of this name.


def announcing_saves() -> AbstractContextManager[None]:
    """Have `torch.save` raise Python's audit event for the file that it is about to open, which it does in C++."""
    writer = torch.serialization._open_zipfile_writer_file
    plain = writer.__init__

    def announce(self: Any, name: Any) -> None:
        sys.audit("open", name, "w", os.O_WRONLY)
        plain(self, name)

    return replaced(writer, "__init__", announce)


# The graph


def next_node_number() -> int:
    """Nodes are numbered as they are made, and nothing else tells those of one call from earlier ones."""
    return torch._C._autograd._get_sequence_nr()


def node_number(node: Any) -> int:
    return int(node._sequence_nr())


def result_dtypes(node: Any) -> Iterator[torch.dtype]:
    """Those of the results of a node's operation, which the graph keeps although it keeps no result."""
    return (result.dtype for result in node._input_metadata)


def function_of(node: Any) -> type | None:
    """The `Function` that made the node, if one did."""
    made: type | None = getattr(node, "_forward_cls") if isinstance(node, BackwardCFunction) else None  # noqa: B009
    return made


def is_control_flow(function: type) -> bool:
    """Whether the `Function` is that of `torch.cond` or its kin, which work only through Dynamo."""
    return function.__module__.startswith("torch._higher_order_ops")


def is_plumbing(cls: type) -> bool:
    """Whether torch uses the `Function`, or the hooks on saved tensors, for a module's hooks or a checkpoint."""
    return cls.__module__ in ("torch.nn.modules._functions", "torch.utils.checkpoint")


@contextmanager
def recomputing_through(wrap: Callable[[Callable[..., Any]], Callable[..., Any] | None]) -> Iterator[None]:
    """A checkpoint that is not reentrant recomputes with `wrap(function)`. Where that is None, it is a plain call."""
    module: Any = import_module("torch.utils.checkpoint")
    name = "_checkpoint_without_reentrant_generator"
    name += "_impl" if hasattr(module, f"{name}_impl") else ""  # From torch 2.14 the first name only leads to this one.
    steps = getattr(module, name)

    def wrapped_steps(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Iterator[None]:
        if (again := wrap(function)) is None:
            yield
        else:
            yield from steps(again, *args, **kwargs)

    with replaced(module, name, wrapped_steps):
        yield


# A node shows its kind only by its name.
LEAF_NODE = "torch::autograd::AccumulateGrad"
ONCE_DIFFERENTIABLE_NODE = "torch::autograd::Error"
OPTIMISED_SCRIPT_NODE = "DifferentiableGraphBackward"
NODES_WITHOUT_ARITHMETIC = (LEAF_NODE, "CloneBackward0", "PermuteBackward0", "TransposeBackward0", "ViewBackward0")

# Forward mode and torch.func, which have no public way to ask what is under way


def under_functorch() -> bool:
    return bool(torch._C._are_functorch_transforms_active())


def is_functorch_wrapper(tensor: Tensor) -> bool:
    return torch._C._functorch.is_functorch_wrapped_tensor(tensor)


def is_batched(tensor: Tensor) -> bool:
    """Whether `torch.vmap` maps over the tensor, at any level."""
    while is_functorch_wrapper(tensor):
        if torch._C._functorch.is_batchedtensor(tensor):
            return True
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return False


def in_dual_level() -> bool:
    return forward_ad._current_level >= 0


def forward_mode(enabled: bool) -> AbstractContextManager[object]:
    """torch turns forward mode off inside the methods of a `Function`, and `enable_grad` does not turn it on."""
    return forward_ad._set_fwd_grad_enabled(enabled)


@contextmanager
def sharing_dual_level() -> Iterator[None]:
    """Let `torch.func.jvp` use a dual level that is open. At a depth of zero it opens another, and they do not nest."""
    transforms = torch._functorch.eager_transforms
    depth = transforms.JVP_NESTING
    if in_dual_level():
        transforms.JVP_NESTING = max(depth, 1)
    try:
        yield
    finally:
        transforms.JVP_NESTING = depth


# Custom operators and generated Functions, which do not say publicly what they were made from


def custom_op_class() -> type:
    """The class of what `torch.library.custom_op` returns. The oldest releases do not export it."""
    return torch._library.custom_ops.CustomOpDef


@dataclass(frozen=True)
class Operator:
    name: str
    call: Callable[..., Any]
    function: Callable[..., Any] | None  # An operator that `torch.library.define` made has none.
    backward: Callable[..., Any] | None


def operator_of(source: Any) -> Operator | None:
    """The parts of a `custom_op`, or of the operator that torch generated a `Function` for."""
    if isinstance(source, custom_op_class()):
        made: Any = source
        function = made._init_fn
        if getattr(function, "__module__", "") == "torch._library.triton":  # `triton_op` wraps the user's function.
            function = closed_over(function)["fn"]
        return Operator(made._name, made._opoverload, function, made._backward_fn)
    if not source.__name__.startswith("GeneratedBackwardFor_"):
        return None
    held = closed_over(source.backward)
    held = closed_over(held["orig_backward"]) if "orig_backward" in held else held
    overload, registered = held["op"], held["info"]
    if isinstance(registered, custom_op_class()):
        return operator_of(registered)
    return Operator(overload._schema.name, overload, None, registered._backward_fn)


def operator_arguments(args: Sequence[Any]) -> tuple[Sequence[Any], dict[str, Any]]:
    """An operator's arguments, from those of its `Function`, which flattens lists and adds a record at the end."""
    if (structure := getattr(args[-1], "input_spec", None)) is not None:
        args = tree_unflatten(list(args[:-1]), structure)
    return args[:-1], args[-1].keyword_only_args


def mapped_function(cls: Any) -> tuple[Any, tuple[Any, ...]] | None:
    """If `generate_vmap_rule` made the class, the user's `Function` and the axes of its arguments that are mapped."""
    held = closed_over(cls.forward) if cls.__module__ == "torch._functorch.autograd_function" else {}
    return (held["autograd_function"], tuple(held["in_dims"])) if "autograd_function" in held else None


def written_parameters(overload: Any) -> dict[int, str]:
    """The positions and names of the arguments that an operator declares it writes to."""
    parameters = enumerate(overload._schema.arguments)
    return {i: each.name for i, each in parameters if each.alias_info is not None and each.alias_info.is_write}


def has_fake_kernel(overload: Any) -> bool:
    """Whether the operator is a `custom_op`, or was given to `register_fake`."""
    return torch._library.simple_registry.singleton.find(overload.name()).fake_impl.kernel is not None


def is_grouped_product(overload: Any) -> bool:
    """Whether it is the operator behind `torch.nn.functional.grouped_mm`, which has only a private name."""
    return bool(overload.__name__ == "_grouped_mm.default")


def is_scaled_product(overload: Any) -> bool:
    """Whether it is `torch._scaled_mm`, which multiplies matrices of 8 bits."""
    return bool(overload.__name__ == "_scaled_mm.default")


# Every cast reaches one of these operators, and has its source at this position among the arguments.
CASTS = {torch.ops.aten._to_copy.default: 0, torch.ops.aten.copy_.default: 1}


def call_kernel(overload: Any, device: torch.device, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Run an operator's kernel for a device. A plain call would go to the dispatch mode that is active instead."""
    keys = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, device.type.upper()))
    return overload.redispatch(keys, *args, **kwargs)


class EagerDispatchMode(TorchDispatchMode):
    """A mode for use while Dynamo is off. By default the first call of a mode imports Dynamo, which takes seconds."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


# Modules

# Assigning a member by the public methods runs hooks and checks, so a module's state is put back in these tables.
MEMBER_TABLES = ("_parameters", "_buffers", "_modules")


def member_tables(module: Any) -> tuple[Any, ...]:
    """A module's own parameters, buffers and submodules, each by name. Those that are None or tied are there too."""
    return tuple(vars(module)[name] for name in MEMBER_TABLES)


def backward_hooks_of(module: Any) -> list[Any]:
    """A module's own. A scripted module may have no tables for them."""
    return [hook for name in ("_backward_hooks", "_backward_pre_hooks") for hook in vars(module).get(name, {}).values()]


def keeping_hooked_modules() -> AbstractContextManager[None]:
    """The graph refers weakly to a module with a hook of `register_backward_hook`. A call's copy has no other owner."""
    modules: Any = torch.nn.modules.module
    wrap = modules._WrappedHook

    def wrapped(hook: Any, module: Any = None) -> Any:
        made = wrap(hook, module)
        made.owned = module
        return made

    return replaced(modules, "_WrappedHook", wrapped)


@contextmanager
def filtering_backward_hooks(is_kept: Callable[[Any], bool]) -> Iterator[None]:
    """Each call of a module gets only these of its backward hooks, the global ones included."""
    module: Any = torch.nn.Module
    after, before = module._get_backward_hooks, module._get_backward_pre_hooks

    def kept(hooks: Sequence[Any]) -> list[Any]:
        return list(filter(is_kept, hooks))

    with (
        replaced(module, "_get_backward_hooks", lambda self: tuple(map(kept, after(self)))),
        replaced(module, "_get_backward_pre_hooks", lambda self: kept(before(self))),
    ):
        yield


def wrapped_module_branches(value: Any) -> Branches | None:
    """Opens a scripted, traced or compiled module, whose members a plain copy would not run on."""
    if isinstance(value, torch.jit.RecursiveScriptModule):  # type: ignore[attr-defined]
        return _scripted_branches(value)
    if isinstance(value, torch.jit.TracedModule):  # type: ignore[attr-defined]
        return _scripted_branches(value._actual_script_module)
    if dynamo_is_loaded() and isinstance(value, torch._dynamo.OptimizedModule):
        return _compiled_branches(value)
    return None


def unwrapped(module: Any) -> Any:
    """The model inside the wrappers that compile it or spread it over devices."""
    if isinstance(module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        return unwrapped(module.module)
    is_compiled = dynamo_is_loaded() and isinstance(module, torch._dynamo.OptimizedModule)
    return unwrapped(module._orig_mod) if is_compiled else module


def _scripted_branches(module: Any) -> Branches:
    """A scripted module keeps its members in a C++ object, whose shallow copy shares the compiled methods."""
    members = {name: member for table in member_tables(module) for name, member in table.items()}
    # Other attributes may hold the same tensors, as the list through which a recurrent layer reads its weights does.
    for name, (kind, _) in module._concrete_type.get_attributes().items():
        if "Tensor" in str(kind):
            members.setdefault(name, module._c.getattr(name))

    def construct(children: list[Any]) -> Any:
        made = copy.copy(module._c)
        for name, child in zip(members, children, strict=True):
            made.setattr(name, child._c if isinstance(child, torch.jit.ScriptModule) else child)
        return torch.jit._recursive.wrap_cpp_module(made)

    return [(f".{name}", member) for name, member in members.items()], construct


def _compiled_branches(module: Any) -> Branches:
    """The wrapper's `forward` closes over the module inside, so a copy of its attributes would call the original."""

    def construct(children: list[Any]) -> Any:
        made = type(module)(children[0], module.dynamo_ctx)
        vars(made).update({name: hooks for name, hooks in vars(module).items() if "_hooks" in name})
        return made

    return [("", module._orig_mod)], construct


# Dynamo, whose public interface imports it, which takes seconds, and can only reset all of the user's code at once


def inductor_settings() -> Any:
    """None until Inductor is imported."""
    return sys.modules.get("torch._inductor.config")


def dynamo_is_loaded() -> bool:
    return "torch._dynamo" in sys.modules


def is_traced(tensor: Tensor) -> bool:
    """Whether the tensor is one of those on which a compiler or an export runs a function."""
    return type(tensor).__module__.startswith("torch._subclasses")


def has_compiled() -> bool:
    """Whether Dynamo has captured any graph in this process."""
    return dynamo_is_loaded() and bool(torch._dynamo.utils.counters["stats"]["unique_graphs"])


def is_compiled_graph(function: type) -> bool:
    """Whether the `Function` runs a graph that was compiled, or a rule that Dynamo has traced."""
    return function.__name__ in ("CompiledFunction", "ApplyTemplate") and function.__module__.startswith("torch._")


def running_compiled_call() -> tuple[Callable[..., Any], Sequence[Any], dict[str, Any]] | None:
    """The function and arguments of the outermost call through `torch.compile`, which only its frame holds."""
    wrappers = [frame for frame in frames() if frame.f_code.co_qualname.startswith("_TorchDynamoContext.__call__.")]
    held = wrappers[-1].f_locals if wrappers else None
    return held and (held["fn"], held["args"], held["kwargs"])  # type: ignore[return-value]


def is_made_by_compile(value: object) -> bool:
    """Whether it is the function that `torch.compile` returns, which a compiled module holds too."""
    return type(value) is FunctionType and hasattr(value, "get_compiler_config")


def frame_hook_setter() -> Callable[[Any], Any]:
    """The function that sets Dynamo's hook on new frames, and returns the one before. It has no frame of its own."""
    return torch._C._dynamo.eval_frame.set_eval_frame


def never_compiled(*functions: Callable[..., Any]) -> AbstractContextManager[None]:
    """Keep Dynamo from compiling the frames of these functions, even if it is first imported inside the context."""

    def skip() -> None:
        for function in functions:
            sys.modules["torch._dynamo.eval_frame"].skip_code(function.__code__)

    return after_import("torch._dynamo.eval_frame", skip)


def compiler_named(name: str) -> Callable[..., Any]:
    """Only a compiler that ruletest calls itself can count the graphs that were captured."""
    compiler: Callable[..., Any] = torch._dynamo.lookup_backend(name)
    return compiler


def lifted_limits(*, of_each_function: bool) -> AbstractContextManager[object]:
    """Lift Dynamo's limit on all the variants of a code object, and if asked its limit for one compiled function."""
    # These are the older names of the limits, which newer releases still take.
    limits = ["accumulated_cache_size_limit", *(["cache_size_limit"] if of_each_function else [])]
    patch: AbstractContextManager[object] = torch._dynamo.config.patch(dict.fromkeys(limits, 2**30))
    return patch


@contextmanager
def forgetting_compiled_code() -> Iterator[None]:
    """At the end, empty Dynamo's cache of each code object that it met inside the context."""
    converter: Any = torch._dynamo.convert_frame
    earlier, converter.input_codes = converter.input_codes, converter.Tracker()
    try:
        yield
    finally:
        met, converter.input_codes = converter.input_codes, earlier
        for code in filter(None, [reference() for reference in met.seen]):
            torch._dynamo.eval_frame.remove_from_cache(code)


@contextmanager
def compiling_for_checks() -> Iterator[None]:
    """Compile for fixed shapes, and backward passes that can run twice. Training's may overwrite its saved tensors.

    Dynamo guards on `warn_only`, which changes no number, so setting it keeps the variants of training out of use.
    The public setter would change a flag of Inductor too.
    """
    deterministic = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    torch._C._set_deterministic_algorithms(deterministic, warn_only=True)
    try:
        with (
            torch._dynamo.config.patch(automatic_dynamic_shapes=False),
            torch._functorch.config.patch(donated_buffer=False),
        ):
            yield
    finally:
        torch._C._set_deterministic_algorithms(deterministic, warn_only=warn_only)


# Ranks

# A hook can be removed only by whoever has the handle, so those of a wrapper are set aside in these tables.
FORWARD_HOOK_TABLES = ("_forward_pre_hooks", "_forward_hooks")


def default_store() -> Any:
    """The key-value store that the ranks met through. Unlike a collective, it answers without the others."""
    return torch.distributed.distributed_c10d._get_default_store()


def cpu_backend_of(group: Any) -> Any:
    """What owns a process group's threads. Its destructor gives up the GIL while it joins them.

    On torch 2.6 the group's own destructor does not, and so waits for ever for a thread that needs the GIL.
    """
    return group._get_backend(torch.device("cpu"))


def members_of(arguments: Sequence[Any]) -> tuple[int, ...]:
    """The ranks of the process group among an operator's arguments, which reaches a dispatch mode in a box."""
    boxes = (each for each in arguments if isinstance(each, torch.ScriptObject))
    groups = (torch.distributed.ProcessGroup.unbox(box) for box in boxes if box._type().name() == "ProcessGroup")  # type: ignore[attr-defined]
    return tuple(rank for group in groups for rank in torch.distributed.get_process_group_ranks(group))


def has_comm_hook(wrapper: Any) -> bool:
    """Whether `register_comm_hook` was called on a `DistributedDataParallel`."""
    return bool(wrapper._comm_hooks)


def data_parallel_mesh(unit: Any) -> Any:
    """The mesh that `fully_shard` was given for a module, or None if that has no parameters of its own."""
    state = unit._get_fsdp_state()
    groups = state._fsdp_param_groups if hasattr(state, "_fsdp_param_groups") else [state._fsdp_param_group]
    return next((group.mesh_info.mesh for group in groups if group), None)


# gradcheck, whose tests of conventions `compat` runs as they are. The public call would also take a whole Jacobian.


def _gradcheck() -> Any:
    return import_module("torch.autograd.gradcheck")  # The function of the same name hides it from an import statement.


def check_output_layouts(outputs: Sequence[Tensor]) -> None:
    _gradcheck()._check_outputs(outputs)


def check_batched_gradient(inputs: Sequence[Any], output: Tensor, index: int) -> None:
    _gradcheck()._test_batched_grad(inputs, output, index)


def check_batched_tangents(function: Callable[..., Any], inputs: Sequence[Any]) -> None:
    _gradcheck()._test_batched_grad_forward_ad(function, inputs)


def check_undefined_tangents(function: Callable[..., Any], outputs: Sequence[Tensor], inputs: Sequence[Any]) -> None:
    _gradcheck()._test_undefined_forward_mode(function, outputs, inputs)
