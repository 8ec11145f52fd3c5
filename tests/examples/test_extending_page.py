"""The extensions in docs/extending.md do what the page says, once they are registered."""

import os
import re
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "extending.md"

ENTRY_POINTS = """
[ruletest.checks]
quiet = my_package:QUIET
complex-step = my_package:COMPLEX_STEP

[ruletest.reports]
failing = my_package:FAILING
"""

PROGRAM = """
import numpy as np
import ruletest
from ruletest._runner import output
from ruletest.extend import Record


def examine(check, slope):
    return ruletest.examine(np.sin, (np.array([0.3, -0.7]),), jvp=lambda x, dx: slope(x) * dx, only=check)


silent, noisy = examine("quiet", np.cos), examine("quiet", lambda x: print("here") or np.cos(x))
assert silent and not silent.warnings, silent
assert noisy and "here" in noisy.warnings[0], noisy

right, wrong = examine("complex-step", np.cos), examine("complex-step", lambda x: 1.0001 * np.cos(x))
assert right, right
assert wrong.verdict == "fail" and "complex step" in str(wrong), wrong

assert output.render(Record({}, right.results), "failing") == ""
assert output.render(Record({}, wrong.results), "failing") == "sin\\n"
"""


def test_the_check_the_reference_and_the_format_work(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)
    (tmp_path / "my_package.py").write_text("\n\n".join(blocks), encoding="utf-8")
    (metadata := tmp_path / "my_package-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: my-package\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(ENTRY_POINTS)
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
