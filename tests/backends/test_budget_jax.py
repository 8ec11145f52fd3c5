"""The budget of compiled programs for an item. Compiling is most of JAX's cost.

An eager operation is compiled once for each shape, dtype and transformation, and later items reuse it. So the budget
has two parts: the programs in a new process, and those that are the item's own.
"""

import pytest

from ruletest import Level, array, spec
from ruletest._spec.running import run_item

pytestmark = pytest.mark.slow

jax = pytest.importorskip("jax")
transfer = pytest.importorskip("ruletest.backends.jax._transfer")

COMPILATION = "/jax/core/compile/backend_compile_duration"  # A hit in the cache on disk is such an event too.
OWN_PROGRAMS = 12


@spec(x=array(complex=True), native={"jax": "jax.numpy:sin"})
def sine(xp, x):
    return xp.sin(x)


sine.derivative(lambda xp, x: xp.cos(x))


@spec(a=array("m k", complex=True), b=array("k n", complex=True), native={"jax": "jax.numpy:matmul"})
def product(xp, a, b):
    return a @ b


@product.jvp(chunked=True)
def _(x, dx):
    return dx.a @ x.b + x.a @ dx.b


@product.vjp(chunked=True)
def _(xp, x, dy):
    return {"a": dy @ xp.conj(x.b).mT, "b": xp.conj(x.a).mT @ dy}


@pytest.fixture
def programs(monkeypatch):
    """Counts the compilations of an item, in a process that has compiled nothing before the first."""
    events = []

    def listen(event, duration, **details):
        events.append(event)

    def count(made, subject, seed):
        events.clear()
        results = run_item(made, "jax", subject, level=Level.STANDARD, seed=seed, light=True)
        assert {str(result.status) for result in results} == {"pass", "skipped"}
        return events.count(COMPILATION)

    monkeypatch.setattr(transfer, "PLAIN_TRANSFERS", float("inf"))  # Its programs depend on the tests before.
    jax.clear_caches()
    jax.monitoring.register_event_duration_secs_listener(listen)
    yield count
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.parametrize(
    ("made", "subject", "budget"),
    [(sine, "rule", 42), (sine, "native", 32), (product, "rule", 85), (product, "native", 58)],
    ids=lambda value: getattr(value, "name", None),
)
def test_an_item_keeps_to_its_budget(programs, made, subject, budget):
    assert programs(made, subject, seed=0) <= budget
    # Other values bring no other shapes, so only the item's own functions are compiled again.
    assert 0 < programs(made, subject, seed=1) <= OWN_PROGRAMS
