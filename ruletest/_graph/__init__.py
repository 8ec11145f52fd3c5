"""Value graphs: arguments and results with shared references, overlapping views and cycles."""

from .graph import Graph
from .printing import show, show_graph
from .walk import NODE_LIMIT, flatten, flatten_all

__all__ = ["NODE_LIMIT", "Graph", "flatten", "flatten_all", "show", "show_graph"]
