"""What a spec states, as data. `Spec` fills it in; everything else only reads it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, Literal

from .._backend import registry
from .._backend.protocol import FlatRule
from .._numerics.formats import is_complex
from .._support.calling import Asking
from .._support.errors import suggest
from .._support.places import Place, frames, here
from .bindings import Binding
from .domains.base import Domain
from .domains.composite import Fixed, FromStrategy, as_domain
from .domains.shapes import Dimensions, Sizes

OPTIONS = ("name", "native", "sizes", "dtypes", "require")
LOW_PRECISION = ("float32", "float16", "bfloat16")

Native = Mapping[str, str | Callable[..., Any] | None] | Literal[False] | None


@dataclass(frozen=True)
class Named:
    """An explicit example, or a special point that a spec adds."""

    name: str
    values: Mapping[str, Any]


@dataclass(frozen=True)
class Exemption:
    """Examples at which some checks are skipped, for a stated reason."""

    points: tuple[str, ...]
    when: Asking | None
    reason: str
    subjects: tuple[str, ...]
    checks: tuple[str, ...]
    place: Place


@dataclass
class Definition:
    name: str
    place: Place
    primal: Callable[..., Any]
    signature: inspect.Signature  # The signature holds the arguments, without `xp`.
    takes_xp: bool
    domains: dict[str, Domain]  # The domains are in the signature's order.
    dimensions: Dimensions
    native: dict[str, Binding | None] | None  # The key is a backend, and `None` means that there is no native subject.
    dtypes: tuple[str, ...]
    require: frozenset[str]
    formulas: dict[str, Asking] = field(default_factory=dict)  # "jvp", "vjp", "chunked_jvp", "chunked_vjp"
    sequences: set[str] = field(default_factory=set)  # These chunked formulas take a list of tangents.
    no_chunks: str = ""  # If the rule refuses chunks, this says why.
    elementwise: bool = False
    save: Asking | None = None
    gauge: Asking | None = None
    structure: Asking | None = None
    transforms: list[Asking] = field(default_factory=list)
    assumptions: list[Asking] = field(default_factory=list)
    examples: list[Named] = field(default_factory=list)
    points: list[Named] = field(default_factory=list)
    exemptions: list[Exemption] = field(default_factory=list)
    wrap: Callable[[FlatRule], FlatRule] | None = None  # The rule passes through this on its way to the engine.
    accuracy: float = 0.0
    surrogate: Asking | None = None
    order: int | None = None  # This is the highest derivative to check, if it is not the level's.
    skip: frozenset[str] = frozenset()
    origin: Definition | None = None  # `bind` made this definition of that one, and only its bindings are checked.
    runs_in: tuple[str, ...] = ("float64",)  # Each example is given to the function in each of these dtypes.

    def __post_init__(self) -> None:
        self.parts = dict(part for name, domain in self.domains.items() for part in domain.walk(name))
        self.strategies = {key: part.strategy for key, part in self.parts.items() if isinstance(part, FromStrategy)}
        # Keys with "<" lie in a choice or a built value, where they are not paths.
        self.fixed_paths = tuple(
            key
            for name, domain in self.domains.items()
            for key, part in domain.walk(name)
            if (isinstance(part, Fixed) and "<" not in key) or (key == name and not part.differentiable)
        )

    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(self.domains)

    @property
    def host_names(self) -> tuple[str, ...]:
        """What a function on drawn values can ask for."""
        return (*self.domains, *self.dimensions.names, "rng")

    @property
    def admits_complex(self) -> bool:
        """Someone's own function takes real numbers, unless it is said to take complex ones."""
        return self.origin is None or any(map(is_complex, self.runs_in))

    @property
    def writes(self) -> bool:
        """Whether the function writes to an argument."""
        return any(domain.written for domain in self.domains.values())

    def evaluate(self, xp: Any, arguments: Mapping[str, Any]) -> Any:
        return self.primal(xp=xp, **arguments) if self.takes_xp else self.primal(**arguments)

    def offers(self, kind: str) -> bool:
        """Whether there is a "jvp" or a "vjp", in any form."""
        return kind in self.formulas or f"chunked_{kind}" in self.formulas

    def known(self, names: Iterable[str], what: str, place: Place) -> None:
        for name in names:
            if name not in self.domains:
                problem = f"{what} names {name!r}, which is not an argument of {self.name}"
                raise place.mistake(problem, suggest(name, self.domains))


