"""Each way to break an in-place rule fails the right check on every storage, and the message names the argument."""

import re

import pytest

from ruletest import Level, Status, array, inplace
from ruletest._backend.registry import load
from ruletest._results.record import explain
from ruletest._spec.in_place.language import with_handle
from ruletest._spec.running import run_item
from ruletest.domains import full_rank, same
from ruletest.inplace import output, scratch, updated
from ruletest.specs.factorisations import qr
from ruletest.specs.inplace_factorisations import lq_into

MEMORY_CHECKS = ("mutation", "restore", "accumulate")


def qr_into(fault=None):
    buffers = {"q": output(array("m n")), "r": output(array("n n"))}

    @inplace.spec(a=scratch(full_rank("m n")), **buffers, sizes="m >= n", returns=("q", "r"), pure=qr)
    def qr_into(xp, memory, a, q, r):
        memory.a.save()
        memory.q.save()
        if fault != "saved after the write":
            memory.r.save()
        a[...], r[...] = xp.linalg.qr(a[...])
        q[...] = a[...]
        memory.r.save()
        return q, memory.r.value if fault == "fresh array" else r

    @qr_into.vjp(chunked=True)
    def _(xp, memory, x, dy, chunk):
        if fault == "restored early":
            memory.r.restore()
        if fault == "all restored early":
            memory.restore()
        q, r, dq, dr = x.q[...], x.r[...], memory.q.cotangent, memory.r.cotangent
        if fault == "counted twice":
            dq = dq + dy[0]
        m = dr @ r.mT - q.mT @ dq
        gradient = xp.linalg.solve_triangular(r, (dq + q @ (xp.triu(m) + xp.triu(m, k=1).mT)).mT).mT
        memory.r.clear()
        if fault != "not cleared":
            memory.q.clear()
        memory.a.accumulate(gradient)
        if fault == "no restore" or (fault == "no restore in chunks" and chunk):
            return
        for handle in (memory.a, memory.q, memory.r):
            if fault != f"{handle.name} not restored":
                handle.restore()

    return qr_into


def axpy(fault=None):
    last = {}

    @inplace.spec(
        alpha=array(""),
        x=array("m n"),
        y=updated(array("m n")),
        returns=None if fault == "alias not declared" else "y",
        pure=lambda xp, alpha, x, y: (alpha * x + y, alpha * x + y) if fault == "alias not declared" else alpha * x + y,
    )
    def axpy(memory, alpha, x, y):
        memory.y.save()
        last["alpha"] = memory.alpha.value
        y[...] += alpha[...] * x[...] * (1 + 1e-5 * (fault == "another value"))
        if fault == "writes to x":
            x[...] *= 2
        return y

    @axpy.jvp
    def _(memory, x, dx):
        memory.y.accumulate(dx.alpha * x.x[...] + x.alpha[...] * dx.x)
        if fault == "jvp clears x":
            memory.x.clear()
        if fault == "jvp writes":
            memory.y.restore()

    @axpy.vjp
    def _(xp, memory, x, dy):
        if fault == "returns early" and not xp.any(dy != 0):
            return
        if fault == "assigned":
            memory.x.clear()
        memory.x.accumulate(dy * (last["alpha"] if fault == "keeps state" else x.alpha[...]))
        memory.alpha.accumulate(xp.sum(dy * x.x[...]) * (2 if fault == "wrong formula" else 1))
        if fault == "update not cleared":
            memory.y.accumulate(dy)
        if fault == "update cleared":
            memory.y.clear()
        if fault == "subtraction":
            x.y[...] -= x.alpha[...] * x.x[...]
        else:
            memory.y.restore()
        if fault == "pullback writes to x":
            x.x[...] = dy

    return axpy


