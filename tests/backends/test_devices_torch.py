"""What a GPU would need of the torch backend, shown on the meta device and on a simulated accelerator."""

import numpy as np
import pytest
import torch

import ruletest
from ruletest._backend import registry
from ruletest.backends.torch import _placing


class Accelerator:
    """It has a generator, and a fault that shows only when it is waited for."""

    def __init__(self):
        self.state, self.fault = 0, None

    def get_rng_state_all(self):
        return [torch.tensor(self.state)]

    def set_rng_state_all(self, states):
        self.state = int(states[0])

    def draw(self):
        self.state += 1
        return 1 + np.random.default_rng(self.state).random()

    def synchronize(self):
        if self.fault:
            raise RuntimeError(self.fault)


@pytest.fixture
def accelerator(monkeypatch):
    device = Accelerator()
    monkeypatch.setattr(_placing, "_in_use", lambda: [device])
    return device


def point():
    return torch.linspace(0.2, 1, 4, dtype=torch.float64, requires_grad=True)


def test_the_generator_of_a_device_is_replayed_and_restored(accelerator):
    accelerator.state = 7
    assert ruletest.examine(lambda x: x.sin() * accelerator.draw(), (point(),), level="quick").verdict == "pass"
    assert accelerator.state == 7


def test_a_fault_that_shows_late_is_laid_to_the_call_that_caused_it(accelerator):
    calls = []

    class Overrun(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            calls.append(accelerator.fault)
            return 2 * x

        @staticmethod
        def backward(ctx, g):
            accelerator.fault = "CUDA error: an illegal memory access was encountered"
            return 2 * g

    report = ruletest.examine(Overrun.apply, (point(),))
    (error,) = (result for result in report.results if result.status.failed)
    assert (report.verdict, error.status) == ("fail", "error")
    assert "The device broke during the VJP" in error.reason
    assert not any(calls)


def test_new_tensors_lie_on_the_chosen_device(monkeypatch):
    monkeypatch.setattr(_placing, "_CHOSEN", [torch.device("meta")])
    backend = registry.load("torch")
    xp = backend.xp
    made = [xp.asarray([1.0]), xp.arange(3), xp.linspace(0, 1, 3), xp.eye(2), xp.zeros(2), xp.full((2,), 1.0)]
    made += [xp.fft.fftfreq(4), backend.from_host(np.ones(2), "float32")]
    assert [tensor.device.type for tensor in made] == ["meta"] * len(made)
