"""`ruletest mutate`, as a real process."""

import os
import re
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

SPECS = """
import os
from ruletest import array, spec

def sine(name, offset=0.0, slope=lambda xp, a: xp.cos(a)):
    made = spec(a=array("n"), name=name)(lambda xp, a: xp.sin(a) + offset)
    made.vjp(lambda xp, x, dy: slope(xp, x.a) * dy)
    return made

strong = sine("strong")
weak = sine("weak", offset=1e10)
wrong = sine("wrong", slope=lambda xp, a: xp.sin(a))
fatal = sine("fatal", slope=lambda xp, a: os._exit(1))

@spec(a=array("n"))
def bare(xp, a):
    return a * a

@spec(a=array("n"))
def flat(xp, a):
    return 0 * a

flat.vjp(lambda dy: 0 * dy)
"""


@pytest.fixture
def mutate(tmp_path):
    (tmp_path / "specs").mkdir()
    (tmp_path / "specs" / "rules.py").write_text(SPECS)
    environment = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST_")}

    def mutate(*words, expect):
        command = [sys.executable, "-m", "ruletest", "mutate", "--level=quick", *words]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=240)
        assert done.returncode == expect, done.stdout + done.stderr
        return done.stdout + done.stderr

    return mutate


def test_a_strong_spec_exits_0_and_leaves_no_files(mutate, tmp_path):
    output = mutate("-k", "strong", "-n0", "--unchanged", expect=0)
    assert "Killed 4 of 4 mutants (100%) in 1 rule. 0 survived; 1 more changed nothing." in output
    assert re.search(r"sign +1 +0 +0 +reverse 1", output)
    assert "UNCHANGED  strong  numpy  reverse  conjugate" in output
    assert [path.name for path in tmp_path.iterdir()] == ["specs"]


def test_a_survivor_is_explained_and_workers_change_nothing(mutate):
    output = mutate("-k", "strong or weak", "-n2", expect=1)
    assert "SURVIVED  weak  numpy  reverse  factor of 1 + 1e-5\n  At 'random 1'" in output
    assert "Killed 7 of 8 mutants (87.5%) in 2 rules." in output
    assert mutate("-k", "strong or weak", "-n0", "--at-least", "87", expect=0) == output


def test_a_rule_that_fails_or_crashes_is_not_measured(mutate):
    output = mutate("-k", "strong or wrong or fatal", "--at-least", "0", expect=1)
    assert "NOT MEASURED  wrong  numpy: `reverse` says fail" in output and "Replay: ruletest run" in output
    assert "NOT MEASURED  fatal" in output and "The worker process crashed" in output
    assert "Killed 4 of 4 mutants" in output


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-k", "bare"], "Nothing was mutated"),
        (["-k", "strnog"], "Did you mean 'strong'?"),
        (["-k", "flat"], "no mutant changes any result"),
        (["--at-least", "101"], "a percentage from 0 to 100"),
    ],
)
def test_measuring_nothing_is_no_success(mutate, words, message):
    assert message in mutate("-n0", *words, expect=2)
