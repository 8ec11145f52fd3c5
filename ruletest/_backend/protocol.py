"""The protocol between the checks and an engine.

Everything here is flat: a function takes a list of arrays and returns one. Cotangents follow one convention,
the adjoint under Re<u, v>. `None` stands for an absent tangent or cotangent, which is a zero.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from .._support.errors import Unsupported, UsageError
from .suspects import Plan, Site
from .training import Training

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from .watching import Recorder, Rule

Array = Any  # Each engine has its own array type.
Flat = Callable[[Sequence[Array]], list[Array]]
Formula = Callable[[Sequence[Array], Sequence[Array], Sequence[Array | None]], list[Array | None]]
Branches = tuple[list[tuple[str, Any]], Callable[[list[Any]], Any]]

MODES = frozenset({"forward", "reverse", "chunks"})


class Pullback(Protocol):
    def __call__(self, cotangents: Sequence[Array | None], *, chunked: bool = False) -> list[Array | None]:
        """One cotangent an output in, one an input out. With `chunked`, each carries a leading chunk axis."""


@dataclass(frozen=True, eq=False)
class FlatRule:
    """A derivative rule for `Backend.install`.

    Inputs and outputs may include integer arrays, whose tangents are `None`. A formula takes the inputs, the
    outputs and the (co)tangents; it accepts `None` for any of the last and may return `None` for a zero. A chunked
    formula takes and returns them with a leading chunk axis. Without one, the backend maps the plain formula.
    """

    name: str
    primal: Flat
    jvp: Formula | None = None
    vjp: Formula | None = None
    chunked_jvp: Formula | None = None
    chunked_vjp: Formula | None = None


class Storage(Protocol):
    """An engine's mutable memory, for in-place rules. A buffer has a `shape` and a `dtype`, and can be indexed."""

    name: str  # Reports show this as the name of the buffer type.

    def allocate(self, array: Array) -> Any:
        """A new buffer that holds a copy of the array."""

    def read(self, buffer: Any) -> Array:
        """The contents of a buffer or an array, as an array that no later write changes."""

    def write(self, buffer: Any, array: Array) -> None:
        """Overwrite the buffer with an array of its shape and dtype."""

    def is_alias(self, one: Any, other: Any) -> bool:
        """Whether two buffers or arrays are the same memory, entry for entry."""

    def overlaps(self, one: Any, other: Any) -> bool:
        """Whether a write to one could change the other."""

    def part(self, buffer: Any, index: int) -> Any:
        """One slice along the first axis, as a buffer that shares the memory. Optional."""
        return buffer[index, ...]

    def seal(self, f: Flat) -> Flat:
        """Hide from the engine's transformations the buffers that a function makes for itself. Optional."""
        return f


@dataclass(frozen=True)
class Inside:
    """What a call shows of a function's insides. The defaults are for one that cannot be looked into."""

    narrowest: str = "float64"  # No array that the results are computed from is known to have a narrower dtype.
    has_rules: bool = True  # It may apply a custom rule.
    has_inner_rules: bool = False  # It is known to apply one of the user's, and to do more than that.
    may_be_narrow: bool = False  # It has narrow arrays inside, or a part that may have them unseen.
    needs_compiler: bool = False  # It has control flow that works only through the engine's compiler.


@dataclass(frozen=True)
class Widened:
    """A function that computes in a wider dtype than it was written for, as do its rules."""

    f: Flat
    setting: Callable[[], AbstractContextManager[object]]  # The function and its derivatives run inside this.


class Device(Protocol):
    """The checker's arithmetic on an engine's arrays, wherever they lie. With it, large arrays stay off the host."""

    xp: Any  # This is a plain array API namespace.
    most_host_entries: int = 2**14  # Up to this count of entries on a CPU, NumPy's arithmetic is the quicker.
    most_fetched_entries: int = 2**22  # Refinement takes hundreds of passes on the host, and is too slow for more.

    def detached(self, array: Array) -> Array:
        """The values as a dense array that no derivative flows through. It may share the memory."""

    def copy(self, array: Array, dtype: str, strides: Sequence[int] | None = None, like: Array | None = None) -> Array:
        """A fresh array of the class of `like`. Its strides count items, and by default it is contiguous."""

    def direction(self, seed: int, shape: Sequence[int], dtype: str, like: Array) -> Array:
        """Random signs and magnitudes from 1/2 to 1, on the device of `like`. No global generator moves."""

    def same_bits(self, one: Array, other: Array) -> bool: ...

    def reduce(self, statistic: Callable[..., list[Array]], *arrays: Any) -> list[NDArray[Any]]:
        """The results of `statistic(xp, *arrays)` with float64 available, as float64 vectors on the host."""

    def apply(self, formula: Callable[..., Array], *arrays: Any) -> Array:
        """The result of `formula(xp, *arrays)` with float64 available, on the device. Optional, as is the rest."""
        return formula(self.xp, *arrays)

    def is_accelerator(self, array: Array) -> bool:
        """Whether the array lies where a call outside the function's domain can be fatal."""
        return False

    def rehearsing(self) -> AbstractContextManager[object]:
        """Inside the context, an index out of range raises before it reaches an accelerator."""
        return nullcontext()

    def repeatable(self) -> AbstractContextManager[object]:
        """Turns off what lets one operation round differently from one route to the next, as TF32 does."""
        return nullcontext()

    def inside(self, f: Flat, xs: Sequence[Array], outputs: Sequence[Array]) -> Inside:
        """`outputs` are what `Backend.call` has just returned for the function at `xs`."""
        return Inside()

    def eight_bits(self, f: Callable[[Sequence[Array]], object], xs: Sequence[Array]) -> set[str]:
        """The floating dtypes of 8 bits that a call rounds to."""
        return set()

    def widenings(self, f: Callable[[bool], Flat], dtypes: Sequence[str], dtype: str) -> Iterable[Widened]:
        """Ways to run a function with every floating array inside it in `dtype` at least, the best first.

        The caller's inputs have `dtypes`. `f(True)` widens the other arguments too, and `f(False)` leaves them.
        """
        return ()


