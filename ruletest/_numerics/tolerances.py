"""The constants of the error model, which docs/numerical-method.md states as a formula."""

# A float32 constant in a float64 rule is off by 6e-8 and must pass, and an error of 1e-6 must fail.
RELATIVE_TOLERANCE = 3e-7
# An entry that is small beside the largest may be off by this share of itself, as a converged iteration leaves it.
ENTRY_TOLERANCE = 1e-4
# A comparison that could miss an error of a tenth has shown nothing.
COARSEST = 0.1
# Slopes along different directions that disagree by this share do so by more than any rounding.
GROSS = 1e-3
# Two orders of the same arithmetic differ by a few roundings in each of a few operations.
ROUNDINGS = 16
# A result may carry this many roundings of its own size, when it is the difference of larger terms.
CANCELLATION = 2**14
# The largest of a few samples of a random error can understate it, so it is multiplied by this.
MARGIN = 4
# Two measured sizes that differ by this factor differ in kind, and not by the chance of sampling.
DISTINCT = 64
# So many things can each be given a computation of their own. More are taken together.
FEW = 8
# A move by this share is far beyond the steps that float64 needs, yet stays within most domains and smooth pieces.
NEARBY = 2.0**-8
