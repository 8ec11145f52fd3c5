import textwrap

import pytest

from ruletest import Level
from ruletest._spec.running import run_item

HEADER = "from ruletest import array, spec; from ruletest.domains import *\n"


@pytest.fixture
def write(tmp_path):
    """Write a spec file. Its first line is the imports, so that the given text starts on line 2."""

    def write(text, name="rules.py"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(HEADER + textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return path

    return write


@pytest.fixture
def run():
    def run(spec, backend="numpy", subject="rule", *, level=Level.QUICK, seed=0, **options):
        return run_item(spec, backend, subject, level=level, seed=seed, **options)

    return run
