from dataclasses import replace

import pytest

from ruletest import Result, Status
from ruletest._results.record import Item, Record
from ruletest._results.result import CHECKS, Evidence

TABLES = [("numpy", "rule"), ("jax", "rule"), ("jax", "native"), ("torch", "rule"), ("torch", "native")]


@pytest.fixture
def failure():
    ladder = ((1e-2, 1e-4), (1e-4, 1e-8), (1e-6, 1e-10), (1e-8, 1e-8))
    evidence = Evidence("d out[2] / d x[2]", 0.3655, 0.731, 2e-11, 0.5, ladder, "x", (2, 3), (2, 4), True)
    reason = "The rule is 0.5 times the true value."
    return Result(
        "softplus", "torch", "rule", "reverse", Status.FAIL, "reverse", "float64", reason=reason, evidence=evidence
    )


@pytest.fixture
def record(failure):
    """Every status, in seven cells of two tables."""
    results = (
        Result("softplus", "torch", "rule", "adjoint", Status.ERROR, reason="ValueError: no"),
        Result("softplus", "torch", "rule", "reverse", Status.PASS),
        failure,
        Result("exp", "torch", "rule", "reverse", Status.INCONCLUSIVE, reason="One noisy example."),
        Result("exp", "torch", "rule", "reverse", Status.PASS, resolution=3e-7, count=4),
        Result("exp", "torch", "rule", "restore", Status.SKIPPED, reason="Nothing is written."),
        Result("exp", "jax", "native", "primal", Status.PASS),
        Result("exp", "jax", "native", "forward", Status.KNOWN, reason="The sign is wrong."),
        Result("exp", "jax", "native", "reverse", Status.INCONCLUSIVE, reason="Too noisy."),
    )
    items = (
        Item("exp", "jax", "native", "specs/exponentials.py", 3.0),
        Item("exp", "torch", "rule", "specs/exponentials.py", 0.25),
        Item("softplus", "torch", "rule", "specs/activations.py", 1.5),
    )
    return Record({"seed": 7, "versions": {"torch": "2.13.0"}}, results, notices=("An entry is stale.",), items=items)


@pytest.fixture
def hostile_text():
    """Markup of every format, and what it should read as."""
    markup = "</script><img src=x onerror=\"document.title='owned'\"> ]]> &amp; a\\|b|*c* ``` [d](e) {{ 1 }} <!-- é漢"
    return markup + "\x1b[31m\x00\udc80\uffff\n# z", markup + r"\x1b[31m\x00\udc80\uffff\n# z"


@pytest.fixture
def hostile(hostile_text):
    """That text in every field."""
    text = hostile_text[0]
    evidence = Evidence(where=text, leaf=text, shape=(2,), wrong=(1,))
    fields = dict.fromkeys(("mode", "dtype", "example", "reason", "point", "input", "replay"), text)
    result = Result(text, text, text, text, Status.FAIL, notes=(text,), evidence=evidence, **fields)
    caveats = dict.fromkeys(("warnings", "waivers", "differentiated", "unverified"), (text,))
    doubt = replace(result, status=Status.INCONCLUSIVE, computed_in=text, evidence=None, **caveats)
    return Record({text: text, "versions": {text: [text]}}, (result, doubt), notices=(text,))


@pytest.fixture(scope="session")
def large():
    """270 specs in five tables: 40,500 results."""
    results = tuple(
        Result(f"linalg_function_{n:03}", backend, subject, check, Status.PASS, mode, resolution=3e-7 * (1 + n))
        for n in range(270)
        for backend, subject in TABLES
        for check in CHECKS
        for mode in ("forward", "reverse")
    )
    return Record({}, results)


@pytest.fixture(scope="session")
def large_and_failing(large):
    failed = (replace(r, status=Status.ERROR, reason=f"{r.check} é" * 40) for r in large.results if r.mode == "forward")
    return Record({}, tuple(failed))