class Backend(Protocol):
    """An engine, as the checks see it. Subclass it: the methods with a body are optional.

    A mode that the engine or the function does not offer raises `Unsupported`. Any other exception is the rule's.
    """

    name: str
    version: str
    mutable: bool = True  # Mutable arrays are memory that can be written, shared and strided.
    modes: frozenset[str] = MODES  # A rule may ask which modes the engine has at all.

    @property
    def xp(self) -> Any:
        """The array API namespace that specs are written against."""

    def owns(self, value: object) -> bool:
        """Whether the value is an array of this engine, or stands for one during differentiation."""

    def to_host(self, array: Array) -> NDArray[Any]:
        """The values, exactly, in a dtype that NumPy has. May share the array's memory."""

    def from_host(self, host: NDArray[Any], dtype: str, like: Array | None = None) -> Array:
        """A fresh array with the host's values and, if arrays have them, strides; on the device of `like`."""

    def jvp(
        self, f: Flat, xs: Sequence[Array], tangents: Sequence[Array | None], *, chunked: bool = False
    ) -> tuple[list[Array], list[Array | None]]:
        """Outputs and their tangents. With `chunked`, tangents in and out carry a leading chunk axis."""

    def vjp(self, f: Flat, xs: Sequence[Array], *, nested: bool = False) -> tuple[list[Array], Pullback]:
        """Outputs and a pullback that can be called many times. `nested`: the results will be differentiated."""

    def install(self, rule: FlatRule) -> Flat:
        """The rule's primal as a function that the engine differentiates with the rule's formulas."""

    rules_applied: int | None = None  # An engine whose library has no derivatives of its own keeps this running count.

    def dtype(self, array: Array) -> str:
        """The dtype's name, as in "float64", "bfloat16" or "int32"."""
        return str(array.dtype)

    def location(self, array: Array | None) -> str:
        """Where a report says that the array lay, as in "cpu" or "4 devices"."""
        device = getattr(array, "device", "cpu")  # That of a sharded array is its sharding.
        return f"{device.num_devices} devices" if hasattr(device, "num_devices") else str(device)

    def call(self, f: Flat, xs: Sequence[Array]) -> list[Array]:
        """Evaluate, with the inputs marked as they would be for differentiation."""
        return f(xs)

    def first_order_only(self, derivatives: Sequence[Array]) -> str | None:
        """Why these derivatives, from `call`, cannot be differentiated again, if the engine would not say so itself."""
        return None

    def vmap(self, f: Flat, axis: int = 0) -> Flat:
        """Map over that axis of every input. The outputs have it in front."""
        raise Unsupported(f"{self.name} cannot map a function over its inputs")

    def compile(self, f: Callable[..., Any]) -> Callable[..., Any]:
        """A flat function through the engine's compiler; with `compiles_python`, any function."""
        raise Unsupported(f"{self.name} has no compiler")

    def is_compiled(self, values: object) -> bool:
        """With `compiles_python`: whether the values hold a function or a module that the caller has compiled."""
        return False

    def eagerly(self) -> AbstractContextManager[object]:
        """With `compiles_python`: inside the context, what the caller has compiled runs as plain code."""
        return nullcontext()

    def misdeclared(self, call: Callable[[], object]) -> list[str]:
        """With `compiles_python`: a message for each operator in the call that misinforms the compiler."""
        return []

    compiles_python: bool = False  # Where `compile` reads Python code it is slow, so it gets the user's code alone.
    compiles_each_shape: bool = False  # Where every new shape costs a compilation, specs use few shapes.

    def session(self, *, wide: bool) -> AbstractContextManager[object]:
        """The settings that checking needs, undone on exit. `wide`: float64 must be available."""
        return nullcontext()

    def promotion(self) -> AbstractContextManager[object]:
        """The settings under which a function written for narrower dtypes is most likely to run in float64."""
        return self.session(wide=True)

    def on_device(self, name: str) -> AbstractContextManager[object]:
        """Inside the context, new arrays lie on a device such as "cuda:1". Raises `UsageError` if it is absent."""
        if name.partition(":")[0] != "cpu":
            raise UsageError(f"The {self.name} backend has no device {name!r}: it runs on the CPU alone.")
        return nullcontext()

    def synchronize(self) -> None:
        """Wait for the work queued on a device, so that its fault is raised in the call that caused it."""
        return None

    def release(self) -> None:
        """Called between examples: free what piles up over a long run, such as compiled code."""
        return None

    def checkpoint(self) -> Callable[[], bool]:
        """Note the engine's global state. The result puts it back, and tells whether random numbers were drawn."""
        return lambda: False

    def tracks(self, array: Array) -> bool:
        """Whether a floating array, as a caller passed it, is one to differentiate."""
        return True

    tracks_scalars: bool = True  # Some engines differentiate the Python floats among the arguments.

    def objection(self, array: Array) -> str | None:
        """Why the array cannot be checked (it has no values yet, say), if so."""
        return None

    def branches(self, value: object) -> Branches | None:
        """For a registered container or a sparse array: (path suffix, child) pairs and a constructor."""
        return None

    def buffers(self, value: object) -> list[Array] | None:
        """If the value is a module, whose arrays count as arguments: those that a call may update."""
        return None

    def is_state(self, value: object) -> bool:
        """Whether a container holds what its framework does not train, such as running statistics."""
        return False

    def stopped(self, f: Flat, xs: Sequence[Array]) -> list[int]:
        """The inputs that the function freezes before any other use, on an engine that marks buffers in that way."""
        return []

    def placement(self, array: Array) -> tuple[str, int, tuple[int, ...], int] | None:
        """Where a mutable array lies: its device, then address, strides and item size in bytes. For finding overlap."""
        return None

    def view(self, memory: Array, dtype: str, shape: Sequence[int], strides: Sequence[int], offset: int) -> Array:
        """An array that shares a fresh one-dimensional array's memory. Strides and offset count items of `dtype`."""
        raise Unsupported(f"{self.name} has no strided views")

    # This copies an array to the given strides, after so many spare items. It touches no memory but the entries'.
    spread: Callable[[Array, Sequence[int], int], Array] | None = None

    # If the engine conjugates lazily, this gives a complex array's values as the conjugate of other memory.
    conjugated: Callable[[Array], Array] | None = None

    @property
    def device(self) -> Device | None:
        """Without one, every array goes through the host."""
        return None

    @property
    def training(self) -> Training:
        """The engine's own ways of calling a rule in training, beside frozen arguments and unused results."""
        return Training()

    def without_rules(self, f: Flat) -> Flat:
        """The same function, in which the engine differentiates the forward of each custom rule for itself."""
        raise Unsupported(f"{self.name} cannot set a custom rule aside")

    def treated(self, f: Flat, plan: Plan) -> Flat:
        """The same function, which lists its suspects in the plan's findings and treats each as the plan says."""
        return f

    def site(self) -> Site:
        """Where the user's function is, while it runs under `watch`."""
        return Site()

    def has_hooks(self, array: Array) -> bool:
        """Whether hooks act on the gradient of one of the caller's arrays."""
        return False

    def hooked(self, array: Array, original: Array, path: Callable[[], str]) -> Array:
        """The array that stands in for the caller's `original` in one call, with the hooks on that one's gradient."""
        return array

    ranks: int = 1  # So many processes make each call together.

    def communicates(self, case: Any) -> bool:
        """Whether the case's call or its derivative reaches other processes. Finding out sends nothing."""
        return False

    def across_ranks(self, case: Any, placements: Mapping[str, Any]) -> AbstractContextManager[Any]:
        """If it does, gives the case that all the processes examine together, and else None."""
        if placements:
            raise UsageError("placements= is for a call on every rank of an initialised torch.distributed.")
        return nullcontext()

    def storage(self) -> Storage:
        """The memory that in-place rules run on."""
        raise Unsupported(f"{self.name} has no mutable storage")

    def lend(self, array: Array) -> Array:
        """The array as the function receives it: one that it may write to."""
        return array

    def declared_writes(self) -> AbstractContextManager[Callable[[Array], bool]]:
        """Gives a test of whether an operator that ran inside the context is declared to write to an array."""
        return nullcontext(lambda array: False)

    def draws_inside(self, call: Callable[[], object]) -> bool:
        """Whether the call draws random numbers, even if it then puts the generator back."""
        return False

    def history(self, array: Array) -> object:
        """An object that is replaced when the engine records a write to the array."""
        return None

    def saved(self, array: Array, room: float) -> tuple[Callable[[], None], int] | None:
        """What puts a mutable array and its gradient back as they are now, and the bytes of `room` that this takes."""
        return None

    def prepare_fork(self) -> Callable[[], None] | None:
        """What a forked copy of this process must call for the engine to work in it. None if it would not."""
        return None

    def rules(self) -> Iterable[Rule]:
        """The custom rules that exist in this process."""
        return ()

    def watch(self, rules: Recorder, built_ins: Recorder | None = None) -> AbstractContextManager[object]:
        """Record the calls of custom rules inside the context, and in the search for a cause those of built-ins too."""
        return nullcontext()
