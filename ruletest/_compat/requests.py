"""A call of an engine's own checker, and ruletest's answer to it. Nothing here loads NumPy or an engine."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from .._backend import registry

if TYPE_CHECKING:
    from .._results.report import Report


class Original(NamedTuple):
    backend: str
    module: str  # The engine exports the function from here.


ORIGINALS = {
    "gradcheck": Original("torch", "torch.autograd.gradcheck"),
    "gradgradcheck": Original("torch", "torch.autograd.gradcheck"),
    "check_grads": Original("jax", "jax.test_util"),
}


class Default(float):
    """A tolerance that the call left out. Its type tells it from the same number stated."""


ATOL, RTOL = Default(1e-5), Default(1e-3)


@dataclass(frozen=True)
class Answer:
    rejection: Exception | None = None  # Unless the call passes, this is an exception of the original's type.
    report: Report | None = None  # The rejection rests on this, if it concerns the Jacobian.
    vacuous: str = ""  # This says why the pass means nothing, if it does.

    @property
    def undecided(self) -> bool:
        """Whether the rejection says that the derivative is unverified, and not that it is wrong."""
        return self.report is not None and not self.report.failures


class Request(Protocol):
    """One call. Making it raises what the original raises for arguments that contradict each other."""

    def answer(self, budget: float | None = None) -> Answer:
        """Check what the call asks for. What the function or its rule raises comes out as it is."""

    def deliver(self, answer: Answer) -> bool:
        """Tell whether the call passes, or raise the rejection where the original would."""

    def blind_spot(self) -> str:
        """Why the original would also pass a derivative of zero here, if it would."""


def request_for(name: str, arguments: Mapping[str, Any]) -> Request:
    """`arguments` has a value for every parameter of the function of that name."""
    backend = ORIGINALS[name].backend
    registry.require(backend)
    request: Request = getattr(import_module(f"ruletest.backends.{backend}._compat"), name)(**arguments)
    return request
