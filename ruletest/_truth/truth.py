"""The truth for a function, which is chosen once, and the two questions about its first derivative.

It is the first of these that runs and keeps the value: the user's reference, widened; the function, widened; the
function in float32; the function as it is.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from .._backend.guard import Raised, attempt
from .._backend.protocol import Inside
from .._function import MODES, Evaluator, FlatFunction, Mode
from .._function.widening import keeps_value, of_reference, widenings
from .._numerics.allowance import BIAS_IN_EIGHT_BITS, Arithmetic
from .._numerics.formats import DOUBLE, SINGLE, epsilon, widened
from .._numerics.tolerances import ENTRY_TOLERANCE
from . import words
from .base import OTHER_FUNCTION, Comparison
from .comparing import agree, errors_of
from .directional import MOST_RULE_INPUTS, only
from .finite_differences import FiniteDifferences, by_itself, has_slopes_to_show
from .inside import rounding_in_value
from .own_dtype import OwnDtype
from .sketch import Sketch, changes_along, products
from .yardstick import keeping_ties

SAME_FUNCTION = 1e-10  # Two values in float64 that agree to this share have no narrow arithmetic between them.
SAME_DERIVATIVE = 1e-3  # The engine's own derivative of the forward is the rule's if it agrees to this share.
IMPLIED = 2  # Within this many times its best resolution, the caller's dtype shows all that float64 would be held to.
SCREEN_STEP = 2.0**-26  # This relative step is the best for a one-sided difference in float64.
BOTH_WRONG = "The rule agrees with its reference, but both are wrong."


@dataclass(eq=False)
class Truth:
    """A rule is asked whether its mathematics is right, and then whether its arithmetic in the caller's dtypes is.

    `first_order` asks both. The rest chooses what the rule is held against, and runs nothing until it is needed.
    """

    function: FlatFunction
    own: Evaluator  # This is the function in the caller's dtypes.
    inside: Inside
    excuses_ties: bool = False
    _differences: dict[Evaluator, FiniteDifferences] = field(default_factory=dict, init=False)
    _own_dtype: dict[Evaluator, OwnDtype] = field(default_factory=dict, init=False)

    def first_order(self, mode: Mode, routes_differ: bool = False) -> Comparison:
        """Judge the first derivative in a mode. `routes_differ` is that of the target."""
        self.own.sample(mode)  # This raises if the rule does.
        if self.evaluator(mode) is self.reference:
            return self._against_reference(mode)
        if self.function.case.options.arithmetic_only:
            return self._in_own_dtype(mode, routes_differ)
        wide = self._against_differences(mode)
        if not wide.holds:
            return wide
        narrow = self._in_own_dtype(mode, routes_differ)
        if narrow.fault:
            return narrow
        if OTHER_FUNCTION in narrow.waivers:
            wide = wide.naming(OTHER_FUNCTION)
        return replace(wide, warnings=(*wide.warnings, *narrow.warnings))

    def _against_differences(self, mode: Mode) -> Comparison:
        """The widest rule against finite differences. A primal with a NaN is judged as the caller has it."""
        evaluator = self.own if self.own.has_nan else self.widest(mode)
        differences = self.differences(evaluator)
        comparison = differences.compare(evaluator, mode)
        if comparison.holds and mode == "reverse" and self.inside.has_rules and not self.function.case.surrogate:
            comparison = differences.guided_by(partial(_bypassed, evaluator)) or comparison
        notes = list(comparison.notes)
        if isinstance(self._reference, str) and self._reference:
            notes.append(f"judged by finite differences, since {self._reference}")
        if self.why_narrow:
            notes.append(f"differenced in {self.own.dtype}, since {self.why_narrow}")
        return replace(comparison, notes=tuple(notes))

    def _in_own_dtype(self, mode: Mode, routes_differ: bool) -> Comparison:
        """The rule in the caller's dtypes against the derivative in wider ones, if there are any."""
        own, wider = self.own, self.own_dtype(mode)
        if wider is None:
            return Comparison()
        comparison = wider.compare(own, mode)
        if not comparison.fault or not wider.compare(own, None).fault:
            return comparison
        # The value differs too, so the caller's dtypes may make another function, by its draws or its constants.
        if self.function.case.options.arithmetic_only:
            return Comparison()
        if not has_slopes_to_show(own) and not self.random:
            return comparison
        if not routes_differ:
            return comparison.naming(OTHER_FUNCTION)
        return by_itself(own, mode) if has_slopes_to_show(own) else Comparison()

    def _against_reference(self, mode: Mode) -> Comparison:
        """The rule in the caller's dtypes against the user's reference, and then the mathematics of one of the two.

        The function is widened only if that could show more, since a kernel is slow to compile for a dtype.
        """
        own, reference, wider = self.own, self.evaluator(mode), self.own_dtype(mode)
        assert wider
        narrow, is_quick = wider.compare(own, mode), not self.function.case.options.effort.beyond_reference
        # A large input's share of a tangent hides a small one's. At `quick`, the gradient is left to show those.
        if mode == "forward" and narrow.holds and not (is_quick and self.main_mode == "reverse"):
            narrow = self._fault_in_one_input(wider) or narrow
        if narrow.fault:
            return narrow
        is_enough = is_quick and narrow.holds and narrow.resolution <= IMPLIED * Arithmetic.of(own.dtype).least_bias
        wide = None if is_enough or self.widest(mode) is own else self._against_differences(mode)
        if wide and not wide.doubt:
            if wide.fault:
                return wide
            resolution = max(wide.resolution, narrow.resolution) if narrow.holds else wide.resolution
            narrow = replace(narrow, doubt="", resolution=resolution, verified=wide.verified)
        elif narrow.holds and not self._is_reference_smooth_and_right:
            itself = self.differences(reference).compare(reference, mode)
            if itself.fault:
                return itself.under(f"{BOTH_WRONG}\n")
        note = f"a bias above {words.percent(narrow.resolution)} would have shown"
        return replace(narrow, notes=(note, *narrow.notes))

    def _fault_in_one_input(self, wider: OwnDtype) -> Comparison | None:
        """The first fault that a tangent in one input at a time shows, or in groups of them among many."""
        own = self.own
        if len(own.inputs) == 1:
            return None
        count = min(len(own.inputs), MOST_RULE_INPUTS)
        for turn in range(count):
            tangents = only(own.directions("forward"), range(turn, len(own.inputs), count))
            if (comparison := wider.along(own, "forward", tangents)).fault:
                return comparison.under(f"With a tangent in {own.inputs[turn].path}: ")
        return None

    @cached_property
    def _is_reference_smooth_and_right(self) -> bool:
        """Whether <w, f(x + h v) - f(x)> / h is <J*w, v> for the reference, which could share a wrong rule."""
        reference = self.reference
        if reference is None or reference.refusal("reverse"):
            return False
        evaluations, direction = self.differences(reference).directional.evaluations, keeping_ties(reference)
        if (changes := changes_along(evaluations, direction, SCREEN_STEP)) is None:
            return False
        claimed = products(reference.space, reference.sample("reverse").derivative, direction)
        quotient = Sketch.plain(evaluations).sums(changes).sum() / SCREEN_STEP
        allowed = max(self.own.epsilon, ENTRY_TOLERANCE) * np.linalg.norm(claimed.norms)
        return bool(abs(quotient - claimed.sums.sum()) < allowed)

    @cached_property
    def main_mode(self) -> Mode | None:
        """Reverse mode if the rule offers it, since that is what training runs."""
        modes = (mode for mode in reversed(MODES) if mode in self.function.case.options.modes)
        return next((mode for mode in modes if not self.own.refusal(mode)), None)

    @cached_property
    def random(self) -> bool:
        """Whether the function draws random numbers, perhaps under a seed of its own. This may cost a call."""
        own = self.own
        return own.runtime.draws or own.backend.draws_inside(lambda: own.evaluate(own.point))

    @cached_property
    def _reference(self) -> Evaluator | str:
        """The user's reference in float64, or else why that is not the truth for a narrow function."""
        own, case = self.own, self.function.case
        if case.reference is None or all(epsilon(leaf.dtype) == DOUBLE for leaf in own.inputs):
            return ""
        if case.surrogate or any(leaf.complex for leaf in (*own.inputs, *own.outputs)):
            return ""
        if own.runtime.draws:
            return "the function draws random numbers, which differ between dtypes"
        if (flat := of_reference(self.function)) is None:
            return "the reference does not have the module's parameters"
        usable, refusal = [], None
        for wide in widenings(self.function, own, flat, "float64", plain=True):
            if isinstance(outcome := self._first_run(wide), Raised):
                refusal = outcome
            elif keeps_value(outcome, own):
                return outcome
            else:
                usable.append(outcome)
        return usable[0] if usable else f"in float64 the reference raises {refusal}"

    def _first_run(self, wide: Evaluator | Raised) -> Evaluator | Raised:
        """The evaluator, unless it raises. One run of the rule gives the value too."""
        if isinstance(wide, Raised):
            return wide
        if self.main_mode and wide.known_value is None and not wide.refusal(self.main_mode):
            wide.known_value = wide.sample(self.main_mode).value
        refusal = wide.refusal(self.main_mode) if self.main_mode else attempt(lambda: wide.value)
        return refusal if isinstance(refusal, Raised) else wide

    @property
    def reference(self) -> Evaluator | None:
        return None if isinstance(self._reference, str) else self._reference

    @cached_property
    def _wide(self) -> Evaluator | str:
        """The function in a wider dtype, or else why a narrow function has none."""
        own = self.own
        is_narrow = any(leaf.dtype != widened(leaf.dtype) for leaf in own.inputs)
        if not is_narrow and not (self.function.case.widens and self.inside.may_be_narrow):
            return own
        why, with_other_draws = "", []
        dtypes = ("float64", "float32") if own.epsilon > SINGLE and not self.reference else ("float64",)
        for dtype in dtypes:
            for widening in widenings(self.function, own, lambda retype: self.function.flat(retype=retype), dtype):
                if not is_narrow and self._changes_nothing(widening) and not self._declares_eight_bits:
                    return own
                if isinstance(wide := self._first_run(widening), Raised):
                    if dtype == "float64":
                        why = f"in float64 the function raises {wide}"
                elif same_value(wide, self.reference, SAME_FUNCTION) if self.reference else keeps_value(wide, own):
                    if self._declares_eight_bits and not self._eight_bits_in(wide):
                        wide.accuracy = BIAS_IN_EIGHT_BITS  # The rounding that was declared is gone.
                    return wide
                else:
                    why = why or "in float64 the function has quite another value"
                    if not self.reference and self.random:  # Another dtype draws other numbers.
                        with_other_draws.append(wide)
            if with_other_draws:
                return with_other_draws[0]
        return why if is_narrow else own

    def _changes_nothing(self, wide: Evaluator | Raised) -> bool:
        """Whether a function of float64 arguments turns out to have nothing narrow inside."""
        if isinstance(wide, Raised) or max(epsilon(self.inside.narrowest), self.own.epsilon) > DOUBLE:
            return False
        return attempt(lambda: same_value(wide, self.own, 0.0)) is True

    @property
    def wide(self) -> Evaluator:
        """The function in the widest dtype that it runs in, which may be the caller's."""
        return self.own if isinstance(self._wide, str) else self._wide

    def widest(self, mode: Mode) -> Evaluator:
        """`wide`, unless the rule alone refuses that dtype."""
        return self.own if self.wide.refusal(mode) else self.wide

    @property
    def why_narrow(self) -> str:
        """Why there is nothing wider to hold the caller's dtypes against, if they are narrow and there is not."""
        return self._wide if not self.reference and isinstance(self._wide, str) else ""

    def evaluator(self, mode: Mode | None) -> Evaluator:
        """What gives the true value or derivative. It is `own` if nothing is wider."""
        if self.reference and not (mode and self.reference.refusal(mode)):
            return self.reference
        return self.widest(mode) if mode else self.wide

    def arithmetic(self) -> Arithmetic | None:
        """The format that the function rounds to inside, if that is narrower than its dtypes."""
        own, seen = self.own, self.inside.narrowest
        if (self._declares_eight_bits or self._may_be_quantised()) and self._eight_bits:
            return Arithmetic.of(self._eight_bits)
        if own.epsilon > SINGLE or (own.epsilon == SINGLE and epsilon(seen) > SINGLE):
            return Arithmetic.of(seen)
        if (truth := self.evaluator(None)) is own or same_value(truth, own, SAME_FUNCTION):
            return None
        if epsilon(seen) > SINGLE:
            return Arithmetic.of(seen)
        return rounding_in_value(own, truth, self._plain_reference) or Arithmetic.of("float32")

    def _may_be_quantised(self) -> bool:
        """Whether the error is more than the caller's dtypes explain. Only then is a look inside worth its call."""
        own, mode = self.own, self.main_mode
        is_plain_code = not self.inside.has_rules and not self.reference  # Plain code is its own yardstick.
        if is_plain_code or mode is None or (truth := self.evaluator(mode)) is own:
            return False
        got, true = ((*each.value, *each.sample(mode).derivative) for each in (own, truth))
        return not agree(own.space, (*own.outputs, *own.targets(mode)), got, true, 2 * Arithmetic.of(own.dtype).unseen)

    @property
    def _declares_eight_bits(self) -> bool:
        """Whether the declared accuracy is there for rounding to 8 bits."""
        return self.own.accuracy > BIAS_IN_EIGHT_BITS and bool(self._eight_bits)

    @cached_property
    def _eight_bits(self) -> str:
        return self._eight_bits_in(self.own)

    def _eight_bits_in(self, evaluator: Evaluator) -> str:
        """The coarsest format of 8 bits that the function or its rule is seen to round to, if any."""
        device, mode = evaluator.backend.device, self.main_mode
        if device is None or mode is None:
            return ""

        def watched() -> set[str]:
            with evaluator.running():
                directions = evaluator.direction_arrays(mode, evaluator.directions(mode))
                return device.eight_bits(lambda xs: evaluator.run(mode, xs, directions), evaluator.arguments())

        dtypes = attempt(watched)
        return "" if isinstance(dtypes, Raised) else max(sorted(dtypes), key=epsilon, default="")

    def differences(self, evaluator: Evaluator) -> FiniteDifferences:
        """The finite differences that an evaluator is held against, whose evaluations all checks share."""
        if evaluator not in self._differences:
            case = self.function.case
            truth = self.computing(evaluator, case.surrogate) if case.surrogate else evaluator
            self._differences[evaluator] = FiniteDifferences(truth, case.options.effort.most_entries)
        return self._differences[evaluator]

    def computing(self, evaluator: Evaluator, fn: object) -> Evaluator:
        """Another function that is called like the case's, in the dtypes and at the point of `own` or `wide`."""
        assert callable(fn)
        if evaluator is self.own:
            return evaluator.computing(self.function.flat(fn))
        dtype = "float64" if all(epsilon(leaf.dtype) == DOUBLE for leaf in evaluator.inputs) else "float32"
        every = widenings(self.function, self.own, partial(self.function.flat, fn), dtype, plain=True)
        others = [other for other in every if isinstance(other, Evaluator)]
        return next(filter(_has_value, others), others[-1])

    def own_dtype(self, mode: Mode | None) -> OwnDtype | None:
        """What the caller's dtypes are held against, if anything is wider."""
        if (truth := self.evaluator(mode)) is self.own:
            return None
        if truth not in self._own_dtype:
            is_reference = truth is self.reference
            plain = self._plain_code if is_reference else lambda: self.without_rules(self.own, truth)
            self._own_dtype[truth] = OwnDtype(truth, plain, is_reference, excuses_ties=self.excuses_ties)
        return self._own_dtype[truth]

    @cached_property
    def _plain_reference(self) -> Evaluator | None:
        """The user's reference in the caller's dtypes."""
        if not self.reference or (flat := of_reference(self.function)) is None:
            return None
        return replace(self.own.computing(self.function.cast(flat(str), self.own.outputs)), trusted=True)

    def _plain_code(self) -> Evaluator | None:
        """A reference in a wider format than the function's arithmetic says nothing of its rounding."""
        return self._plain_reference if self.own.arithmetic.unit <= self.own.epsilon else None

    def without_rules(self, narrow: Evaluator, wide: Evaluator) -> Evaluator | None:
        """The engine's own derivative of the forward, as plain code, if in `wide` that is the function's derivative."""
        if not self.inside.has_rules:
            return narrow

        def is_true() -> bool:
            mode: Mode = "forward" if wide.refusal("reverse") else "reverse"
            true = wide.sample(mode)
            got = _bypassed(wide).derive(mode, true.directions)
            errors = list(errors_of(wide.space, wide.targets(mode), got, true.derivative))
            least = SAME_DERIVATIVE**2 * max(error.scale for error in errors)
            return all(error.gap <= SAME_DERIVATIVE * max(error.scale, least) for error in errors)

        return _bypassed(narrow) if attempt(is_true) is True else None


def _has_value(evaluator: Evaluator) -> bool:
    return not isinstance(attempt(lambda: evaluator.value), Raised)


def _bypassed(evaluator: Evaluator) -> Evaluator:
    """The function with the engine's own derivative of each custom rule's forward."""
    return evaluator.computing(evaluator.backend.without_rules(evaluator.f))


def same_value(one: Evaluator, other: Evaluator, share: float) -> bool:
    """Whether two values agree to that share of each array's largest entry."""
    if [leaf.shape for leaf in one.outputs] != [leaf.shape for leaf in other.outputs]:
        return False
    return agree(one.space, one.outputs, other.value, one.value, share)
