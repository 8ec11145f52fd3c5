"""Each engine's `xp`, with the transformations that it must survive."""

from importlib import import_module

import numpy as np
import pytest


class Harness:
    """Runs functions of `(xp, *arrays)` on one engine, from host arrays to host arrays."""

    def __init__(self, name):
        self.name = name
        self.engine = pytest.importorskip(name)
        self.xp = import_module(f"ruletest.backends.{name}._xp").xp

    def host(self, value):
        if isinstance(value, dict):
            return {key: self.host(part) for key, part in value.items()}
        if isinstance(value, tuple | list):
            return [self.host(part) for part in value]
        return np.asarray(value)  # torch refuses this for a lazily conjugated tensor

    def run(self, function, *arrays):
        """On JAX as one program, since compiling is the whole cost."""

        def call(*values):
            return function(self.xp, *values)

        values = [self.xp.asarray(array) for array in arrays]
        return self.host((self.engine.jit(call) if self.name == "jax" else call)(*values))

    @property
    def transforms(self):
        """Has `vmap`, `jvp` and `grad`."""
        return self.engine if self.name == "jax" else self.engine.func


def _harness(name):
    harness = Harness(name)
    if name == "jax":
        with harness.engine.enable_x64(True):
            yield harness
    else:
        yield harness


@pytest.fixture(params=["numpy", "jax", "torch"])
def on(request):
    yield from _harness(request.param)


@pytest.fixture(params=["jax", "torch"])
def on_ad(request):
    yield from _harness(request.param)


@pytest.fixture
def on_torch():
    yield from _harness("torch")
