"""What only an accelerator shows, with the CPU standing in for one."""

import pytest

import ruletest

torch = pytest.importorskip("torch")
internals = pytest.importorskip("ruletest.backends.torch._internals")
F = torch.nn.functional


@pytest.fixture(autouse=True)
def accelerator(monkeypatch):
    monkeypatch.setattr("ruletest.backends.torch._device.TorchDevice.is_accelerator", lambda self, array: True)


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(len(shape))).requires_grad_()


def test_an_index_out_of_range_never_reaches_the_device(monkeypatch):
    """The host gets a copy of the labels, so the caller's own tensor stands for the one on the device."""
    monkeypatch.setattr("ruletest._examine.explore.arguments.Arguments.on_host", False)
    labels, rows = torch.tensor([0, 4, 2]), []

    class Launches(internals.EagerDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            if operator is torch.ops.aten.embedding.default and args[1] is labels:
                rows.append(len(args[0]))
            return operator(*args, **(kwargs or {}))

    with Launches():
        ruletest.check(lambda w: F.embedding(labels, w), (normal(5, 4),), explore=True, level="quick")
    assert min(rows) == 5 < max(rows)


@pytest.mark.parametrize(("scale", "warns"), [(1.0, False), (2.0**20, True)])
def test_a_backward_that_overflows_under_float16_autocast_gets_a_warning(scale, warns):
    class Product(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cpu")
        def forward(ctx, x, w):
            ctx.save_for_backward(x, w)
            return x @ w

        @staticmethod
        @torch.amp.custom_bwd(device_type="cpu")
        def backward(ctx, g):
            x, w = ctx.saved_tensors
            return (scale * g) @ w.T / scale, x.T @ g

    report = ruletest.check(Product.apply, (normal(8, 16), normal(16, 8)), only=("reverse", "training"))
    assert any("autocast to float16" in warning for warning in report.warnings) is warns


def test_a_kernel_that_the_deterministic_mode_swaps_reads_no_new_memory():
    def rounds_otherwise(x):
        return x.sin() * (1.001 if torch.are_deterministic_algorithms_enabled() else 1.0)

    assert ruletest.examine(rounds_otherwise, (normal(4, 5),), only=("reverse", "training")).verdict == "pass"


def test_a_nan_at_a_kink_gets_a_warning_in_the_callers_dtype_too():
    class Magnitude(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: (ctx.save_for_backward(x), x.abs())[1])

        @staticmethod
        def backward(ctx, g):
            (x,) = ctx.saved_tensors
            return g * (x.sign() if x.dtype == torch.float64 else x / x.abs())

    assert ruletest.check(
        Magnitude.apply, (torch.tensor([0.0, 1.0, -2.0], requires_grad=True),), level="quick"
    ).warnings
