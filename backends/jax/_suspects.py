"""Finds the cuts and custom rules in a function's traced program, and treats each as a plan says.

A program does not know its submodules. So while it is traced, each suspect gets a named scope that spells out its site.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive

from ruletest._backend.proofs import Proof
from ruletest._backend.protocol import Array, Flat
from ruletest._backend.suspects import Kind, Plan, Scene, Site, Stack, Suspect, Treatment, perform
from ruletest._backend.watching import replaced

from . import _jaxprs, _models
from ._holding import held, with_values_held
from ._internals import as_plain_call, function_of_rule, is_program, program_parts, with_equations
from ._refusals import NOT_TRACEABLE
from ._rules import rule_of

# A message names the line that calls these.
LIBRARIES = frozenset({"contextlib", "equinox", "flax", "functools", "jax"})
CUT, WORDS = "stop_gradient", "`stop_gradient`"
SCOPE = re.compile(r"ruletest_([0-9a-f]+)")

Interceptor = Callable[[partial[Any]], Any]  # It is given a call, whose first argument is the rule or the primitive.


def treated(f: Flat, plan: Plan) -> Flat:
    PROOF.require()
    programs: dict[tuple[Any, ...], Any] = {}

    def run(xs: Sequence[Array]) -> list[Array]:
        kinds = tuple(jax.ShapeDtypeStruct(np.shape(x), jax.typeof(x).dtype) for x in xs)
        if kinds not in programs:
            programs[kinds] = _traced(f, plan, kinds)
        if programs[kinds] is None:
            return _eagerly(f, plan, xs)
        point = [jax.numpy.asarray(x, kind.dtype) for x, kind in zip(plan.point, kinds, strict=True)]
        return with_values_held(programs[kinds], point, xs)

    return run


def site_here() -> Site:
    return Stack(LIBRARIES).site(_models.is_module, _models.own_path)


@contextmanager
def _intercepting(of_rule: Interceptor, of_primitive: Interceptor) -> Iterator[None]:
    def through(interceptor: Interceptor, call: Callable[..., Any]) -> Callable[..., Any]:
        return lambda callee, /, *args, **kwargs: interceptor(partial(call, callee, *args, **kwargs))

    with (
        replaced(Primitive, "bind", through(of_primitive, Primitive.bind)),
        replaced(jax.custom_jvp, "__call__", through(of_rule, jax.custom_jvp.__call__)),
        replaced(jax.custom_vjp, "__call__", through(of_rule, jax.custom_vjp.__call__)),
    ):
        yield


def _traced(f: Flat, plan: Plan, kinds: Sequence[Any]) -> Any:
    """The program with its suspects treated, or None for a function that branches on its values."""

    def scoped(call: partial[Any], rule: str = "") -> Any:
        if not (site := site_here()).line:
            return call()
        with jax.named_scope(f"ruletest_{json.dumps([rule, *astuple(site)]).encode().hex()}"):
            return call()

    def of_primitive(call: partial[Any]) -> Any:
        is_call = any(map(is_program, (*call.keywords.values(), *call.keywords.get("branches", ()))))
        return scoped(call) if call.args[0].name == CUT or is_call else call()

    # A setting that changes no number keeps the traces that `jit` already has, which lack the scopes, out of use.
    with (
        _intercepting(lambda call: scoped(call, rule_of(call.args[0]).name), of_primitive),
        jax.numpy_rank_promotion("warn"),
    ):
        try:
            program = jax.make_jaxpr(lambda *xs: f(xs))(*kinds)
        except NOT_TRACEABLE:
            return None
    plan.findings.used.update(dict.fromkeys(_jaxprs.order_of_use(program_parts(program)[0])))
    return with_equations(program, partial(_equation, plan, Site()))


def _eagerly(f: Flat, plan: Plan, xs: Sequence[Array]) -> list[Array]:
    """Without a program, a cut is held as it was in the first call, and rules are left as they are."""
    counts, rules = Counter[Hashable](), list[object]()

    def of_rule(call: partial[Any]) -> Any:
        rules.append(call)
        try:
            return call()
        finally:
            rules.pop()

    def of_primitive(call: partial[Any]) -> Any:
        if call.args[0].name != CUT or rules or not (site := site_here()).line:
            return call()
        suspect = Suspect(Kind.CUT, site, what=WORDS)
        if (treatment := plan.treat(plan.findings.suspects.setdefault(suspect, suspect))) is Treatment.MEND:
            return call.args[1]
        if isinstance(value := call(), jax.core.Tracer):  # Its transformation has bound the array beneath it.
            return value
        counts[key := (suspect, value.shape, value.dtype)] += 1
        first = plan.findings.values.setdefault((key, counts[key]), value)
        return first if treatment is Treatment.HOLD else value

    with _intercepting(of_rule, of_primitive), jax.disable_jit():
        return f(xs)


def _scopes(equation: Any, outer: Site) -> tuple[str, Site]:
    """The name of the rule that an equation calls, if it does, and its site. `outer` is that of its program."""
    rule, site, seen = "", outer, {outer}
    for digits in SCOPE.findall(str(equation.source_info.name_stack)):
        name, line, *rest = json.loads(bytes.fromhex(digits))
        rule, inner = rule or name, Site(line, *map(tuple, rest))
        if inner not in seen:  # A transformation binds the equations again, from the site of their program.
            seen.add(inner)
            site = inner if _is_within(inner, site) else replace(site, line=line, functions=_joined(site, inner))
    return rule, site


def _is_within(inner: Site, outer: Site) -> bool:
    """`jit` traces a function once, with the site of the first call, however many places call it."""
    pairs = (inner.functions, outer.functions), (inner.paths, outer.paths)
    return all(ours[: len(theirs)] == theirs for ours, theirs in pairs)


def _joined(outer: Site, inner: Site) -> tuple[str, ...]:
    return (*outer.functions, *inner.functions[-1:])


def _equation(plan: Plan, outer: Site, equation: Any) -> Any:
    """What a rule does inside is that rule's own affair."""
    name, site = _scopes(equation, outer)
    if (function := function_of_rule(equation)) is not None:
        suspect, plain = Suspect(Kind.RULE, site, name), jax.extend.core.jaxpr_as_fun(function)
    elif equation.primitive.name == CUT:
        suspect, plain = Suspect(Kind.CUT, site, what=WORDS), lambda x: [x]
    else:
        return _jaxprs.with_inner_equations(equation, partial(_equation, plan, site))
    treatment = plan.treat(plan.findings.suspects.setdefault(suspect, suspect))
    if treatment is Treatment.KEEP:
        return equation
    body = plain if treatment is Treatment.MEND else lambda *xs: list(map(held, plain(*xs)))
    return as_plain_call(equation, jax.make_jaxpr(body)(*(operand.aval for operand in equation.invars)))


def _known_case() -> bool:
    """A cut inside a loop inside `jit`, and a rule. Held at 2, the function has the value 5 * 2 * 2 at 5."""
    rule: Any = jax.custom_vjp(lambda x: x)
    rule.defvjp(lambda x: (x, None), lambda _, cotangent: (cotangent,))

    def loop(x: Array) -> Array:
        return jax.lax.scan(lambda y, _: (y * jax.lax.stop_gradient(x), None), rule(x), length=2)[0]

    plan = Plan(lambda suspect: Treatment.HOLD if suspect.kind is Kind.CUT else Treatment.KEEP, [np.float32(2)])
    scene = Scene(lambda running: [""] * len(running))
    with jax.transfer_guard("allow"):
        [value] = jax.jit(treated(lambda xs: [perform(scene, jax.jit(loop), *xs)], plan))([np.float32(5)])
        return float(value) == 20 and [bool(each.name) for each in plan.findings.suspects.values()] == [True, False]


PROOF = Proof("jax", "find the cuts of a call", _known_case)
