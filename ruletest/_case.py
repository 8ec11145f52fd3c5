"""What the checks examine: one function at one point. `examine` builds one case, a spec one an example."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ._results import Level

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ._backend import Backend
    from ._subject.shortcut import Shortcut

# A tangent space, as the orthogonal projection onto it.
Space = Callable[["NDArray[Any]"], "NDArray[Any]"]


@dataclass(frozen=True, eq=False)
class Case:
    """A path names a leaf or anything above it: "p" covers `p.w` and `p[0]`."""

    backend: Backend
    fn: Callable[..., Any]
    args: tuple[Any, ...]  # value graphs over the backend's arrays
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    names: tuple[str, ...] = ()  # of the positional arguments: the roots of their paths
    spec: str = ""
    subject: str = "rule"
    example: str = ""
    point: str = ""
    level: Level = Level.STANDARD
    seed: int = 0
    wrt: tuple[str, ...] | None = None  # the paths to differentiate; by default what the backend tracks
    scalars: bool = False  # whether Python floats among the positional arguments are leaves
    needs_rule: bool = False  # whether a function that applies no installed rule has nothing to check
    spaces: Mapping[str, Space] | None = None  # by path; `None` lets a symmetric input suggest its own
    reference: Callable[..., Any] | None = None  # called like `fn`; must have the same value
    reference_derivative: bool = False  # whether its derivative must be the same too
    mutates: tuple[str, ...] = ()  # the paths that `fn` may write to
    order: int | None = None  # the highest derivative to check; by default the level's
    require: frozenset[str] = frozenset()  # checks and modes for which "not offered" is an error
    named: frozenset[str] = frozenset()  # checks that were asked for by name, and so run at any level
    no_chunks: Mapping[str, str] = field(default_factory=dict)  # mode: why `chunks` would be vacuous in it
    own_chunks: bool = False  # whether a chunk goes to formulas written for it, whose exceptions are then errors
    dtypes: tuple[str, ...] = ()  # narrower real dtypes for `precision`, beside the arguments' own
    structure: Callable[..., str | None] | None = None  # given (args, result), what is wrong with the result's shape
    splits: list[str] = field(default_factory=list)  # grows when a formula gives something shared two tangents
    shortcut: Shortcut | None = None  # shared by cases whose `fn` is one pure function of the differentiated leaves
    inplace: Any = None  # for an in-place spec, the `ruletest._inplace` object that the memory checks drive
