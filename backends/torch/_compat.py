"""Calls of `gradcheck` and `gradgradcheck`.

The Jacobian is held against ruletest's finite differences. The tests of batches and of undefined tangents take none,
and are torch's own.
"""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.autograd.gradcheck import GradcheckError

from ruletest._backend import registry
from ruletest._compat import Answer, Default
from ruletest._compat.judging import (
    Engine,
    Tolerances,
    judge,
    most_entries,
    passes_directionally,
    rounding_of_derivative,
)
from ruletest._examine.options import argument_names, function_name
from ruletest._function import Case, Label, Options
from ruletest._function.effort import QUICK
from ruletest._numerics.formats import Host
from ruletest._results.report import Report

from ._inputs import as_function_of_copies, holding, is_writable, with_own_constants
from ._internals import check_batched_gradient, check_batched_tangents, check_output_layouts, check_undefined_tangents
from ._passes import Graph, largest_entry
from ._sparse import LAYOUTS
from ._tensors import is_tracked

Tensors = Sequence[torch.Tensor]
PLAIN_TYPES, WIDE = (torch.Tensor, torch.nn.Parameter), (torch.float64, torch.complex128)
JACOBIAN_OPTIONS = ("eps", "atol", "rtol", "nondet_tol", "check_forward_ad", "check_backward_ad", "fast_mode", "masked")


@dataclass(frozen=True)
class Gradcheck:
    """The fields after the first three are the parameters of `gradcheck`."""

    name: str
    names: tuple[str, ...]  # By default the function's signature tells them.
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
        graph = Graph(self._sources, self._outputs())
        point = _hosts(graph.sources)
        entries = most_entries(point, whole_jacobian=not self.fast_mode)
        settled = sum(host.size for host in point) > entries and self._is_plainly_right(graph, point)
        answer = Answer() if settled else self._examined(graph, entries, budget)
        if answer.rejection is None:
            if self._may_differ(graph) and (objection := self._objection()):
                return Answer(rejection=objection)
            try:
                self._check_conventions(graph)
            except GradcheckError as error:
                return Answer(rejection=error)
        return answer

    def deliver(self, answer: Answer) -> bool:
        __tracebackhide__ = True
        if answer.rejection and self.raise_exception:
            raise answer.rejection
        return answer.rejection is None

    def blind_spot(self) -> str:
        graph = Graph(self._sources, self._outputs())
        if graph.emptiness or not self.check_backward_ad:
            return graph.emptiness
        cotangents = graph.cotangents()
        steepest = max(
            (largest_entry(gradient) for gradient in graph.pull(cotangents) if gradient is not None), default=0.0
        )
        # The fast mode compares one projection of the Jacobian, and widens atol by the sums of its two vectors.
        atol = self.atol * (min(float(w.abs().sum()) for w in cotangents if w.numel()) if self.fast_mode else 1)
        if steepest == 0:
            return "the derivative is zero everywhere"
        return f"atol={self.atol:g} hides the whole gradient, of size {steepest:.0e}" if steepest <= atol else ""

    @property
    def _sources(self) -> list[torch.Tensor]:
        return list({id(x): x for x in self.inputs if is_tracked(x)}.values())

    @property
    def _stated(self) -> Tolerances | None:
        unstated = isinstance(self.atol, Default) and isinstance(self.rtol, Default)
        return None if unstated else Tolerances(float(self.atol), float(self.rtol))

    def _may_differ(self, graph: Graph) -> bool:
        """Whether the original could see a fault that the examination cannot.

        Unless `masked` is set, it moves the entries that a sparse input does not store. And its slow mode gives the
        backward unit cotangents, to which one that clips or thresholds may answer otherwise than to dense ones.
        """
        if not self.masked and any(x.layout in LAYOUTS for x in graph.sources):
            return True
        return self.check_backward_ad and not self.fast_mode and not graph.emptiness and not graph.is_linear()

    def _objection(self) -> GradcheckError | None:
        original = inspect.unwrap(torch.autograd.gradcheck)  # The pytest option may have diverted it.
        options = {name: getattr(self, name) for name in JACOBIAN_OPTIONS}
        try:
            with torch.enable_grad(), warnings.catch_warnings(action="ignore"):
                original(self.func, self.inputs, check_undefined_grad=False, **options)
        except GradcheckError as error:
            return error
        return None

    def _outputs(self) -> Tensors:
        with torch.enable_grad():
            outputs = _differentiable(self.func(*self.inputs))
        check_output_layouts(outputs)
        return outputs

    def _is_plainly_right(self, graph: Graph, point: Sequence[Host]) -> bool:
        """Whether the directional check passes on the caller's own tensors, with no copies and only one graph."""
        plain = all(type(x) in PLAIN_TYPES and x.dtype in WIDE for x in (*graph.sources, *graph.outputs))
        plain = plain and all(map(is_writable, graph.sources))
        if self.check_forward_ad or self._stated or graph.emptiness or not plain:
            return False

        def evaluate(hosts: Sequence[Host]) -> list[Host]:
            with holding(graph.sources, map(torch.from_numpy, hosts)):
                return _hosts(self._outputs())

        def pullback(hosts: Sequence[Host]) -> list[Host]:
            cotangents = [torch.tensor(w, device=y.device) for w, y in zip(hosts, graph.outputs, strict=True)]
            pairs = zip(graph.pull(cotangents), graph.sources, strict=True)
            return _hosts([torch.zeros_like(x) if g is None else g for g, x in pairs])

        return passes_directionally(point, _hosts(graph.outputs), evaluate, pullback)

    def _examined(self, graph: Graph, entries: int, budget: float | None) -> Answer:
        __tracebackhide__ = True

        def natively() -> str:
            if self.check_backward_ad and graph.outputs:
                graph.pull(graph.cotangents())
            if self.check_forward_ad:
                with forward_ad.dual_level():
                    self.func(*(_dual(x) if is_tracked(x) else x for x in self.inputs))
            return graph.emptiness

        asked = {"forward": self.check_forward_ad, "reverse": self.check_backward_ad}
        modes = tuple(mode for mode, is_asked in asked.items() if is_asked)
        effort = replace(QUICK, most_entries=entries)
        options = Options(effort, modes=modes, absolute=self.rounding, budget=budget)
        names = self.names or argument_names(self.func, len(self.inputs), {})
        with as_function_of_copies(self.func, self.inputs) as (fn, places):
            args, names = tuple(self.inputs[i] for i in places), tuple(names[i] for i in places)
            case = Case(registry.load("torch"), fn, args, names=names, label=Label(self.name), options=options)
            return judge(case, modes, self._stated, Engine(natively, self._objection, _rejection))

    def _check_conventions(self, graph: Graph) -> None:
        with torch.enable_grad():
            if self.check_forward_ad and self.check_undefined_grad:
                self._check_undefined_tangents(graph.outputs)
            if self.check_batched_forward_grad:
                check_batched_tangents(self.func, self.inputs)
            if self.check_backward_ad and graph.outputs:
                graph.check_reentrant(self.nondet_tol)
                if self.check_batched_grad:
                    for index, output in enumerate(graph.outputs):
                        check_batched_gradient(self.inputs, output, index)
                graph.check_zero_cotangents(undefined=self.check_undefined_grad)

    def _check_undefined_tangents(self, outputs: Tensors) -> None:
        """torch's test takes real inputs only, so a complex one is given as its pairs of reals."""
        paired = [is_tracked(x) and x.is_complex() for x in self.inputs]

        def of_pairs(*xs: Any) -> Any:
            return self.func(*(torch.view_as_complex(x) if pair else x for x, pair in zip(xs, paired, strict=True)))

        both = zip(self.inputs, paired, strict=True)
        pairs = tuple(torch.view_as_real(x.resolve_conj()) if pair else x for x, pair in both)
        check_undefined_tangents(of_pairs, outputs, pairs)


