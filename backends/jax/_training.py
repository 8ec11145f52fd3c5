"""The ways in which a JAX training step calls a rule."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

import jax

from ruletest._backend.protocol import Array, Flat
from ruletest._backend.training import Training
from ruletest._support.errors import Unsupported, quote

from ._refusals import NOT_TRACEABLE


def _checkpointed(f: Flat) -> Flat:
    def again(xs: Sequence[Array]) -> list[Array]:
        try:
            return list(jax.checkpoint(lambda xs: f(xs))(list(xs)))
        except NOT_TRACEABLE as error:
            raise Unsupported(f"jax.checkpoint cannot trace the function: {quote(error)}") from error

    return again


class JaxTraining(Training):
    checkpoints = {"jax.checkpoint": _checkpointed}  # noqa: RUF012

    def hazards(
        self,
        f: Callable[[Sequence[Array], Sequence[Array]], list[Array]],
        xs: Mapping[str, Array],
        constants: Sequence[Array],
    ) -> Iterator[str]:
        def step(xs: list[Array], constants: list[Array]) -> object:
            outputs, pullback = jax.vjp(lambda xs: f(xs, constants), xs)
            return pullback(outputs)

        try:
            if constants:
                jax.eval_shape(step, list(xs.values()), list(constants))
        except jax.errors.UnexpectedTracerError:
            yield (
                "An array sits in nondiff_argnums, or a rule closes over it. That works eagerly, and raises once the "
                "array is an argument of jit. Pass it as an ordinary argument, with None for its gradient."
            )
