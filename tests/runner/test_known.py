"""Known-failures files."""

from dataclasses import replace

import pytest

from ruletest import Level, Result, Status, UsageError
from ruletest._runner import files, known, stale

FAILURE = Result("f", "numpy", "rule", "reverse", Status.FAIL, "reverse", "float64", reason="Wrong.", point="zero")
PASS = replace(FAILURE, status=Status.PASS, point="")
DOUBT = replace(FAILURE, status=Status.INCONCLUSIVE)
POINTS = {Level.QUICK: ("zero",), Level.STANDARD: ("zero", "one"), Level.DEEP: ("zero", "one", "ties")}


def entry(project, **keys):
    return known.read(project.known({"spec": "f"} | keys))[0]


@pytest.mark.slow
def test_known_failures_turn_a_run_green_and_unneeded_entries_are_reported(project):
    rules = project.rule("halved", slope="x.a"), project.rule("mended"), project.rule("left_out")
    project.specs("specs/a.py", *rules)
    project.specs("tests/test_b.py", project.rule("in_a_test", slope="x.a"))
    project.known({"spec": "halved"}, name="specs/known/family.toml")
    project.known({"spec": "mended"}, {"spec": "left_out"}, {"spec": "mendde"}, {"spec": "in_a_test"})
    output = project.run("ruletest run -k 'not left_out'", 0)
    assert "known" in project.statuses()["halved"]
    misspelt, mended = sorted(project.report()["notices"], key=lambda notice: "now passes" in notice)
    assert mended.startswith("known-failures.toml:3: Stale") and mended in output
    assert "matches nothing" in misspelt and "Did you mean 'mended'?" in misspelt

    assert "2 xfailed" in project.run("pytest", 0)
    project.run("ruletest run -n 0 -k halved --no-known", 1)


@pytest.mark.medium
def test_entries_for_files_that_were_not_loaded_are_left_alone(project):
    project.specs("specs/a.py", project.rule("alpha"))
    project.specs("specs/b.py", "# This file makes specs whose names it computes.\n")
    project.known({"spec": "computed"})
    project.run("ruletest run -n 0 specs/a.py", 0)
    assert project.report()["notices"] == []


@pytest.mark.parametrize(
    "other",
    [
        {"spec": "g"},
        {"backend": "jax"},
        {"subject": "native"},
        {"check": "forward"},
        {"mode": "forward"},
        {"dtype": "float32"},
        {"point": "one"},
        {"point": ""},
        {"status": Status.INCONCLUSIVE},
    ],
)
def test_an_entry_hides_one_fault(project, other):
    entries = [entry(project, mode="reverse", dtype="float64", point=["zero", "ties"])]
    assert known.mark_known(FAILURE, entries) == replace(FAILURE, status=Status.KNOWN, notes=("It is on the list.",))
    assert known.mark_known(replace(FAILURE, **other), entries) == replace(FAILURE, **other)


@pytest.mark.medium
def test_an_entry_covers_only_the_kind_of_failure_that_it_was_written_for(project):
    wrong, raising = {"slope": "x.a"}, {"body": "raise KeyError('a')"}
    cases = {
        "wrong": (wrong, {}),
        "raising": (raising, {"raises": ["TypeError", "KeyError"]}),
        "now_raising": (raising, {}),
        "now_wrong": (wrong, {"raises": "KeyError"}),
        "now_another": (raising, {"raises": "TypeError"}),
    }
    project.specs("specs/a.py", *(project.rule(name, **rule) for name, (rule, _) in cases.items()))
    project.known(*({"spec": name} | keys for name, (_, keys) in cases.items()))
    project.run("ruletest run -n 0", 1)
    assert {name for name, statuses in project.statuses().items() if "known" in statuses} == {"wrong", "raising"}
    notices = {name: text for text in project.report()["notices"] for name in cases if f"of {name} " in text}
    assert set(notices) == {"now_raising", "now_wrong", "now_another"}
    assert 'give the entry raises = "KeyError"' in notices["now_raising"]
    assert "remove the entry's key raises" in notices["now_wrong"]


@pytest.mark.parametrize(
    ("version", "holds"),
    [("2.13.0+cpu", True), ("2.13.0a0+git1", True), ("2.12.1", False), ("2.14.0.dev1", False), ("unknown", False)],
)
def test_an_entry_holds_for_its_engine_versions(project, version, holds):
    assert entry(project, versions=">=2.13,<2.14").holds_for(version) is holds


