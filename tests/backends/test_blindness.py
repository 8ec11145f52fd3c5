"""A mechanism that stops working, as on a new release of an engine, gives an error that names the release."""

import re
from contextlib import nullcontext
from importlib import import_module
from types import FunctionType

import numpy as np
import pytest

import ruletest
from ruletest._backend import guard, registry
from ruletest._backend.guard import attempt
from ruletest._backend.proofs import Proof
from ruletest._support.errors import InternalError

torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")


@pytest.fixture
def sabotage(monkeypatch):
    """Replaces a name in a module of a backend, which has then proved nothing. Gives the engine and its release."""

    def sabotage(path, replacement):
        engine, module, name = path.split(".")
        module = import_module(f"ruletest.backends.{engine}.{module}")
        monkeypatch.setattr(module, name, replacement)
        monkeypatch.setattr(module.PROOF, "holds", False)
        return f"{engine} {registry.release(engine)}"

    return sabotage


def scaling(engine, factor, dtype="float32"):
    """A rule for 2 x that claims the slope `factor` and has no forward mode, and a point."""
    values = np.linspace(0.5, 1.5, 8)
    if engine == "jax":
        rule = jax.custom_vjp(lambda x: 2 * x)
        rule.defvjp(lambda x: (2 * x, None), lambda _, cotangent: (factor * cotangent,))
        return rule, jax.numpy.asarray(values, dtype)

    class Scaling(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)
        backward = staticmethod(lambda ctx, cotangent: factor * cotangent)

    return Scaling.apply, torch.tensor(values, dtype=getattr(torch, dtype), requires_grad=True)


def errors(report):
    return "\n".join(result.reason for result in report.results if result.status == "error")


def recursing(*args):
    return recursing(*args)


BLIND_WATCHES = [
    ("torch._watch.intercepting", lambda _: nullcontext()),
    ("jax._watch.replaced", lambda *_: nullcontext()),
]


@pytest.mark.parametrize(("path", "broken"), [*BLIND_WATCHES, ("torch._watch.custom_op_class", None)])
@pytest.mark.parametrize("ending", [nullcontext, lambda: pytest.raises(KeyError)], ids=["returns", "raises"])
def test_an_audit_that_cannot_watch_fails(sabotage, path, broken, ending):
    release, (rule, x) = sabotage(path, broken), scaling(path.split(".")[0], 3)
    with ending() as expected, ruletest.audit(level="quick") as found:
        assert rule(x)[0] == 1
        if expected is not None:
            raise KeyError
    [report] = found.reports.values()
    assert report.verdict == "fail" and release in errors(report)
    assert not found


@pytest.mark.parametrize(("path", "broken"), BLIND_WATCHES)
def test_a_search_for_the_cause_that_cannot_watch_says_so_and_the_failure_stands(sabotage, path, broken):
    release, (rule, x) = sabotage(path, broken), scaling(path.split(".")[0], 3)
    [failure] = ruletest.examine(lambda x: rule(x) + x, (x,), only=("reverse",)).failures
    assert failure.status == "fail"
    assert f"ended early: ruletest cannot watch the calls of custom rules on {release}" in failure.reason


@pytest.mark.parametrize(
    ("path", "broken"),
    [
        ("torch._bypass.intercepting", lambda _: nullcontext()),
        ("jax._bypass.function_of_rule", lambda equation: None),
        ("jax._bypass.with_equations", recursing),
    ],
)
def test_a_rule_that_cannot_be_set_aside_is_not_its_own_yardstick(sabotage, path, broken):
    release, (rule, x) = sabotage(path, broken), scaling(path.split(".")[0], 2, "bfloat16")
    with pytest.raises(InternalError, match="cannot set custom rules aside") as raised:
        registry.owner(x).without_rules(lambda xs: [rule(*xs)])([x])
    assert release in str(raised.value)
    # The two terms nearly cancel, so judging it takes a yardstick.
    weights = x.detach().repeat(64, 1) / 3 if torch.is_tensor(x) else jax.numpy.tile(x, (64, 1)) / 3
    report = ruletest.examine(lambda x: rule(x) * weights - rule(x) * (0.97 * weights), (x,), only=("reverse",))
    assert release in errors(report)


