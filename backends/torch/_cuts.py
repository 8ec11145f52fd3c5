"""Sees where a value leaves the graph. It can hold that value as it was in the first call, or keep it in the graph."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from copy import copy
from dataclasses import replace
from itertools import takewhile
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ruletest._backend.suspects import Kind, Site, Stack, Suspect, Treatment
from ruletest._support.places import module_of

from ._internals import GRAD_SWITCH, forward_mode, tree_leaves, tree_map, under_functorch, unseen_by_modes
from ._tensors import is_inexact, is_tracked
from ._witness import LIBRARIES, Witness, site_here

WORDS = {
    "data": "`.data`",
    "data=": "an assignment to `.data`",
    "grad": "a gradient that is taken without `create_graph=True`",
    "tensor": "`torch.tensor()`",
    "__array__": "a trip through NumPy",
    "__float__": "`float()`",
    "__deepcopy__": "`deepcopy()`",
}
COPIES = frozenset({"data", "detach", "item", "new_tensor", "tensor"})  # These give their argument's own values.
CUTTING = ("torch.distributions", "torch.nn.functional", "torch.nn.utils")  # These have cuts of their own.
Callee = Callable[..., Any]


def _has_floats(value: object) -> bool:
    if isinstance(value, Tensor):
        return is_inexact(value)
    return isinstance(value, float | complex) or (isinstance(value, np.ndarray) and value.dtype.kind in "fc")


def _sources(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Tensor]:
    """The tracked tensors whose values an operation reads. Some take only the shape or the dtype of an argument."""
    if name.endswith("_like"):
        return []
    if name.endswith("_as") or name == "to":
        args, kwargs = args[:1], {}
    elif name.startswith("new"):
        args = args[1:]
    return list(filter(is_tracked, tree_leaves((args, kwargs))))


def _with_origin(what: str) -> str:
    """The user's line does not show a cut that torch makes for itself, as in `Normal.sample`."""
    stack = Stack(LIBRARIES)
    frames = takewhile(lambda frame: frame not in stack.users, reversed(stack.frames))
    origins = (frame.f_code.co_qualname for frame in frames if module_of(frame).startswith(CUTTING))
    return next((f"{what} inside `{origin}`" for origin in origins), what)


def _copied(value: Any) -> Any:
    with unseen_by_modes():
        return value.detach().clone() if isinstance(value, Tensor) else copy(value)


def _forms(value: Any) -> list[tuple[Any, ...]]:
    """What a value must share with one that stands in for it."""
    return [
        (getattr(x, "shape", ()), getattr(x, "dtype", None), getattr(x, "device", None)) for x in tree_leaves(value)
    ]


def _memory(tensor: Tensor) -> int:
    with unseen_by_modes():
        return tensor.untyped_storage().data_ptr() if tensor.layout is torch.strided else id(tensor)


