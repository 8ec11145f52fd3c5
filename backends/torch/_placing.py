"""The device on which new tensors are made, and the state that the accelerators keep.

`torch.set_default_device` would not do: its mode is off during a backward pass, and Dynamo would trace it.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from ruletest._support.errors import UsageError, quote

_CHOSEN = [torch.device("cpu")]  # A backward pass runs in a thread of the device's, so this is not kept by thread.


def chosen() -> torch.device:
    return _CHOSEN[-1]


@contextmanager
def on_device(name: str) -> Iterator[None]:
    try:
        # The checks need float64 and a way back to the host, which MPS and the meta device lack.
        probe = torch.zeros(1, dtype=torch.float64, device=name)
        probe.cpu()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise UsageError(f"torch {torch.__version__} cannot use the device {name!r} here. {quote(error)}") from None
    with ExitStack() as stack:
        if (module := getattr(torch, probe.device.type, None)) in _in_use():
            stack.enter_context(module.device(probe.device))  # type: ignore[union-attr]  # Triton launches on this one.
        _CHOSEN.append(probe.device)
        stack.callback(_CHOSEN.pop)
        yield


def _in_use() -> list[Any]:
    """Asking an accelerator anything else would start it."""
    return [module for module in (torch.cuda, torch.xpu) if module.is_initialized()]


def synchronize() -> None:
    for module in _in_use():
        module.synchronize()


class Generators:
    """The state of the global generators: the CPU's, and that of each accelerator in use."""

    def __init__(self) -> None:
        self._cpu = torch.get_rng_state()
        self._devices = [(module, module.get_rng_state_all()) for module in _in_use()]

    def moved(self) -> bool:
        if len(_in_use()) > len(self._devices):
            return True
        return not torch.equal(torch.get_rng_state(), self._cpu) or not all(
            all(map(torch.equal, module.get_rng_state_all(), states)) for module, states in self._devices
        )

    def restore(self) -> None:
        torch.set_rng_state(self._cpu)
        self.restore_devices()

    def restore_devices(self) -> None:
        """cuDNN's recurrent layers keep a state of their own for dropout, which they seed anew only after this."""
        known = dict(self._devices)
        for module in _in_use():
            if module in known:
                module.set_rng_state_all(known[module])
            else:  # It has started since, from its first seed.
                module.manual_seed_all(module.initial_seed())