def double_into(fault=None):
    out = same("x") if fault == "cleared last" else array("m n")

    @inplace.spec(x=array("m n"), out=output(out), returns="out")
    def double_into(memory, x, out):
        memory.save()
        out[...] = 2 * x[...] + (0 * out[...] if fault == "reads the output" else 0)
        return out

    @double_into.jvp
    def _(memory, dx):
        old = memory.out.tangent
        if fault != "stale tangent":
            memory.clear()
        if fault == "a trace of the old tangent":
            memory.out.accumulate(1e-5 * old)
        memory.out.accumulate(2 * dx.x)

    @double_into.vjp
    def _(memory, dy):
        memory.x.accumulate(2 * dy)
        memory.clear()
        if fault == "cleared but for rounding":
            memory.out.accumulate(dy - dy / 49 * 49)
        if fault == "cleared in 16 bits":
            memory.out.accumulate(dy - dy.astype("float16"))
        if fault == "a trace of the cotangent":
            memory.out.accumulate(1e-6 * dy)
        memory.restore()

    return double_into


BROKEN = [
    (qr_into, "no restore", "restore", r"(?s)restore a: a\[.*restore q: q\[.*restore r: r\[.*still holds"),
    (qr_into, "q not restored", "restore", r"^The pullback does not restore q: [^\n]*memory.q.restore\(\)\.$"),
    (qr_into, "a not restored", "restore", r"^The pullback does not restore a: [^\n]*$"),
    (qr_into, "no restore in chunks", "restore", "This is the chunked pullback"),
    (qr_into, "restored early", "restore", "restores r before it has read"),
    (qr_into, "all restored early", "restore", "restores q and r before it has read"),
    (qr_into, "saved after the write", "restore", "^The pullback does not restore r: .*save r before writing"),
    (axpy, "subtraction", "restore", "does not restore y: .*rounding"),
    (axpy, "returns early", "restore", "(?s)does not restore y: .*Every cotangent was zero"),
    (axpy, "keeps state", "restore", "two on the same y do not"),
    (qr_into, "not cleared", "accumulate", "^q is overwritten, but its cotangent is not cleared"),
    (qr_into, "counted twice", "accumulate", "cotangent of q is counted twice"),
    (axpy, "update not cleared", "accumulate", "cotangent of y is not cleared"),
    (axpy, "update cleared", "accumulate", "cotangent of y is lost"),
    (double_into, "cleared last", "reverse", r"x\["),
    (axpy, "assigned", "accumulate", "that x already had is assigned, not added to"),
    (axpy, "jvp clears x", "accumulate", "changes the tangent of x"),
    (double_into, "stale tangent", "accumulate", "out is overwritten, but its old tangent still counts"),
    (axpy, "writes to x", "mutation", "writes to x, which is read-only"),
    (axpy, "pullback writes to x", "mutation", "The vjp writes to x"),
    (axpy, "jvp writes", "mutation", "The jvp writes to y"),
    (qr_into, "fresh array", "mutation", r"out\[1\] is declared to be r itself, but is a fresh array"),
    (axpy, "alias not declared", "mutation", "shares memory with y, but `returns` does not declare"),
    (double_into, "reads the output", "mutation", "out is declared an output, but what it held before shows"),
    (axpy, "another value", "mutation", "The value is not that of the pure function"),
    (axpy, "wrong formula", "mutation", "(?s)The gradient is not that of the pure function.*alpha"),
]


# Tracing these to an entry takes hundreds of eager programs. On JAX, one fault of each kind takes that path.
DEAR_ON_JAX = ("all restored early", "update cleared", "update not cleared")
ON_EACH_BACKEND = [
    pytest.param(backend, *row, id=f"{backend}-{row[1]}")
    for backend in ("numpy", "torch", "jax")
    for row in BROKEN
    if backend != "jax" or row[1] not in DEAR_ON_JAX
]


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "rule", "fault", "check", "message"), ON_EACH_BACKEND, indirect=["backend"])
def test_a_broken_rule_fails_its_check(backend, examine, rule, fault, check, message):
    results = examine(rule(fault), backend, check)
    assert not any(result.raised or result.status is Status.ERROR for result in results), results
    failures = [result.reason for result in results if result.status is Status.FAIL]
    assert len(failures) == 1, results
    assert re.search(message, failures[0]), failures[0]


