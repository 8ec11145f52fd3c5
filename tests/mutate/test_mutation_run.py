"""Which mutants a spec gets, and what becomes of each."""

import pytest

from ruletest import Level, array, inplace, spec
from ruletest._checks import chunks
from ruletest._cli._mutate.mutation_run import run_mutants
from ruletest._cli._mutate.outcomes import Fate, Kind
from ruletest.domains import fixed, symmetric

pytestmark = pytest.mark.slow


def fates(subject, backend="numpy", level=Level.STANDARD, **options):
    """By kind, mode and argument: the check that killed the mutant, or else its fate."""
    _, outcomes = run_mutants(subject, backend, level=level, seed=0, **options)
    return {(found.kind, found.mode, found.argument): found.check or found.fate for found in outcomes}


def product(complex=True):
    @spec(a=array("n", complex=complex), b=array("n", complex=complex))
    def product(xp, a, b):
        return a * b

    product.jvp(chunked=True)(lambda x, dx: dx.a * x.b + x.a * dx.b)
    product.vjp(chunked=True)(lambda xp, x, dy: {"a": dy * xp.conj(x.b), "b": dy * xp.conj(x.a)})
    return product


def every_kind(mode):
    whole = {(kind, mode, ""): mode for kind in (Kind.SIGN, Kind.FACTOR, Kind.CONJUGATE, Kind.ENTRY)}
    return whole | {(Kind.DROPPED, mode, name): mode for name in "ab"}


def test_each_mutant_is_killed_by_the_check_whose_job_it_is():
    lanes = {(Kind.LANES, mode, ""): "chunks" for mode in ("forward", "reverse")}
    assert fates(product()) == every_kind("forward") | every_kind("reverse") | lanes


@pytest.mark.parametrize("backend", ["torch", "jax"])
def test_on_an_engine_and_at_a_level_that_has_no_chunks(backend):
    pytest.importorskip(backend)
    lanes = {(Kind.LANES, mode, ""): Fate.SURVIVED for mode in ("forward", "reverse")}
    assert fates(product(), backend, Level.QUICK) == every_kind("forward") | every_kind("reverse") | lanes


def test_a_blind_check_gives_survivors_and_not_mutants_that_change_nothing(monkeypatch):
    monkeypatch.setattr(chunks, "_chunked", lambda target, mode: [])
    monkeypatch.setattr(chunks, "_mapped", lambda target: [])
    assert fates(product())[Kind.LANES, "reverse", ""] == Fate.SURVIVED


def test_a_check_that_crashes_on_a_mutant_has_not_killed_it(monkeypatch):
    def crash(*args, **kwargs):
        raise RuntimeError("in the check itself")

    monkeypatch.setattr(chunks, "replace", crash)  # Only the wording of a fault calls this.
    assert fates(product())[Kind.LANES, "reverse", ""] == Fate.SURVIVED


def test_conjugating_real_numbers_changes_nothing():
    assert fates(product(complex=False), level=Level.QUICK)[Kind.CONJUGATE, "reverse", ""] == Fate.UNCHANGED


def test_only_formulas_and_arguments_that_exist_are_broken():
    @spec(p={"w": array("n"), "b": array("n")}, c=fixed(array("n")), a=array("n"))
    def affine(xp, p, c, a):
        return p["w"] * c + p["b"] + a

    affine.vjp(lambda x, dy: {"p": {"w": dy * x.c, "b": dy}, "a": dy})
    found = fates(affine, level=Level.QUICK)
    assert {mode for _, mode, _ in found} == {"reverse"} and Kind.LANES not in {kind for kind, _, _ in found}
    assert {name: fate for (kind, _, name), fate in found.items() if kind == Kind.DROPPED} == dict.fromkeys(
        "pa", "reverse"
    )


def test_a_change_outside_the_tangent_space_is_none():
    @spec(a=symmetric(), b=array("n n"))
    def skew_part(xp, a, b):
        return xp.sum(a * (b - b.mT)) + xp.sum(b * b)

    skew_part.vjp(lambda x, dy: {"a": dy * (x.b - x.b.mT), "b": dy * (x.a - x.a.mT + 2 * x.b)})
    found = fates(skew_part, level=Level.QUICK)
    assert (found[Kind.DROPPED, "reverse", "a"], found[Kind.DROPPED, "reverse", "b"]) == (Fate.UNCHANGED, "reverse")


def test_nor_is_one_that_the_gauge_removes():
    @spec(a=array("n"), shift=array(""))
    def potential(xp, a, shift):
        return xp.sin(a) + shift

    potential.jvp(lambda xp, x, dx: xp.cos(x.a) * dx.a + dx.shift)
    assert fates(potential, level=Level.QUICK)[Kind.DROPPED, "forward", "shift"] == "forward"
    potential.gauge(lambda y: y - y[:1])
    assert fates(potential, level=Level.QUICK)[Kind.DROPPED, "forward", "shift"] == Fate.UNCHANGED


def test_a_weak_spec_lets_a_small_error_through():
    @spec(a=array("n"))
    def rounded(xp, a):
        return xp.sin(a) + 1e10  # six digits of the sine are left

    rounded.vjp(lambda xp, x, dy: xp.cos(x.a) * dy)
    _, outcomes = run_mutants(rounded, "numpy", level=Level.QUICK, seed=0)
    [survivor] = [found for found in outcomes if found.fate == Fate.SURVIVED]
    assert survivor.kind == Kind.FACTOR
    assert "changes by 1e-05 of its largest entry, and `reverse` says pass (resolution" in survivor.detail


def wrong_vjp():
    @spec(a=array("n"))
    def square(xp, a):
        return a * a

    square.jvp(lambda x, dx: 2 * x.a * dx.a)
    square.vjp(lambda x, dy: 3 * x.a * dy)
    return square


def test_a_rule_that_already_fails_kills_nothing():
    failures, outcomes = run_mutants(wrong_vjp(), "numpy", level=Level.QUICK, seed=0)
    assert {failure.check for failure in failures} == {"reverse"} and outcomes == []


def test_nor_does_a_known_failure():
    found = fates(wrong_vjp(), level=Level.QUICK, is_known=lambda result: result.check == "reverse")
    assert (found[Kind.SIGN, "forward", ""], found[Kind.SIGN, "reverse", ""]) == ("forward", Fate.SURVIVED)


@pytest.mark.parametrize("backend", ["numpy", "torch"])
def test_an_in_place_rule(backend):
    pytest.importorskip(backend)
    found = fates(inplace.derive(product(complex=False), into="c"), backend)
    assert Fate.SURVIVED not in found.values()
    assert found[Kind.RESTORE, "reverse", "c"] == "restore"
    assert found[Kind.ASSIGN, "reverse", "a"] == found[Kind.ASSIGN, "reverse", "b"] == "accumulate"
    assert found[Kind.DROPPED, "reverse", "b"] == "reverse"
    assert found[Kind.ASSIGN, "forward", "c"] == Fate.UNCHANGED  # its tangent was cleared just before
