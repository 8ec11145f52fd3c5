"""A call that the ranks of `torch.distributed` make together, as one function that the checks can judge.

Each rank's part of an array is an argument or a result of its own, called a piece. A rank has a tensor without values
in the place of a piece that it does not hold. The holder computes each statistic and tells the others, so all ranks
take the same decisions and make the same calls.
"""

from .opening import across_ranks, communicates

__all__ = ["across_ranks", "communicates"]
