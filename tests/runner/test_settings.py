"""`[tool.ruletest]`, the environment of the workers, and the writing of reports."""

import os
from argparse import Namespace

import pytest

from ruletest import Level, UsageError
from ruletest._runner import files, process, settings


def test_settings_are_found_from_below_and_yield_to_the_command_line(project):
    project.write("rules/a.py", "")
    project.write("ci/known.toml", "")
    keys = 'paths = "rules"\nlevel = "deep"\nseed = 3\ntimeout = 60\nout = "o"\nknown-failures = ["ci/known.toml"]\n'
    project.write("pyproject.toml", "[tool.ruletest]\n" + keys)
    found = settings.find(project.root / "rules")
    assert (found.level, found.seed, found.timeout) == (Level.DEEP, 3, 60)
    assert (*found.paths, found.out, *found.known) == tuple(project.root / p for p in ("rules", "o", "ci/known.toml"))
    changed = found.under(Namespace(seed=0, level=None, out="here"), "", project.root / "rules")
    assert (changed.level, changed.seed, changed.out) == (Level.DEEP, 0, project.root / "rules/here")


@pytest.mark.medium
def test_a_spec_gets_the_effort_of_the_project_that_it_lies_in(project):
    """Only the full effort tries 64 entries, at which this rule is wrong."""
    for name in ("here", "there"):
        project.specs(f"{name}/rules.py", project.rule(name, slope="(3 if x.a.size == 64 else 2) * x.a"))
    project.write("there/pyproject.toml", '[tool.ruletest]\neffort = "light"\n')
    project.run("ruletest run -n 0 --level standard here there", 1)
    statuses = project.statuses()
    assert "fail" in statuses["here"] and statuses["there"] == {"pass", "skipped"}


def test_the_shipped_suite_asks_for_the_light_effort():
    assert settings.asks_light_effort(files.suite())


@pytest.mark.parametrize(("chosen", "limits"), [(None, [900, 10800]), (0, [0, 0]), (900, [900, 900])])
def test_the_deep_level_has_more_time_unless_a_limit_is_chosen(project, chosen, limits):
    project.write("pyproject.toml", "[tool.ruletest]\n")
    found = settings.find(project.root)
    runs = (Namespace(level=level, timeout=chosen) for level in (Level.STANDARD, Level.DEEP))
    assert [found.under(run, "", project.root).timeout for run in runs] == limits


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("known_failures = 'a'", "Did you mean 'known-failures'?"),
        ("backends = ['jaxx']", "Did you mean 'jax'?"),
        ("level = 'standart'", "Did you mean 'standard'?"),
        ("effort = 'lite'", "Did you mean 'light'?"),
        ("seed = true", "seed must be a whole number"),
        ("timeout = -1", "number of seconds"),
        ("paths = ['nowhere']", "there is no"),
        ("out = ''", "out is empty"),
        ("seed =\xa03", r"seed =\xa03"),
    ],
)
def test_a_mistake_in_the_settings_is_named(project, line, message):
    project.write("pyproject.toml", f"[tool.ruletest]\n{line}\n")
    with pytest.raises(UsageError, match=r"pyproject\.toml") as error:
        settings.find(project.root)
    assert message in str(error.value)


def test_a_damaged_pyproject_that_does_not_configure_ruletest_is_not_our_error(project):
    project.write("pyproject.toml", "[project\ndependencies = ['ruletest']")
    assert settings.find(project.root) == settings.Settings(project.root)


@pytest.mark.parametrize("encoding", ["utf-16", "latin-1"])
def test_a_pyproject_in_another_encoding_is_refused_by_name(project, encoding):
    project.write("pyproject.toml", "# café\n[tool.ruletest]\nseed = 3\n".encode(encoding))
    with pytest.raises(UsageError, match=r"pyproject\.toml:1: This is not UTF-8"):
        settings.find(project.root)


def test_tuning_keeps_the_users_choices(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    environ = {"OMP_NUM_THREADS": "4", "XLA_FLAGS": "--xla_backend_optimization_level=2"}
    process.tune(environ)
    assert (environ["OMP_NUM_THREADS"], environ["MKL_NUM_THREADS"]) == ("4", "1")
    assert "optimization_level=2" in environ["XLA_FLAGS"] and "optimization_level=0" not in environ["XLA_FLAGS"]
    assert environ["JAX_COMPILATION_CACHE_DIR"] == str(tmp_path / "ruletest/jax")


@pytest.mark.parametrize("folder", ["", f"{os.devnull}/below"])
def test_a_cache_that_is_switched_off_or_unusable_is_not_used(folder):
    environ = {"RULETEST_CACHE_DIR": folder}
    process.tune(environ)
    assert "JAX_COMPILATION_CACHE_DIR" not in environ


@pytest.mark.parametrize(
    "heading", ["tool.RuleTest", "tool.rule-test", "tool.ruletests", "tool.ruletset", "tools.ruletest", "ruletest"]
)
def test_a_misspelt_heading_is_refused(project, heading):
    project.write("pyproject.toml", f"[{heading}]\nseed = 3\n")
    with pytest.raises(UsageError, match=rf"does not read \[{heading}\]\. Did you mean \[tool\.ruletest\]"):
        settings.find(project.root)


@pytest.mark.parametrize("heading", ["tool.pytest", "tool.unittest", "tool.ruletest-x", "dependency-groups.ruletest"])
def test_the_headings_of_other_tools_are_left_alone(project, heading):
    project.write("pyproject.toml", f"[{heading}]\nseed = 3\n")
    assert settings.find(project.root) == settings.Settings(project.root)
