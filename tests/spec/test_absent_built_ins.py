"""A spec whose built-in the engine lacks is skipped."""

import pytest

from ruletest import SpecError, array, spec
from ruletest._results.record import fails_run
from ruletest._spec.running import run_item

torch = pytest.importorskip("torch")


def native(target):
    @spec(x=array("n"), native={"torch": target})
    def doubled(xp, x):
        return 2 * x

    return run_item(doubled, "torch", "native", level="quick", seed=0)


@pytest.mark.parametrize(
    "target", ["torch:special.wofz", "torch.quaternions:wofz", lambda torch, x: torch.special.wofz(x)]
)
def test_a_missing_built_in_is_skipped(target):
    results = native(target)
    assert {result.status for result in results} == {"skipped"} and not any(map(fails_run, results))
    assert results[0].reason.startswith(f"torch {torch.__version__} has no torch.")


def test_a_name_that_nearly_exists_is_a_slip_except_on_an_old_release(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.13.0")
    with pytest.raises(SpecError, match="Did you mean 'sinh'"):
        native("torch:sinhh")
    monkeypatch.setattr(torch, "__version__", "2.6.0")
    assert {result.status for result in native("torch:sinhh")} == {"skipped"}


def test_any_other_missing_attribute_fails():
    assert "AttributeError" in {result.raised for result in native(lambda torch, x: x.wofz())}
