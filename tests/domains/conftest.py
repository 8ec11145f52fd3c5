import inspect

import pytest

from ruletest import Level, spec
from ruletest._function.effort import effort_for
from ruletest._spec.schedule import Schedule


@pytest.fixture
def spec_of():
    """A spec whose arguments have the given domains, and that does nothing with them."""

    def make(sizes=None, **domains):
        def primal(**arguments):
            return None

        primal.__signature__ = inspect.Signature(
            [inspect.Parameter(n, inspect.Parameter.KEYWORD_ONLY) for n in domains]
        )
        return spec(sizes=sizes, **domains)(primal)

    return make


@pytest.fixture
def examples(spec_of):
    """Every example of a spec, or of some domains."""

    def draw(made=None, /, *, level=Level.DEEP, seed=0, compiles=False, light=False, **domains):
        schedule = Schedule((made or spec_of(**domains))._definition, level, effort_for(level, compiles, light), seed)
        return [trial.example for trial in schedule.trials()]

    return draw
