"""One call's graph, and what `gradcheck` asks of its backward pass apart from the Jacobian."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch.autograd.gradcheck import GradcheckError

Tensors = Sequence[torch.Tensor]
Gradients = Sequence[torch.Tensor | None]


def largest_entry(x: torch.Tensor) -> float:
    """The largest finite magnitude."""
    return float(x.detach().to_dense().abs().nan_to_num(0.0, 0.0).max()) if x.numel() else 0.0


class _WithoutCotangent(torch.autograd.Function):
    """The identity, whose backward leaves the cotangent of its argument undefined."""

    forward = staticmethod(lambda ctx, y: y.clone())
    backward = staticmethod(lambda ctx, cotangent: None)


_without_cotangent: Callable[[torch.Tensor], torch.Tensor] = _WithoutCotangent.apply


@dataclass
class Graph:
    sources: Tensors
    outputs: Tensors  # These are the results that require grad.
    _latest: tuple[Tensors, Gradients] | None = None  # These are the cotangents and gradients of the latest pass.

    @property
    def emptiness(self) -> str:
        """Why there is nothing to differentiate, if that is so."""
        if not self.outputs:
            return "no result requires grad"
        if not any(y.numel() for y in self.outputs):
            return "every result is empty"
        return "" if any(x.numel() for x in self.sources) else "every input that requires grad is empty"

    def cotangents(self) -> Tensors:
        """Positive and of unit norm, as the fast mode draws them, and from a generator that nothing else uses."""
        generator = torch.Generator().manual_seed(0)
        drawn = [torch.rand(y.shape, dtype=torch.float64, device="cpu", generator=generator) for y in self.outputs]
        return [(w / w.norm()).to(y.device, y.dtype) for w, y in zip(drawn, self.outputs, strict=True)]

    def pull(self, cotangents: Tensors) -> Gradients:
        """A backward pass may write to its cotangent, or to a gradient that it returned earlier, so both are copied."""
        gradients = self._grad(self.outputs, [w.clone() for w in cotangents])
        self._latest = cotangents, [None if gradient is None else gradient.to_dense().clone() for gradient in gradients]
        return self._latest[1]

    def _grad(self, outputs: Tensors, cotangents: Tensors) -> Gradients:
        return torch.autograd.grad(outputs, self.sources, cotangents, retain_graph=True, allow_unused=True)

    def check_reentrant(self, tolerance: float) -> None:
        cotangents, earlier = self._latest or (drawn := self.cotangents(), self.pull(drawn))
        for first, second in zip(earlier, self.pull(cotangents), strict=True):
            if first is None or second is None or torch.equal(first, second):
                continue
            if (gap := largest_entry(first - second)) > tolerance:
                raise GradcheckError(
                    "Backward is not reentrant: with the same cotangent, a second pass differs from the first by "
                    f"{gap:.1e}, and nondet_tol is {tolerance}."
                )

    def is_linear(self) -> bool:
        """Whether a unit cotangent, which gives torch a row of the Jacobian, adds up with a dense one."""
        dense, of_dense = self._latest or (drawn := self.cotangents(), self.pull(drawn))
        units = [(torch.arange(w.numel(), device=w.device) == w.numel() // 2).view(w.shape).to(w.dtype) for w in dense]
        of_units, of_sum = self.pull(units), self.pull([w + unit for w, unit in zip(dense, units, strict=True)])
        share = max(torch.finfo(x.dtype).eps for x in (*self.sources, *self.outputs)) ** 0.5
        for gradients in zip(of_dense, of_units, of_sum, strict=True):
            first, second, both = (torch.zeros(()) if gradient is None else gradient for gradient in gradients)
            if largest_entry(first + second - both) > share * max(largest_entry(first), largest_entry(second)):
                return False
        return True

    def check_zero_cotangents(self, undefined: bool) -> None:
        """Zeros must give no gradient. With `undefined`, nor must None, for all the outputs or for any one."""
        if self._gives_gradient(self.outputs):
            raise GradcheckError("backward not multiplied by grad_output: a zero cotangent gives a gradient.")
        if not undefined:
            return
        every = range(len(self.outputs))
        for chosen in dict.fromkeys([every, *(every[i : i + 1] for i in every)]):
            outputs = [_without_cotangent(y) if i in chosen else y for i, y in enumerate(self.outputs)]
            advice = "Expected backward function to handle undefined output grads, which stand for zeros"
            try:
                gives = self._gives_gradient(outputs)
            except RuntimeError as error:
                raise GradcheckError(f"{advice}, but it raises.") from error
            if gives:
                raise GradcheckError(f"{advice}, but it gives a gradient.")

    def _gives_gradient(self, outputs: Tensors) -> bool:
        zeros = [torch.zeros_like(y, memory_format=torch.contiguous_format) for y in outputs]
        return any(gradient is not None and gradient.to_dense().any() for gradient in self._grad(outputs, zeros))
