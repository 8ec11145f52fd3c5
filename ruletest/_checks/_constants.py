"""The arrays among the arguments that are not differentiated, such as masks and indices, as inputs of their own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from .._backend.protocol import Array, Flat
from .._function import Leaf
from .._function.leaves import strides_like
from ._target import Target


@dataclass(frozen=True)
class Constants:
    target: Target
    indices: list[int]  # These count the leaves of the arguments' graph.
    leaves: tuple[Leaf, ...]

    @classmethod
    def of(cls, target: Target) -> Constants:
        function, backend = target.function, target.backend
        every, active = function.graph.leaves, set(function.active)
        arrays = [i for i, x in enumerate(every) if i not in active and backend.owns(x) and not backend.objection(x)]
        indices = [i for i in arrays if every[i].shape]

        def leaf(i: int) -> Leaf:
            array = every[i]
            return Leaf(
                partial(function.graph.path, i), tuple(array.shape), function.dtypes[i], array, strides_like(array)
            )

        return cls(target, indices, tuple(map(leaf, indices)))

    @property
    def arrays(self) -> list[Array]:
        """The caller's own."""
        return [leaf.like for leaf in self.leaves]

    def call(self, xs: Sequence[Array], constants: Sequence[Array]) -> list[Array]:
        """The flat function, with these in their places."""
        function = self.target.function
        leaves = function.leaves(xs)
        for index, array in zip(self.indices, constants, strict=True):
            leaves[index] = array
        return function.collect(function.call(leaves), leaves)

    def laid_out(self, leaves: Sequence[Leaf]) -> Flat:
        """The flat function, with fresh constants that have the strides of these leaves."""
        own = self.target.own
        values = [own.space.stored(array) for array in self.arrays]
        return lambda xs: self.call(xs, own.arrays(values, leaves))
