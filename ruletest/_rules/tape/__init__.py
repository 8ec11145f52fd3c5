"""The shipped engine: forward mode and a tape, over whatever primitives it is given."""

from .forward import push_forward
from .reverse import ReverseTrace, record
from .tracing import Lanes, Primitive, Tracer, apply, concrete

__all__ = ["Lanes", "Primitive", "ReverseTrace", "Tracer", "apply", "concrete", "push_forward", "record"]
