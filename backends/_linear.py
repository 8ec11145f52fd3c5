"""One formula of a rule, as a flat function that an engine can batch and transpose."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from ruletest._backend.protocol import Array, FlatRule, Formula
from ruletest._rules.fit import is_complex, misfit
from ruletest._support.errors import SpecError, Unsupported
from ruletest._support.positions import scattered

Function = Callable[..., list[Array]]


@dataclass(frozen=True)
class Linear(ABC):
    """Takes the rule's inputs, its outputs and the directions, which are the (co)tangents that are present.

    A direction or a result has the `mapped` axes, as the inputs and outputs do, then the `lanes`, then its own.
    """

    rule: FlatRule
    reverse: bool
    inputs: int
    outputs: int
    given: tuple[int, ...]  # These say which tangent or cotangent each direction is.
    wanted: tuple[int, ...]  # These say which of the formula's results to return.
    mapped: int = 0
    lanes: tuple[int, ...] = ()

    @staticmethod
    @abstractmethod
    def zeros(shape: tuple[int, ...], like: Array) -> Array: ...

    @staticmethod
    @abstractmethod
    def cast(array: Array, like: Array) -> Array: ...

    @staticmethod
    @abstractmethod
    def loop(function: Function) -> Function:
        """Call the function once for each index of its arguments' leading axis, and stack the results."""

    @classmethod
    @abstractmethod
    def vectorise(cls, function: Function) -> Function:
        """The same values as `loop`, by the engine's batching."""

    def __repr__(self) -> str:
        return f"{self.rule.name}.{self.kind}"

    @property
    def kind(self) -> str:
        return "vjp" if self.reverse else "jvp"

    @property
    def primals(self) -> int:
        """How many arguments precede the directions."""
        return self.inputs + self.outputs

    def targets(self, args: Sequence[Array]) -> list[Array]:
        """The inputs or outputs that the results belong to."""
        return [args[index if self.reverse else self.inputs + index] for index in self.wanted]

    def shape(self, target: Array) -> tuple[int, ...]:
        """The shape of the result that belongs to the target."""
        return (*target.shape[: self.mapped], *self.lanes, *target.shape[self.mapped :])

    def batched(self, axes: Sequence[int | None], size: int) -> tuple[Self, list[int | None]]:
        """For arguments with one more axis: the function to call, and where each argument must have that axis."""
        if any(axis is not None for axis in axes[: self.primals]):
            return replace(self, mapped=self.mapped + 1), [0] * len(axes)
        places: list[int | None] = [None] * self.primals
        return replace(self, lanes=(size, *self.lanes)), places + [self.mapped] * len(self.given)

    def formulas(self) -> tuple[Formula | None, Formula | None]:
        """The plain formula and the chunked one. Raises `Unsupported` if there is neither."""
        rule = self.rule
        plain, chunked = (rule.vjp, rule.chunked_vjp) if self.reverse else (rule.jvp, rule.chunked_jvp)
        if plain is None and chunked is None:
            mode = "reverse" if self.reverse else "forward"
            raise Unsupported(f"{rule.name} has no {self.kind} formula, so it does not offer {mode} mode")
        return plain, chunked

    def __call__(self, *args: Array) -> list[Array]:
        if self.mapped:
            return self.vectorise(replace(self, mapped=self.mapped - 1))(*args)
        plain, chunked = self.formulas()
        primals, directions = args[: self.primals], args[self.primals :]
        if plain is not None and not self.lanes:
            return self._evaluate(plain, primals, directions, ())
        width = math.prod(self.lanes)
        if width == 0:
            return [self.zeros(self.shape(target), target) for target in self.targets(args)]
        if len(self.lanes) != 1:  # A formula knows of one chunk axis.
            merged = [direction.reshape((width, *direction.shape[len(self.lanes) :])) for direction in directions]
            results = replace(self, lanes=(width,))(*primals, *merged)
            return [result.reshape((*self.lanes, *result.shape[1:])) for result in results]
        if chunked is not None:
            return self._evaluate(chunked, primals, directions, self.lanes)
        single = replace(self, lanes=())
        return self.loop(lambda *lane: single(*primals, *lane))(*directions)

    def _evaluate(
        self, formula: Formula, primals: Sequence[Array], directions: Sequence[Array], lanes: tuple[int, ...]
    ) -> list[Array]:
        xs, ys = list(primals[: self.inputs]), list(primals[self.inputs :])
        sources, targets = (ys, xs) if self.reverse else (xs, ys)
        results = formula(xs, ys, scattered(len(sources), self.given, directions))
        if len(results) != len(targets):
            raise SpecError(
                f"The {self.kind} of {self.rule.name} returned {len(results)} arrays for {len(targets)} {self._side}s.",
                f"Return one for each {self._side}, or None for a zero.",
            )
        return [self._fit(results[index], targets[index], index, lanes) for index in self.wanted]

    @property
    def _side(self) -> str:
        return "input" if self.reverse else "output"

    def _fit(self, result: Array | None, target: Array, index: int, lanes: tuple[int, ...]) -> Array:
        """The result in its target's dtype. A wrong shape is refused: torch would silently sum it away."""
        shape = (*lanes, *target.shape)
        if result is None:
            return self.zeros(shape, target)
        if problem := misfit(result, shape, complex=self.reverse or is_complex(target)):
            raise SpecError(
                f"What the {'chunked ' if lanes else ''}{self.kind} of {self.rule.name} returned for "
                f"{self._side} {index} {problem}.",
                f"Make it like the {self._side}{', after the chunk axis' if lanes else ''}.",
            )
        if is_complex(result) and not is_complex(target):
            result = result.real  # A real input moves only along the real axis.
        return result if result.dtype == target.dtype else self.cast(result, target)
