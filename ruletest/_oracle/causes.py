"""Names a cause only after testing it: the rule, mended in that way, must match the slopes along a whole direction."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from fractions import Fraction

import numpy as np

from .._comparison import LINE
from .._subject.leaves import Vector, largest
from .claims import GradientClaim
from .field import Bundle
from .inquiry import FAIL_BARS, Fault

IMPROVEMENT = 30  # a mend must shrink the error by this much, or chance could explain it
LARGEST_DENOMINATOR = 16  # of a factor worth naming as a fraction

Mend = tuple[str, Callable[[], Vector]]


def name(fault: Fault) -> str:
    for words, mend in _mends(fault):
        try:
            if _matches(fault, mend()):
                return words
        except Exception:  # a rule may refuse the altered seed
            continue
    return ""


def only_entry(fault: Fault) -> bool:
    """Whether putting the one entry of a gradient right leaves nothing else wrong."""
    assert fault.entry is not None and fault.weighing is not None
    mended = fault.claim.derivative.copy()
    mended[fault.entry] = fault.weighing.low[0] / fault.vector[fault.entry]
    return _matches(fault, mended)


def _matches(fault: Fault, derivative: Vector) -> bool:
    claim, span = fault.claim, fault.claim.port.span
    whole = claim.site.whole(claim.part)
    smooth, true, bar = whole.smooth[span], whole.value[span], whole.bar[span]
    if claim.mode == "forward":
        before, after = (np.abs(tangent - true)[smooth] for tangent in (claim.derivative, derivative))
        allowed = (FAIL_BARS * bar + claim.noise)[smooth] + LINE * largest(true)
        size = largest(true)
    elif smooth.all():
        cotangent = claim.site.cotangent(claim.port)
        before, after = (np.abs([g @ claim.direction - cotangent @ true]) for g in (claim.derivative, derivative))
        allowed = FAIL_BARS * np.linalg.norm(cotangent * bar) + np.linalg.norm(claim.noise + LINE * np.abs(derivative))
        size = float(np.linalg.norm(cotangent * true))
    else:
        return False
    # A rule that is far too large has noise to match, within which any smaller derivative would do.
    if size and IMPROVEMENT * after.max(initial=0.0) > size:
        return False
    return bool(after.size and (after <= allowed).all() and IMPROVEMENT * after.max() <= before.max())


def _mends(fault: Fault) -> Iterator[Mend]:
    claim, site = fault.claim, fault.claim.site
    derivative, part, port = claim.derivative, claim.part, claim.port
    forward = claim.mode == "forward"
    source, target = (part, port) if forward else (port, part)
    seed = claim.direction if forward else site.cotangent(port)
    kind, seed_kind = ("tangent", "tangent") if forward else ("gradient", "cotangent")

    def rule(vector: Vector) -> Vector:
        return claim.gradient(vector) if isinstance(claim, GradientClaim) else site.tangent(part, vector)[port.span]

    assert fault.weighing is not None
    got, true = (float(values[fault.weighing.worst]) for values in (fault.weighing.got, fault.weighing.low))
    if not derivative.any():
        yield f"The rule gives zero for {part.path}: its {kind} is missing, or the graph is cut.", lambda: _truth(fault)
    if got and true:
        factor = got / true
        bar = FAIL_BARS * float(fault.weighing.bar[fault.weighing.worst]) / abs(true)
        if abs(factor + 1) <= bar + LINE:
            yield "Everywhere the rule is the negative of the true value: look for a missing sign.", lambda: -derivative
        if target.size > 1 or source.size > 1 or _fraction(factor, bar):  # one number always is some factor off
            yield _factor_words(factor, bar), lambda: derivative / factor
    if _is_complex(target):
        yield f"The {kind} is the conjugate of the true one.", lambda: _conjugate(derivative)
    if _is_complex(source):
        yield f"The rule is right for the conjugate of its {seed_kind}.", lambda: rule(_conjugate(seed))
    if _is_complex(source) and _is_complex(target):
        words = "The rule's coefficients are the conjugates of the true ones: look for a missing or extra conj."
        yield words, lambda: _conjugate(rule(_conjugate(seed)))
    if _is_square(target):
        yield f"The {kind} is the transpose of the true one.", lambda: _transpose(target, derivative)
    if _is_square(source):
        yield f"The rule is right for the transpose of its {seed_kind}.", lambda: rule(_transpose(source, seed))
    for other in site.field.parts if true else ():  # any argument without effect would match a slope of zero
        if other is not part and [leaf.shape for leaf in other.leaves] == [leaf.shape for leaf in part.leaves]:
            words = f"The rule has the derivative in {part.path} where that in {other.path} belongs: they are swapped."
            yield words, lambda other=other: _of(fault, other)  # type: ignore[misc]


def _truth(fault: Fault) -> Vector:
    """A derivative that matches by construction, for a cause that needs no further test."""
    claim = fault.claim
    true = claim.site.whole(claim.part).value[claim.port.span]
    if claim.mode == "forward":
        return true
    return claim.direction * float(claim.site.cotangent(claim.port) @ true) / float(claim.direction @ claim.direction)


def _of(fault: Fault, other: Bundle) -> Vector:
    claim, site = fault.claim, fault.claim.site
    if claim.mode == "forward":
        return site.tangent(other, claim.direction)[claim.port.span]
    return other.join(site.gradients(claim.port, site.cotangent(claim.port)))


def _fraction(factor: float, bar: float) -> Fraction | None:
    """A simple fraction that the factor equals, as far as it is known."""
    small = abs(factor) < 1
    near = Fraction(1 / factor if small else factor).limit_denominator(LARGEST_DENOMINATOR)
    near = 1 / near if small else near
    return near if near != 1 and abs(float(near) / factor - 1) <= min(bar + LINE, 1e-3) else None


def _factor_words(factor: float, bar: float) -> str:
    if (fraction := _fraction(factor, bar)) is None:
        return f"Everywhere the rule is {factor:.9g} times the true value: look for a wrong constant."
    advice = f"a missing factor of {1 / fraction}" if abs(fraction) < 1 else f"an extra factor of {fraction}"
    return f"Everywhere the rule is {float(fraction):.6g} times the true value: look for {advice}."


def _is_complex(bundle: Bundle) -> bool:
    return all(leaf.complex for leaf in bundle.leaves)


def _is_square(bundle: Bundle) -> bool:
    shape = bundle.leaves[0].shape
    return len(bundle.leaves) == 1 and len(shape) >= 2 and shape[-1] == shape[-2] > 1


def _conjugate(vector: Vector) -> Vector:
    return np.asarray(vector * np.resize([1.0, -1.0], vector.size))


def _transpose(bundle: Bundle, vector: Vector) -> Vector:
    return np.ascontiguousarray(bundle.leaves[0].shaped(vector).mT).reshape(-1).view(np.float64)
