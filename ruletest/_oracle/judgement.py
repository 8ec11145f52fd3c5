"""Judges a subject's derivative in one mode: every part against every port, and the points near a kink."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from .._comparison import COARSEST, LINE
from .._errors import quote
from .._results import Evidence, Status
from .._subject import Mode
from .._subject.leaves import largest
from . import hidden
from .claims import Claim, GradientClaim, TangentClaim
from .explanation import explain
from .field import Bundle, concatenate
from .glance import tangent_agrees
from .inquiry import Fault, Finding, Inquiry
from .site import Site

MOST_FAULTS = 3  # arguments explained; each costs a search
NEGLIGIBLE = 1e-6  # of an argument's effect on other outputs: too small to leave the argument in doubt
MOST_NOTES = 8
NARROW_DOUBT = "the rule is right at an ordinary point, and differs here by what float32 arithmetic inside could hide"


@dataclass
class Judgement:
    status: Status = Status.PASS
    reason: str = ""
    resolution: float | None = None
    notes: tuple[str, ...] = ()
    evidence: Evidence | None = None
    verified: set[int] = field(default_factory=set)  # the inputs that passed
    faults: list[Fault] = field(default_factory=list)


def judge(site: Site, mode: Mode) -> Judgement:
    """Raises what the rule raises."""
    site.subject.sample(mode)
    flat = site.field
    if not np.isfinite(flat.y).any():
        return Judgement(Status.INCONCLUSIVE, _no_value(site))
    settled = _settled_together(site) if mode == "forward" and len(flat.parts) > 1 else set()
    outcome, doubts, notes, resolutions = Judgement(), [], [], [LINE]
    for part in flat.parts:
        try:
            findings = {port: _judge_claim(site, mode, part, port, port in settled) for port in flat.ports}
        except Fault as fault:
            outcome.faults.append(fault)
            if len(outcome.faults) == MOST_FAULTS:
                break
            continue
        notes += [f"{part.path}: {note}" for finding in findings.values() for note in finding.notes]
        if all(finding.silent for finding in findings.values()):
            notes.append(f"{part.path}: no dependence")
        if doubt := _doubt(site, part, findings):
            doubts.append(doubt)
        else:
            outcome.verified.update(part.indices)
            resolutions += [finding.resolution for finding in findings.values() if finding.resolution <= COARSEST]
    if np.isnan(flat.y).any():
        doubts, outcome.verified = [_no_value(site)], set()
    elif np.isinf(flat.y).any():
        notes.append("outputs that are infinite were left out")
    outcome.notes = tuple(dict.fromkeys(notes))[:MOST_NOTES]
    if outcome.faults:
        explained = [explain(fault) for fault in outcome.faults]
        outcome.status, outcome.evidence = Status.FAIL, explained[0][1]
        outcome.reason = "\n".join(words for words, _ in explained)
    elif doubts:
        outcome.status, outcome.reason = Status.INCONCLUSIVE, "\n".join(doubts[:MOST_NOTES])
    else:
        outcome.resolution = max(resolutions)
    return outcome


def _settled_together(site: Site) -> set[Bundle]:
    """The ports for which one JVP along all parts at once is exact enough to vouch for the weakest of them."""
    flat = site.field
    glances = [site.glance(part) for part in flat.parts]
    tangent = concatenate(site.subject.sample("forward").derivative)
    slopes = reduce(np.add, (glance.first for glance in glances))
    return {
        port
        for port in flat.ports
        if tangent_agrees(
            tangent[port.span], slopes[port.span], min(filter(None, (g.size[port] for g in glances)), default=0)
        )
        and all(glance.plain(port) for glance in glances)
    }


def _judge_claim(site: Site, mode: Mode, part: Bundle, port: Bundle, settled: bool) -> Finding:
    if settled:
        size = site.glance(part).size[port]
        return Finding(LINE, size, silent=not size)
    claim = (TangentClaim if mode == "forward" else GradientClaim)(site, part, port)
    try:
        return _around(claim)
    except Fault as fault:
        if fault.weighing is None or not (witnesses := hidden.witnesses(claim)):
            raise
    try:
        finding = _around(claim.at(site.narrowed))
    except Fault as fault:
        if not (hidden.could_explain(fault, witnesses) and any(map(_holds, witnesses))):
            raise
        finding = Finding(np.inf, max(fault.scale, largest(claim.derivative)), doubt=NARROW_DOUBT)
    finding.notes.append("the function computes in float32 inside")
    return finding


def _holds(claim: Claim) -> bool:
    try:
        return _examine(claim).resolution <= COARSEST
    except Fault:
        return False


def _around(claim: Claim) -> Finding:
    finding = _examine(claim)
    return _with_neighbours(claim, finding) if finding.irregular else finding


def _examine(claim: Claim) -> Finding:
    if not claim.direction.any():  # no entry is finite, so none can move
        return Finding(LINE, silent=True)
    glance = claim.site.glance(claim.part)
    if any(map(claim.agrees, glance.estimates(claim.port))):
        return Finding(LINE, largest(claim.derivative), silent=not glance.size[claim.port])
    finding = Inquiry(claim).run()
    finding.scale = max(finding.scale, largest(claim.derivative))
    return finding


def _with_neighbours(claim: Claim, here: Finding) -> Finding:
    """What cannot be judged at a kink, a jump or an edge must hold at the smooth points around it."""
    around = []
    for site in claim.site.neighbours:
        if site.subject.refusal(claim.mode) is None:
            try:
                around.append(_examine(claim.at(site)))
            except Fault as fault:
                fault.nearby = True
                raise
    sharp = [finding.resolution for finding in around if finding.resolution <= COARSEST]
    if not sharp:
        return Finding(np.inf, here.scale, irregular=True)
    judged = here.resolution <= COARSEST
    note = "not smooth here, so nearby points were judged" + (" too" if judged else " instead")
    scale = max(finding.scale for finding in (here, *around))
    return Finding(max([*sharp, here.resolution] if judged else sharp), scale, [*here.notes, note])


def _doubt(site: Site, part: Bundle, findings: dict[Bundle, Finding]) -> str:
    """Why the part is not verified, if it is not."""
    strongest = max((finding.scale for finding in findings.values() if finding.resolution <= COARSEST), default=0.0)
    for port, finding in findings.items():
        if finding.resolution <= COARSEST or finding.scale < NEGLIGIBLE * strongest:
            continue
        slope = site.whole(part)
        if finding.doubt:
            why = finding.doubt
        elif not site.subject.repeatable():
            why = "the function gives another value at each call; draw from the global generator, or fix the seed"
        elif not np.isfinite(slope.bar[port.span]).any():
            why = "every step leaves the function's domain"
            why += f" ({quote(site.field.objection)})" if site.field.objection else ""
        elif not slope.usable[port.span].any() or (np.isinf(finding.resolution) and not finding.scale):
            why = "the differences do not converge, here or nearby"
        else:
            why = "the output's rounding or noise hides the slope, so an error of 10% could go unseen"
        return f"d {port.path} / d {part.path}: {why}."
    return ""


def _no_value(site: Site) -> str:
    flat = site.field
    index = int(np.argmax(np.isnan(flat.y)))
    port = next(port for port in flat.ports if index < port.span.stop)
    value = "NaN" if np.isnan(flat.y[index]) else "infinite"
    return f"{port.entry(index - port.span.start)} is {value} at these arguments, and such a primal tests nothing."
