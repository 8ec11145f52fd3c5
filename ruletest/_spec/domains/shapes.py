"""Shapes with named dimensions, and the few sizes that all specs share."""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..._support.errors import suggest
from ..._support.places import Place, here

BROADCAST = "..."  # These batch axes broadcast against those of other arguments.
BATCH = "*"  # This stands for the batch axes in full.

# Sizes in order of preference, for the first and second layout. They differ from each other, so that a transposed
# formula cannot fit, and every spec uses the same ones, so that an engine that compiles each shape does so once.
PREFERRED = ((3, 4, 2, 5, 6, 7, 8), (4, 3, 5, 2, 6, 7, 8))
# Batch shapes of the two layouts, by how many other axes the batched arguments have (none, one, more).
BATCHES = (((3, 4), (2,), ()), ((2, 3, 4), (2, 3), (2,)))
# A condition that no small size meets, such as "n % 16 == 0", is a kernel's, and kernels ask for these.
ALIGNED = ((16, 32, 64, 128, 256), (32, 16, 64, 128, 256))
SEARCH_LIMIT = 20_000  # Trying this many assignments of sizes against a condition takes a fraction of a second.

_FUNCTIONS: dict[str, Any] = {"min": min, "max": max, "abs": abs}
_TOKEN = re.compile(r"(?:\([^()]*\)|[^\s,])+")


class Expression:
    """Arithmetic on dimensions, as in "n+1" or "m >= n"."""

    def __init__(self, text: str, place: Place, remedy: str) -> None:
        try:
            tree = ast.parse(text.strip(), mode="eval")
        except SyntaxError:
            raise place.mistake(f"cannot read {text!r}", remedy) from None
        self.text, self.place = text, place
        name_nodes = sorted((node for node in ast.walk(tree) if isinstance(node, ast.Name)), key=lambda n: n.col_offset)
        self.names = tuple(node.id for node in name_nodes if node.id not in _FUNCTIONS)
        self._code = compile(tree, "<dimensions>", "eval")

    def __call__(self, sizes: Mapping[str, float]) -> Any:
        return eval(self._code, {"__builtins__": _FUNCTIONS}, sizes)


class Shape:
    """A parsed shape string, such as "... m n"."""

    def __init__(self, text: str) -> None:
        self.text, self.place = text, here()
        remedy = 'Write names, sizes or sums with spaces between them, as in "... m n+1 3".'
        if not isinstance(text, str):
            raise self.place.mistake(f"a shape is a string, not {text!r}", remedy)
        self.tokens = _TOKEN.findall(text)
        self.core = [Expression(token, self.place, remedy) for token in self.tokens if token not in (BROADCAST, BATCH)]
        if len(self.tokens) - len(self.core) > 1:
            raise self.place.mistake(f"the shape {text!r} has two sets of batch axes", 'Keep one "..." or "*".')
        self.batched = len(self.tokens) > len(self.core)
        self.broadcasts = BROADCAST in self.tokens
        self.names = tuple(name for axis in self.core for name in axis.names)

    def core_sizes(self, sizes: Mapping[str, int]) -> list[int]:
        lengths = [axis(sizes) for axis in self.core]
        if not all(isinstance(size, int) for size in lengths):
            raise self.place.mistake(f"the shape {self.text!r} is not in whole numbers", "Divide with //.")
        return lengths

    def resolve(self, sizes: Mapping[str, int], batch: tuple[int, ...]) -> tuple[int, ...]:
        core = iter(self.core_sizes(sizes))
        axes = (batch if token in (BROADCAST, BATCH) else (next(core),) for token in self.tokens)
        return tuple(itertools.chain.from_iterable(axes))


Dimension = str | int  # This is a dimension's name, or the index of a batch axis.


@dataclass(frozen=True)
class Layout:
    """A size for each dimension, and the batch shape."""

    sizes: Mapping[str, int]
    batch: tuple[int, ...] = ()
    broadcast: bool = False  # With broadcasting, each "..." gets only a part of the batch shape.

    def batch_of(self, ordinal: int) -> tuple[int, ...]:
        """The batch shape of the n-th broadcasting array: (2, 1, 4), (3, 1) and (4,) for (2, 3, 4)."""
        if not self.broadcast:
            return self.batch
        if ordinal % 3 == 2:
            return self.batch[-1:]
        kept = self.batch[ordinal % 3 :]
        return tuple(1 if axis == 1 else size for axis, size in enumerate(kept))

    def length(self, dimension: Dimension) -> int:
        """Zero for a batch axis that the layout lacks."""
        return self.sizes[dimension] if isinstance(dimension, str) else dict(enumerate(self.batch)).get(dimension, 0)

    def resized(self, **sizes: int) -> Layout:
        return replace(self, sizes={**self.sizes, **sizes})

    def with_lengths(self, lengths: Mapping[Dimension, int]) -> Layout:
        """A batch axis that the layout lacks is added."""
        batch = dict(enumerate(self.batch)) | {axis: n for axis, n in lengths.items() if isinstance(axis, int)}
        named = {name: n for name, n in lengths.items() if isinstance(name, str)}
        return replace(self.resized(**named), batch=tuple(batch.values()))


Sizes = str | Mapping[str, int | Sequence[int]] | None


