"""`xp` on PyTorch: array-api-compat, with what still differs from NumPy and JAX put right."""

import array_api_compat.torch as base

from ..._portable.namespace import assemble
from . import arrays, elementwise, linalg, special

__all__ = ["xp"]

xp = assemble(base, arrays.OWN | elementwise.OWN | linalg.OWN, special.SPECIAL, special.bridge)
