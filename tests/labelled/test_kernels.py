"""Every emulated kernel passes against its reference, and fails with a fault planted in it."""

import pytest
import torch

import ruletest

from ._kernels import FAULTS, KERNELS, planted

pytestmark = pytest.mark.slow

each_kernel = pytest.mark.parametrize(
    ("name", "dtype"), [(name, dtype) for name, (_, dtypes) in KERNELS.items() for dtype in dtypes]
)


def build(name, dtype):
    torch.manual_seed(0)
    return KERNELS[name][0](getattr(torch, dtype))


@each_kernel
def test_a_right_kernel_passes(name, dtype, as_recorded):
    fn, reference, args = build(name, dtype)
    report = ruletest.examine(fn, args, reference=reference)
    as_recorded(f"kernel {name} {dtype}", report)
    assert report.verdict == "pass", str(report)


@each_kernel
@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_fails(name, dtype, fault, as_recorded):
    fn, reference, args = build(name, dtype)
    report = ruletest.examine(planted(fn, FAULTS[fault]), args, reference=reference, level="quick")
    as_recorded(f"kernel {name} {dtype}, {fault}", report)
    assert report.verdict == "fail", str(report)
