"""Tells a mode that is not offered from a rule that crashes. JAX has no one exception type for the first."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import jax
import numpy as np

from ruletest._backend.proofs import Proof
from ruletest._support.errors import Unsupported, quote

T = TypeVar("T")

NOT_OFFERED = re.compile(
    r"forward-mode autodiff \(jvp\) to a custom_vjp|(do|does) not support (JVP|transpose)"
    r"|Reverse-mode differentiation does not work|cannot be differentiated|does not support reverse-mode"
)
# A function that needs concrete values cannot be traced, whatever its rules are.
NOT_TRACEABLE = (jax.errors.JAXTypeError, jax.errors.JAXIndexError)


def is_unbound_axis(error: BaseException) -> bool:
    """Whether a collective raised this for being outside the `shard_map` that names its axis."""
    return "unbound axis name" in str(error)


@contextmanager
def refusals() -> Iterator[None]:
    try:
        yield
    except Unsupported:
        raise
    except NameError as error:
        if is_unbound_axis(error):
            raise Unsupported(f"it communicates along a named axis, and so means nothing alone: {error}") from error
        raise
    except (NotImplementedError, TypeError, ValueError) as error:
        PROOF.require()
        if isinstance(error, NotImplementedError) or NOT_OFFERED.search(f"{error} {error.__cause__}"):
            raise Unsupported(quote(error)) from error
        raise


def push_or_refuse(push: Callable[..., T], tangents: Sequence[Any]) -> T:
    """Runs forward mode. Outside `jit`, a `shard_map` crashes on a `custom_vjp` before JAX can refuse that mode."""
    with refusals():
        try:
            return push(*tangents)
        except TypeError as error:
            if "unhashable" in str(error):
                with suppress(*NOT_TRACEABLE):
                    jax.jit(push).lower(*tangents)  # This gets as far as the refusal, if there is one.
            raise


def _known_case() -> bool:
    """Two modes that are not offered, and a backward that returns a gradient too many."""

    def raised(call: Callable[[Any], object]) -> type | None:
        try:
            with refusals():
                call(jax.device_put(np.float32(1)))
        except Exception as error:
            return type(error)
        return None

    def looped(x: Any) -> Any:
        return jax.lax.while_loop(lambda y: y < 2, lambda y: 2 * y, x)

    rule: Any = jax.custom_vjp(lambda x: x)
    rule.defvjp(lambda x: (x, None), lambda _, cotangent: (cotangent, cotangent))
    refused = raised(lambda x: jax.jvp(rule, (x,), (x,))), raised(lambda x: jax.eval_shape(jax.grad(looped), x))
    return refused == (Unsupported, Unsupported) and raised(jax.grad(rule)) not in (Unsupported, None)


PROOF = Proof("jax", "tell a mode that is not offered from a rule that crashes", _known_case)
