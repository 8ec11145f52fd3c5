from dataclasses import replace

from ruletest import Result, Status
from ruletest._results.record import describe, explain, printable
from ruletest._results.result import CHECKS

FAILURE = Result("softplus", "torch", "rule", "reverse", Status.FAIL, "reverse", reason="Half.\nLook for a 2.")


def test_a_failure_reads_as_one_block():
    result = replace(FAILURE, notes=("Forward agrees.",), input="x = [1.0]", replay="ruletest run --seed 7")
    assert describe(result).splitlines() == [
        "FAIL  softplus  torch  reverse",
        "  Half.",
        "  Look for a 2.",
        "  Note: Forward agrees.",
        "  Smallest input: x = [1.0]   Replay: ruletest run --seed 7",
    ]


def test_the_headline_tells_results_of_one_check_apart():
    result = replace(FAILURE, subject="native", check="chunks", dtype="float32", example="special zero", reason="")
    assert describe(result) == "FAIL  softplus  torch  chunks  (native, reverse, float32, special zero)"


def test_names_and_reasons_cannot_drive_the_terminal_or_forge_a_line():
    result = replace(FAILURE, spec="a\nPASS", reason="\x1b[2J\rb\x9b\u202e\udc80 é")
    assert describe(result).splitlines() == [r"FAIL  a\nPASS  torch  reverse", r"  \x1b[2J\rb\x9b\u202e\udc80 é"]
    assert printable("é∂", "latin-1") == r"é\u2202"


def test_every_failing_check_is_named_with_the_root_cause_first():
    results = [replace(FAILURE, check=check, reason=f"Wrong {check}.") for check in reversed(CHECKS)]
    headlines = [line for line in explain(results).splitlines() if line.startswith("FAIL")]
    first = ["primal", "restore", "accumulate"]  # a fault of memory makes the derivatives wrong
    assert [line.split()[3] for line in headlines] == first + [check for check in CHECKS if check not in first]


def test_one_fault_at_many_examples_is_told_once():
    results = [replace(FAILURE, point=f"p{i}", reason=f"Wrong at {i}.") for i in range(200)]
    lines = explain([*results, FAILURE]).splitlines()
    assert lines[1:] == ["  Half.", "  Look for a 2.", "  Also fails on 200 more examples: p0; p1; p2; p3; ..."]


def test_an_error_does_not_hide_a_wrong_value_in_the_same_check():
    text = explain([FAILURE, replace(FAILURE, status=Status.ERROR, reason="ValueError")])
    assert "ValueError" in text
    assert "Look for a 2." in text


def test_a_crash_is_told_once():
    text = explain(replace(FAILURE, check=check, mode="", status=Status.ERROR, reason="Crashed.") for check in CHECKS)
    assert text.count("Crashed.") == 1
    assert all(check in text for check in CHECKS)


def test_an_enormous_reason_keeps_its_start_and_its_replay():
    text = explain([replace(FAILURE, reason="start" + "x" * 10**6, replay="again")])
    assert len(text) < 5000
    assert "start" in text
    assert text.endswith("Replay: again")
