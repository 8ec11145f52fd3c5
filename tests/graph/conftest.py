import pytest

from ruletest._backend import registry
from ruletest._graph import flatten, memory


@pytest.fixture(params=["numpy", "torch", "jax"])
def backend(request):
    pytest.importorskip(request.param)
    loaded = registry.load(request.param)
    with loaded.session(wide=True):
        yield loaded


@pytest.fixture
def on_engine(backend):
    """Moves a graph of NumPy arrays to the engine, overlap included."""

    def move(value):
        graph = flatten(value)
        arrays = [backend.from_host(leaf.copy(), leaf.dtype.name) for leaf in graph.leaves]
        return graph.rebuild(memory.lay_out(graph.leaves, arrays))

    return move
