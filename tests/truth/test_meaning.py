"""What a pass means: it is fine enough, it covers what was asked for, and no call left the function's domain."""

import numpy as np
import pytest

import ruletest

torch = pytest.importorskip("torch")

X = np.linspace(0.1, 1.0, 5)


@pytest.mark.medium
def test_a_pass_is_never_coarser_than_one_percent():
    reports = [ruletest.examine(lambda x, c=10.0**k: c + np.sin(x), (X,), grad=np.cos) for k in range(10, 17)]
    assert {report.verdict for report in reports} == {"pass", "inconclusive"}
    assert all(report.resolution <= 0.01 for report in reports if report)


@pytest.mark.parametrize(
    ("options", "verdict"),
    [
        ({}, "pass"),
        ({"order": 2}, "inconclusive"),
        ({"require": "higher-order"}, "inconclusive"),
        ({"only": ("reverse", "higher-order")}, "inconclusive"),
    ],
)
def test_an_undecided_check_warns_unless_it_was_asked_for(options, verdict):
    """The slope is so large that the curvature is lost in its rounding."""
    report = ruletest.examine(lambda x: 1e12 * x + x.sin(), (torch.tensor(X, requires_grad=True),), **options)
    assert "inconclusive" in [result.status for result in report.results if result.check == "higher-order"]
    assert report.verdict == verdict
    assert "`higher-order` could not decide" in report.warnings[0]


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
@pytest.mark.parametrize("probabilities", [[0.03, 0.4, 0.96], [0.0, 0.4, 1.0]])
def test_on_an_accelerator_no_call_leaves_the_range_of_probabilities(probabilities, dtype, monkeypatch):
    from ruletest.backends.torch._device import TorchDevice

    monkeypatch.setattr(TorchDevice, "is_accelerator", lambda self, array: True)
    outside = []

    def squared_error(w, p):
        if not torch._C._functorch.is_functorch_wrapped_tensor(p):
            outside.append(bool(((p < 0) | (p > 1)).any()))
        return w * (p - 0.3) ** 2

    w, p = (torch.tensor(values, dtype=dtype, requires_grad=True) for values in ([3, -2, 5], probabilities))
    assert ruletest.examine(squared_error, (w, p)).verdict == "pass"
    assert outside
    assert not any(outside)


@pytest.mark.parametrize("seed", range(3))
def test_a_float32_kernel_with_the_rounding_of_tf32_is_resolved_to_one_percent(seed):
    def ten_bits(x):
        fraction, exponent = np.frexp(x)
        return np.ldexp(np.rint(fraction * 2048) / 2048, exponent)

    def product(a, b):
        if a.dtype != np.float32:
            raise TypeError("only float32")
        return ten_bits(a) @ ten_bits(b)

    def verdict(factor):
        return ruletest.examine(product, args, vjp=lambda a, b, w: (w @ b.T, factor * a.T @ w), level="quick").verdict

    args = tuple(np.random.default_rng(seed).standard_normal((2, 5, 5), np.float32))
    assert verdict(1) == "pass"
    assert verdict(1.02) != "pass"


@pytest.mark.medium
def test_exploring_on_an_accelerator_goes_past_the_range_only_where_the_host_accepts_it(monkeypatch):
    """Arrays that were not asked for on the host stand for those on the device."""
    from ruletest._examine.explore.arguments import Arguments

    changed, on_device = Arguments.changed, []

    def noting_the_place(arguments, changes, beyond=None, on_host=False):
        on_device.append(not on_host)
        return changed(arguments, changes, beyond, on_host)

    monkeypatch.setattr(Arguments, "on_host", False)
    monkeypatch.setattr(Arguments, "changed", noting_the_place)
    negative_on_device, large_on_device = [], []

    def root(x):
        if on_device and on_device[-1]:
            negative_on_device.append(bool((x < -0.01).any()))
            large_on_device.append(bool((x > 10).any()))
        assert (x >= -0.01).all()
        return (x + 1).sqrt()

    monkeypatch.setattr("ruletest.backends.torch._device.TorchDevice.is_accelerator", lambda self, array: True)
    ruletest.check(root, (torch.tensor(X, requires_grad=True),), explore=True, level="quick")
    assert any(large_on_device)
    assert not any(negative_on_device)
