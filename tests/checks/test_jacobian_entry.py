"""A failure against a reference shows an entry of the Jacobian, and says which numbers a random direction scales."""

import numpy as np
import pytest

import ruletest

torch = pytest.importorskip("torch")
RIGHT = torch.arange(1.0, 36.0, dtype=torch.float64).reshape(5, 7)


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_the_wrong_entry_is_shown_with_both_of_its_values(mode):
    wrong = RIGHT.clone()
    wrong[3, 4] = 0.5

    def product(x):
        """The value is that of the right matrix, and the derivative that of the wrong one."""
        return (RIGHT @ x).detach() + wrong @ (x - x.detach())

    x = torch.tensor(np.linspace(1, 2, 7), requires_grad=True)
    report = ruletest.examine(product, (x,), reference=lambda x: RIGHT @ x, only=["primal"])
    failure = next(result for result in report.results if result.status == "fail" and result.mode == mode)
    first, second = failure.reason[failure.reason.index("d out[") :].split("\n")[:2]  # A cause may come first.
    assert first == "d out[3] / d x[4]:  rule 0.5   reference 26"
    assert "for a random" in second
    assert (failure.evidence.got, failure.evidence.expected) == (0.5, 26.0)
