"""Calls of `check_grads`. Each derivative below the highest order becomes a function, and is checked like the first."""

from __future__ import annotations

import inspect
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import jax.test_util
import numpy as np

from ruletest._backend import registry
from ruletest._compat import Answer
from ruletest._compat.judging import Engine, Tolerances, judge, most_entries, rounding_of_derivative
from ruletest._examine.options import argument_names, function_name
from ruletest._function import Case, Label, Options
from ruletest._function.effort import QUICK
from ruletest._numerics.formats import Host, largest, random_direction, wide_copy
from ruletest._results.report import CheckFailed, Report

from ._internals import gradient_tolerance

Arrays = list[Any]
# `check_grads` names its modes so, and what each gives.
RESULTS = {"fwd": "JVP", "rev": "VJP", "lin": "linearisation"}


@dataclass(frozen=True)
class _Function:
    """The caller's function or one of its derivatives, with its arguments."""

    name: str
    f: Callable[..., Any]
    args: tuple[Any, ...]
    names: tuple[str, ...]
    rounding: float = 0.0  # The slopes carry this much, if the function is a derivative.

    def derivative(self, mode: str) -> _Function:
        """As a function of the arguments and of a random direction, which comes last."""
        point, outputs = _floating(self.args), _floating(self.f(*self.args))
        rng = np.random.default_rng(len(self.args))
        direction = [_random_like(x, rng) for x in (outputs if mode == "rev" else point)]

        def derived(*given: Any) -> Arrays:
            return _differentiate(mode, self.f, given[:-1], given[-1])[1]

        sizes = (map(largest, _hosts(arrays)) for arrays in (outputs, point))
        name = f"{'cotangent' if mode == 'rev' else 'tangent'}{len(self.args)}"
        rounding = max(self.rounding, rounding_of_derivative(*sizes))
        return _Function(
            f"the {RESULTS[mode]} of {self.name}", derived, (*self.args, direction), (*self.names, name), rounding
        )

    def linearised(self) -> _Function:
        """The same function, with `jax.linearize` as its JVP."""

        def through_linearize(*args: Any) -> Arrays:
            point, flat = _floating(args), _flat(self.f, args)
            wrapped = jax.custom_jvp(flat)
            wrapped.defjvp(lambda xs, tangents: _differentiate("lin", flat, xs, list(tangents)))
            return wrapped(*point)

        return replace(self, name=f"{self.name}, linearised", f=through_linearize)


