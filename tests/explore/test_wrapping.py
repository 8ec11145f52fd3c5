"""Offsets in 32 bits, which the deep level reaches with long strides."""

import resource
import sys

import pytest

import ruletest
from ruletest._examine.explore import search

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Other systems may not reserve the addresses.")


@pytest.fixture(autouse=True)
def strides_alone(monkeypatch):
    monkeypatch.setattr(search, "inputs", lambda *_: ())


def loaded(x, dtype):
    """The entries as a kernel finds them, by offsets of that dtype from the array's address."""
    memory = x.new_empty(0).set_(x.untyped_storage())
    rows, columns = (torch.arange(n, dtype=dtype) * step for n, step in zip(x.shape, x.stride(), strict=True))
    return memory[x.storage_offset() + (rows[:, None] + columns).long()]


def explored(narrow="", level="deep", dtype=torch.bfloat16):
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, scale):
            ctx.save_for_backward(x, scale)
            return x.sin() * scale

        @staticmethod
        def backward(ctx, g):
            named = zip(("x", "scale", "cotangent"), (*ctx.saved_tensors, g), strict=True)
            x, scale, g = (loaded(each, torch.int32 if name == narrow else torch.int64) for name, each in named)
            return g * scale * x.cos(), None

    x, scale = torch.randn(2, 3, 4, generator=torch.Generator().manual_seed(0)).to(dtype)
    return ruletest.examine(Product.apply, (x.requires_grad_(), scale), explore=True, level=level, only="reverse")


@pytest.mark.parametrize(("narrow", "words"), [("x", "x"), ("scale", "scale"), ("cotangent", "the cotangent of out")])
def test_an_offset_that_wraps_fails_at_the_deep_level(narrow, words):
    assert f"With axis 0 of {words} spread over 2^31 entries" in explored(narrow).failures[0].reason
    assert not explored(narrow, "standard").failures


def test_offsets_in_64_bits_pass_and_no_gap_is_touched():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    assert "1 of long strides" in explored().results[-1].notes[0]
    # The result and the gradient of this one are views of the arrays that are spread out.
    x = torch.ones(3, 4, dtype=torch.bfloat16, requires_grad=True)
    report = ruletest.check(lambda x: x.T, (x,), explore=True, level="deep", only="reverse")
    assert "1 of long strides" in report.results[-1].notes[0]
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 2**20  # This counts kibibytes.


@pytest.mark.parametrize(("most", "verdict"), [(2, "fail"), (0, "pass")])
def test_without_the_addresses_it_tries_16_bits_and_then_warns(monkeypatch, most, verdict):
    from ruletest.backends.torch._backend import TorchBackend

    def spread(array, strides, margin, spread=TorchBackend.spread):
        if array.itemsize > most and margin > 2**20:
            raise MemoryError
        return spread(array, strides, margin)

    monkeypatch.setattr(TorchBackend, "spread", staticmethod(spread))
    report = explored("x", dtype=torch.float32)
    assert report.verdict == verdict
    assert verdict == "fail" or "Offsets beyond 32 bits were not tried" in str(report.warnings)