@pytest.mark.medium
def test_an_entry_for_another_engine_version_hides_nothing(project):
    project.specs("specs/a.py", project.rule("halved", slope="x.a"))
    project.known({"spec": "halved", "versions": "<1"})
    project.run("ruletest run -n 0", 1)


@pytest.mark.parametrize(
    ("keys", "results", "level", "message"),
    [
        ({}, [FAILURE, PASS], "standard", None),
        ({}, [PASS], "quick", "the check 'reverse' now passes"),
        ({"level": "deep"}, [PASS], "standard", None),
        ({"check": ["reverse", "adjoint"]}, [FAILURE], "quick", None),
        ({"check": ["reverse", "adjoint"]}, [FAILURE, replace(PASS, check="adjoint")], "deep", "'adjoint' now passes"),
        ({"point": "ties"}, [PASS], "standard", None),
        ({"point": "ties"}, [PASS], "deep", "now passes"),
        ({"point": ["zero", "one"]}, [FAILURE, PASS], "quick", None),
        ({"point": ["zero", "one"]}, [FAILURE, PASS], "standard", "the point 'one' now passes"),
        ({"point": ["zero", "one"]}, [FAILURE, PASS, replace(DOUBT, point="one")], "standard", None),
        ({"point": "zero"}, [PASS, DOUBT], "standard", None),
        ({"point": "one"}, [PASS, DOUBT], "standard", "now passes"),
        ({"point": "zeor"}, [FAILURE], "quick", "Did you mean 'zero'?"),
        ({"mode": "revrse"}, [FAILURE], "quick", "Did you mean 'reverse'?"),
        (
            {"check": "higher-order", "mode": "forward-over-forward"},
            [replace(PASS, check="higher-order")],
            "standard",
            None,
        ),
        ({"check": "restore"}, [replace(PASS, check="restore", status=Status.SKIPPED)], "standard", "matches nothing"),
    ],
)
def test_an_entry_is_called_stale_only_by_a_run_that_could_tell(project, keys, results, level, message):
    notices = list(stale.after_run(entry(project, **keys), results, Level(level), POINTS.get))
    assert [message in notice for notice in notices] == ([] if message is None else [True])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"pont": "zero"}, "Did you mean 'point'?"),
        ({"backend": "Torch"}, "Did you mean 'torch'?"),
        ({"check": ["forward", "higher_order"]}, "Did you mean 'higher-order'?"),
        ({"subject": "rules"}, "Did you mean 'rule'?"),
        ({"check": []}, "non-empty list"),
        ({"reason": " "}, "reason is empty"),
        ({"versions": "2.13"}, "must be a range"),
        ({"raises": True}, "raises must be a string"),
        ({"raises": "an error"}, "raises must be a name"),
        ({"spec": 3}, "spec must be a string"),
    ],
)
def test_a_mistake_in_an_entry_names_its_line(project, keys, message):
    with pytest.raises(UsageError, match=r"known-failures\.toml:3: ") as error:
        entry(project, **keys)
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"format = 2\n[other]\n", "Upgrade ruletest"),
        (b"[[known]]\nspec = 'f'\n", "format = 1"),
        (b"format = 1\n[known]\nspec = 'f'\n", "double brackets"),
        (b"format = 1\n[[known]]\nspec = 'f'\n", "'backend' is missing"),
        (b"format = 1\n[[known]\n", "line 2"),
        (b"format = 1\n# caf\xe9\n", ":2: This is not UTF-8"),
        ("format = 1\n".encode("utf-16"), r"known\.toml:1: This is not UTF-8"),
    ],
)
def test_a_damaged_file_is_refused(project, content, message):
    with pytest.raises(UsageError, match=message):
        known.read(project.write("known.toml", content))


def test_a_file_saved_on_windows_reads_the_same(project):
    file = project.known({"spec": "f"})
    file.write_text(file.read_text().replace("the list", "la liste é"), "utf-8")
    plain = known.read(file)
    file.write_bytes(file.read_text("utf-8").replace("\n", "\r\n").encode("utf-8-sig"))
    assert known.read(file) == plain
    assert plain[0].reason == "It is on la liste é."


def test_the_shipped_entries_are_valid():
    for file in (files.suite() / known.FOLDER).glob("*.toml"):
        assert known.read(file), file
