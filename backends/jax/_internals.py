"""Everything that the backend knows of JAX beyond its documented interface, and what differs between its releases.

No other module uses a private name of JAX. Each is looked up when it is used, so one that has gone costs only the
checks that need it. tests/backends/test_internals_jax.py pins them.
"""

from __future__ import annotations

import inspect
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import jax
import jax.experimental
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, primitives

enable_x64 = vars(jax if hasattr(jax, "enable_x64") else jax.experimental)["enable_x64"]  # It has moved since 0.6.

# JAX does not document the names of its primitives.
# These call one inner program on their own operands, in order, and have no derivative rule of the user's.
CALLS = frozenset({"checkpoint", "closed_call", "eval_jaxpr", "jit", "pjit", "remat2", "scan"})
# What these compute is hidden from the program.
OPAQUE = frozenset({"bitcast_convert_type", "ffi_call", "io_callback", "pallas_call", "pure_callback"})
DRAWS = frozenset({"random_bits", "random_gamma"})  # These turn a key into random numbers.

# These modules interpret a program one primitive at a time, and raise at one that they do not know.
CLOSED_INTERPRETERS = ("jax._src.pallas", "jax.experimental.jet", "jax.experimental.sparse", "jax.experimental.jax2tf")
# These trace a function of scalars, as that of `lax.reduce` or `x.at[i].apply`, and refuse any effect in it.
PURE_TRACERS = ("jax._src.lax.lax", "jax._src.lax.slicing", "jax._src.lax.windowed_reductions")

# These modules make a custom rule of the user's functions, and hold those under these names.
NNX_RULES = "flax.nnx.transforms.autodiff"
RULE_WRAPPERS = ("jax._src.custom_derivatives", "equinox._ad", "flax.core.lift", "flax.linen.transforms", NNX_RULES)
FUNCTION_HOLDERS = ("fun", "fn", "class_fn", "fn_jvp", "self", "f")
DERIVATIVE_HOLDERS = ("fn_bwd", "backward_fn")


def nnx_rule_classes() -> list[type]:
    """The classes of what `nnx.custom_vjp` returns, once Flax is imported. Older releases have only the first."""
    classes = (getattr(sys.modules.get(NNX_RULES), name, None) for name in ("CustomVjp", "SimpleCustomVjp"))
    return list(filter(None, classes))


def has_started() -> bool:
    """Whether JAX has claimed its devices. Each public way to ask would claim them, and most of a GPU's memory."""
    from jax._src import xla_bridge

    return xla_bridge.backends_are_initialized()


_STREAMS = itertools.count(2**20)  # A program that numbers streams of its own starts from zero.


def own_stream() -> AbstractContextManager[None]:
    """A queue of its own for what is computed inside. Nothing stops a loop that never ends, and its queue is lost."""
    stream: AbstractContextManager[None] = import_module("jaxlib.xla_client").execution_stream_id(next(_STREAMS))
    return stream


def is_program(value: object) -> bool:
    """Whether the value is a jaxpr, closed or not."""
    return isinstance(value, ClosedJaxpr | Jaxpr)


def program_parts(program: Any) -> tuple[Any, list[Any]]:
    """A program's jaxpr, and the values of that jaxpr's `constvars`. One that is not closed has none.

    Up to JAX 0.10 a `ClosedJaxpr` holds a `Jaxpr`. From 0.11 they are one class, whose `.jaxpr` is the object itself.
    """
    return (program.jaxpr, list(program.consts)) if isinstance(program, ClosedJaxpr) else (program, [])


def with_equations(program: Any, change: Callable[[Any], Any]) -> Any:
    """A program of the same class, with the same constants, in which each equation is changed."""
    jaxpr, constants = program_parts(program)
    changed = jaxpr.replace(eqns=[change(equation) for equation in jaxpr.eqns])
    return changed if jaxpr is program else ClosedJaxpr(changed, constants)


def inner_jaxprs(equation: Any) -> Iterator[Any]:
    """The jaxprs among an equation's parameters, such as the body of a loop or the branches of a `cond`."""
    for parameter in equation.params.values():
        for member in parameter if isinstance(parameter, tuple) else (parameter,):
            if is_program(member):
                yield program_parts(member)[0]


def function_of_rule(equation: Any) -> Any:
    """If the equation calls a custom rule, the closed program of the function that the rule differentiates."""
    if equation.primitive.name in ("custom_jvp_call", "custom_vjp_call"):
        return equation.params["call_jaxpr"]
    if equation.primitive.name != "call_hi_primitive":  # JAX is moving custom rules to this one, and some are there.
        return None
    rule = equation.params["_prim"]
    expanded = jax.make_jaxpr(lambda *arrays: rule.expand(*jax.tree.unflatten(rule.in_tree, arrays)))
    return expanded(*(operand.aval for operand in equation.invars))


def has_reverse_rule_only(equation: Any) -> bool:
    """Whether an equation that calls a custom rule calls a `custom_vjp`."""
    return "vjp" in f"{equation.primitive.name} {type(equation.params.get('_prim'))}".lower()


def is_built_in(function: Any) -> bool:
    """Whether JAX itself defines the function of a rule, which only the program's debugging record tells."""
    return str(Path(jax.__file__).parent / "_src") in str(program_parts(function)[0].debug_info.func_src_info)


def bind_alone(jaxpr: Any, equation: Any, operands: Sequence[Any]) -> list[Any]:
    """Apply one equation of a program as it stands. How a rule's parameters are bound differs between releases."""
    given = {v: x for v, x in zip(equation.invars, operands, strict=True) if not isinstance(v, Literal)}
    single = jaxpr.replace(constvars=[], invars=list(given), outvars=equation.outvars, eqns=[equation])
    return list(jax.core.eval_jaxpr(single, [], *given.values()))


def as_plain_call(equation: Any, program: Any) -> Any:
    """An equation with the same operands and results that calls a closed program."""
    return equation.replace(primitive=primitives.closed_call_p, params={"call_jaxpr": program})


def new_ref(array: Any) -> Any:
    """Under `jvp`, JAX 0.12 raises at a new Ref of integers unless it is told that the Ref has no derivative."""
    if jax.numpy.issubdtype(array.dtype, jax.numpy.inexact) or "grad" not in inspect.signature(jax.new_ref).parameters:
        return jax.new_ref(array)
    without_derivative: dict[str, Any] = {"grad": False}
    return jax.new_ref(array, **without_derivative)


def is_eager_derivative(value: object) -> bool:
    """Whether the value is a tracer with a `primal` and a `tangent`. No documented call gives the value inside one."""
    return type(value).__name__ in ("JVPTracer", "LinearizeTracer")


def is_local(tracer: Any) -> bool:
    """Whether a tracer belongs to the innermost program being traced. Using any other would add it to its constants."""
    from jax._src import core

    trace: Any = core.trace_ctx.trace
    while trace is not None and trace is not tracer._trace:
        trace = None if type(trace).__name__ == "DynamicJaxprTrace" else getattr(trace, "parent_trace", None)
    return trace is not None


@cache
def callback_effects() -> frozenset[Any]:
    """The effect of `jax.debug.callback`, which every transformation allows. Only a traced program gives it out."""
    return frozenset(jax.make_jaxpr(lambda: jax.debug.callback(lambda: None))().effects)


def gradient_tolerance(stated: Any, dtype: Any) -> float:
    """What `check_grads` makes of a number, a table by dtype, or None. `compat` must read them as it does."""
    from jax._src import public_test_util as native

    return float(native.tolerance(dtype, native._merge_tolerance(stated, native.default_gradient_tolerance)))