@dataclass(frozen=True)
class CheckGrads:
    function: _Function
    order: int
    modes: tuple[str, ...]
    atol: Any
    rtol: Any
    eps: float | None

    def answer(self, budget: float | None = None) -> Answer:
        __tracebackhide__ = True
        deadline = time.monotonic() + (math.inf if budget is None else budget)
        vacuous = "" if self.modes else f"modes= names none of {', '.join(RESULTS)}"
        for function, modes in self._plan(self.function, self.order):
            answer = self._judge(function, modes, deadline - time.monotonic())
            if answer.rejection:
                return answer
            vacuous = vacuous or answer.vacuous
        return Answer(vacuous=vacuous)

    def deliver(self, answer: Answer) -> bool:
        __tracebackhide__ = True
        if answer.rejection:
            raise answer.rejection
        return True

    def blind_spot(self) -> str:
        def cut(*args: Any) -> Any:
            return jax.lax.stop_gradient(self.function.f(*args))

        def accepts_zero(mode: str) -> bool:
            try:
                jax.test_util.check_grads(cut, self.function.args, 1, (mode,), self.atol, self.rtol, self.eps)
            except AssertionError:
                return False
            return True

        blind = " and ".join(RESULTS[mode] for mode in self.modes if accepts_zero(mode))
        return blind and f"a {blind} of zero passes too"

    def _plan(self, function: _Function, order: int) -> Iterator[tuple[_Function, tuple[str, ...]]]:
        if plain := tuple(mode for mode in self.modes if mode != "lin"):
            yield function, plain
        if "lin" in self.modes:
            yield function.linearised(), ("fwd",)
        if order > 1:
            for mode in self.modes:
                yield from self._plan(function.derivative(mode), order - 1)

    def _judge(self, function: _Function, asked: tuple[str, ...], budget: float) -> Answer:
        __tracebackhide__ = True

        def natively() -> str:
            point, outputs = _floating(function.args), _floating(function.f(*function.args))
            for mode in asked:
                _differentiate(mode, function.f, function.args, outputs if mode == "rev" else point)
            if not any(map(np.size, point)):
                return "no argument has a floating entry"
            return "" if any(map(np.size, outputs)) else "no result has a floating entry"

        modes = tuple("reverse" if mode == "rev" else "forward" for mode in asked)
        entries = most_entries(_hosts(_floating(function.args)), whole_jacobian=False)
        options = Options(
            effort=replace(QUICK, most_entries=entries), modes=modes, absolute=function.rounding, budget=budget
        )
        backend, label = registry.load("jax"), Label(function.name)
        case = Case(backend, function.f, function.args, {}, function.names, label, options, scalars=True)
        return judge(case, ("primal", *modes), self._stated(), Engine(natively, lambda: self._objection, _rejection))

    @cached_property
    def _objection(self) -> AssertionError | None:
        """The original checks every order at once. It gets the floating leaves, since it can move no others."""
        original = inspect.unwrap(jax.test_util.check_grads)  # The pytest option may have diverted it.
        f, args = self.function.f, self.function.args
        try:
            original(_flat(f, args), _floating(args), self.order, self.modes, self.atol, self.rtol, self.eps)
        except AssertionError as error:
            return error
        return None

    def _stated(self) -> Tolerances | None:
        """Either tolerance is a number or a table by dtype, and JAX's defaults fill in what is left out."""
        if self.atol is None and self.rtol is None:
            return None
        dtypes = [jnp.result_type(x) for x in _floating(self.function.args)]
        both = self.atol, self.rtol
        return Tolerances(
            *(max((gradient_tolerance(stated, dtype) for dtype in dtypes), default=0.0) for stated in both)
        )


def check_grads(
    f: Callable[..., Any], args: Iterable[Any], order: int, modes: Sequence[str], **tolerances: Any
) -> CheckGrads:
    given = tuple(args)
    function = _Function(function_name(f), f, given, argument_names(f, len(given), {}))
    return CheckGrads(function, order, tuple(mode for mode in RESULTS if mode in modes), **tolerances)


def _rejection(report: Report, advice: str) -> CheckFailed:
    error = CheckFailed(report)
    if advice:
        error.add_note(advice)
    return error


def _is_floating(leaf: object) -> bool:
    return isinstance(leaf, float | complex) or (hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jnp.inexact))


def _floating(tree: Any) -> Arrays:
    return list(filter(_is_floating, jax.tree.leaves(tree)))


def _hosts(arrays: Arrays) -> list[Host]:
    return [wide_copy(np.asarray(x)) for x in arrays]


def _flat(f: Callable[..., Any], args: Sequence[Any]) -> Callable[..., Arrays]:
    """The function from the floating leaves of the arguments to those of the result."""
    tree: Any
    leaves, tree = jax.tree.flatten(args)

    def flat(*xs: Any) -> Arrays:
        given = iter(xs)
        return _floating(f(*tree.unflatten(next(given) if _is_floating(leaf) else leaf for leaf in leaves)))

    return flat


def _differentiate(mode: str, f: Callable[..., Any], args: Sequence[Any], direction: Arrays) -> tuple[Arrays, Arrays]:
    """The floating leaves of the result, and the derivative along the direction."""
    point, flat = _floating(args), _flat(f, args)

    def fitted(primals: Arrays) -> Arrays:
        return [jnp.asarray(d, jnp.result_type(x)) for d, x in zip(direction, primals, strict=True)]

    if mode == "fwd":
        return jax.jvp(flat, point, fitted(point))
    if mode == "lin":
        outputs, pushforward = jax.linearize(flat, *point)
        return outputs, pushforward(*fitted(point))
    outputs, pullback = jax.vjp(flat, *point)
    return outputs, list(pullback(fitted(outputs)))


def _random_like(x: Any, rng: np.random.Generator) -> Any:
    values = random_direction(rng, 2 * np.size(x)).view(np.complex128).reshape(np.shape(x))
    return jax.device_put((values if jnp.iscomplexobj(x) else values.real).astype(jnp.result_type(x)))
