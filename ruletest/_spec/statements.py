"""Finds the mistakes in a spec's statements that show without running it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .._backend.registry import check_names
from .._support.calling import Asking
from .._support.errors import suggest
from .._support.places import here, mistake
from .definition import Definition, Exemption, Named
from .domains.arrays import Floating
from .domains.composite import Choice, Constant
from .points import POINTS
from .rules import nothing_saved


def reason(text: str) -> str:
    if not isinstance(text, str) or not text.strip():
        raise mistake("the reason is missing", "Say why in a sentence: the report shows it.")
    return text


def once(definition: Definition, what: str, earlier: Asking | None) -> None:
    if earlier is not None:
        problem = f"{definition.name} already has a {what}, on line {earlier.place.line}"
        raise mistake(problem, "Keep one of them, or check the spec's name in the decorator.")


def _arrays(definition: Definition) -> list[str]:
    """The arguments that are, or may be chosen to be, a differentiable array."""
    return [
        name
        for name, domain in definition.domains.items()
        if isinstance(domain, Floating)
        or (isinstance(domain, Choice) and any(isinstance(part, Floating) for _, part in domain.parts()))
    ]


def only_argument(definition: Definition) -> str:
    names = _arrays(definition) or [
        name
        for name, domain in definition.domains.items()
        if domain.differentiable and not isinstance(domain, Constant | Choice)
    ]
    if len(names) != 1:
        problem = f"derivative() needs one differentiable argument, but {definition.name} has {len(names)}"
        raise mistake(problem, f"Use {definition.name}.partials(), with a function for each argument.")
    return names[0]


def partials(definition: Definition, slopes: Mapping[str, Callable[..., Any]]) -> dict[str, Asking]:
    definition.known(slopes, "partials()", here())
    if missing := [name for name in _arrays(definition) if name not in slopes]:
        problem = f"the derivative of {definition.name} in {missing[0]} is missing"
        raise mistake(problem, f"Add {missing[0]}=lambda ...: ..., or wrap that argument's domain in fixed().")
    if held := [name for name in slopes if name in definition.fixed_paths]:
        raise mistake(f"the argument {held[0]} of {definition.name} is not differentiable", "Leave its derivative out.")
    allowed = ("xp", "y", *definition.domains)
    return {
        name: Asking(slope, allowed, f"the derivative of {definition.name} in {name}") for name, slope in slopes.items()
    }


def named(definition: Definition, name: str, values: Mapping[str, Any], *, functions: bool) -> Named:
    if not isinstance(name, str) or not name:
        raise mistake("an example or a point needs a name", 'Give it first, as in example("large", x=[1e3]).')
    if any(name == other.name for other in (*definition.examples, *definition.points)):
        raise mistake(f"{definition.name} already has an example or a point named {name!r}", "Rename one of them.")
    definition.known(values, f"the example {name!r}", here())

    def computed(argument: str, value: Any) -> bool:
        return functions and callable(value) and bool(definition.domains[argument].shapes())

    what = f"the point {name!r}"
    return Named(name, {k: Asking(v, definition.host_names, what) if computed(k, v) else v for k, v in values.items()})


def exempt(
    definition: Definition,
    points: tuple[str, ...],
    when: Callable[..., Any] | None,
    why: str,
    subjects: tuple[str, ...],
    checks: Iterable[str],
) -> None:
    if not points and when is None:
        raise mistake(
            "this statement does not say where it holds", 'Name special points, such as "zero", or pass when=.'
        )
    names = (checks,) if isinstance(checks, str) else tuple(checks)
    for name in names:
        if name not in check_names():
            raise mistake(f"there is no check {name!r}", suggest(name, check_names()))
    condition = None if when is None else Asking(when, definition.host_names, "the condition")
    definition.exemptions.append(Exemption(points, condition, reason(why), subjects, names or check_names(), here()))


def validate(definition: Definition) -> None:
    """What can be judged only once the whole spec has been read."""
    for binding in (definition.native or {}).values():
        if binding is not None:
            binding.validate()
    for formula in definition.formulas.values():
        if "saved" in formula.names and definition.save is None:
            raise nothing_saved(definition, formula)
    points = {*POINTS, *(point.name for point in definition.points)}
    for exemption in definition.exemptions:
        for point in exemption.points:
            if point not in points and not set(str(point).split("+")) <= points:
                raise exemption.place.mistake(f"there is no special point {point!r}", suggest(str(point), points))
    if not any(domain.differentiable for domain in definition.domains.values()):
        raise definition.place.mistake(
            f"{definition.name} has no differentiable argument", "Give one an array() domain."
        )
    if definition.native is None and not definition.formulas:
        raise definition.place.mistake(
            f"{definition.name} has neither formulas nor a native subject, so there is nothing to check",
            "Add a jvp or a vjp, or remove native=False.",
        )
