"""What is examined: one function at one point. `examine` builds one case, and a spec builds one for each example."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._backend.protocol import Backend
from .._backend.suspects import Declaration
from .._numerics.formats import Host
from .effort import STANDARD, Effort
from .jit_cache import JitCache

Function = Callable[..., Any]
TangentSpace = Callable[[Host], Host]  # It is given as the orthogonal projection onto it.


@dataclass(frozen=True)
class Label:
    """What a case's results are filed under."""

    spec: str = ""
    subject: str = "rule"
    example: str = ""
    point: str = ""  # This names the special point, if the example is one.


@dataclass(frozen=True)
class Options:
    """How much is asked of the rule."""

    effort: Effort = STANDARD
    seed: int = 0
    order: int | None = None  # This is the highest derivative to check, if it is not the effort's.
    require: frozenset[str] = frozenset()  # For these checks and modes, "not offered" is an error.
    named: frozenset[str] = frozenset()  # These checks were asked for by name, and so run however slow they are.
    asked: frozenset[str] = frozenset()  # There is no pass unless these checks, where they run, come to a decision.
    dtypes: tuple[str, ...] = ()  # `precision` tries these narrower real dtypes, beside the arguments' own.
    modes: tuple[str, ...] = ("forward", "reverse")  # The rule is not called in any other.
    absolute: float = 0.0  # An error of this size is allowed in any entry of the Jacobian.
    accuracy: float = 0.0
    arithmetic_only: bool = False  # The rule is a part of a function whose mathematics has been verified as a whole.
    strict: bool = False
    budget: float | None = None  # This is in seconds.


@dataclass(frozen=True, eq=False)
class Case:
    """A path names a leaf or anything above it: "p" covers `p.w` and `p[0]`."""

    backend: Backend
    fn: Function
    args: tuple[Any, ...]  # These are value graphs over the backend's arrays.
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    names: tuple[str, ...] = ()  # The paths of the positional arguments start with these.
    label: Label = Label()
    options: Options = Options()

    wrt: tuple[str, ...] | None = None  # These paths are differentiated, and by default what the backend tracks.
    constants: Mapping[str, str] = field(default_factory=dict)  # The default leaves out these paths, for these reasons.
    select: Callable[[Any], Any] = lambda result: result  # This picks what is differentiated out of a result.
    scalars: bool = False  # Python floats among the positional arguments are leaves.
    needs_rule: bool = False  # A function that applies no installed rule has nothing to check.
    spaces: Mapping[str, TangentSpace] | None = None  # These go by path. With `None`, the driver may find some.
    built_symmetric: bool = False  # A program made the arguments, so a matrix that is symmetric stays so.
    looks_inside: bool = True  # `examine` also judges the rules that the function calls, and names a failure's cause.
    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # No call gets these paths outside these.
    widens: bool = True  # The function may compute in narrower formats inside, which are then widened.
    mutates: tuple[str, ...] = ()  # `fn` may write to these paths.
    is_compiled: bool = False  # The caller has put the function, or a part of it, through a slow compiler.
    is_explored: bool = False  # The arguments are one of the many inputs that `explore` tries.
    has_made_zeros: bool = False  # It has put exact zeros into them, at which many kinks may meet.
    stop_gradients: Declaration = field(default_factory=Declaration)

    # These are called like `fn`.
    reference: Function | None = None  # It has the same value and the same derivative.
    surrogate: Function | None = None  # It has the same derivative, and perhaps another value.
    formula: Function | None = None  # It is the spec's primal, which has the same value.

    # The rest is what only a spec or a given rule can tell.
    no_chunks: Mapping[str, str] = field(default_factory=dict)  # For each mode, this says why `chunks` is vacuous.
    own_chunks: bool = False  # A chunk goes to formulas that were written for it.
    structure: Callable[..., str | None] | None = None  # Given the arguments, it says what is wrong with the result.
    splits: Callable[[], Sequence[str]] = tuple  # It tells where a formula gave something shared two tangents.
    centred: Callable[[], Case | None] = lambda: None  # Beside a special point, it gives the same derivative at that.
    jit: JitCache | None = None  # Cases whose `fn` is one pure function of the differentiated leaves share it.
    own_checks: Mapping[str, Any] = field(default_factory=dict)  # These run in the place of the checks of their names.
    on_host: bool = False  # Those checks compute with NumPy arrays, however large the arguments are.
