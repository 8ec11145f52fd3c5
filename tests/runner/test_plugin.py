"""Plain `pytest`, in a project that has ruletest installed."""

import os
import re
from xml.etree import ElementTree

import pytest

CHECKS = """
    import numpy as np, pytest, ruletest

    def cube(x): return np.sum(x**3)
    def wrong(x): return np.sum(x**3)
    ARGS = (np.array([0.5, 2.0]),)

    def test_right():
        ruletest.check(cube, ARGS, grad=lambda x: 3 * x**2, level="quick")

    def test_expected_failure():
        with pytest.raises(AssertionError):
            ruletest.check(wrong, ARGS, grad=lambda x: x**2, level="quick")
        assert ruletest.examine(wrong, ARGS, grad=lambda x: x**2, level="quick").verdict == "fail"

    def test_surprise():
        ruletest.check(wrong, ARGS, grad=lambda x: x**2, level="quick")
"""


@pytest.mark.medium
def test_a_project_that_does_not_use_ruletest_sees_no_change(project):
    project.write("pyproject.toml", "[project]\nname = 'other'\n")
    project.write("specs/behaviour.py", "raise RuntimeError('a folder that only has the same name')")
    project.write(
        "test_plain.py",
        """
        import os, sys

        def test_nothing_heavy_is_loaded_or_set():
            assert not {"numpy", "scipy", "jax", "torch", "hypothesis", "tabulate", "jinja2"} & set(sys.modules)
            assert os.environ["XLA_FLAGS"] == ""
        """,
    )
    outputs = [project.run(f"pytest -q {option}", 0, env={"XLA_FLAGS": ""}) for option in ("", "-p no:ruletest")]
    assert len({re.sub(r"in [\d.]+s", "", output) for output in outputs}) == 1
    assert set(os.listdir(project.root)) <= {"pyproject.toml", "specs", "test_plain.py", "__pycache__", ".pytest_cache"}


def test_looking_the_plugin_over_loads_nothing(project):
    """pytest 8 reads every attribute of every plugin."""
    project.write(
        "test_plain.py",
        """
        import sys

        def test_attributes(pytestconfig):
            for plugin in pytestconfig.pluginmanager.get_plugins():
                if type(plugin).__module__.startswith("ruletest"):
                    [getattr(plugin, name) for name in dir(plugin)]
            assert "numpy" not in sys.modules
        """,
    )
    project.run("pytest", 0)


@pytest.mark.medium
def test_specs_in_test_files_and_configured_folders_are_items_with_stable_ids(project):
    settings = (project.root / "pyproject.toml").read_text()
    project.write("pyproject.toml", settings + 'paths = ["rules"]\n[tool.pytest.ini_options]\ntestpaths = ["tests"]\n')
    project.specs("rules/a.py", project.rule("alpha"))
    project.write("rules/_helper.py", "raise RuntimeError('a helper is not collected')")
    project.specs("tests/test_b.py", project.rule("beta"), "def test_plain(): pass\n")
    output = project.run("pytest --collect-only -q -k 'not native'", 0)
    assert [line for line in output.splitlines() if "::" in line] == [
        "tests/test_b.py::test_plain",
        "tests/test_b.py::beta[numpy-rule]",
        "rules/a.py::alpha[numpy-rule]",
    ]
    assert "1 passed" in project.run("pytest 'rules/a.py::alpha[numpy-rule]'", 0)


@pytest.mark.slow
def test_exitfirst_last_failed_junitxml_and_replay(project):
    project.specs("test_a.py", project.rule("alpha"), project.rule("halved", slope="x.a"), project.rule("omega"))
    output = project.run("pytest -x -k 'not native' --junitxml junit.xml --ruletest-out out", 1)
    assert "1 failed, 1 passed" in output
    assert output.count("\nFAIL  halved  numpy") == 1
    assert not re.search(r"ruletest/_\w+|_pytest|Traceback", output)
    assert project.report("out")["partial"]
    cases = {case.get("name"): case for case in ElementTree.parse(project.root / "junit.xml").iter("testcase")}
    assert set(cases) == {"alpha[numpy-rule]", "halved[numpy-rule]"}
    assert "FAIL  halved" in cases["halved[numpy-rule]"].find("failure").text

    assert re.search(r"= 1 failed(, \d+ deselected)? in", project.run("pytest --lf", 1))
    replay = next(result["replay"] for result in project.report("out")["results"] if result["status"] == "fail")
    assert "= 1 failed in" in project.run(replay, 1)


