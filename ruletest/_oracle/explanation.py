"""Words and evidence for a fault: the worst entry, both values with the bar, and which entries are wrong."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from .._comparison import LINE, places
from .._results import Evidence
from .._subject.leaves import Vector, largest
from . import causes, search
from .inquiry import FAIL_BARS, Fault
from .ladder import Mask

SHOWN = 4  # wrong entries named in a sentence
ROUGH_BARS = 100  # a plain central difference can be this much worse than an extrapolated one


@dataclass(frozen=True)
class Headline:
    where: str
    got: float
    low: float
    high: float
    bar: float

    def __str__(self) -> str:
        true = f"{self.low + 0.0:.10g}" if self.low == self.high else f"{self.low:.10g} to {self.high:.10g} (a kink)"
        return f"{self.where}:  rule {self.got + 0.0:.10g}   finite differences {true} +- {self.bar:.0e}"


def explain(fault: Fault) -> tuple[str, Evidence]:
    headline = _headline(fault)
    true = min(max(headline.got, headline.low), headline.high) if np.isfinite(headline.got) else headline.low
    scale = max(abs(true), 0.0 if fault.entry is None else fault.scale) or abs(headline.got)
    discrepancy = abs(headline.got - true) / scale
    evidence = Evidence(headline.where, headline.got, true, headline.bar, discrepancy, fault.slope.profile)
    lines = [str(headline)]
    if fault.weighing is None:
        lines.append(
            "The function is smooth here, so its derivative is finite: look for 0/0, 0 * inf or an overflow, "
            "also in a branch that `where` does not select."
        )
        evidence = _mapped(fault, evidence, ~np.isfinite(fault.claim.derivative), True)
    else:
        wrong, complete = _wrong_entries(fault)
        evidence = _mapped(fault, evidence, wrong, complete)
        if found := causes.name(fault) or (complete and _which(fault, wrong)):
            lines.append(found)
    if fault.nearby:
        lines.append("The function is not smooth at the given point, so this was found at a point close to it.")
    return "\n".join(lines), evidence


def _headline(fault: Fault) -> Headline:
    claim, slope, span = fault.claim, fault.slope, fault.claim.port.span
    move = 1.0 if fault.entry is None else float(fault.vector[fault.entry])
    by = f"{claim.part.path}, along a direction" if fault.entry is None else claim.part.entry(fault.entry)

    def about(weights: Vector, got: float) -> Headline:
        chosen = np.flatnonzero(weights)
        ends = [(weights * values[span])[chosen] for values in (slope.low, slope.high)]
        bar = float(np.linalg.norm((weights * slope.bar[span])[chosen]))
        one = chosen.size == 1
        unit = move * (weights[chosen[0]] if one else 1.0)
        low, high = sorted(float(end.sum() / unit) for end in (np.minimum(*ends), np.maximum(*ends)))
        output = claim.port.entry(int(chosen[0])) if one else f"<random weights, {claim.port.path}>"
        return Headline(f"d {output} / d {by}", got / unit, low, high, bar / abs(unit))

    if fault.weighing is not None:
        weights, got = fault.weighing.weights(fault.weighing.worst), float(fault.weighing.got[fault.weighing.worst])
    elif fault.entry is None:
        weights, got = (np.arange(claim.port.size) == fault.output) * 1.0, float(claim.derivative[fault.output])
    else:
        weights, got = claim.site.cotangent(claim.port), float(claim.derivative[fault.entry])
    if np.count_nonzero(weights) == 1 or fault.entry is None:
        return about(weights, got)
    if fault.weighing is None:
        reached = weights * slope.moves[span]
        return about(reached if reached.any() else weights, got)
    return next((about(one, value) for one, value in _single_outputs(fault, weights)), about(weights, got))


def _single_outputs(fault: Fault, weights: Vector) -> list[tuple[Vector, float]]:
    """A cotangent with one entry at which the rule is wrong as well, and the rule's slope for it."""
    claim, span = fault.claim, fault.claim.port.span
    true = np.where(weights != 0, fault.slope.value[span], 0.0)

    def miss(chosen: Vector) -> float:
        return claim.predictor(chosen)(fault.vector) - float(chosen @ true)

    for candidates in (weights * fault.slope.moves[span], weights):
        if candidates.any():
            output = search.bisect(candidates, miss)
            one = np.where(np.arange(weights.size) == output, weights, 0.0)
            smooth, bar = fault.slope.smooth[span][output], fault.slope.bar[span][output]
            width = 0.0 if smooth else (fault.slope.high - fault.slope.low)[span][output] / 2
            if abs(miss(one)) > abs(weights[output]) * max(FAIL_BARS * bar + width, LINE * fault.scale / 2):
                return [(one, claim.predictor(one)(fault.vector))]
    return []


def _wrong_entries(fault: Fault) -> tuple[Mask, bool]:
    """A mask over the derivative, and whether every entry was judged."""
    claim, span = fault.claim, fault.claim.port.span
    whole = claim.site.whole(claim.part)
    smooth = whole.smooth[span]
    if claim.mode == "forward":
        allowed = np.maximum(FAIL_BARS * whole.bar[span] + claim.noise, LINE * largest(whole.value[span]))
        return smooth & (np.abs(claim.derivative - whole.value[span]) > allowed), bool(smooth.all())
    if fault.entry is None or fault.weighing is None:
        return np.zeros(claim.part.size, bool), False
    wrong = np.arange(claim.part.size) == fault.entry
    if claim.part.size > search.SMALL or not smooth.all():
        return wrong, causes.only_entry(fault)
    got, true = search.errors(claim, claim.site.cotangent(claim.port), whole.step)
    miss = np.abs(got - true)
    rough = min(ROUGH_BARS * float(np.linalg.norm(whole.bar[span])), miss[fault.entry] / 2)
    return wrong | (miss > np.maximum(rough + claim.noise, LINE * largest(true))), True


def _mapped(fault: Fault, evidence: Evidence, wrong: Mask, complete: bool) -> Evidence:
    bundle = fault.claim.port if fault.claim.mode == "forward" else fault.claim.part
    first = int(np.argmax(wrong))
    leaf, within = bundle.locate(first)
    indices = places(leaf, wrong[first - within : first - within + leaf.size])
    return replace(evidence, leaf=leaf.path, shape=leaf.shape, wrong=indices, wrong_complete=complete)


def _which(fault: Fault, wrong: Mask) -> str:
    forward = fault.claim.mode == "forward"
    bundle, indices = fault.claim.port if forward else fault.claim.part, np.flatnonzero(wrong)
    what = f"the {'tangent' if forward else 'gradient'} of {bundle.path}"
    if bundle.size == 1 or not indices.size:
        return ""
    if indices.size == bundle.size:
        return f"Every entry of {what} is wrong."
    names = ", ".join(bundle.entry(int(index)) for index in indices[:SHOWN]) + (", ..." if indices.size > SHOWN else "")
    return (
        f"Of the {bundle.size} entries of {what}, {indices.size} {'is' if indices.size == 1 else 'are'} wrong: {names}."
    )
