"""A torch function is judged against itself in float64, whatever it casts to or closes over."""

import pytest

import ruletest

torch = pytest.importorskip("torch")
F = torch.nn.functional


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def leaf(*shape, dtype=torch.float32):
    return torch.randn(shape).to(dtype).requires_grad_()


def steeper(factor, dtypes=(torch.float64, torch.float32, torch.bfloat16, torch.float16)):
    """The identity, with a gradient that is too large by the factor in those dtypes."""

    class Steeper(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, g: g * (factor if g.dtype in dtypes else 1))

    return Steeper.apply


def verdicts(build, factor, args, **options):
    """Those of the function around a right rule, and around a wrong one."""
    return [ruletest.examine(build(steeper(each)), args, level="quick", **options).verdict for each in (1, factor)]


NARROW_INSIDE = {
    "a cast": lambda x: x.float().softmax(-1).to(x.dtype),
    "a cast to 16 bits": lambda x: x.bfloat16().tanh().to(x.dtype),
    "a dtype argument": lambda x: x.log_softmax(-1, dtype=torch.float32).to(x.dtype),
    "a new array": lambda x: torch.zeros(x.shape, dtype=torch.float32).add_(x.sin()),
    "a constant": lambda x: x.float() @ torch.arange(36.0).reshape(6, 6).cos(),
}


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
@pytest.mark.parametrize("narrow", NARROW_INSIDE)
def test_narrow_arithmetic_inside_costs_no_resolution(narrow, dtype):
    def build(rule):
        return lambda x: NARROW_INSIDE[narrow](rule(x))

    x = leaf(4, 6, dtype=dtype)
    assert ruletest.check(build(steeper(1)), (x,), level="quick").resolution < 1e-5
    assert ruletest.examine(build(steeper(1 + 1e-4)), (x,), level="quick").verdict == "fail"


@pytest.mark.medium
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_closed_over_matrix_is_widened(dtype):
    matrix = torch.randn(6, 6).to(dtype)
    args = (leaf(9, 6, dtype=dtype),)
    assert verdicts(lambda rule: lambda x: rule(x).abs() @ matrix, 1.02, args) == ["pass", "fail"]


@pytest.mark.medium
def test_dropout_keeps_its_mask():
    args = (leaf(8, 16, dtype=torch.bfloat16),)
    assert verdicts(lambda rule: lambda x: F.dropout(rule(x), 0.3).tanh(), 1.02, args) == ["pass", "fail"]


def test_autocast_inside_is_no_fault_on_any_route():
    def block(x, w):
        with torch.autocast("cpu", torch.bfloat16):
            return x + F.linear(x, w).tanh()

    assert ruletest.check(block, (leaf(2, 5, 8), leaf(8, 8))).verdict == "pass"


def test_a_gradient_that_is_only_rounding_is_judged_on_the_scale_of_its_terms():
    network = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4)).bfloat16()
    report = ruletest.check(network, (leaf(12, 3, dtype=torch.bfloat16),), level="quick")
    assert "self.0.bias" in report.differentiated


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_rule_that_is_wrong_only_in_the_callers_dtype_fails_at_quick(dtype):
    rule = steeper(1.08, [dtype])
    report = ruletest.examine(lambda x: rule(x).sin(), (leaf(16, 16, dtype=dtype),), level="quick")
    assert [result.check for result in report.failures] == ["reverse"]


def test_a_rule_deep_in_a_bfloat16_network_is_judged_alone():
    layers = torch.nn.ModuleList(torch.nn.Linear(24, 24) for _ in range(6)).bfloat16()
    x = torch.randn(16, 24).bfloat16()

    def through(rule):
        def loss(layers):
            h = x
            for layer in layers:
                h = F.layer_norm(h + layer(h).tanh() + rule(h) / 64, (24,))
            return h.float().pow(3).mean()

        return ruletest.examine(loss, (layers,), level="quick")

    assert through(steeper(1)).verdict == "pass"
    assert "It fails `reverse` by itself" in through(steeper(1.08, [torch.bfloat16])).failures[0].reason


@pytest.mark.parametrize(("dtype", "error"), [(torch.bfloat16, 0.04), (torch.float32, 2e-4)])
@pytest.mark.parametrize("reference", [None, torch.exp])
def test_a_fault_of_one_route_fails_with_or_without_a_reference(reference, dtype, error):
    def exp(error):
        class Exp(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x.exp()

            @staticmethod
            def backward(ctx, g):
                factor = 1 if g.is_contiguous() else 1 + error
                return (g.double() * ctx.saved_tensors[0].double().exp() * factor).to(g.dtype)

        return Exp.apply

    args = (leaf(40, 32, dtype=dtype),)
    reports = [
        ruletest.examine(exp(each), args, reference=reference, only=("reverse", "layout")) for each in (0, error)
    ]
    assert [[result.check for result in report.failures] for report in reports] == [[], ["layout"]]


def test_tf32_is_off_during_a_check_and_as_it_was_afterwards():
    seen = set()

    def fn(x):
        seen.add(torch.backends.cudnn.allow_tf32)
        return x.sin()

    assert torch.backends.cudnn.allow_tf32
    ruletest.check(fn, (leaf(3),), level="quick")
    assert (seen, torch.backends.cudnn.allow_tf32) == ({False}, True)


@pytest.mark.skipif(not hasattr(F, "grouped_mm"), reason="this release has no grouped product")
@pytest.mark.parametrize(
    "shapes", [((12, 8), (3, 8, 4)), ((3, 4, 8), (8, 12)), ((4, 12), (12, 8)), ((3, 4, 8), (3, 8, 4))]
)
def test_the_grouped_product_of_experts_is_widened_although_it_has_no_float64_kernel(shapes):
    ends = None if len(shapes[0]) == len(shapes[1]) == 3 else torch.tensor([4, 4, 12], dtype=torch.int32)
    args = tuple(leaf(*shape) for shape in shapes)
    assert ruletest.check(lambda a, b: F.grouped_mm(a, b, offs=ends), args, level="quick").resolution < 1e-5


def test_a_mask_that_the_rounding_of_a_draw_flips_is_no_fault():
    def is_flipped(seed):
        torch.manual_seed(seed)
        draws = [torch.rand(8, dtype=torch.bfloat16) for _ in range(2)]
        flips = [((r + 0.9).floor() != (r.double() + 0.9).floor()).any() for r in draws]
        return flips[0] and not flips[1]

    def with_drop_path(rule):
        def loss(x, w):
            mask = (torch.rand(8, dtype=x.dtype) + 0.9).floor()
            return (x.square() + rule(w) * mask[:, None] / 8).sum()

        return loss

    args = tuple(leaf(8, 8, dtype=torch.bfloat16) for _ in range(2))
    if (seed := next(filter(is_flipped, range(1000)), None)) is None:
        pytest.skip("this release draws no number whose rounding flips the mask")
    torch.manual_seed(seed)
    report = ruletest.check(with_drop_path(steeper(1)), args, level="quick")
    assert "chance" in {waiver for result in report.results for waiver in result.waivers}
    assert not ruletest.examine(with_drop_path(steeper(1.1, [torch.bfloat16])), args, level="quick")
