"""`gradcheck`, `gradgradcheck` and `check_grads`, with the signatures, returns and exceptions of the originals.

Each checks the modes and orders that its call asks for, against ruletest's finite differences. A call that states a
tolerance is held to it as the original holds it. Otherwise ruletest's own tolerance applies, and `eps` has no effect.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ._compat import ATOL, RTOL, Request, request_for

__all__ = ["check_grads", "gradcheck", "gradgradcheck"]


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = ATOL,
    rtol: float = RTOL,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_batched_forward_grad: bool = False,
    check_forward_ad: bool = False,
    check_backward_ad: bool = True,
    fast_mode: bool = False,
    masked: bool | None = None,
) -> bool:
    """As `torch.autograd.gradcheck`: gives True, or else raises `GradcheckError` unless `raise_exception` is false."""
    arguments = dict(locals())
    __tracebackhide__ = True
    return _answer(request_for("gradcheck", arguments))


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Any,
    grad_outputs: Any = None,
    *,
    eps: float = 1e-6,
    atol: float = ATOL,
    rtol: float = RTOL,
    gen_non_contig_grad_outputs: bool = False,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_fwd_over_rev: bool = False,
    check_rev_over_rev: bool = True,
    fast_mode: bool = False,
    masked: bool = False,
) -> bool:
    """As `torch.autograd.gradgradcheck`: `gradcheck` of the gradient, as a function of the inputs and cotangents."""
    arguments = dict(locals())
    __tracebackhide__ = True
    return _answer(request_for("gradgradcheck", arguments))


def check_grads(
    f: Callable[..., Any],
    args: Iterable[Any],
    order: int,
    modes: Sequence[str] = ("fwd", "rev"),
    atol: Any = None,
    rtol: Any = None,
    eps: float | None = None,
) -> None:
    """As `jax.test_util.check_grads`: raises an `AssertionError` unless every derivative up to `order` is right."""
    arguments = dict(locals())
    __tracebackhide__ = True
    _answer(request_for("check_grads", arguments))


def _answer(request: Request) -> bool:
    __tracebackhide__ = True
    answer = request.answer()
    if answer.vacuous:
        warnings.warn(f"This check could not have failed: {answer.vacuous}.", stacklevel=3)
    return request.deliver(answer)
