"""Says where a buffer's contents changed."""

from __future__ import annotations

import numpy as np

from .._numerics.formats import Host


def changed_entries(old: Host, new: Host) -> Host:
    """By bits, so that a NaN equals itself and the two zeros differ."""
    left, right = (np.ascontiguousarray(a).reshape(-1).view(np.uint8).reshape(a.size, a.itemsize) for a in (old, new))
    return np.asarray((left != right).any(axis=1)).reshape(old.shape)


def change(name: str, old: Host, new: Host) -> str:
    """As in "x[2] was 1.0 and is now 3.0 (1 of 4 entries differ)"; empty if the bits are the same."""
    marked = changed_entries(old, new)
    if not marked.any():
        return ""
    index = tuple(map(int, np.argwhere(marked)[0]))
    entry = f"{name}[{', '.join(map(str, index))}]" if index else name
    return f"{entry} was {old[index].item()!r} and is now {new[index].item()!r} ({marked.sum()} of {old.size} differ)"
