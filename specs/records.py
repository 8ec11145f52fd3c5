"""Records: one rule for any split of the fields a, b, c, d between a differentiable record and a fixed one."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

from ruletest import Spec, array, domains, spec
from ruletest.formulas import XP, Args, Array


class ABD(NamedTuple):
    a: Array
    b: Array
    d: Array


class C(NamedTuple):
    c: Array


class BD(NamedTuple):
    b: Array
    d: Array


class AC(NamedTuple):
    a: Array
    c: Array


@dataclass(frozen=True)
class Settings:
    a: Array
    d: Array
    steps: int = 3
    label: str = "fit"
    prior: None = None


def fields(record: Any) -> dict[str, Any]:
    if isinstance(record, Mapping):
        return dict(record)
    return dict(record._asdict() if hasattr(record, "_asdict") else vars(record))


def merged(p: Any, fixed: Any) -> SimpleNamespace:
    return SimpleNamespace(**fields(fixed) | fields(p))


def merge(xp: XP, p: Any, fixed: Any) -> Array:
    """[a^2 + b, c^2 + d^2], wherever each field is."""
    v = merged(p, fixed)
    return xp.stack([v.a**2 + v.b, v.c**2 + v.d**2])


def merge_jvp(xp: XP, x: Args, dx: Args) -> Array:
    v, dv = merged(x.p, x.fixed), merged(dx.p, dict.fromkeys("abcd", 0))
    return xp.stack([2 * v.a * dv.a + dv.b, 2 * v.c * dv.c + 2 * v.d * dv.d])


def merge_vjp(x: Args, dy: Array) -> dict[str, Any]:
    v = merged(x.p, x.fixed)
    cotangents = {"a": 2 * v.a * dy[0], "b": dy[0], "c": 2 * v.c * dy[1], "d": 2 * v.d * dy[1]}
    return {"p": {name: cotangents[name] for name in fields(x.p) if name in cotangents}}


def merging(name: str, p: Any, fixed: Any) -> Spec:
    made = spec(name=name, p=p, fixed=domains.fixed(fixed))(merge)
    made.jvp(merge_jvp)
    made.vjp(merge_vjp)
    return made


number = array("")

merge_abd = merging("merge_abd", ABD(number, number, number), C(number))
merge_bd = merging("merge_bd", BD(number, number), AC(number, number))
merge_dicts = merging(
    "merge_dicts", {"c": number, "steps": 3, "a": number, "label": "fit", "prior": None}, {"b": number, "d": number}
)
merge_dataclass = merging("merge_dataclass", Settings(number, number), {"b": number, "c": number})


@spec(v=array("3"), c=domains.fixed(number))
def merge_abd_from_vector(xp: XP, v: Array, c: Array) -> Array:
    """A caller that builds the record from a vector, and sums the result."""
    return xp.sum(merge_abd(xp, ABD(v[0], v[1], v[2]), C(c)))


@spec(v=array("2"), fixed=domains.fixed(AC(number, number)))
def merge_bd_from_vector(xp: XP, v: Array, fixed: AC) -> Array:
    return xp.sum(merge_bd(xp, BD(v[0], v[1]), fixed))
