"""What people have in PyTorch: a `Function`, a `custom_op` or a module."""

import pytest

import ruletest

torch = pytest.importorskip("torch")
nn = torch.nn
FIRST_ORDER = {"level": "quick"}


def tensor(*shape, dtype=torch.float64, requires_grad=True):
    values = torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(sum(shape)))
    return values.requires_grad_(requires_grad)


def sine(factor=1.0):
    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(ctx, angle):
            ctx.save_for_backward(angle)
            return angle.sin()

        @staticmethod
        def backward(ctx, g):
            return factor * ctx.saved_tensors[0].cos().conj() * g

    return Sine.apply


class Product(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(left, right, scale):
        return scale * left * right

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.scale = inputs[2]
        ctx.save_for_backward(*inputs[:2])
        ctx.save_for_forward(*inputs[:2])

    @staticmethod
    def backward(ctx, g):
        left, right = ctx.saved_tensors
        return ctx.scale * g * right, ctx.scale * g * left, None

    @staticmethod
    def jvp(ctx, d_left, d_right, _):
        left, right = ctx.saved_tensors
        return ctx.scale * (d_left * right + left * d_right)


def test_an_old_style_function_has_no_forward_mode(outcomes, reasons):
    report = ruletest.check(sine(), (tensor(4),))
    assert (report.name, report.backend) == ("Sine", "torch")
    assert outcomes(report, "reverse") == {"pass"}
    assert outcomes(report, "forward") == {"skipped"}
    assert "jvp" in reasons(report, "forward")


def test_a_new_style_function_gets_every_transformation(outcomes):
    report = ruletest.check(Product.apply, (tensor(2, 3), tensor(2, 3).exp(), 0.5))
    for check in ("forward", "reverse", "adjoint", "linearity", "chunks", "layout", "repeat", "higher-order"):
        assert outcomes(report, check) == {"pass"}, report


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16", "complex128", "complex64"])
@pytest.mark.parametrize(("factor", "verdict"), [(1.0, "pass"), (1.00001, "fail")])
def test_every_dtype_is_judged_finely(dtype, factor, verdict):
    report = ruletest.examine(sine(factor), (tensor(2, 3, dtype=getattr(torch, dtype)),), strict=True)
    assert report.verdict == verdict, report
    assert {result.dtype for result in report.results} == {dtype}


@pytest.mark.parametrize(("factor", "verdict"), [(1.0, "pass"), (1.1, "fail")])
def test_a_kernel_that_only_takes_float32(factor, verdict, reasons):
    def kernel(x):
        assert x.dtype == torch.float32, "float32 only"
        return sine(factor)(x)

    report = ruletest.examine(kernel, (tensor(5, dtype=torch.float32),))
    assert report.verdict == verdict, report
    assert "differenced in float32" in reasons(report, "reverse")


def test_only_tensors_that_require_grad_are_differentiated():
    def wrong_in_b(a, b):
        return a * sine(2.0)(b)

    ruletest.check(wrong_in_b, (tensor(3), tensor(3, requires_grad=False)), **FIRST_ORDER)
    assert ruletest.examine(wrong_in_b, (tensor(3), tensor(3)), **FIRST_ORDER).verdict == "fail"


def test_a_keyword_tensor_is_differentiated_and_named():
    report = ruletest.examine(
        lambda x, *, phase, n: x**n * sine(2.0)(phase), (tensor(3),), {"phase": tensor(3), "n": 2}
    )
    assert "/ d phase[" in report.failures[0].reason


def test_integer_results_are_left_alone():
    ruletest.check(lambda x: torch.sort(x), (tensor(5),))


def test_a_cut_graph_is_a_wrong_gradient():
    report = ruletest.examine(lambda x: torch.from_numpy(x.detach().numpy() ** 2), (tensor(3),))
    assert report.verdict == "fail"
    assert "the graph is cut" in str(report)


class Layer(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.inner, self.sine = nn.Linear(3, 3), sine(factor)
        self.phase = nn.Parameter(torch.tensor([0.2, 0.5, -0.9]))
        self.register_buffer("shift", torch.tensor([1.0, 2.0, 3.0]))

    def forward(self, x):
        return self.inner(x) * self.sine(self.phase) + self.shift


@pytest.mark.medium
def test_a_module_is_differentiated_in_its_parameters():
    x = tensor(2, 3, dtype=torch.float32, requires_grad=False)
    ruletest.check(Layer(1.0), (x,), **FIRST_ORDER)
    for fn in (Layer(2.0), Layer(2.0).forward):
        assert "/ d self.phase[" in ruletest.examine(fn, (x,), **FIRST_ORDER).failures[0].reason


def test_a_frozen_parameter_is_not():
    layer = Layer(2.0)
    layer.phase.requires_grad_(False)
    ruletest.check(layer, (tensor(2, 3, dtype=torch.float32),), **FIRST_ORDER)


def test_a_module_as_an_argument():
    report = ruletest.examine(lambda net, x: net(x).sum(), (Layer(2.0), tensor(3, dtype=torch.float32)), **FIRST_ORDER)
    assert "/ d net.phase[" in report.failures[0].reason


@pytest.mark.parametrize(("use", "verdict"), [(lambda w: w, "pass"), (torch.detach, "fail")])
def test_tied_weights_count_in_both_places(use, verdict):
    class Tied(nn.Module):
        def __init__(self):
            super().__init__()
            self.encode, self.decode = nn.Linear(3, 3), nn.Linear(3, 3)
            self.decode.weight = self.encode.weight

        def forward(self, x):
            return self.encode(x).tanh() @ use(self.decode.weight) + self.decode.bias

    module = Tied()
    assert ruletest.examine(module, (tensor(2, 3, dtype=torch.float32),), **FIRST_ORDER).verdict == verdict
    assert module.decode.weight is module.encode.weight


@pytest.mark.parametrize(("factor", "verdict"), [(1.0, "pass"), (1.001, "fail")])
def test_a_custom_op(factor, verdict, outcomes):
    @torch.library.custom_op(f"ruletest_examine::cube_{verdict}", mutates_args=())
    def cube(x: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(x.numpy(force=True) ** 3)

    cube.register_autograd(
        lambda ctx, g: factor * 3 * ctx.saved_tensors[0] ** 2 * g,
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    )
    report = ruletest.examine(cube, (tensor(2, 3, dtype=torch.float32),))
    assert report.verdict == verdict, report
    assert outcomes(report, "forward") == {"skipped"}
    assert "cube" in report.name


def test_a_custom_op_without_a_backward_is_inconclusive():
    @torch.library.custom_op("ruletest_examine::bare", mutates_args=())
    def bare(x: torch.Tensor) -> torch.Tensor:
        return x * x

    report = ruletest.examine(bare, (tensor(3),))
    assert report.verdict == "inconclusive"
    assert "No mode verified" in str(report)


@pytest.mark.parametrize(("declared", "verdict"), [(("calls",), "pass"), ((), "fail")])
def test_a_custom_op_may_write_to_its_mutates_args(declared, verdict):
    @torch.library.custom_op(f"ruletest_examine::count_{verdict}", mutates_args=declared)
    def count(calls: torch.Tensor) -> None:
        calls.add_(1)

    def counted(x, calls):
        count(calls)
        return x.sin()

    calls = torch.zeros(2)
    report = ruletest.examine(counted, (tensor(3, dtype=torch.float32), calls))
    assert report.verdict == verdict, report
    assert verdict == "pass" or "overwrites calls" in report.failures[0].reason
    assert not calls.any()


@pytest.mark.parametrize(("factor", "verdict"), [(1.0, "pass"), (0.5, "fail")])
def test_an_in_place_function_that_marks_its_input_dirty(factor, verdict):
    class Exp(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x.exp_())
            ctx.save_for_backward(x)
            return x

        @staticmethod
        def backward(ctx, g):
            return factor * ctx.saved_tensors[0] * g

    x = tensor(2, 3)
    report = ruletest.examine(Exp.apply, (x,))
    assert report.verdict == verdict, report
    assert torch.equal(x, tensor(2, 3))


def test_the_function_gets_arrays_on_the_device_and_never_in_a_narrower_dtype():
    seen = set()

    def spy(x):
        seen.add((x.device, x.dtype))
        return x.sin()

    x = tensor(2, 3, dtype=torch.float32)
    ruletest.check(spy, (x,))
    assert seen == {(x.device, torch.float32), (x.device, torch.float64)}


def test_chunks_run_in_both_modes_beside_a_tensor_that_is_not_differentiated():
    x, index = torch.linspace(1, 2, 4, dtype=torch.float64, requires_grad=True), torch.tensor([0, 2, 2])
    report = ruletest.check(lambda x, index: x[index].sin(), (x, index), only="chunks")
    assert {result.mode for result in report.results if result.status == "pass"} == {"forward", "reverse", "vmap"}


@pytest.mark.medium
@pytest.mark.parametrize("seed", range(3))
def test_the_curvature_of_a_saturated_softmax_is_rounding_and_no_fault(seed):
    x = torch.tensor([1.3, -90.0], dtype=torch.float64, requires_grad=True)
    assert not ruletest.examine(lambda x: x.softmax(-1), (x,), level="deep", only="higher-order", seed=seed).failures


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_dropout_under_a_seed_of_its_own_is_judged_in_each_layout(dtype):
    def seeded(x):
        with torch.random.fork_rng():
            torch.manual_seed(42)
            return torch.nn.functional.dropout(x)

    x = torch.randn(5, 5, dtype=getattr(torch, dtype), requires_grad=True)
    if seeded(x).equal(seeded(x.mT.contiguous().mT)):
        pytest.skip("This release of torch draws the same mask in every layout.")
    report = ruletest.check(seeded, (x,))
    assert {str(result.status) for result in report.results if result.check == "layout"} == {"pass"}
