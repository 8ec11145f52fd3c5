"""Each first command in the README's table, typed as it stands there, finds a planted fault."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ruletest

pytestmark = pytest.mark.slow

torch = pytest.importorskip("torch")

README = (Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8")
LIBRARY = """
import torch


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, dy):
        return 2.1 * ctx.saved_tensors[0] * dy
"""
USE = "import mypackage, torch\n\ndef test_use():\n    mypackage.Square.apply(torch.ones(2, requires_grad=True))\n"


def command(user):
    return re.search(rf"^\| {user}[^|]* \| `([^`]*)` \|", README, re.MULTILINE)[1]


@pytest.mark.parametrize(
    ("user", "dtype", "words"),
    [("a `torch.autograd.Function`", "float32", "1.05 times"), ("a kernel", "bfloat16", "5% too large")],
)
def test_a_call_on_torch(user, dtype, words):
    exec(LIBRARY, library := {})
    x = torch.linspace(0.5, 2, 64, dtype=getattr(torch, dtype), requires_grad=True)
    names = dict.fromkeys(("fn", "kernel"), library["Square"].apply) | {"args": (x,), "plain": torch.square}
    with pytest.raises(ruletest.CheckFailed, match=words):
        eval(command(user), {"ruletest": ruletest, **names})


def test_a_solver():
    a = np.array([[2.0, 1.0], [0.0, 3.0]])
    names = {"ruletest": ruletest, "solve": lambda b: np.linalg.solve(a, b), "args": (np.ones(2),)}
    assert eval(command("a solver"), names | {"adjoint": lambda b, w: np.linalg.solve(a.T, w)})
    with pytest.raises(ruletest.CheckFailed):
        eval(command("a solver"), names | {"adjoint": lambda b, w: np.linalg.solve(a, w)})


@pytest.mark.parametrize("user", ["a library", "a model that trains badly"])
def test_an_audit(user, tmp_path):
    for name, text in {"mypackage.py": LIBRARY, "test_use.py": USE, "train.py": f"{USE}\ntest_use()\n"}.items():
        (tmp_path / name).write_text(text)
    typed = [sys.executable, "-m", *shlex.split(command(user))]
    done = subprocess.run(typed, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 1, done.stdout + done.stderr
    assert re.search(r"FAIL  mypackage.Square  torch  reverse.*\n.*\n.*1\.05 times", done.stdout), done.stdout