class Cuts:
    """The operations of one call."""

    def __init__(self, witness: Witness) -> None:
        self._witness, self._values = witness, witness.plan.findings.values
        self._block: Suspect | None = None  # While gradients are off, this turned them off.
        self._aliases: dict[int, list[tuple[Hashable, Tensor]]] = {}  # These cuts share that memory with their source.

    def call(self, func: Callee, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if name == GRAD_SWITCH:
            self._block = None if args[0] else self._block
            is_off = torch.is_grad_enabled() and not args[0]
            return None if is_off and self.open_block("a `no_grad` block") is Treatment.MEND else func(*args, **kwargs)
        self._block = None if torch.is_grad_enabled() else self._block
        is_write = name in ("__setitem__", "data=") or (name.endswith("_") and not name.endswith("__"))
        if is_write and name != "requires_grad_" and args and isinstance(args[0], Tensor):
            return self._write(func, name, args, kwargs)
        return self.after(func, name, args, kwargs, func(*args, **kwargs))

    def after(self, func: Callee, name: str, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> Any:
        """What takes the place of an operation's result."""
        results = list(filter(_has_floats, tree_leaves(result)))
        if not results or (key := self._witness.key()) is None:
            return result
        sources = _sources(name, args, kwargs)
        if torch.is_grad_enabled():
            is_cut = not any(map(is_tracked, results))
        else:  # A view that is taken without gradients claims to require them.
            is_cut = self._is_blocked() and not any(y is x for y in results for x in sources)
        if sources and is_cut:
            self._witness.note(key, lambda site: self._suspect(site, WORDS.get(name, f"`.{name}()`")))
        if key not in self._witness.plan.findings.suspects:
            return result
        treatment = self._witness.treatment(key)
        if treatment is Treatment.MEND and sources:
            return _joined(func, name, args, kwargs, sources[0], result)
        if self._witness.is_ordinary and isinstance(result, Tensor) and _memory(result) in map(_memory, sources):
            self._aliases.setdefault(_memory(result), []).append((key, result))
        held = self.held(key, result, sources[0].dtype if sources else None)
        return held if treatment is Treatment.HOLD else result

    def _is_blocked(self) -> bool:
        """Whether the user turned gradients off. torch does so too, for its own work around a `Function`."""
        return self._block is not None or torch.is_inference_mode_enabled()

    def held(self, key: Hashable, result: Any, dtype: torch.dtype | None = None) -> Any:
        """The result as it first was. A Python float goes by the dtype that it came from."""
        name = key, *_forms(result), dtype if isinstance(result, float | complex | list) else None
        if name in self._values and (key, "written") not in self._values:
            return tree_map(_copied, self._values[name])
        if not under_functorch():
            self._values[name] = tree_map(_copied, result)
        with unseen_by_modes():  # In forward mode even a value that was computed without gradients has a tangent.
            return tree_map(lambda y: y.detach() if isinstance(y, Tensor) else y, result)

    def _write(self, func: Callee, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """What the graph does not record is held as the change that it made, since the gradient passes through it."""
        target, witness = args[0], self._witness
        if not _has_floats(target) or (key := witness.key()) is None:
            return func(*args, **kwargs)
        if _sources(name, args, kwargs):
            is_cut = name in ("data=", "detach_") if torch.is_grad_enabled() else self._is_blocked()
        else:
            is_cut = witness.is_ordinary and _memory(target) in self._aliases
        if is_cut:
            witness.note(key, lambda site: self._suspect(site, WORDS.get(name, f"`.{name}()`, unseen by the graph,")))
        if is_cut and name != "data=":
            for alias, _ in self._aliases.get(_memory(target), ()):
                self._values[alias, "written"] = True  # A copy in its place would lose the write.
        if key not in witness.plan.findings.suspects or under_functorch():
            return func(*args, **kwargs)
        before, is_held = _copied(target), witness.treatment(key) is Treatment.HOLD
        with forward_mode(False) if is_held and name != "detach_" else nullcontext():
            result = func(*args, **kwargs)
        first = self._values.setdefault((key, *_forms([before, target])), (before, _copied(target)))
        if is_held and before.shape == target.shape:
            with unseen_by_modes():
                moved = torch.where(before == first[0], 0, before - first[0]) * (name != "detach_")
                if name == "data=":
                    target.data = first[1] + moved
                else:
                    target.data.copy_(first[1] + moved)
        return result

    def _suspect(self, site: Site, what: str) -> Suspect:
        if torch.is_grad_enabled():
            return Suspect(Kind.CUT, site, what=_with_origin(what))
        self._block = self._block or Suspect(Kind.CUT, site, what="code that runs in inference mode")
        return replace(self._block, inner=site)

    def open_block(self, what: str) -> Treatment:
        """Gradients are about to be turned off. The block is a suspect only once a value is cut inside it."""
        if (key := self._witness.key()) is None:
            return Treatment.KEEP
        if (key, what) not in self._values:
            self._values[key, what] = Suspect(Kind.CUT, site_here(), what=_with_origin(what))
        self._block = block = self._values[key, what]
        return self._witness.plan.treat(block)

    @contextmanager
    def unblocked(self) -> Iterator[None]:
        """Turn gradients on, without a block when they go off again."""
        with unseen_by_modes():
            torch.set_grad_enabled(True)
        try:
            yield
        finally:
            with unseen_by_modes():
                torch.set_grad_enabled(False)


def _joined(func: Callee, name: str, args: Sequence[Any], kwargs: dict[str, Any], source: Tensor, result: Any) -> Any:
    """The result of a cut, in the graph if there is a way to keep it there."""
    if name == "grad" and not isinstance(result, Tensor):
        return func(*args, **{**kwargs, "create_graph": True, "retain_graph": True})
    if name not in COPIES:
        return result
    if not isinstance(result, Tensor):
        return source.reshape(())
    return source.to(result) if source.shape == result.shape else result
