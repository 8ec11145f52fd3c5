import pytest

from ruletest import Level
from ruletest._backend.registry import load
from ruletest._driver import examine_case
from ruletest._function import Options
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

    def run(spec, backend, *checks, subject="rule", brief=None):
        spec.validate()
        example = next(Schedule(spec._definition, Level.STANDARD, 0, few_shapes=True).trials()).example
        options = Options(brief=backend.compiles_each_shape if brief is None else brief)
        base = base_case(spec._definition, backend, subject, example, options)
        return examine_case(spec._case(base, example), checks).results

    return run
