"""Tests what each custom operator in a call tells the compiler about itself: its schema and its fake kernel."""

from __future__ import annotations

from typing import Any

import torch

from ruletest._support.errors import quote

from ._internals import TorchDispatchMode, has_fake_kernel, tree_leaves
from ._subclasses import has_own_dispatch

# The other tests of `opcheck` are of the derivative, which the checks judge with no fixed tolerance.
TESTS = {"test_schema": "schema", "test_faketensor": "fake kernel"}
NO_FAKE_KERNEL = "no fake impl registered"


class OperatorFaults(TorchDispatchMode):
    """It tests the first call of each operator, in the forward pass or the backward."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.faults: list[str] = []
        self._seen: set[object] = set()

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if operator not in self._seen:
            self._seen.add(operator)
            tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
            if has_fake_kernel(operator) and not any(map(has_own_dispatch, tensors)):
                self._test(operator, args, kwargs)
        return operator(*args, **kwargs)

    def _test(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> None:
        with torch.no_grad():
            outcomes = torch.library.opcheck(operator, args, kwargs, test_utils=list(TESTS), raise_exception=False)
        for test, outcome in outcomes.items():
            # An operator need not offer to be compiled, and `opcheck` lacks some kernels for 8 bits.
            is_declined = isinstance(outcome, NotImplementedError) or NO_FAKE_KERNEL in str(outcome)
            if isinstance(outcome, Exception) and not is_declined:
                self.faults.append(
                    f"The {TESTS[test]} of {operator.name()} fails `torch.library.opcheck`: {quote(outcome)}\n"
                    "The compiler trusts it, so mend the operator."
                )
