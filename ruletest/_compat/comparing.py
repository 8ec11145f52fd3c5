"""Answers a diverted call, beside the original or in its place, and notes how it went."""

from __future__ import annotations

import inspect
import io
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from enum import StrEnum
from typing import Any

from .._backend import registry
from .._backend.guard import own_faults
from .._support.errors import InternalError, quote
from .requests import ORIGINALS, Answer, Request

# Beside the original, ruletest stops after so many seconds or so many times the original's time, whichever is more.
PATIENCE, SLOWDOWN = 60.0, 10


class Kind(StrEnum):
    """How a call went. The first two are those of `shadow`, and the next two those of `replace`."""

    AGREEING = "agreeing"
    DISAGREEING = "disagreeing"
    PASSED = "passed"
    FAILED = "failed"
    VACUOUS = "vacuous"
    UNDECIDED = "undecided"


Note = Callable[[Kind, str], None]
MakeRequest = Callable[[], Request]


def arguments_of(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    return bound.arguments


def shadow(name: str, original: Callable[[], Any], request: MakeRequest, note: Note) -> Any:
    """Return or raise what the original does. It runs first, so it meets the state that it would meet alone."""
    __tracebackhide__ = True
    start = time.monotonic()

    def compare(objection: str) -> None:
        note(*_compared(name, objection, request, max(PATIENCE, SLOWDOWN * (time.monotonic() - start))))

    try:
        result = original()
    except Exception as error:
        compare(quote(error))
        raise
    compare("it returns False" if result is False else "")
    return result


def _compared(name: str, objection: str, make_request: MakeRequest, budget: float) -> tuple[Kind, str]:
    """`objection` is the original's reason for not passing, if it did not."""
    try:
        with _unnoticed(ORIGINALS[name].backend, make_request), own_faults():
            request = make_request()
            answer = request.answer(budget)
            wrong = answer.rejection is not None and not answer.undecided
            blind_spot = "" if objection or wrong else answer.vacuous or request.blind_spot()
    except InternalError as error:  # Not even a fault of ruletest's may reach the test.
        return Kind.UNDECIDED, f"{name} is not compared: {error}"
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # Nor may `pytest.skip` or `pytest.fail`, from a call that only ruletest makes.
        return (Kind.AGREEING, "") if objection else (Kind.UNDECIDED, f"{name} passes, and ruletest met {quote(error)}")
    if blind_spot:
        return Kind.VACUOUS, f"{name} passes, but {blind_spot}."
    if bool(objection) == bool(answer.rejection):
        return Kind.AGREEING, ""
    if objection:
        return Kind.DISAGREEING, f"ruletest passes, and {name} does not: {objection}"
    if answer.undecided:
        return Kind.UNDECIDED, f"{name} passes, and ruletest cannot tell:\n{_reasons(answer)}"
    return Kind.DISAGREEING, f"{name} passes, and ruletest does not:\n{_reasons(answer)}"


def _reasons(answer: Answer) -> str:
    """The explanations with which the report begins."""
    return str(answer.rejection) if answer.report is None else str(answer.report).rpartition("\n\n")[0]


@contextmanager
def _unnoticed(backend_name: str, reaching: object) -> Iterator[None]:
    """Drop what is printed or warned of, and put back the generators and the modules that the object can reach."""
    from .._function import Runtime

    backend = registry.load(backend_name)
    runtime = Runtime(backend)
    backend.call(lambda xs: [] if reaching else list(xs), [])  # A checkpoint takes in what its first call can reach.
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    finally:
        runtime.restore()


def replace(name: str, make_request: MakeRequest, note: Note) -> bool:
    """Return or raise what ruletest does."""
    __tracebackhide__ = True
    try:
        with own_faults():
            request = make_request()
            answer = request.answer()
    except Exception:
        note(Kind.FAILED, "")
        raise
    if answer.vacuous:
        note(Kind.VACUOUS, f"{name} passes, but {answer.vacuous}.")
    else:
        note(Kind.UNDECIDED if answer.undecided else Kind.FAILED if answer.rejection else Kind.PASSED, "")
    return request.deliver(answer)
