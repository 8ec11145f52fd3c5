"""Everyday float32 code passes with no options, and the caller's state is left as it was found."""

import random
import warnings

import numpy as np
import pytest

import ruletest

torch = pytest.importorskip("torch")
nn = torch.nn


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def network():
    return nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.ReLU(), nn.Dropout(0.3), nn.Linear(6, 2)).train()


def test_batch_norm_and_dropout_in_training_mode(outcomes):
    net, x = network(), torch.randn(5, 4, requires_grad=True)
    net(x).sum().backward()
    tensors = [x, *net.parameters(), *net.buffers()]
    before = [(t.clone(), t._version, t.grad, None if t.grad is None else t.grad.clone()) for t in tensors]
    state = torch.get_rng_state()

    report = ruletest.check(net, (x,))

    assert outcomes(report, "reverse") == outcomes(report, "mutation") == {"pass"}
    assert report.resolution < 1e-5
    assert torch.equal(torch.get_rng_state(), state)
    assert net.training
    for old, new, (values, version, grad, grad_values) in zip(
        tensors, [x, *net.parameters(), *net.buffers()], before, strict=True
    ):
        assert new is old and new.dtype == values.dtype and torch.equal(new, values) and new._version == version
        assert new.grad is grad and (grad is None or torch.equal(grad, grad_values))


@pytest.mark.slow
def test_a_small_error_shows_through_batch_norm_and_dropout():
    net = network()
    net[2].register_full_backward_hook(lambda module, given, _: (1.001 * given[0],))
    assert ruletest.examine(net, (torch.randn(5, 4),), level="quick").verdict == "fail"


@pytest.mark.medium
def test_a_transformer_layer():
    layer = nn.TransformerEncoderLayer(8, 2, 12, batch_first=True)
    assert ruletest.check(layer, (torch.randn(2, 3, 8, requires_grad=True),)).resolution < 1e-5


@pytest.mark.medium
def test_a_convolution_with_a_loss_and_labels():
    net = nn.Sequential(nn.Conv2d(1, 2, 3), nn.GELU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 3))
    args = net, torch.randn(2, 1, 6, 6), torch.tensor([2, 0])
    ruletest.check(lambda net, x, labels: nn.functional.cross_entropy(net(x), labels), args)


def test_a_recurrent_layer():
    ruletest.check(nn.GRU(2, 3), (torch.randn(3, 1, 2, requires_grad=True),), level="quick")


def test_a_closed_over_module():
    net = network()
    before = {name: value.clone() for name, value in net.state_dict().items()}
    ruletest.check(lambda x: net(x).tanh(), (torch.randn(5, 4, requires_grad=True),))
    assert all(torch.equal(value, before[name]) for name, value in net.state_dict().items())
    assert all(p.grad is None and p.dtype == torch.float32 for p in net.parameters())


@pytest.mark.parametrize(
    ("mark", "order", "expected"),
    [
        (torch.autograd.function.once_differentiable, 2, "skipped"),
        (lambda f: f, 1, "skipped"),
        (lambda f: f, 2, "fail"),
    ],
    ids=["marked", "declared", "silent"],
)
def test_a_first_order_only_kernel(mark, order, expected, outcomes):
    """A gradient without a graph is a constant, so inside a larger function its own derivative is silently zero."""

    class Softplus(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return torch.from_numpy(np.logaddexp(0, x.numpy(force=True)))

        @staticmethod
        @mark
        def backward(ctx, g):
            return torch.from_numpy(g.numpy(force=True) / (1 + np.exp(-ctx.saved_tensors[0].numpy(force=True))))

    report = ruletest.examine(Softplus.apply, (torch.randn(3, 4, requires_grad=True),), order=order)
    assert outcomes(report, "higher-order") - {"skipped"} == {expected} - {"skipped"}
    assert bool(report) is (expected == "skipped")


def test_the_caller_s_graph_is_still_usable():
    leaf = torch.randn(3, requires_grad=True)
    inner = leaf.exp()
    ruletest.check(torch.sin, (inner,))
    assert leaf.grad is None
    inner.sum().backward()
    assert torch.equal(leaf.grad, inner)


@pytest.mark.parametrize("setting", [torch.no_grad, torch.inference_mode, torch.autograd.detect_anomaly])
@pytest.mark.filterwarnings("ignore:Anomaly")
def test_torch_s_settings_change_no_verdict_and_stay(setting):
    def settings():
        modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.is_anomaly_enabled()
        return *modes, torch.get_default_dtype(), len(nn.modules.module._global_forward_pre_hooks)

    x = torch.randn(3, requires_grad=True)
    with setting():
        before = settings()
        assert ruletest.examine(torch.sin, (x,), level="quick").verdict == "pass"
        assert ruletest.examine(lambda x: x * x.detach(), (x,), level="quick").verdict == "fail"
        assert ruletest.examine(lambda x: 1 / 0, (x,)).verdict == "fail"
        assert settings() == before


def test_numpy_s_error_settings_and_warning_filters_change_no_verdict_and_stay():
    with np.errstate(all="raise"), warnings.catch_warnings(action="error"):
        ruletest.check(np.log, (np.array([1e-9, 1.0]),), grad=lambda x: 1 / x)
        assert set(np.geterr().values()) == {"raise"}
        assert warnings.filters[0][0] == "error"


@pytest.mark.parametrize("module", [np.random, random], ids=["numpy", "python"])
def test_a_global_generator_is_replayed_and_left_as_found(module):
    module.seed(1)
    expected = module.random()
    module.seed(1)
    ruletest.check(lambda x: x.sin() * (1 + module.random()), (torch.randn(3, requires_grad=True),))
    assert module.random() == expected


def test_a_generator_among_the_arguments_is_replayed_and_left_as_found():
    generator = torch.Generator().manual_seed(1)
    state = generator.get_state()
    ruletest.check(lambda x, g: x * torch.rand(3, generator=g), (torch.randn(3, requires_grad=True), generator))
    assert torch.equal(generator.get_state(), state)


def test_a_rule_that_writes_to_its_arguments_does_not_reach_the_caller_s(x):
    def careless(p):
        p["calls"].append(1)
        return np.sin(p["x"], out=p["x"])

    p = {"x": x.copy(), "calls": []}
    assert ruletest.examine(careless, (p,), vjp=lambda p, g: {"x": np.cos(p["x"]) * g}).verdict == "fail"
    assert (p["x"] == x).all() and not p["calls"]


def test_read_only_arrays(x):
    x.setflags(write=False)
    ruletest.check(np.sin, (x,), grad=np.cos)
