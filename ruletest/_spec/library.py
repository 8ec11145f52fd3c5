"""`Spec.bind` and `Spec.options`: someone's own function, held to a spec that exists already."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from .._backend import registry
from .._function import MODES
from .._numerics.formats import COMPLEX_OF
from .._results.result import HIGHEST_ORDER
from .._support.calling import Asking
from .._support.errors import suggest
from .._support.places import Place, here, mistake
from .bindings import Binding, Kernel
from .definition import LOW_PRECISION, Definition, Named, among, check_mentions, spec_place
from .domains.composite import Constant, as_domain
from .domains.shapes import Dimensions, Sizes

KERNEL_DTYPES = (*LOW_PRECISION, "float64", *COMPLEX_OF.values())


def bound(original: Definition, name: str, given: Mapping[str, Any]) -> Definition:
    """`given` has a function for each backend, and another domain for some arguments."""
    place, backends = spec_place(), registry.backend_names()
    if not isinstance(name, str) or not name.strip():
        raise place.mistake("bind() takes the new spec's name first", 'Write bind("my_name", torch=my_kernel).')
    for word in given:
        if word not in (*backends, *original.domains):
            problem = f"bind() names {word!r}, which is neither a backend nor an argument of {original.name}"
            raise place.mistake(problem, suggest(word, [*backends, *original.domains]))
    targets = {word: target for word, target in given.items() if word in backends}
    if not targets:
        raise place.mistake(f"{name} is bound to no function", "Give one by backend, as in torch=my_kernel.")
    changed = {word: as_domain(domain) for word, domain in given.items() if word not in targets}
    # What is added to the new spec must not reach the old one, so it gets lists of its own.
    own: dict[str, Any] = {key: copy(value) for key, value in vars(original).items() if isinstance(value, list | set)}
    own |= {"formulas": dict(original.formulas), "domains": original.domains | changed}
    own |= {field: [named for named in own[field] if _agrees(named, given)] for field in ("examples", "points")}
    copied = replace(original, name=name, place=place, require=frozenset(), origin=original, **own)
    if changed:
        shapes = [shape for part in copied.parts.values() for shape in part.shapes()]
        copied.dimensions = Dimensions(shapes, None, place, within=original.dimensions)
        check_mentions(copied, place)
    constants = {word for word, domain in copied.domains.items() if isinstance(domain, Constant)}
    parameters = list(copied.signature.parameters.values())
    copied.native = {
        backend: Binding(backend, target, parameters, place, Kernel(original.name, constants))
        for backend, target in targets.items()
    }
    return copied


def _agrees(named: Named, given: Mapping[str, Any]) -> bool:
    """Whether an example or a point leaves alone the arguments that were given other values."""
    return all(np.isscalar(value) and given[word] == value for word, value in named.values.items() if word in given)


def declare(
    definition: Definition,
    order: int | None,
    accuracy: float | None,
    skip: str | Iterable[str],
    dtypes: str | Iterable[str] | None,
    sizes: Sizes,
    surrogate: Callable[..., Any] | None,
) -> None:
    """What is `None` or empty stays as it was."""
    place = here()
    if order is not None:
        if not (isinstance(order, Integral) and 1 <= order <= HIGHEST_ORDER):
            raise mistake(f"order= cannot be {order!r}", f"Give an integer from 1 to {HIGHEST_ORDER}.")
        definition.order = int(order)
    if accuracy is not None:
        if not (isinstance(accuracy, Real) and 0 < accuracy < 1):
            raise mistake(f"accuracy= cannot be {accuracy!r}", "Give a relative error between 0 and 1, such as 1e-4.")
        definition.accuracy = float(accuracy)
    definition.skip = _skipped(definition, skip, place)
    if dtypes is not None and definition.origin is None:
        definition.dtypes = among(dtypes, LOW_PRECISION, "dtypes", place)
    elif dtypes is not None:
        definition.runs_in, definition.dtypes = _kernel_dtypes(definition, dtypes, place), ()
    if sizes is not None:
        definition.dimensions = definition.dimensions.narrowed(sizes, place)
        # An explicit example keeps its own shapes, and those of the original were not written for these sizes.
        inherited = set(map(id, definition.origin.examples if definition.origin else ()))
        definition.examples = [named for named in definition.examples if id(named) not in inherited]
    if surrogate is not None:
        definition.surrogate = Asking(surrogate, ("xp", *definition.parameters), "the surrogate")


def _skipped(definition: Definition, skip: str | Iterable[str], place: Place) -> frozenset[str]:
    names = definition.skip.union(among(skip, registry.check_names(), "skip", place))
    if clash := sorted(definition.require & (names | ({"higher-order"} if definition.order == 1 else set()))):
        raise place.mistake(f"{clash[0]!r} is both required and left out", "Keep one of the two statements.")
    if names.issuperset(MODES):
        raise place.mistake("skip= leaves no first derivative to check", "Keep `forward` or `reverse`.")
    return names


def _kernel_dtypes(definition: Definition, dtypes: str | Iterable[str], place: Place) -> tuple[str, ...]:
    names = among(dtypes, KERNEL_DTYPES, "dtypes", place)
    if not set(names) - set(COMPLEX_OF.values()):
        raise place.mistake("dtypes= has no real dtype", 'List those that the function takes, as in ("bfloat16",).')
    if "bfloat16" in names and "numpy" in (definition.native or {}):
        raise place.mistake("NumPy has no bfloat16", "Bind the NumPy function under a name of its own.")
    return tuple(dict.fromkeys(names))