def gradcheck(func: Callable[..., Any], inputs: Any, **options: Any) -> Gradcheck:
    inputs = with_own_constants(_as_tuple(inputs))
    return _validated(Gradcheck(function_name(func), (), 0.0, func, inputs, **options))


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
    inputs = with_own_constants(_as_tuple(inputs))
    count, moving = len(inputs), [i for i, x in enumerate(inputs) if is_tracked(x)]
    with torch.enable_grad():
        outputs = _differentiable(func(*inputs))
    if grad_outputs is None:
        grad_outputs = [_random_like(y, gen_non_contig_grad_outputs) for y in outputs]
    cotangents = _as_tuple(grad_outputs)

    def pullback(*given: Any) -> Tensors:
        # torch's tests of forward mode detach the inputs.
        sources = [given[i].requires_grad_() for i in moving]
        ys = _differentiable(func(*given[:count]))
        gradients = torch.autograd.grad(ys, sources, given[count:], create_graph=True, allow_unused=True) if ys else ()
        return tuple(gradient for gradient in gradients if gradient is not None)

    names = (*argument_names(func, count, {}), *(f"grad_outputs[{i}]" for i in range(len(cotangents))))
    rounding = rounding_of_derivative(map(largest_entry, outputs), (largest_entry(inputs[i]) for i in moving))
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
    if not any(map(is_tracked, call.inputs)):
        raise ValueError("gradcheck expects at least one input tensor to require gradient, and none does.")
    return call


def _rejection(report: Report, advice: str) -> GradcheckError:
    heading = "Jacobian mismatch" if report.failures else "The Jacobian could not be verified"
    error = GradcheckError(f"{heading}.\n{report}\n{advice}".rstrip())
    vars(error)["report"] = report
    return error


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value,)


def _differentiable(result: Any) -> Tensors:
    return tuple(y for y in _as_tuple(result) if y.requires_grad)


def _hosts(tensors: Tensors) -> list[Host]:
    """Wide copies. NumPy must not see a tensor itself, whose memory could then never be resized again."""
    dense = (x.detach().to_dense() for x in tensors)
    wide = (x.to(WIDE[x.is_complex()], copy=True, memory_format=torch.contiguous_format) for x in dense)
    return [x.numpy(force=True) for x in wide]


def _random_like(y: torch.Tensor, noncontiguous: bool) -> torch.Tensor:
    return torch.testing.make_tensor(
        y.shape, dtype=y.dtype, device=y.device, low=-1, high=1, requires_grad=True, noncontiguous=noncontiguous
    )


def _dual(x: torch.Tensor) -> torch.Tensor:
    dual: torch.Tensor = forward_ad.make_dual(x.detach().clone().requires_grad_(), torch.ones_like(x))
    return dual
