"""The tolerances of the error model, which docs/numerical-method.md states as a formula."""

# A float32 constant in a float64 rule is off by 6e-8 and must pass, and an error of 1e-6 must fail.
RELATIVE_TOLERANCE = 3e-7
# An entry that is small beside the largest may be off by this share of itself, as a converged iteration leaves it.
ENTRY_TOLERANCE = 1e-4
COARSEST_PASS = 0.01  # A gradient that is off by this share trains another model, so a pass must have ruled that out.
COARSEST_ROUNDINGS = 4  # Right code in bfloat16 is itself off by a rounding or two, so there this many must do.


def coarsest_pass(unit: float) -> float:
    """The coarsest resolution that counts as a pass, for a caller whose dtype has that unit roundoff."""
    return max(COARSEST_PASS, COARSEST_ROUNDINGS * unit)
