import pytest

import ruletest
from ruletest._backend.registry import load


@pytest.fixture(params=["numpy", "torch", "jax"])
def engine(request):
    pytest.importorskip(request.param)
    with load(request.param).session(wide=True):
        yield ruletest.engine(request.param)
