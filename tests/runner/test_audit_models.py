"""`ruletest audit` gives a row to the outermost module that a script differentiates."""

import pytest

pytestmark = pytest.mark.slow

ON_TORCH = """
    import torch

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.last = torch.nn.Linear(4, 6), torch.nn.Linear(6, 2)

        def forward(self, x):
            h = self.first(x)
            return self.last(h + (h.detach() if self.training and CUT else h) ** 2)

    model, teacher = Net(), torch.nn.Linear(4, 2).requires_grad_(False)
    optimiser = torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(2):
        x = torch.randn(8, 4)
        torch.nn.MSELoss()(model(x), teacher(x)).backward()
        optimiser.step()
    model.eval().half().requires_grad_(False)
"""
ON_JAX = """
    import jax

    key, x = jax.random.key(0), jax.numpy.linspace(-1, 1, 6).reshape(3, 2)
    bend = lambda h: h + (jax.lax.stop_gradient(h) if CUT else h) ** 2
"""
SCRIPTS = {
    "torch": ON_TORCH,
    "equinox": ON_JAX
    + """
    import equinox as eqx

    class Net(eqx.Module):
        layer: eqx.nn.Linear
        __call__ = lambda self, x: bend(self.layer(x))

    eqx.filter_jit(eqx.filter_grad(lambda model: jax.vmap(model)(x).sum()))(Net(eqx.nn.Linear(2, 2, key=key)))
    """,
    "flax.linen": ON_JAX
    + """
    import flax.linen as nn

    class Net(nn.Module):
        __call__ = nn.compact(lambda self, x: bend(nn.Dense(2)(x)))

    jax.jit(jax.grad(lambda variables: Net().apply(variables, x).sum()))(Net().init(key, x))
    """,
    "flax.nnx": ON_JAX
    + """
    from flax import nnx

    class Net(nnx.Module):
        def __init__(self):
            self.layer = nnx.Linear(2, 2, rngs=nnx.Rngs(0))

        def __call__(self, x):
            return bend(self.layer(x))

    nnx.grad(lambda model: model(x).sum())(Net())
    """,
}


@pytest.mark.parametrize(("library", "cut"), [("torch", False), *((library, True) for library in SCRIPTS)])
def test_a_model_is_checked_as_it_was_when_it_trained(project, library, cut):
    pytest.importorskip(library)
    project.write("train.py", SCRIPTS[library].replace("CUT", str(cut)))
    output = project.run("ruletest audit train.py", int(cut))
    assert project.statuses() == {"__main__.Net": {"fail" if cut else "pass"}}
    assert ("cuts the graph at train.py:" in output) == cut


def test_with_a_package_the_model_has_no_row(project):
    pytest.importorskip("torch")
    project.write("train.py", ON_TORCH.replace("CUT", "True"))
    assert "Nothing was checked" in project.run("ruletest audit --package json train.py", 2)
