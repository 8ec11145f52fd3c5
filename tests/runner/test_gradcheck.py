"""`pytest --ruletest-gradcheck`, on a project that knows nothing of ruletest."""

import re

import pytest

pytestmark = pytest.mark.slow

pytest.importorskip("torch")
pytest.importorskip("jax")

EARLY = "from torch.autograd import gradcheck as early\n"
TESTS = """
    import inspect, sys
    import pytest, torch
    from early import early

    def point():
        return torch.linspace(0.5, 1.5, 3, dtype=torch.float64).requires_grad_()

    def off_by(share):
        return lambda x: x.sin() + share * (x - x.detach())

    torch.autograd.gradcheck(torch.cos, (point(),))

    def test_right():
        assert "fast_mode" in inspect.signature(early).parameters
        assert torch.autograd.gradgradcheck(torch.sin, (point(),)) is True

    def test_slightly_wrong():
        assert early(off_by(1e-5), (point(),))

    def test_expected_to_be_wrong():
        with pytest.raises(RuntimeError, match="Jacobian mismatch"):
            early(off_by(1), (point(),))

    def test_kink():
        assert not early(torch.relu, (0 * point(),), raise_exception=False)

    def test_tiny():
        assert early(lambda x: 1e-9 * x.sin(), (point(),))

    def test_nothing():
        assert early(torch.argmax, (point(),))

    def test_state(capsys):
        def after(checker):
            torch.manual_seed(0)
            norm, mean = torch.nn.BatchNorm1d(1, dtype=torch.float64), torch.zeros(1)
            def fn(x, mean):
                print(mean.add_(1))
                return norm(x[:, None])
            checker(fn, (point(), mean), check_batched_grad=True)
            return torch.rand(1), norm.running_mean, mean, capsys.readouterr().out
        assert after(early) == after(inspect.unwrap(early))

    def test_jax():
        assert "jax" not in sys.modules
        from jax.test_util import check_grads
        assert check_grads(lambda x: 1e-9 * x, (1.0,), order=1) is None
"""


def run(project, options, expect):
    project.write("early.py", EARLY)
    project.write("test_it.py", TESTS)
    output = project.run(f"python -m pytest -p early {options}", expect)
    return output, {test: kind for kind, test in re.findall(r"^([A-Z]+) test_it.py::test_(\w+)", output, re.MULTILINE)}


def test_shadow_changes_no_outcome_and_lists_what_it_found(project):
    output, listed = run(project, "--ruletest-gradcheck shadow -n 1 -W error::UserWarning", 0)
    vacuous = dict.fromkeys(("tiny", "nothing", "jax"), "VACUOUS")
    assert listed == {"slightly_wrong": "DISAGREEING", "kink": "DISAGREEING", **vacuous}
    assert "9 seen, 4 agreeing, 2 disagreeing, 3 vacuous, 0 undecided" in output
    assert re.search(r"slightly_wrong \(test_it.py:\d+\)\n.*ruletest does not:\n(.*\n)*.*d out\[\d\] / d x", output)
    assert "atol=1e-05 hides the whole gradient" in output


def test_replace_gives_ruletests_verdicts(project):
    output, listed = run(project, "--ruletest-gradcheck replace -k 'not state' --ruletest-out out", 1)
    assert listed == {"slightly_wrong": "FAILED", "kink": "FAILED", "nothing": "VACUOUS"}
    assert "8 seen, 5 passed, 2 failed, 1 vacuous, 0 undecided" in output
    assert any("test_nothing" in notice for notice in project.report("out")["notices"])