def define(
    primal: Callable[..., Any],
    domains: Mapping[str, Any],
    *,
    name: str | None = None,
    native: Native = None,
    sizes: Sizes = None,
    dtypes: Iterable[str] = LOW_PRECISION[:1],
    require: Iterable[str] = (),
) -> Definition:
    """Check the statements of `@spec` against each other."""
    place = spec_place()
    asking = Asking(primal, None, "the primal")
    if option := next((word for word in OPTIONS if word in asking.names), None):
        raise place.mistake(f"the argument {option!r} has the name of an option of @spec", "Rename the argument.")
    name = getattr(primal, "__name__", "") if name is None else name
    if not isinstance(name, str) or name in ("", "_", "<lambda>"):
        raise place.mistake("this spec has no name", 'Name the function, or pass name="...".')
    parameters = [p for p in inspect.signature(primal).parameters.values() if p.name != "xp"]
    given = _domains(name, parameters, domains, place)
    parts = [part for argument, domain in given.items() for _, part in domain.walk(argument)]
    definition = Definition(
        name,
        place,
        primal,
        inspect.Signature(parameters),
        "xp" in asking.names,
        given,
        Dimensions([shape for part in parts for shape in part.shapes()], sizes, place),
        _bindings(native, parameters, place),
        among(dtypes, LOW_PRECISION, "dtypes", place),
        frozenset(among(require, registry.check_names(), "require", place)),
    )
    check_mentions(definition, place)
    return definition


def check_mentions(definition: Definition, place: Place) -> None:
    """The arguments and dimensions that the domains name must exist."""
    for part in definition.parts.values():
        definition.known(part.mentions(), "a domain", place)
        for asker in part.askers():
            asker.allow(definition.host_names)


def module_frame() -> FrameType | None:
    """The top level of the module that is being imported. A script or a test runner is not one."""
    frame = next((frame for frame in frames() if frame.f_code.co_name == "<module>"), None)
    return frame if frame and not str(frame.f_globals.get("__name__", "__")).startswith("__") else None


def spec_place() -> Place:
    """Where a spec stands: in the file that is being imported, even if a helper from another file makes it."""
    frame = module_frame()
    return Place(frame.f_code.co_filename, frame.f_lineno) if frame else here()


def _domains(
    name: str, parameters: list[inspect.Parameter], domains: Mapping[str, Any], place: Place
) -> dict[str, Domain]:
    names = [parameter.name for parameter in parameters]
    for argument in domains:
        if argument not in names:
            raise place.mistake(
                f"{name} has no argument {argument!r}",
                suggest(argument, [*names, *OPTIONS]),
            )
    for parameter in parameters:
        if parameter.name not in domains and parameter.default is parameter.empty:
            raise place.mistake(
                f"the argument {parameter.name!r} of {name} has no domain",
                f"Give it one, as in @spec({parameter.name}=array()). The array namespace must be called `xp`.",
            )
    return {parameter.name: as_domain(domains.get(parameter.name, parameter.default)) for parameter in parameters}


def _bindings(native: Native, parameters: list[inspect.Parameter], place: Place) -> dict[str, Binding | None] | None:
    if native is False:
        return None
    if native is not None and not isinstance(native, Mapping):
        raise place.mistake(f"cannot read native={native!r}", 'Give it by backend: native={"torch": "torch:sin"}.')
    return {
        backend: None if target is None else Binding(backend, target, parameters, place)
        for backend, target in (native or {}).items()
    }


def among(given: Iterable[str], choices: tuple[str, ...], option: str, place: Place) -> tuple[str, ...]:
    words = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    for word in words:
        if word not in choices:
            raise place.mistake(f"{option}= cannot hold {word!r}", suggest(str(word).rpartition(".")[2], choices))
    return words
