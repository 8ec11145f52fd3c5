"""Which modes a torch rule offers: an absent mode is skipped, and a rule that crashes fails."""

import pytest

import ruletest

torch = pytest.importorskip("torch")
checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint
FAILED = {"fail", "error"}


@pytest.fixture
def x():
    return torch.tensor([0.3, 1.1, 2.0], dtype=torch.float64, requires_grad=True)


def slope(ctx, direction):
    return direction * ctx.saved_tensors[0].cos()


def sine(**rules):
    def forward(ctx, x):
        ctx.save_for_backward(x)
        ctx.save_for_forward(x)
        return x.sin()

    methods = {name: staticmethod(method) for name, method in {"forward": forward, **rules}.items()}
    return type("Sine", (torch.autograd.Function,), methods).apply


def missing_kernel(ctx, direction):
    return slope(ctx, direction) * torch.ones(3, dtype=torch.uint16).cumprod(0, dtype=torch.uint16)


def misshapen(ctx, direction):
    return slope(ctx, direction)[:2]


def raising(ctx, direction):
    raise RuntimeError("the kernel failed")


def declining(ctx, direction):
    raise NotImplementedError


@pytest.mark.parametrize("crash", [missing_kernel, misshapen, raising])
@pytest.mark.parametrize(("method", "mode"), [("backward", "reverse"), ("jvp", "forward")])
def test_a_rule_that_crashes_fails_although_the_other_mode_is_right(x, crash, method, mode, outcomes):
    report = ruletest.examine(sine(**{"backward": slope, "jvp": slope, method: crash}), (x,), level="quick")
    assert report.verdict == "fail"
    assert outcomes(report, mode) <= FAILED


@pytest.mark.parametrize(
    ("rules", "absent"),
    [
        ({"jvp": slope}, "reverse"),
        ({"jvp": slope, "backward": declining}, "reverse"),
        ({"backward": slope}, "forward"),
        ({"backward": slope, "jvp": declining}, "forward"),
    ],
)
def test_a_mode_that_is_absent_or_declined_is_skipped(x, rules, absent, outcomes):
    assert outcomes(ruletest.check(sine(**rules), (x,), level="quick"), absent) == {"skipped"}


@pytest.mark.parametrize("insist", [torch._assert_async, torch._assert], ids=["from C++", "from Python"])
def test_whatever_torch_raises_only_on_dual_tensors_means_no_forward_mode(x, insist, outcomes):
    """A `Function` written in C++ does so, with a plain RuntimeError."""

    def picky(x):
        insist(torch.tensor(torch.autograd.forward_ad.unpack_dual(x).tangent is None), "words that no list holds")
        return x.sin()

    report = ruletest.check(picky, (x,), level="quick")
    assert (outcomes(report, "forward"), outcomes(report, "reverse")) == ({"skipped"}, {"pass"})


def test_a_mistake_in_the_function_is_not_taken_for_a_missing_forward_mode(x):
    with pytest.raises(RuntimeError, match="must match the size") as raised:
        ruletest.engine("torch").jvp(lambda x: x + x[:2], (x,), (x,))
    assert not isinstance(raised.value, ruletest.Unsupported)


def test_exhausted_memory_is_not_taken_for_a_missing_forward_mode(x):
    def greedy(x):
        if torch.autograd.forward_ad.unpack_dual(x).tangent is not None:
            torch.empty(2**60, dtype=torch.uint8)
        return x.sin()

    with pytest.raises(RuntimeError, match="allocate") as raised:
        ruletest.engine("torch").jvp(greedy, (x,), (x,))
    assert not isinstance(raised.value, ruletest.Unsupported)


def scaled_sine(factor):
    return sine(backward=lambda ctx, g: factor * slope(ctx, g))


class Checkpointed(torch.nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.phase, self.sine = torch.nn.Parameter(torch.tensor([0.2, 0.5, -0.9]).double()), scaled_sine(factor)

    def forward(self, x):
        return checkpoint(lambda x: x * self.sine(self.phase), x.exp(), use_reentrant=True).tanh()


@pytest.mark.parametrize(("factor", "verdict"), [(1.0, "pass"), (1.01, "fail")])
def test_a_parameter_inside_a_reentrant_checkpoint(x, factor, verdict):
    report = ruletest.examine(Checkpointed(factor), (x,))
    assert report.verdict == verdict, report
    assert verdict == "pass" or "self.phase" in report.failures[0].reason


def test_a_reentrant_checkpoint_leaves_the_gradients_of_what_it_closes_over(x):
    module, outside = Checkpointed(1.0), torch.ones(3, dtype=x.dtype, requires_grad=True)
    module.phase.grad = torch.full_like(module.phase, 7)
    ruletest.check(lambda x: outside * module(x), (x,))
    assert module.phase.grad.tolist() == [7, 7, 7]
    assert outside.grad is None and x.grad is None


@pytest.mark.parametrize(("factor", "verdict"), [(1.0, "pass"), (1.01, "fail")])
def test_a_backward_that_adds_to_a_weights_grad_itself(x, factor, verdict):
    def layer(x, weight):
        class Recomputed(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x * weight

            @staticmethod
            def backward(ctx, g):
                if weight.requires_grad:
                    with torch.enable_grad():
                        (ctx.saved_tensors[0].detach() * weight).backward(factor * g)
                return g * weight

        return Recomputed.apply(x)

    report = ruletest.examine(layer, (x, x.detach().cos().requires_grad_()))
    assert report.verdict == verdict, report


@pytest.mark.parametrize(("factor", "verdict"), [(1.0, "pass"), (1.01, "fail")])
def test_a_rule_that_lives_in_a_tensor_subclass(x, factor, verdict, outcomes):
    class Angle(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            if func is torch.sin:
                return scaled_sine(factor)(args[0].as_subclass(torch.Tensor) * args[0].unit)
            return super().__torch_function__(func, types, args, kwargs or {})

    angle = x.detach().as_subclass(Angle).requires_grad_()
    angle.unit = 0.5
    report = ruletest.examine(torch.sin, (angle,))
    assert report.verdict == verdict, report
    assert outcomes(report, "reverse") == {verdict}


def test_a_subclass_with_its_own_dispatch_is_inconclusive(x):
    two = pytest.importorskip("torch.testing._internal.two_tensor").TwoTensor(x.detach(), x.detach())
    report = ruletest.examine(torch.sin, (two.requires_grad_(),))
    assert report.verdict == "inconclusive"
    assert "__torch_dispatch__" in str(report)
