"""A network's arrays stay where they lie, its cost does not grow with its size, and its verdict comes first."""

import pytest

import ruletest
from ruletest._backend.guard import OutOfTime
from ruletest._function import Runtime

torch = pytest.importorskip("torch")
nn = torch.nn


class Norm(nn.Module):
    """It computes in float32, as the norms of published transformers do."""

    def __init__(self, is_cut=False):
        super().__init__()
        self.is_cut = is_cut

    def forward(self, h):
        power = h.float().square().mean(-1, keepdim=True)
        return (h.float() * (power.detach() if self.is_cut else power).rsqrt()).to(h.dtype)


class Experts(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.router, self.experts = nn.Linear(width, 3), nn.ModuleList(nn.Linear(width, width) for _ in range(3))

    def forward(self, h):
        weights, chosen = self.router(h).softmax(-1).max(-1, keepdim=True)
        return sum(weights * (chosen == k) * expert(h) for k, expert in enumerate(self.experts))


LAYERS = {
    "smooth": lambda width: nn.SiLU(),
    "ReLU": lambda width: nn.ReLU(),
    "dropout": lambda width: nn.Dropout(0.2),
    "pooling": lambda width: nn.MaxPool1d(3, 1, 1),
    "batch norm": nn.BatchNorm1d,
    "experts": Experts,
}


def network(width, layer="smooth", is_cut=False):
    torch.manual_seed(0)
    blocks = [each for _ in range(4) for each in (nn.Linear(width, width), LAYERS[layer](width))]
    return nn.Sequential(*blocks, Norm(is_cut), nn.Linear(width, 4)), (torch.randn(12, width),)


@pytest.mark.slow
@pytest.mark.parametrize("layer", LAYERS)
def test_ordinary_layers_pass_and_hide_no_fault(layer):
    assert ruletest.check(*network(96, layer), level="quick").evaluations < 60
    assert ruletest.examine(*network(96, layer, is_cut=True), level="quick").verdict == "fail"


def test_the_calls_do_not_grow_with_the_size():
    small, large = (ruletest.check(*network(width), level="quick").evaluations for width in (80, 400))
    assert large <= small + 4


def test_no_whole_array_of_a_right_network_comes_to_the_host(monkeypatch):
    sizes, to_numpy = [], torch.Tensor.numpy

    def counted(tensor, **options):
        sizes.append(tensor.numel())
        return to_numpy(tensor, **options)

    monkeypatch.setattr(torch.Tensor, "numpy", counted)
    ruletest.check(*network(256), level="quick")
    assert 0 < max(sizes) < 256 * 256 / 8


@pytest.mark.parametrize("width", [8, 96])
def test_a_budget_cuts_the_explanation_and_keeps_the_verdict(width, monkeypatch):
    """The budget here counts calls, so that the machine's load does not matter."""
    most, running = 2 * ruletest.check(*network(width), level="quick").evaluations, Runtime.running

    def limited(runtime, *args):
        if runtime.calls >= most:
            raise OutOfTime
        return running(runtime, *args)

    monkeypatch.setattr(Runtime, "running", limited)
    report = ruletest.examine(*network(width, is_cut=True), level="quick", budget=1000)
    assert report.verdict == "fail"
    assert most <= report.evaluations <= most + 1


@pytest.mark.medium
@pytest.mark.parametrize(("error", "verdict"), [(0, "pass"), (1e-5, "fail")])
def test_plain_code_points_at_one_wrong_entry_that_a_direction_dilutes(error, verdict):
    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.sin()

        @staticmethod
        def backward(ctx, g):
            gradient = g * ctx.saved_tensors[0].cos()
            gradient[123, 45] *= 1 + error
            return gradient

    x = torch.randn(600, 600, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    x[123, 45] = 0.5
    report = ruletest.examine(lambda x: Sine.apply(x).relu().sum(), (x.requires_grad_(),), level="quick")
    assert report.verdict == verdict
    assert ("d x[123, 45]" in str(report)) == bool(error)


@pytest.mark.medium
@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (1.05, "fail")])
def test_parameters_behind_a_tiny_layer_scale_are_judged_too(factor, verdict):
    torch.manual_seed(0)
    branch = nn.Sequential(nn.Linear(96, 96), nn.LayerNorm(96), nn.Linear(96, 96), nn.GELU(), nn.Linear(96, 96))
    branch[1].register_forward_hook(lambda layer, args, y: factor * y - (factor - 1) * y.detach())
    head, x, labels = nn.Linear(96, 4), torch.randn(6, 96), torch.arange(6) % 4

    def loss(branch, head):
        return nn.functional.cross_entropy(head(x + 1e-7 * branch(x)), labels)

    assert ruletest.examine(loss, (branch, head), level="quick").verdict == verdict


