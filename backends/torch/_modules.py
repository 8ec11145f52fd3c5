"""Opens the modules whose members are not plain attributes, so that a copy can run on other tensors."""

from __future__ import annotations

import copy
import sys
from typing import Any

import torch
from torch.jit._recursive import wrap_cpp_module

from ruletest._backend import Branches

from . import _sparse


def branches(value: object) -> Branches | None:
    if isinstance(value, torch.Tensor):
        return _sparse.branches(value)
    if isinstance(value, torch.jit._script.RecursiveScriptModule):
        return _scripted(value)
    if isinstance(value, torch.jit._trace.TracedModule):
        return _scripted(value._actual_script_module)
    frames = sys.modules.get("torch._dynamo.eval_frame")  # Importing Dynamo takes seconds.
    if frames is not None and isinstance(value, frames.OptimizedModule):
        return _compiled(value)
    return None


def _scripted(module: Any) -> Branches:
    """A scripted module keeps its members in a C++ object, whose shallow copy shares the compiled methods."""
    members = dict([*module._parameters.items(), *module._buffers.items(), *module._modules.items()])
    # Other attributes may hold the same tensors, as the list through which a recurrent layer reads its weights does.
    for name, (kind, _) in module._concrete_type.get_attributes().items():
        if "Tensor" in str(kind):
            members.setdefault(name, module._c.getattr(name))

    def construct(children: list[Any]) -> Any:
        made = copy.copy(module._c)
        for name, child in zip(members, children, strict=True):
            made.setattr(name, child._c if isinstance(child, torch.jit.ScriptModule) else child)
        return wrap_cpp_module(made)

    return [(f".{name}", member) for name, member in members.items()], construct


def _compiled(module: Any) -> Branches:
    """The wrapper's `forward` closes over the module inside, so a copy of its attributes would call the original."""

    def construct(children: list[Any]) -> Any:
        made = type(module)(children[0], module.dynamo_ctx)
        vars(made).update({name: hooks for name, hooks in vars(module).items() if "_hooks" in name})
        return made

    return [("", module._orig_mod)], construct
