"""No spec file is left out, and the specs import the project's own code."""

import re

import pytest

from ruletest import UsageError
from ruletest._runner import files, pythonpath


def listed(project, command):
    return sorted(re.findall(r"(\w+)(?:\[numpy-rule\]| +rule)", project.run(command, 0)))


@pytest.mark.medium
@pytest.mark.parametrize("command", ["ruletest list", "pytest --collect-only -q", "pytest --collect-only -q specs"])
def test_every_spec_file_is_found_once_whatever_its_folder_links_or_imports(project, command):
    project.write("pyproject.toml", (project.root / "pyproject.toml").read_text() + "in-tests = false\n")
    for folder in ("dist", "build/deep", "node_modules", "venv"):
        project.specs(f"specs/{folder}/a.py", project.rule(f"in_{folder.partition('/')[0]}"))
    project.specs("elsewhere/a.py", project.rule("linked_folder"))
    project.specs("single.py", project.rule("linked_file"))
    (project.root / "specs/more").symlink_to("../elsewhere")
    (project.root / "specs/single.py").symlink_to("../single.py")
    project.specs("specs/_common.py")
    project.write("specs/indirect.py", "from ._common import array, spec\n" + project.rule("indirect"))
    project.specs("specs/test_named.py", project.rule("named_like_a_test"))
    for helper in ("specs/.ipynb_checkpoints/a.py", "specs/_private/a.py", "specs/env/lib/a.py"):
        project.write(helper, "raise RuntimeError('no spec file')")
    project.write("specs/env/pyvenv.cfg", "")
    project.write("specs/dist/test_stray.py", "")
    expected = "in_build in_dist in_node_modules in_venv indirect linked_file linked_folder named_like_a_test"
    assert listed(project, command) == expected.split()


@pytest.mark.medium
def test_pytest_reaches_configured_folders_and_nothing_else_on_the_way(project):
    paths = 'paths = ["build/rules", ".hidden", "../outside"]\n'
    project.write("pyproject.toml", (project.root / "pyproject.toml").read_text() + paths)
    for folder, name in {"build/rules": "built", ".hidden": "hidden", "../outside": "outside"}.items():
        project.specs(f"{folder}/a.py", project.rule(name))
    project.write("build/lib/test_copy.py", "raise RuntimeError('pytest does not look here')")
    assert listed(project, "pytest --collect-only -q") == ["built", "hidden", "outside"]
    assert listed(project, "pytest --collect-only -q --ignore build") == ["hidden", "outside"]


@pytest.mark.medium
def test_without_settings_a_specs_folder_counts_if_any_file_in_it_uses_ruletest(project):
    project.write("pyproject.toml", "")
    project.write("specs/_common.py", "import os, ruletest\narray, spec = ruletest.array, ruletest.spec\n")
    project.write("specs/a.py", "from ._common import array, spec\n" + project.rule("alpha"))
    assert listed(project, "pytest --collect-only -q --ruletest-backend numpy") == ["alpha"]


def test_a_link_in_a_circle_ends_the_walk(project):
    file = project.specs("specs/inner/a.py")
    (project.root / "specs/inner/up").symlink_to("..")
    assert files.spec_files([project.root / "specs"]) == [file]


def test_a_broken_link_is_reported(project):
    project.specs("specs/a.py", project.rule("alpha"))
    (project.root / "specs/more").symlink_to("../not_checked_out")
    assert "not_checked_out" in project.run("ruletest list", 2)


@pytest.mark.medium
@pytest.mark.parametrize("workers", ["0", "1"])
def test_pythonpath_comes_before_an_installed_copy(project, workers):
    project.write("pytest.ini", "[pytest]\npythonpath = src\n")
    project.write("src/mylib.py", "TWO = 3")
    installed = project.write("installed/mylib.py", "TWO = 2").parent
    project.specs("specs/a.py", "import mylib\n", project.rule("alpha", slope="mylib.TWO * x.a"))
    assert "FAIL  alpha" in project.run(f"ruletest run -n {workers}", 1, env={"PYTHONPATH": str(installed)})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pyproject.toml", '[tool.pytest.ini_options]\npythonpath = ["src", "my lib"]'),
        ("pyproject.toml", '[tool.pytest]\npythonpath = ["src", "my lib"]'),
        ("pytest.toml", '[pytest]\npythonpath = ["src", "my lib"]'),
        ("tox.ini", "[pytest]\npythonpath = src 'my lib'"),
        ("setup.cfg", "[tool:pytest]\naddopts = 100%\npythonpath =\n  src\n  'my lib'"),
    ],
)
def test_pythonpath_is_read_where_pytest_reads_it(project, name, text):
    project.write(name, text)
    assert pythonpath.find(project.root) == [project.root / "src", project.root / "my lib"]
    project.write(".pytest.toml" if name != "pytest.toml" else name, "")
    assert pythonpath.find(project.root) == []


@pytest.mark.parametrize(("name", "text"), [("pytest.toml", "[pytest]\npythonpath = 3"), ("pytest.ini", "src")])
def test_a_damaged_pythonpath_names_its_file(project, name, text):
    project.write(name, text)
    with pytest.raises(UsageError, match=name):
        pythonpath.find(project.root)
