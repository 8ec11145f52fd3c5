"""Calls of `gradcheck` and `gradgradcheck`.

The Jacobian is held against ruletest's finite differences. The tests that take none, such as those of undefined and
batched cotangents, are torch's own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.autograd.gradcheck import GradcheckError

from ruletest import _registry
from ruletest._compat import Answer, Default
from ruletest._compat.judging import Tolerances, judge, rounding_of_derivative
from ruletest._evaluator import Case, Label, Options
from ruletest._examine.calls import MOST_ENTRIES
from ruletest._examine.options import argument_names, function_name
from ruletest._report import Report
from ruletest._results import Level

from ._inputs import as_function_of_copies, is_differentiated, with_own_constants

# The function of the same name hides this module from an import statement.
native = import_module("torch.autograd.gradcheck")

Tensors = Sequence[torch.Tensor]


@dataclass(frozen=True)
class Gradcheck:
    """The fields after the first three are the parameters of `gradcheck`."""

    name: str
    names: tuple[str, ...]
    rounding: float  # The slopes carry this much, if the function is itself a derivative.
    func: Callable[..., Any]
    inputs: tuple[Any, ...]
    eps: float
    atol: float
    rtol: float
    raise_exception: bool
    nondet_tol: float
    check_undefined_grad: bool
    check_grad_dtypes: bool
    check_batched_grad: bool
    check_batched_forward_grad: bool
    check_forward_ad: bool
    check_backward_ad: bool
    fast_mode: bool
    masked: bool | None

    def answer(self, budget: float | None = None) -> Answer:
        __tracebackhide__ = True
        modes = ("forward",) * bool(self.check_forward_ad) + ("reverse",) * bool(self.check_backward_ad)
        entries = 0 if self.fast_mode else MOST_ENTRIES[Level.STANDARD]
        options = Options(Level.QUICK, most_entries=entries, modes=modes, absolute=self.rounding, budget=budget)
        unstated = isinstance(self.atol, Default) and isinstance(self.rtol, Default)
        stated = None if unstated else Tolerances(float(self.atol), float(self.rtol))
        with as_function_of_copies(self.func, self.inputs) as (fn, places):
            args, names = tuple(self.inputs[i] for i in places), tuple(self.names[i] for i in places)
            case = Case(_registry.load("torch"), fn, args, names=names, label=Label(self.name), options=options)
            answer = judge(case, modes, stated, self._natively, _rejection)
        if answer.rejection is None:
            try:
                self._check_conventions()
            except GradcheckError as error:
                return Answer(rejection=error)
        return answer

    def deliver(self, answer: Answer) -> bool:
        __tracebackhide__ = True
        if answer.rejection and self.raise_exception:
            raise answer.rejection
        return answer.rejection is None

    def blind_spot(self) -> str:
        outputs = self._outputs()
        if nothing := self._nothing_in(outputs):
            return nothing
        if not self.check_backward_ad:
            return ""
        cotangents = _cotangents(outputs)
        steepest = max(map(_largest, self._gradients(outputs, cotangents)), default=0.0)
        # The fast mode compares one projection of the Jacobian, and widens atol by the sums of its two vectors.
        atol = self.atol * (min(float(w.abs().sum()) for w in cotangents if w.numel()) if self.fast_mode else 1)
        if steepest == 0:
            return "the derivative is zero everywhere"
        return f"atol={self.atol:g} hides the whole gradient, of size {steepest:.0e}" if steepest <= atol else ""

    @property
    def _sources(self) -> list[torch.Tensor]:
        return list(filter(is_differentiated, self.inputs))

    @torch.enable_grad()
    def _outputs(self) -> Tensors:
        outputs: Tensors = native._differentiable_outputs(self.func(*self.inputs))
        native._check_outputs(outputs)
        return outputs

    def _nothing_in(self, outputs: Tensors) -> str:
        if not outputs:
            return "no result requires grad"
        if not any(y.numel() for y in outputs):
            return "every result is empty"
        return "" if any(x.numel() for x in self._sources) else "every input that requires grad is empty"

    def _gradients(self, outputs: Tensors, cotangents: Tensors) -> list[torch.Tensor]:
        found = torch.autograd.grad(outputs, self._sources, cotangents, retain_graph=True, allow_unused=True)
        return [gradient.to_dense().clone() for gradient in found if gradient is not None]

    def _natively(self) -> str:
        __tracebackhide__ = True
        outputs = self._outputs()
        if self.check_backward_ad and outputs:
            self._gradients(outputs, _cotangents(outputs))
        if self.check_forward_ad:
            with forward_ad.dual_level():
                self.func(*(_dual(x) if is_differentiated(x) else x for x in self.inputs))
        return self._nothing_in(outputs)

    @torch.enable_grad()
    def _check_conventions(self) -> None:
        func, inputs, outputs = self.func, self.inputs, self._outputs()
        if self.check_forward_ad and self.check_undefined_grad:
            self._check_undefined_tangents(outputs)
        if self.check_batched_forward_grad:
            native._test_batched_grad_forward_ad(func, inputs)
        if not self.check_backward_ad or not outputs:
            return
        cotangents = _cotangents(outputs)
        first, second = (self._gradients(outputs, cotangents) for _ in range(2))
        if (gap := max((_largest(a - b) for a, b in zip(first, second, strict=True)), default=0.0)) > self.nondet_tol:
            raise GradcheckError(
                f"Backward is not reentrant: with the same cotangent, a second pass differs from the first by "
                f"{gap:.1e}, and nondet_tol is {self.nondet_tol}."
            )
        for index, output in enumerate(outputs if self.check_batched_grad else ()):
            native._test_batched_grad(inputs, output, index)
        native._test_backward_mul_by_grad_output(outputs, inputs, self.masked)
        if self.check_undefined_grad:
            native._test_undefined_backward_mode(func, outputs, inputs)

    def _check_undefined_tangents(self, outputs: Tensors) -> None:
        """torch's test takes real inputs only, so a complex one is given as its pairs of reals."""
        paired = [is_differentiated(x) and x.is_complex() for x in self.inputs]

        def of_pairs(*xs: Any) -> Any:
            return self.func(*(torch.view_as_complex(x) if pair else x for x, pair in zip(xs, paired, strict=True)))

        both = zip(self.inputs, paired, strict=True)
        pairs = tuple(torch.view_as_real(x.resolve_conj()) if pair else x for x, pair in both)
        native._test_undefined_forward_mode(of_pairs, outputs, pairs)


