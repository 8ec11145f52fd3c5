"""An engine's differentiation over value graphs: one interface for all engines, for users and for rules."""

from .facade import Engine, engine

__all__ = ["Engine", "engine"]