@pytest.mark.parametrize(
    ("path", "broken"),
    [
        ("torch._refusals._declines", lambda error, transformed: True),
        ("torch._refusals._rejects_tangents", lambda *args: False),
        ("jax._refusals.NOT_OFFERED", re.compile("")),
        ("jax._refusals.NOT_OFFERED", re.compile("other words")),
    ],
)
def test_a_mode_is_neither_skipped_nor_failed_if_a_refusal_cannot_be_told_from_a_crash(sabotage, path, broken):
    release, (rule, x) = sabotage(path, broken), scaling(path.split(".")[0], 2)
    report = ruletest.examine(rule, (x,), level="quick")
    assert f"from a rule that crashes on {release}" in errors(report)
    assert {str(result.status) for result in report.results if result.check == "forward"} <= {"error", "skipped"}
    assert report.verdict == "fail"


@pytest.mark.parametrize(
    ("path", "broken"),
    [("torch._suspects.watching_hooks", lambda witness: nullcontext()), ("jax._suspects.CUT", "another name")],
)
def test_cuts_that_cannot_be_found_are_not_taken_to_be_held(sabotage, path, broken):
    release, (rule, x) = sabotage(path, broken), scaling(path.split(".")[0], 2)
    report = ruletest.examine(rule, (x,), only=("reverse",), stop_gradients=True)
    assert "cannot find the cuts" in errors(report) and release in errors(report)


def test_a_traced_program_that_cannot_be_read(sabotage):
    release = sabotage("jax._jaxprs.DRAWS", ())
    with pytest.raises(InternalError, match=f"cannot read a traced program on {release}"):
        registry.load("jax").stopped(list, [np.float32(1)])


@pytest.mark.parametrize("level", ["quick", "standard"])
def test_a_private_name_that_has_gone_is_not_the_users_exception(monkeypatch, level):
    monkeypatch.delattr(torch._C._autograd, "_get_sequence_nr")
    report = ruletest.examine(torch.sin, (torch.ones(2, requires_grad=True),), level=level)
    assert "fault of its own" in errors(report) and f"torch {torch.__version__}" in errors(report)
    assert "fail" not in {result.status for result in report.results}


@pytest.mark.parametrize("module", ["_checks.primal", "_function.evaluator", "_truth.comparing"])
def test_a_slip_in_the_machinery_is_not_the_users_exception(module):
    slip = eval("lambda: no_such_name", vars(import_module(f"ruletest.{module}")))
    with pytest.raises(InternalError, match="fault of its own"):
        attempt(slip)


def test_a_recursion_of_ruletests_is_not_the_users_exception(monkeypatch):
    bypass = import_module("ruletest.backends.jax._bypass")
    bypass.PROOF.require()
    # A program that seems to hold itself, as each does from JAX 0.11 to code that follows `.jaxpr`.
    endless = eval("lambda program, change: with_equations(program, change)", vars(bypass))
    monkeypatch.setattr(bypass, "with_equations", endless)
    x, weights = (jax.numpy.linspace(0.5, 1.5, 512).astype("bfloat16").reshape(64, 8)[part] for part in (0, ...))
    rule, _ = scaling("jax", 2)
    report = ruletest.examine(lambda x: (rule(x) * weights) ** 9, (x,), only=("reverse", "precision"))
    assert "fault of its own" in errors(report) and "RecursionError" in errors(report)


@pytest.mark.parametrize("engine", ["torch", "jax"])
@pytest.mark.parametrize("slip", [lambda x: x.no_such_name, lambda x: {}[0], recursing])
def test_the_same_slips_in_the_users_code_are_the_users(engine, slip):
    [failure] = ruletest.examine(slip, (scaling(engine, 2)[1],), level="quick").failures
    assert failure.status == "fail" and failure.reason.startswith("The plain call raises")


def test_a_known_case_runs_once_and_outside_the_callers_modes():
    seen = []
    proof = Proof("torch", "count", lambda: seen.append(torch.is_grad_enabled()) is None and proof.require() is None)
    with torch.no_grad():
        proof.require()
        proof.require()
    assert seen == [True]


def test_a_slip_inside_jax_is_not_ours_although_jax_hides_its_frames():
    def pull(function):
        return function()

    ours = {"__name__": "ruletest._checks.example"}
    try:
        FunctionType(pull.__code__, ours)(lambda: object().absent)
    except AttributeError as error:
        error.__traceback__.tb_next.tb_next = None
        hidden = error
    with pytest.raises(AttributeError), guard.own_faults():
        raise hidden
    with pytest.raises(InternalError), guard.own_faults():
        FunctionType((lambda: ().absent).__code__, ours)()
