"""The one driver, which alone turns what checks yield and what rules raise into statuses and a verdict."""

from .driver import Examination, examine_case, isolated
from .opening import open_target
from .statuses import result_of

__all__ = ["Examination", "examine_case", "isolated", "open_target", "result_of"]