def gradcheck(func: Callable[..., Any], inputs: Any, **options: Any) -> Gradcheck:
    inputs = with_own_constants(native._as_tuple(inputs))
    return _validated(
        Gradcheck(function_name(func), argument_names(func, len(inputs), {}), 0.0, func, inputs, **options)
    )


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Any,
    grad_outputs: Any,
    gen_non_contig_grad_outputs: bool,
    check_fwd_over_rev: bool,
    check_rev_over_rev: bool,
    **options: Any,
) -> Gradcheck:
    if not check_fwd_over_rev and not check_rev_over_rev:
        raise AssertionError("Set check_fwd_over_rev or check_rev_over_rev, or there is nothing to check.")
    for option in ("check_undefined_grad", "check_batched_grad"):
        if options[option] and not check_rev_over_rev:
            raise AssertionError(f"{option}=True needs check_rev_over_rev=True.")
    inputs = with_own_constants(native._as_tuple(inputs))
    count, moving = len(inputs), [i for i, x in enumerate(inputs) if is_differentiated(x)]
    with torch.enable_grad():
        outputs = native._differentiable_outputs(func(*inputs))
    if grad_outputs is None:
        grad_outputs = [_random_like(y, gen_non_contig_grad_outputs) for y in outputs]
    cotangents = native._as_tuple(grad_outputs)

    def pullback(*given: Any) -> Tensors:
        # torch's tests of forward mode detach the inputs.
        sources = [given[i].requires_grad_() for i in moving]
        ys = native._differentiable_outputs(func(*given[:count]))
        found = torch.autograd.grad(ys, sources, given[count:], create_graph=True, allow_unused=True) if ys else ()
        return tuple(gradient for gradient in found if gradient is not None)

    names = (*argument_names(func, count, {}), *(f"grad_outputs[{i}]" for i in range(len(cotangents))))
    rounding = rounding_of_derivative(map(_largest, outputs), (_largest(inputs[i]) for i in moving))
    options |= {"check_forward_ad": check_fwd_over_rev, "check_backward_ad": check_rev_over_rev}
    name, every = f"the gradient of {function_name(func)}", (*inputs, *cotangents)
    return _validated(Gradcheck(name, names, rounding, pullback, every, check_batched_forward_grad=False, **options))


def _validated(call: Gradcheck) -> Gradcheck:
    if not call.check_forward_ad and not call.check_backward_ad:
        raise AssertionError("Set check_forward_ad or check_backward_ad, or there is nothing to check.")
    if call.check_batched_grad and not call.check_backward_ad:
        raise AssertionError("check_batched_grad=True needs check_backward_ad=True.")
    if call.check_batched_forward_grad and not call.check_forward_ad:
        raise AssertionError("check_batched_forward_grad=True needs check_forward_ad=True.")
    if not any(map(is_differentiated, call.inputs)):
        raise ValueError("gradcheck expects at least one input tensor to require gradient, and none does.")
    return call


def _rejection(report: Report, advice: str) -> GradcheckError:
    heading = "Jacobian mismatch" if report.failures else "The Jacobian could not be verified"
    error = GradcheckError(f"{heading}.\n{report}\n{advice}".rstrip())
    vars(error)["report"] = report
    return error


def _cotangents(outputs: Tensors) -> Tensors:
    """Positive and of unit norm, as the fast mode draws them, and from a generator that nothing else uses."""
    generator = torch.Generator().manual_seed(0)
    drawn = [torch.rand(y.shape, dtype=torch.float64, device="cpu", generator=generator) for y in outputs]
    return [(w / w.norm()).to(y.device, y.dtype) for w, y in zip(drawn, outputs, strict=True)]


def _random_like(y: torch.Tensor, noncontiguous: bool) -> torch.Tensor:
    return torch.testing.make_tensor(
        y.shape, dtype=y.dtype, device=y.device, low=-1, high=1, requires_grad=True, noncontiguous=noncontiguous
    )


def _dual(x: torch.Tensor) -> torch.Tensor:
    dual: torch.Tensor = forward_ad.make_dual(x.detach().clone().requires_grad_(), torch.ones_like(x))
    return dual


def _largest(x: torch.Tensor) -> float:
    """The largest finite magnitude."""
    return float(x.detach().to_dense().abs().nan_to_num(0.0, 0.0).max()) if x.numel() else 0.0
