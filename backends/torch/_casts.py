"""Sees a call round to 8 bits, even inside a custom rule, whose body the graph does not show."""

from __future__ import annotations

from typing import Any

from ruletest._numerics.formats import EIGHT_BITS

from ._internals import CASTS, EagerDispatchMode
from ._tensors import dtype_name


class Casts(EagerDispatchMode):
    """A cast counts only if it changes a number, since each call gets its constants by casts that do not."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.dtypes: set[str] = set()

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **(kwargs or {}))
        if operator in CASTS and (dtype := dtype_name(result.dtype)) in EIGHT_BITS:
            source = args[CASTS[operator]]
            if dtype not in self.dtypes and (result.float() != source.float().to(result.device)).any():
                self.dtypes.add(dtype)
        return result
