"""The JVP matches finite differences."""

from .._results.result import Level
from ._check import Check
from ._first_order import first_order

CHECK = Check("forward", lambda target: first_order(target, "forward"), level=Level.QUICK)
