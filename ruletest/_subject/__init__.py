"""A case as the checks see it: a function of flat leaves, at a point, with values on the host."""

from .binding import Binding, Untestable
from .leaves import Host, Leaf
from .subject import MODES, Misshapen, Mode, Sample, Subject

__all__ = ["MODES", "Binding", "Host", "Leaf", "Misshapen", "Mode", "Sample", "Subject", "Untestable"]
