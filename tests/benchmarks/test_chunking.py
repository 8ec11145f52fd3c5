import runpy
from pathlib import Path

import pytest

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "chunking.py"


@pytest.mark.parametrize("engine", ["numpy", "torch", "jax"])
def test_there_is_a_row_for_each_rule_mode_and_width(engine, capsys):
    pytest.importorskip(engine)
    runpy.run_path(str(BENCHMARK))["main"](["--engine", engine, "--widths", "1", "2", "--size", "3", "--repeats", "1"])
    rows = [line.replace("|", " ").split()[:4] for line in capsys.readouterr().out.splitlines()[2:]]
    modes = ("forward", "reverse")
    assert rows == [[engine, rule, mode, width] for rule in ("matvec", "tanh") for mode in modes for width in "12"]
