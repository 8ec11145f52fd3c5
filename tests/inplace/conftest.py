import pytest

from ruletest import Level
from ruletest._backend.registry import load
from ruletest._driver import examine_case
from ruletest._function import Options
from ruletest._function.effort import LIGHT_COMPILING, STANDARD
from ruletest._spec.cases import base_case
from ruletest._spec.schedule import Schedule


@pytest.fixture(params=["numpy", "torch", "jax"])
def backend(request):
    """Each backend in turn, with float64 on."""
    pytest.importorskip(request.param)
    with load(request.param).session(wide=True):
        yield load(request.param)


@pytest.fixture
def examine():
    """Some checks on a spec's first example, without the cost of the others and of shrinking."""

    def run(spec, backend, *checks, subject="rule", effort=None):
        spec.validate()
        example = next(Schedule(spec._definition, Level.STANDARD, LIGHT_COMPILING, 0).trials()).example
        options = Options(effort=effort or (LIGHT_COMPILING if backend.compiles_each_shape else STANDARD))
        base = base_case(spec._definition, backend, subject, example, options)
        return examine_case(spec._case(base, example), checks).results

    return run
