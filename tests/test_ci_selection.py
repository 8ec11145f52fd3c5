"""Which specs CI checks on torch and JAX."""

import runpy
import subprocess
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest

SCRIPT = Path(__file__).parents[1] / ".ci/select_specs.py"
ci = SimpleNamespace(**runpy.run_path(str(SCRIPT)))
SPECS = [ci.Spec(f"{family}{n}", f"specs/{family}.py", 10 * n + 5) for family in "abc" for n in range(9)]
QUOTA = ci.Quota(per_family=1, changed=4)


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CI_BASE", raising=False)
    Path("specs").mkdir()
    for name, text in {"a": "", "b": "from ._outer import x\n", "c": "", "_outer": "from ._inner import x\n"}.items():
        Path(f"specs/{name}.py").write_text(text)
    Path("specs/_inner.py").write_text("x = 1\n")


def git(*words):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    return subprocess.run(["git", *identity, *words], check=True, capture_output=True, text=True).stdout.strip()


def commit(file, text):
    Path(file).write_text(text)
    git("init", "-q")
    git("add", "specs")
    git("commit", "-qm", "Change")
    return git("rev-parse", "HEAD")


def families(changes, commit="0"):
    return Counter(spec.name[0] for spec in ci.select(SPECS, changes, commit, QUOTA))


def test_the_sample_holds_every_family_and_reaches_every_spec_as_commits_go_by():
    assert all(families({}, str(commit)) == {"a": 1, "b": 1, "c": 1} for commit in range(100))
    assert {spec for commit in range(100) for spec in ci.select(SPECS, {}, str(commit), QUOTA)} == set(SPECS)


def test_a_sample_of_some_families_still_reaches_every_spec():
    samples = [ci.select(SPECS, {}, str(commit), ci.Quota(1, 0, families=2)) for commit in range(200)]
    assert {len(sample) for sample in samples} == {2}
    assert {spec for sample in samples for spec in sample} == set(SPECS)


def test_an_edited_spec_comes_before_the_others_of_its_file():
    for commit in range(20):
        chosen = ci.select(SPECS, {"specs/a.py": {34, 95}}, str(commit), ci.Quota(per_family=1, changed=2))
        assert {"a2", "a8"} <= {spec.name for spec in chosen}


@pytest.mark.parametrize("file", ["specs/b.py", "specs/_inner.py", "specs/known/b.toml"])
def test_a_change_to_a_file_its_helpers_or_its_known_failures_selects_its_specs(file):
    assert families({file: {1}}) == {"a": 1, "b": 5, "c": 1}


def test_the_selection_is_bounded_when_every_spec_changed():
    counts = families({spec.file: range(100) for spec in SPECS})
    assert counts.total() == 3 + 4 and set(counts) == set("abc")


def test_changes_are_read_against_the_base_or_else_the_parent(monkeypatch):
    first = commit("specs/a.py", "1\n2\n3\n4\n5\n")
    commit("specs/c.py", "new\n")
    commit("specs/a.py", "1\ntwo\n3\n4\n")
    assert ci.changed_lines() == {"specs/a.py": {2, 4}}
    monkeypatch.setenv("CI_BASE", first)
    assert ci.changed_lines() == {"specs/a.py": {2, 4}, "specs/c.py": {1}}
    monkeypatch.setenv("CI_BASE", "0" * 40)  # GitHub gives this for a new branch.
    assert ci.changed_lines() == {"specs/a.py": {2, 4}}


def test_a_first_commit_and_a_shallow_clone_have_no_changes(tmp_path, monkeypatch):
    commit("specs/a.py", "1\n")
    assert ci.changed_lines() == {}
    commit("specs/a.py", "2\n")
    git("clone", "-q", "--depth=1", tmp_path.as_uri(), "shallow")
    monkeypatch.chdir("shallow")
    assert ci.changed_lines() == {}


def test_the_script_prints_an_expression_that_selects_its_specs():
    pytest.importorskip("jax")
    for family in "ac":
        source = f"@spec(x=array())\ndef {family}_copy(x): return 1 * x\n{family}_copy.derivative(lambda: 1)\n"
        Path(f"specs/{family}.py").write_text("from ruletest import array, spec\n" + source)
    done = subprocess.run([sys.executable, SCRIPT, "jax"], capture_output=True, text=True)
    assert done.stdout == ":a_copy: or :c_copy:\n", done.stderr
