"""Value graphs: arguments and results with shared references, overlapping views and cycles."""

from .gathering import Gathered, Misfit, gather
from .graph import Graph
from .printing import show, show_graph
from .walk import NODE_LIMIT, flatten, flatten_all

__all__ = ["NODE_LIMIT", "Gathered", "Graph", "Misfit", "flatten", "flatten_all", "gather", "show", "show_graph"]