class Dimensions:
    """All the dimensions of one spec, with what its `sizes=` says about them."""

    def __init__(self, shapes: Sequence[Shape], sizes: Sizes, place: Place, within: Dimensions | None = None) -> None:
        self._shapes, self._place = shapes, place
        self.names = tuple(dict.fromkeys(name for shape in shapes for name in shape.names))
        self.batched = any(shape.batched for shape in shapes)
        self.broadcasts = sum(shape.broadcasts for shape in shapes) > 1
        self.rank = max((len(shape.core) for shape in shapes if shape.batched), default=0)
        remedy = 'Give a condition, as in sizes="m >= n", or the sizes, as in sizes={"n": (5, 6)}.'
        self._conditions: list[Expression] = list(within._conditions) if within else []
        self.listed: dict[str, tuple[int, ...]] = dict(within.listed) if within else {}
        if isinstance(sizes, str):
            self._conditions.append(Expression(sizes, place, remedy))
        elif isinstance(sizes, Mapping):
            self.listed |= {name: tuple(to) if isinstance(to, Sequence) else (to,) for name, to in sizes.items()}
        readable = sizes is None or isinstance(sizes, str | Mapping)
        if not readable or not all(
            to and all(isinstance(n, int) and n >= 0 for n in to) for to in self.listed.values()
        ):
            raise place.mistake(f"cannot read sizes={sizes!r}", remedy)
        self.constrained = tuple(dict.fromkeys(name for condition in self._conditions for name in condition.names))
        for name in (*self.listed, *self.constrained):
            if name not in self.names:
                raise place.mistake(f"sizes= mentions {name!r}, which no shape has", suggest(name, self.names))
        self.free = tuple(name for name in self.names if name not in self.listed)
        self.layouts = (self._layout(0), self._layout(1))

    def narrowed(self, sizes: Sizes, place: Place) -> Dimensions:
        """With a further `sizes=`. Earlier conditions still hold, and a dimension's new list replaces its old one."""
        return Dimensions(self._shapes, sizes, place, within=self)

    def admits(self, sizes: Mapping[str, int], smallest: int = 0) -> bool:
        try:
            if any(size < smallest for shape in self._shapes for size in shape.core_sizes(sizes)):
                return False
            return all(condition(sizes) for condition in self._conditions)
        except ZeroDivisionError:
            return False

    def _layout(self, which: int) -> Layout:
        listed = {name: to[which % len(to)] for name, to in self.listed.items()}
        batch = BATCHES[which][min(self.rank, 2)] if self.batched else ()
        broadcast = which == 1 and self.broadcasts
        if broadcast and len(batch) < 2:
            batch = BATCHES[1][1]  # With two axes, each argument is stretched along one.
        for free in self._assignments(PREFERRED[which], ALIGNED[which]):
            sizes = {**listed, **dict(zip(self.free, free, strict=True))}
            if self.admits(sizes, smallest=0 if 0 in listed.values() else 1):
                return Layout(sizes, batch, broadcast)
        raise self._place.mistake(
            f"the dimensions are inconsistent: no sizes up to {max(PREFERRED[which])}, nor powers of two up to "
            f"{max(ALIGNED[which])}, fit the shapes and sizes=",
            'Relax the condition, or list the sizes, as in sizes={"n": (10, 12)}.',
        )

    def _assignments(self, preferred: tuple[int, ...], aligned: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
        """Distinct sizes first, then any, and then larger ones for the dimensions that a condition names."""
        yield from itertools.islice(itertools.permutations(preferred, len(self.free)), SEARCH_LIMIT)
        yield from itertools.islice(itertools.product((*preferred, 1), repeat=len(self.free)), SEARCH_LIMIT)
        pairs = zip(self.free, itertools.cycle(preferred))
        choices = [(size, *aligned) if name in self.constrained else (size,) for name, size in pairs]
        yield from itertools.islice(itertools.product(*choices), SEARCH_LIMIT)

    @property
    def variable(self) -> tuple[Dimension, ...]:
        """What can take another length in the first layout: the dimensions that are not listed, and batch axes."""
        return (*self.free, *range(max(len(self.layouts[0].batch), self.batched)))

    def resized(self, dimension: Dimension, length: int, slack: int = 0) -> Layout | None:
        """The first layout with one length changed, or one up to `slack` longer, as far as the conditions allow it.

        Under a condition such as "m >= n" other dimensions have to follow, and as few do as possible.
        """
        others = [name for name in self.free if name != dimension]
        followers = [[name] for name in others] + [others]
        alone = ({dimension: longer} for longer in range(length, length + slack + 1))
        together = (
            {dimension: length, **dict.fromkeys(names, theirs)}
            for names in followers
            for theirs in (length + 2, length, 2 * length)
        )
        layouts = (self.layouts[0].with_lengths(lengths) for lengths in itertools.chain(alone, together))
        return next((layout for layout in layouts if self.admits(layout.sizes, smallest=1)), None)

    def degenerate(self, size: int) -> Iterator[Layout]:
        """The first layout with one dimension, then a batch axis, then every dimension, at the given size."""
        first = self.layouts[0]
        layouts = [first.resized(**{name: size}) for name in self.free]
        if self.batched:
            layouts.append(replace(first, batch=(*first.batch[:-1], size)))
        if len(self.free) > 1:
            layouts.append(first.resized(**dict.fromkeys(self.free, size)))
        return (layout for layout in layouts if self.admits(layout.sizes, smallest=size))
