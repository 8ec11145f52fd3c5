"""Ordinary in-place code as the subject of an in-place spec. It knows nothing of handles."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import update_wrapper
from typing import Any

from ..._backend.protocol import Storage
from ..._inplace.handle import Memory
from ..._inplace.rule import FORMULA_ASKS, Rule
from ..._inplace.view import packed
from ..._support.calling import Args, Asking
from ..._support.places import mistake
from ..cases import ByName


class Routine:
    """A binding that says more than its function does. Make one with `routine`."""

    def __init__(self, function: Callable[..., Any], pullback: Asking | None, restores: bool) -> None:
        update_wrapper(self, function, updated=())
        self.function, self.pullback, self.restores = function, pullback, restores

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def routine(
    function: Callable[..., Any], pullback: Callable[..., Any] | None = None, *, restores: bool | None = None
) -> Routine:
    """A binding for an in-place spec: a function that writes into buffers, with its pullback or its promise to restore.

    With a `pullback`, the function returns what that needs, or `(results, saved)` if it has fresh results. The pullback
    asks by name for arguments, for their cotangents (`dx` for `x`), for `dresult` and for `saved`, and updates the
    cotangents in place. `restores` promises that it puts back the old contents, and is the default with a `pullback`.
    """
    if not callable(function):
        raise mistake(f"routine() needs a function, not {function!r}", "Pass the function that writes to the buffers.")
    if restores not in (None, True, False):
        raise mistake(f"cannot read restores={restores!r}", "Give True or False.")
    asking = None if pullback is None else Asking(pullback, None, "the pullback")
    return Routine(function, asking, pullback is not None if restores is None else restores)


def bound(rule: Rule, target: object, native: ByName, storage: Storage, has_fresh: Callable[[], bool]) -> Rule:
    """The spec's declarations, around the code of a binding."""
    given = target if isinstance(target, Routine) else None
    rule = replace(rule, formulas={}, no_chunks="", restores=given is not None and given.restores, handled=False)

    def results(value: Any, arguments: Mapping[str, Any]) -> Any:
        """A binding may return nothing where all the results are buffers, as many in-place functions do."""
        if value is None and rule.returns and None not in rule.returns:
            return packed([arguments[str(alias)] for alias in rule.returns])
        return value

    if given is None or (pullback := given.pullback) is None:
        return replace(rule, primal=lambda arguments: results(native(arguments), arguments))
    names, fresh = tuple(rule.signature.parameters), has_fresh()
    allowed = (*names, *(f"d{name}" for name in names), "saved")
    pullback.allow((*allowed, "dresult") if fresh else allowed)

    def primal(arguments: Mapping[str, Any]) -> Any:
        arguments["memory"].save()
        value = native(arguments)
        if fresh and not (isinstance(value, tuple) and len(value) == 2):
            problem = f"the function of a routine for {rule.name} returns a {type(value).__name__}"
            raise pullback.place.mistake(problem, "With fresh results it returns (results, saved); saved may be None.")
        value, arguments["saved"].value = value if fresh else (None, value)
        return results(value, arguments)

    def vjp(memory: Memory, saved: Args, x: Args, dy: Any) -> None:
        floating = {name: handle for name, handle in memory._handles.items() if handle._cell.floating}
        handles = {handle._cell: handle for handle in floating.values()}
        shadows = {cell: storage.allocate(handle.cotangent) for cell, handle in handles.items()}
        cotangents = {f"d{name}": shadows[floating[name]._cell] if name in floating else None for name in names}
        if isinstance(dy, tuple):  # A result that is a buffer has its cotangent under that argument's name.
            dy = tuple(
                None if alias else part for alias, part in zip(rule.returns or [None] * len(dy), dy, strict=True)
            )
        if pullback({**cotangents, "dresult": dy, "saved": saved.value, **vars(x)}) is not None:
            problem = "the pullback of a routine returns a value"
            raise pullback.place.mistake(
                problem, "Update the cotangents in place, as in dx += ..., and return nothing."
            )
        for cell, handle in handles.items():
            handle.clear()
            handle.accumulate(storage.read(shadows[cell]))
        if not rule.restores:
            memory.restore()

    return replace(rule, primal=primal, formulas={"vjp": Asking(vjp, (*FORMULA_ASKS, "dy"), "the pullback")})
