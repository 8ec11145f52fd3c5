"""Two gloo processes on the loopback interface examine each program of scenarios.py, and must say the same of it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import ruletest

torch = pytest.importorskip("torch")

TWICE = "is 2 times too large, which is the count of ranks: look for a reduction done twice"
DISAGREE = "The ranks disagree on the gradient of the replicated argument"
# The ranks run these in order. After the last there is only one rank left.
EXPECTED = {
    "by_hand": ("pass", "x, columns.rank0, columns.rank1"),
    "by_hand_with_reference": ("pass", ""),
    "by_hand_with_another_reference": ("fail", ""),
    "reduced_twice": ("fail", f"The gradient of x {TWICE}"),
    "not_reduced": ("fail", f"{DISAGREE} x"),
    "reduced_later": ("pass", ""),
    "equal_shards": ("pass", "bias.rank0, bias.rank1"),
    "data_parallel": ("pass", "model.module.0.weight"),
    "data_parallel_with_reference": ("pass", "x.rank0, x.rank1"),
    "data_parallel_sum": ("fail", TWICE),
    "data_parallel_without_sync": ("fail", DISAGREE),
    "averaged_by_hooks": ("pass", ""),
    "fully_sharded": ("pass", "model.0.weight.rank1"),
    "fully_sharded_with_reference": ("pass", ""),
    "tensor_parallel": ("pass", "model.0.weight.rank1"),
    "to_local_partial": ("pass", "tokens.rank1, weight"),
    "to_local_unsaid": ("fail", f"{DISAGREE} weight"),
    "wrong_on_one_rank": ("fail", "x.rank1"),
    "one_rank_alone": ("pass", "forward"),
    "leaves_no_group": ("pass", ""),
    "raises_at_once": ("fail", "rank 1: ValueError: no batch"),
    "raises_later": ("fail", "rank 1: ValueError: no batch"),
    "skips_a_collective": ("fail", "rank 0 waits in allreduce for rank 1, which never calls it"),
    "hangs": ("inconclusive", "the budget ran out"),
    "audited": ("inconclusive", "It communicates with other ranks"),
    "fully_sharded_without_sync": ("fail", "model.0.weight"),
    "dies": ("fail", "Another rank has died"),
}
ON_ONE_RANK = ("one_rank_alone", "dies")


@pytest.mark.slow
def test_every_rank_reaches_the_true_verdict(tmp_path):
    script, environment = Path(__file__).with_name("scenarios.py"), {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    with (tmp_path / "0").open("w") as first, (tmp_path / "1").open("w") as second:
        ranks = [
            subprocess.Popen([sys.executable, script, rank, tmp_path / "store", *EXPECTED], stdout=out, env=environment)
            for rank, out in zip("01", (first, second), strict=True)
        ]
        try:
            assert [rank.wait(600) for rank in ranks] == [0, 0]
        finally:
            for rank in ranks:
                rank.kill()
    lines = [json.loads(line) for rank in "01" for line in (tmp_path / rank).read_text().splitlines()]
    for name, (verdict, words) in EXPECTED.items():
        reports = [rest for own, *rest in lines if own == name]
        assert reports == reports[:1] * (1 if name in ON_ONE_RANK else 2), name
        assert reports[0][0] == verdict, f"{name}: {reports[0][1]}"
        assert words in reports[0][1], f"{name}: {reports[0][1]}"


def torchrun(*words, folder):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    command, environment = [*launcher, "--nproc-per-node", "2", *words], {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)


@pytest.mark.slow
def test_the_example(tmp_path):
    done = torchrun(Path(__file__).parents[2] / "examples" / "ranks.py", folder=tmp_path)
    assert done.returncode == 0, done.stderr
    assert f"The gradient of x {TWICE}" in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["well", "abort"])
def test_the_audit_of_a_distributed_script_writes_one_report(tmp_path, ending):
    done = torchrun("-m", "ruletest", "audit", Path(__file__).with_name("train.py"), ending, folder=tmp_path)
    assert done.returncode, done.stdout
    assert done.stdout.count("Only the first of the 2 ranks was watched") == 1, done.stderr
    results = json.loads((tmp_path / "ruletest-report" / "report.json").read_text())["results"]
    alone = {result["spec"] for result in results if "communicates with other ranks" in result.get("reason", "")}
    assert alone == {"__main__.Enter"}
    assert {result["spec"] for result in results if result["status"] == "fail"} == {"__main__.Square"}


@pytest.mark.slow
def test_sharded_arrays_on_jax():
    pytest.importorskip("jax", minversion="0.7")
    printed = subprocess.check_output([sys.executable, Path(__file__).with_name("sharded_jax.py")], text=True)
    assert printed.split() == ["pass", "fail", "inconclusive", *["pass", "fail"] * 3]


def test_placements_need_ranks():
    with pytest.raises(ruletest.UsageError, match="on every rank"):
        ruletest.check(torch.sin, (torch.ones(2, requires_grad=True),), placements={"x": "Shard(0)"})