@pytest.mark.slow
@pytest.mark.parametrize("rule", [qr_into, axpy, double_into])
def test_the_mended_twin_passes(backend, examine, rule):
    results = examine(rule(), backend, *MEMORY_CHECKS)
    assert {result.check for result in results if result.status is Status.PASS} == set(MEMORY_CHECKS)
    assert {result.status for result in results} <= {Status.PASS, Status.SKIPPED}, results


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "fault", "check"),
    [
        (qr_into, "no restore", "restore"),
        (qr_into, "saved after the write", "restore"),
        (axpy, "subtraction", "restore"),
        (axpy, "keeps state", "restore"),
        (axpy, "assigned", "accumulate"),
        (qr_into, "not cleared", "accumulate"),
        (qr_into, "fresh array", "mutation"),
    ],
)
def test_a_fault_of_memory_alone_fails_no_other_check(rule, fault, check):
    results = run_item(rule(fault), "numpy", "rule", level=Level.STANDARD, seed=0)
    failures = [result for result in results if result.status.failed]
    assert {result.check for result in failures} == {check}
    assert all(result.input for result in failures)


@pytest.mark.medium
@pytest.mark.parametrize(("fault", "status"), [(None, Status.PASS), ("restored early", Status.FAIL)])
def test_a_gauge_may_read_the_arguments_from_before_the_call(examine, fault, status):
    rule = qr_into(fault)
    rule.gauge(lambda xp, x, y: y[0] * xp.sign(y[0][:1] * x.a[:1]) * x.a)
    assert [result.status for result in examine(rule, load("numpy"), "restore")] == [status]


@pytest.mark.parametrize(
    ("fault", "fails"),
    [
        ("a trace of the old tangent", True),
        ("a trace of the cotangent", True),
        ("cleared in 16 bits", True),
        ("cleared but for rounding", False),
    ],
)
def test_only_rounding_may_be_left_of_what_is_overwritten_whatever_accuracy_is_declared(examine, fault, fails):
    results = examine(double_into(fault).options(accuracy=1e-3), load("numpy"), "accumulate")
    assert sorted(result.status is Status.PASS for result in results) == [not fails, True], results


@pytest.mark.medium
def test_a_right_rule_accumulates_at_every_example_complex_ones_too():
    results = run_item(lq_into, "numpy", "rule", level=Level.STANDARD, seed=0, checks=["accumulate"])
    assert any(result.dtype == "complex128" for result in results)
    assert {result.status for result in results} == {Status.PASS}, results


@pytest.mark.medium
def test_the_cause_in_memory_is_explained_before_the_wrong_gradient(examine):
    results = examine(qr_into("restored early"), load("numpy"), "mutation", "reverse", "restore")
    assert re.findall(r"^FAIL .* numpy +(\w+)", explain(results), re.MULTILINE) == ["restore", "mutation", "reverse"]


@pytest.mark.medium
def test_a_wrong_formula_is_not_blamed_on_memory(examine):
    results = examine(axpy("wrong formula"), load("numpy"), "reverse", "restore", "accumulate")
    statuses = {result.check: result.status for result in results if result.mode != "forward"}
    assert statuses == {"reverse": Status.FAIL, "restore": Status.INCONCLUSIVE, "accumulate": Status.INCONCLUSIVE}


@pytest.mark.parametrize(("method", "check"), [("restore", "restore"), ("clear", "accumulate")])
def test_a_rule_can_be_broken_from_outside(examine, method, check):
    idle = type("Idle", (inplace.Handle,), {method: lambda self: None})
    assert Status.FAIL in {result.status for result in examine(with_handle(lq_into, idle), load("numpy"), check)}
    assert {result.status for result in examine(lq_into, load("numpy"), check)} == {Status.PASS}
