"""The global state that a call may change: random generators, and the buffers of modules that it closes over."""

from __future__ import annotations

import torch
from torch.nn.modules.module import register_module_forward_pre_hook


class Checkpoint:
    """Calling it puts the state back, and tells whether random numbers were drawn.

    Modules are found by watching which ones run before the first such call.
    """

    def __init__(self) -> None:
        self._cpu = torch.get_rng_state()
        self._devices = self._device_states()
        self._buffers: dict[tuple[torch.nn.Module, str], tuple[torch.Tensor, torch.Tensor]] = {}
        self._watch = register_module_forward_pre_hook(self._note)

    @staticmethod
    def _device_states() -> list[torch.Tensor]:
        return torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []

    def _note(self, module: torch.nn.Module, _: object) -> None:
        for name, buffer in module._buffers.items():
            if buffer is not None and (module, name) not in self._buffers and not torch.nn.parameter.is_lazy(buffer):
                self._buffers[module, name] = buffer, buffer.detach().clone()

    def __call__(self) -> bool:
        self._watch.remove()
        for (module, name), (buffer, saved) in self._buffers.items():
            module._buffers[name] = buffer
            if buffer.layout is torch.strided and buffer.shape == saved.shape and not torch.equal(buffer, saved):
                buffer.data.copy_(saved)
        drawn = not torch.equal(torch.get_rng_state(), self._cpu)
        if drawn:
            torch.set_rng_state(self._cpu)
        if not all(map(torch.equal, self._device_states(), self._devices)):
            torch.cuda.set_rng_state_all(self._devices)
            drawn = True
        return drawn