@pytest.mark.parametrize("seed", range(4))
def test_the_last_bias_of_a_bfloat16_classifier_may_be_the_rounding_of_its_terms(seed):
    """With balanced labels and logits near zero, the terms of that gradient cancel."""
    torch.manual_seed(seed)
    layers = nn.Sequential(*(nn.Linear(16, 16) for _ in range(4)), nn.Linear(16, 2)).bfloat16()
    for parameter in layers[-1].parameters():
        nn.init.normal_(parameter, std=0.004)
    x, labels = torch.randn(2, 16).bfloat16(), torch.arange(2)
    report = ruletest.examine(lambda layers: nn.functional.cross_entropy(layers(x), labels), (layers,), level="quick")
    assert report.verdict == "pass", str(report)


@pytest.mark.medium
@pytest.mark.parametrize("seed", range(3))
def test_the_routes_of_a_bfloat16_network_differ_by_rounding_that_all_entries_share(seed):
    torch.manual_seed(seed)
    blocks = [each for _ in range(4) for each in (nn.Linear(32, 32), nn.LayerNorm(32), nn.GELU())]
    model, x = nn.Sequential(*blocks, nn.Linear(32, 2)).bfloat16(), torch.randn(2, 32).bfloat16()
    report = ruletest.examine(lambda model: nn.functional.cross_entropy(model(x), torch.arange(2)), (model,), order=1)
    assert report.verdict == "pass", str(report)


@pytest.mark.medium
def test_a_layout_that_draws_another_mask_with_a_faint_effect_is_no_fault():
    torch.manual_seed(0)
    x, w = (torch.randn(6, 8, requires_grad=True) for _ in range(2))
    report = ruletest.examine(
        lambda x, w: x.sin() + 1e-9 * nn.functional.dropout(w), (x, w), only=("reverse", "layout")
    )
    assert report.verdict == "pass", str(report)


@pytest.mark.medium
@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (1.02, "fail")])
def test_a_network_with_a_kernel_that_refuses_float64_is_judged_in_float32(factor, verdict):
    class Kernel(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            assert x.dtype != torch.float64
            ctx.save_for_backward(y := x.tanh())
            return y

        @staticmethod
        def backward(ctx, g):
            return factor * g * (1 - ctx.saved_tensors[0] ** 2)

    model, (x,) = network(48)
    model[4].register_forward_hook(lambda layer, args, y: Kernel.apply(y))
    labels = torch.arange(len(x)) % 4
    report = ruletest.examine(lambda model: nn.functional.cross_entropy(model(x), labels), (model,), level="quick")
    assert report.verdict == verdict, str(report)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("error", "verdict"), [(0, "pass"), (0.01, "fail")])
def test_what_bfloat16_hides_in_strong_parameters_excuses_no_fault_in_a_weak_one(error, verdict, seed):
    torch.manual_seed(seed)
    trunk = nn.Sequential(*(nn.Linear(96, 96) for _ in range(4))).bfloat16()
    branch, x = nn.Linear(96, 96, bias=False).bfloat16(), torch.randn(6, 96).bfloat16()

    def off_by(share, y):
        return y + share * (y - y.detach())

    def loss(trunk, branch):
        return (off_by(5e-4, trunk(x)) + 1e-4 * off_by(error, branch(x))).float().square().mean()

    assert ruletest.examine(loss, (trunk, branch), level="quick", seed=seed).verdict == verdict
