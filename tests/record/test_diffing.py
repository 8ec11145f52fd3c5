import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ruletest import Result, Status
from ruletest._results.record import Record, diff


def result(status, mode="reverse", point="", dtype="float64"):
    return Result("f", "torch", "rule", "chunks", Status(status), mode, dtype, point=point, reason=f"It is {status}.")


def changes(old, new):
    found = diff(Record({}, tuple(old)), Record({}, tuple(new)))
    return "R" * len(found.regressions) + "F" * len(found.fixes) + "L" * len(found.lost)


NEW = ("pass", "fail", "error", "known", "inconclusive", "skipped", None)
TRANSITIONS = {
    "pass": ("", "R", "R", "R", "L", "L", "L"),
    "fail": ("F", "", "", "", "L", "L", "L"),
    "error": ("F", "", "", "", "L", "L", "L"),
    "known": ("F", "R", "R", "", "L", "L", "L"),
    "inconclusive": ("", "R", "R", "", "", "", ""),
    "skipped": ("", "R", "R", "", "", "", ""),
    None: ("", "R", "R", "", "", "", ""),
}


@pytest.mark.parametrize("old", TRANSITIONS)
def test_every_transition(old):
    found = tuple(changes([result(old)] if old else [], [result(new)] if new else []) for new in NEW)
    assert found == TRANSITIONS[old]


@pytest.mark.parametrize("other", [{"mode": "forward"}, {"dtype": "float32"}, {"point": "zero"}])
def test_an_old_fault_does_not_hide_a_new_one(other):
    old_fault = result("fail", **other)
    assert changes([old_fault, result("pass")], [old_fault, result("fail")]) == "R"


def test_an_old_fault_does_not_hide_lost_coverage():
    known = result("known", point="zero")
    assert changes([known, result("pass")], [known, result("inconclusive")]) == "L"


@pytest.mark.parametrize("other", [{"mode": "forward"}, {"dtype": "float32"}])
def test_coverage_is_lost_by_mode_and_dtype(other):
    assert changes([result("pass"), result("pass", **other)], [result("pass"), result("skipped", **other)]) == "L"


def test_a_fault_that_is_no_longer_judged_is_not_fixed():
    old = [result("pass"), result("fail", point="zero")]
    assert changes(old, [result("pass"), result("inconclusive", point="zero")]) == "L"
    assert changes(old, [result("pass")]) == "F"


def test_a_crash_is_one_regression_and_its_end_one_fix():
    working, crashed = [result("pass"), result("pass", "forward")], [result("error", mode="", dtype="")]
    assert changes(working, crashed) == "R"
    assert changes(crashed, working) == "F"


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(
    st.lists(
        st.builds(
            result,
            st.sampled_from(Status),
            st.sampled_from(["", "forward", "reverse"]),
            st.sampled_from(["", "zero", "one"]),
            st.sampled_from(["", "float32", "float64"]),
        )
    )
)
def test_a_run_does_not_differ_from_itself_in_any_order(results):
    assert changes(results, reversed(results)) == ""


def test_the_text_names_each_change_and_what_else_differs():
    old = Record({"versions": {"torch": "2.13"}}, (result("pass"), result("pass", "forward")))
    new = Record({"versions": {"torch": "2.14"}}, (result("fail"),), partial=True)
    assert str(diff(old, new)).splitlines() == [
        "The torch version differs: 2.13 -> 2.14.",
        "The new report is partial.",
        "",
        "Regressions:",
        "  f  torch  rule  chunks (reverse): pass -> fail",
        "    It is fail.",
        "",
        "Lost coverage:",
        "  f  torch  rule  chunks (forward, float64): pass -> not run",
        "",
        "1 regression, 0 fixes, 1 no longer tested.",
    ]


def test_a_newly_unverified_argument_is_a_regression_and_a_newly_verified_one_a_fix():
    def record(*unverified, check="reverse"):
        verified = tuple(path for path in "ab" if path not in unverified)
        passed = Result("f", "numpy", "rule", "reverse", Status.PASS, differentiated=verified)
        return Record({}, (passed, Result("f", "numpy", "rule", check, Status.INCONCLUSIVE, unverified=unverified)))

    (regression,) = diff(record(), record("b")).regressions
    assert str(regression) == "f  numpy  rule  reverse (first derivative in b): pass -> unverified"
    assert [change.detail for change in diff(record("b"), record("a", "b")).regressions] == ["first derivative in a"]
    assert not diff(record("b"), record("b", check="forward")).regressions
    (fix,) = diff(record("b"), record()).fixes
    assert (fix.old, fix.new) == ("unverified", "pass")
