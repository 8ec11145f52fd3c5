"""The wheel holds the whole product, with no list of packages to keep up."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]
INSTALLED_AT = {
    "ruletest": "ruletest",
    "backends": "ruletest/backends",
    "reports": "ruletest/reports",
    "specs": "ruletest/specs",
}


@pytest.mark.medium
def test_the_wheel_holds_every_file_and_a_new_subpackage_needs_no_listing(tmp_path):
    source = tmp_path / "source"
    for folder in INSTALLED_AT:
        shutil.copytree(CHECKOUT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(CHECKOUT / name, source)
    for folder in ("ruletest/_added", "backends/added/inner"):
        (source / folder).mkdir(parents=True)
        (source / folder / "__init__.py").touch()
    expected = {
        f"{home}/{file.relative_to(source / folder).as_posix()}"
        for folder, home in INSTALLED_AT.items()
        for file in (source / folder).rglob("*")
        if file.is_file()
    }

    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source]
    built = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert built.returncode == 0, built.stdout + built.stderr
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