@pytest.mark.medium
def test_the_projects_warning_filters_do_not_change_results(project):
    project.specs("test_a.py", "import warnings\n", project.rule("alpha", body="warnings.warn('Mind.')"))
    assert "1 passed" in project.run("pytest -W error", 0)


@pytest.mark.medium
@pytest.mark.skipif(pytest.version_tuple < (8, 3), reason="Before 8.3, -m takes no keyword arguments.")
def test_markers_select_and_skip_specs(project):
    project.write("pytest.ini", "[pytest]\nmarkers = slow\n")
    project.specs(
        "specs/a.py",
        "import pytest\n",
        "@pytest.mark.slow" + project.rule("above", slope="x.a"),
        project.rule("below", slope="x.a").replace("\ndef below", "\n@pytest.mark.skip(reason='Later.')\ndef below"),
        project.rule("plain"),
    )
    project.specs("specs/b.py", "import pytest\npytestmark = pytest.mark.slow\n", project.rule("whole", slope="x.a"))
    project.write("test_other.py", "def test_other(): assert False")
    project.run("""pytest --strict-markers -m "ruletest(subject='rule') and not slow" --ruletest-out out""", 0)
    assert project.statuses("out") == {"below": {"skipped"}, "plain": {"pass"}}


@pytest.mark.medium
@pytest.mark.parametrize("workers", ["", "-n 2"])
def test_check_calls_join_the_summary_and_leave_the_exit_status_to_their_tests(project, workers):
    project.write("test_checks.py", CHECKS)
    output = project.run(f"pytest {workers} -k 'not surprise'", 0)
    assert "cube  numpy  rule: Differentiated in" in output
    assert re.search(r"^wrong +numpy / rule +FAIL", output, re.MULTILINE)
    assert "test_expected_failure, which that test allows" in output
    assert not (project.root / "ruletest-report").exists()


@pytest.mark.medium
def test_a_failing_check_shows_its_explanation_and_none_of_our_frames(project):
    project.write("test_checks.py", CHECKS)
    output = project.run("pytest -k surprise", 1)
    assert "FAIL  wrong  numpy" in output
    assert not re.search(r"ruletest/_\w+", output)


def test_a_mistake_in_a_test_modules_spec_is_one_message(project):
    project.specs("test_a.py", project.rule("alpha").replace("@spec(a=", "@spec(b="))
    output = project.run("pytest", 2)
    assert re.search(r"^\S.*test_a\.py:\d+: .*'[ab]'", output, re.MULTILINE)
    assert not re.search(r"ruletest/_\w+|Traceback", output)


def test_a_misspelt_setting_stops_pytest_with_a_suggestion(project):
    project.write("pyproject.toml", "[tool.ruletest]\nlevle = 'quick'\n")
    assert "Did you mean 'level'?" in project.run("pytest", pytest.ExitCode.USAGE_ERROR)


FIXTURES = """
    import os, pytest

    @pytest.fixture(scope="module")
    def gpu(): pytest.skip("There is no GPU.")

    @pytest.fixture(autouse=True)
    def two(monkeypatch): monkeypatch.setenv("TWO", "2")

    @pytest.fixture(autouse=True, params=[1, 2])
    def for_other_tests(request): pass
"""


@pytest.mark.medium
@pytest.mark.parametrize("file", ["test_a.py", "specs/a.py"])
def test_fixtures_run_for_a_spec(project, file):
    project.write("conftest.py", FIXTURES)
    project.specs(
        file,
        "import os, pytest\n@pytest.fixture\ndef own(): pytest.skip('Not today.')\n",
        project.rule("alpha", slope="int(os.environ['TWO']) * x.a"),
        "@pytest.mark.usefixtures('gpu')" + project.rule("beta"),
        "@pytest.mark.usefixtures('own')" + project.rule("gamma"),
        "@pytest.mark.usefixtures('misspelt')" + project.rule("delta"),
    )
    assert "fixture 'misspelt' not found" in project.run("pytest --ruletest-out out", 1)
    assert project.statuses("out") == {"alpha": {"pass"}, "beta": {"skipped"}, "gamma": {"skipped"}, "delta": {"error"}}


@pytest.mark.medium
def test_the_command_line_runs_only_the_fixtures_of_the_spec_file(project):
    project.write("conftest.py", FIXTURES)
    project.specs(
        "specs/a.py",
        "import pytest\n@pytest.fixture\ndef own(): pytest.skip('Not today.')\n",
        "@pytest.mark.usefixtures('gpu')" + project.rule("beta"),
        "@pytest.mark.usefixtures('own')" + project.rule("gamma"),
    )
    project.run("ruletest run -n 0", 0)
    assert project.statuses() == {"beta": {"pass"}, "gamma": {"skipped"}}
