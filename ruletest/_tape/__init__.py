"""The shipped engine: forward mode and a tape, over whatever primitives it is given."""

from .forward import push_forward
from .reverse import Tape, record
from .tracing import Lanes, Primitive, Tracer, apply, concrete

__all__ = ["Lanes", "Primitive", "Tape", "Tracer", "apply", "concrete", "push_forward", "record"]
