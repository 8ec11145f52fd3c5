"""A scratch project, driven through real `pytest` and `ruletest` processes."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

PATIENCE = 240  # seconds before a process counts as hung, on a loaded machine
OTHER_PLUGINS_OFF = "-p no:jaxtyping"  # It comes with Equinox, and imports NumPy into every session.
HEADER = "from ruletest import array, spec\n"


@dataclass
class Project:
    root: Path

    @staticmethod
    def rule(name, slope="2 * x.a", body="pass"):
        """The source of a spec for a * a, with the given derivative and a statement to run inside its rule."""
        return textwrap.dedent(f"""
            @spec(a=array("n"))
            def {name}(xp, a):
                return a * a

            @{name}.vjp
            def _(xp, x, dy):
                {body}
                return {{"a": ({slope}) * dy}}
        """)

    def write(self, name, text):
        file = self.root / name
        file.parent.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(file.parent / "__pycache__", ignore_errors=True)  # Python misses an edit within one second.
        file.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        return file

    def specs(self, name, *sources):
        return self.write(name, HEADER + "".join(sources))

    def known(self, *entries, name="known-failures.toml"):
        """Entries for the NumPy backend's rule in reverse mode, unless they say otherwise."""
        usual = {"backend": "numpy", "subject": "rule", "check": "reverse", "reason": "It is on the list."}
        tables = ("".join(f"{key} = {json.dumps(value)}\n" for key, value in (usual | e).items()) for e in entries)
        return self.write(name, "format = 1\n" + "".join(f"\n[[known]]\n{table}" for table in tables))

    def start(self, command, cwd=".", env=None, **options):
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST_")}
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"} | options
        settings = {"PATH": path, "PYTHONUTF8": "1", "COLUMNS": "120", "PYTEST_ADDOPTS": OTHER_PLUGINS_OFF}
        environment = inherited | settings | (env or {})
        return subprocess.Popen(shlex.split(command), cwd=self.root / cwd, env=environment, **options)

    def run(self, command, expect, **options):
        """The command's output, once it has ended with the expected exit code."""
        with self.start(command, **options) as process:
            try:
                output, _ = process.communicate(timeout=PATIENCE)
            finally:
                process.kill()
        assert process.returncode == expect, output
        return output

    def report(self, folder="ruletest-report"):
        return json.loads((self.root / folder / "report.json").read_text("utf-8"))

    def statuses(self, folder="ruletest-report", check="reverse"):
        """For each spec, the statuses of its rule in one check."""
        found = {}
        for result in self.report(folder)["results"]:
            if (result["subject"], result["check"]) == ("rule", check):
                found.setdefault(result["spec"], set()).add(result["status"])
        return found


def _project(folder):
    project = Project(folder / "mon projet é")
    project.write("pyproject.toml", '[tool.ruletest]\nbackends = ["numpy"]\nlevel = "quick"\n')
    return project


@pytest.fixture
def project(tmp_path):
    return _project(tmp_path)


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    """A project with three right rules and a wrong one. `.output` and reference/ hold its plain run."""
    project = _project(tmp_path_factory.mktemp("sample"))
    project.specs("specs/first.py", project.rule("alpha"), project.rule("halved", slope="x.a"))
    project.specs("specs/règles à part/second.py", project.rule("beta"), project.rule("gamma"))
    project.write("specs/_helpers.py", "raise RuntimeError('a helper is not collected')")
    project.output = project.run("ruletest run --seed 7 --out reference", 1)
    return project
