"""The other values that arrays are given: ordinary ones, other scales, special ones, masks and ignored labels."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np
from numpy.random import Generator

from ..._numerics.formats import SINGLE, Host, largest
from ..._results.wording import listed
from . import packing
from .arguments import Arguments, Change, Edit
from .resizing import (
    every_third,
    is_constant,
    is_hermitian,
    is_mask,
    is_sorted,
    is_square,
    normalised,
    resized,
    sums_to_one,
)

SPREAD = 0.5  # An ordinary move changes an entry by up to this share, which keeps its sign.
SCALES = {"30 times larger": 30.0, "1,000 times larger": 1e3, "1,000 times smaller": 1e-3}
BESIDE = 2 * SINGLE  # This is the spacing of float32 at one, and float64 has digits left to judge a rule there.
IGNORED = -100  # By convention, a loss leaves out the entries that have this label.
NAMES_A_LABEL = re.compile("ignor|pad|blank|mask", re.IGNORECASE)
MOST_ALONE = 8  # Each change of one array costs a check, so only this many arrays of a kind are changed alone.
MOST_PAIRED = 8  # Pairs grow as the square of the count, so only this many arrays are made equal to each other.

Applies = Callable[[Host], bool]


def _moved(x: Host, rng: Generator) -> Host:
    """Off whatever round, equal or zero values the entries had. Symmetry, order and sums of one are kept."""
    factor = 1 + SPREAD * rng.uniform(-1, 1, x.shape)
    if is_hermitian(x) and not is_constant(x):  # A congruence keeps a matrix definite too.
        return np.asarray(x * factor[..., :1] * factor[..., :1].mT)
    if sums_to_one(x):
        return normalised(x * factor + SPREAD / x.shape[-1])
    moved = np.asarray(x * factor if x.any() else factor - 1, x.dtype)
    return np.sort(moved) if is_sorted(x) and not is_constant(x) else moved


def _unstructured(x: Host, rng: Generator) -> Host:
    """Zeros filled, symmetry broken, and an imaginary part added if there can be one."""
    noise = rng.uniform(-1, 1, x.shape) + (1j * rng.uniform(-1, 1, x.shape) if x.dtype.kind == "c" else 0)
    return np.asarray(x + noise * SPREAD * (largest(x) or 1.0) / (x.shape[-1] if is_square(x) else 1))


def _has_structure(x: Host) -> bool:
    is_real = x.dtype.kind == "c" and not x.imag.any()
    return is_real or bool(x.any() and (not x.all() or (is_square(x) and not is_constant(x) and _is_normal(x))))


def _is_normal(x: Host) -> bool:
    """Whether it commutes with its adjoint, as symmetric, orthogonal and circulant matrices do."""
    return is_hermitian(x) or np.allclose(x @ x.conj().mT, x.conj().mT @ x)


def _first_row(x: Host, value: float) -> Host:
    edited = x.copy()
    edited[(0,) * (x.ndim - 1)] = value
    return edited


def _tied(x: Host, rng: Generator) -> Host:
    """The largest two of each row are equal, and so are the smallest two."""
    order, tied = np.argsort(x.real), x.copy()
    for end, beside in [(-1, -2), (0, 1)][: x.shape[-1] // 2]:
        np.put_along_axis(tied, order[..., [beside]], np.take_along_axis(x, order[..., [end]], -1), -1)
    return tied


def _is_free(x: Host) -> bool:
    """Whether single entries can be set without breaking a structure that the function may rely on."""
    return not (sums_to_one(x) or (is_hermitian(x) and not is_constant(x)))


def _has_one_sign(x: Host) -> bool:
    return x.dtype.kind == "f" and bool(x.any() and ((x >= 0).all() or (x <= 0).all())) and _is_free(x)


def _scaled(factor: float, x: Host, rng: Generator) -> Host:
    return factor * x


def _copied(source: Host, x: Host, rng: Generator) -> Host:
    return resized(source, x.shape, rng)


def _one_smaller(x: Host, rng: Generator) -> Host:
    """Lengths or starts that no longer fill their blocks. Their range and their order stay."""
    return every_third(x, x - 1) if is_constant(x) else np.where((x > 0) & (x < x.max()), x - 1, x)


# Each kind of change has its words, the arrays that it applies to, and the edit.
SCALINGS: tuple[tuple[str, Applies, Edit], ...] = tuple(
    (f"{{}} {words}", lambda x: bool(x.any()) and not sums_to_one(x), partial(_scaled, by))
    for words, by in SCALES.items()
)
FLOATING: tuple[tuple[str, Applies, Edit], ...] = (
    *SCALINGS,
    ("some signs of {} flipped", _has_one_sign, lambda x, rng: every_third(x, -x)),
    ("some entries of {} next to zero", _is_free, lambda x, rng: every_third(x, BESIDE * x)),
    ("some entries of {} next to one", _is_free, lambda x, rng: every_third(x, 1 - BESIDE)),
    ("some ones in {}", lambda x: _is_free(x) and not is_constant(x), lambda x, rng: every_third(x, 1)),
    ("ties in {}", lambda x: x.ndim > 0 and _is_free(x) and not is_constant(x), _tied),
)
ZEROS: tuple[tuple[str, Applies, Edit], ...] = (
    ("some zeros in {}", _is_free, lambda x, rng: every_third(x, 0)),
    ("a row of zeros in {}", lambda x: x.ndim > 0 and _is_free(x), lambda x, rng: _first_row(x, 0)),
)
MASKS: tuple[tuple[str, Applies, Edit], ...] = (
    ("a row of {} all off", lambda x: x.ndim > 0, lambda x, rng: _first_row(x, x.min() if x.min() < 0 else 0)),
    ("a row of {} all on", lambda x: x.ndim > 0, lambda x, rng: _first_row(x, x.max() if x.any() else 1)),
    ("some entries of {} flipped", lambda x: x.dtype.kind == "b", lambda x, rng: every_third(x, ~x)),
    ("{} shuffled", lambda x: not is_constant(x), lambda x, rng: rng.permuted(x)),
)
INTEGERS: tuple[tuple[str, Applies, Edit], ...] = (
    ("repeats in {}", lambda x: not is_constant(x), lambda x, rng: np.maximum(x, np.sort(x, None)[x.size // 2])),
    ("some entries of {} halved", lambda x: is_constant(x) and x.max() > 1, lambda x, rng: every_third(x, x // 2)),
    ("some entries of {} one smaller", lambda x: np.gcd.reduce(x, None) > 1 and x.min() >= 0, _one_smaller),
    ("some zeros in {}", lambda x: bool((x == 1).all()), lambda x, rng: every_third(x, 0)),
)


class Values:
    """`symmetric`: the function is for symmetric matrices only, so they stay symmetric."""

    def __init__(self, arguments: Arguments, symmetric: bool) -> None:
        self.arguments, self.symmetric = arguments, symmetric
        kept = arguments.private if arguments.case.surrogate else set()
        hosts = {i: host for i, host in arguments.hosts.items() if i not in kept}
        constants = {i: host for i, host in hosts.items() if i not in arguments.differentiated}
        free = {i: host for i, host in constants.items() if i not in arguments.parameters | arguments.packings.keys()}
        self.masks = [i for i, host in free.items() if is_mask(host)]
        self.integers = [i for i, host in free.items() if host.dtype.kind in "iu" and i not in self.masks]
        floating = [i for i, host in hosts.items() if host.dtype.kind in "fc"]
        self.floating = [i for i in floating if i not in constants or not is_mask(hosts[i])]
        # A module's buffers, such as a running variance, are only moved a little.
        self.free = [i for i in self.floating if i in arguments.differentiated or i not in arguments.parameters]

    def ordinary(self) -> list[Change]:
        """Every floating array moved, in as many parts as a message can name."""
        return [self._change("other values in {}", part, _moved) for part in self._parts(self.floating)]

    def singly(self) -> Iterator[Sequence[Change]]:
        """Each kind of change in each argument alone, and then in all of them."""
        arguments, hosts, free = self.arguments, self.arguments.hosts, self.free
        yield from _alone_and_together(self.ordinary())
        structure = ("the zeros or the symmetry of {} disturbed", self._may_lose_structure, _unstructured)
        for kind in (structure, *FLOATING, *ZEROS):
            yield from _alone_and_together([replace(change, zeroes=kind in ZEROS) for change in self._each(*kind)])
        paired = [i for i in free if i not in arguments.parameters and _is_free(hosts[i])][:MOST_PAIRED]
        for i, j in combinations(paired, 2):
            if (hosts[i].shape, hosts[i].dtype) == (hosts[j].shape, hosts[j].dtype):
                words = f"{arguments.path(j)} equal to {arguments.path(i)}"
                yield [Change(words, edits={j: partial(_copied, hosts[i])})]
        for part in self._parts([i for i in arguments.differentiated & set(free) if is_sorted(hosts[i])]):
            yield [self._change("{} shuffled", part, lambda x, rng: rng.permuted(x, axis=-1))]

    def scaled(self) -> list[list[Change]]:
        """All the arrays at each other scale."""
        return [self._each(*kind) for kind in SCALINGS]

    def discrete(self) -> Iterator[Change]:
        for leaves, kinds in ((self.masks, MASKS), (self.integers, INTEGERS)):
            for words, applies, edit in kinds:
                chosen = (i for i in leaves[:MOST_ALONE] if applies(self.arguments.hosts[i]))
                yield from (self._change(words, [i], edit) for i in chosen)
        # The queries and the keys of one batch have packings of their own, which must stay alike.
        if packings := self.arguments.packings:
            for words, cut in packing.EDITS.items():
                edits = {i: partial(each.edited, cut) for i, each in packings.items()}
                yield Change(words.format(" and ".join(map(self.arguments.path, packings))), edits=edits)

    def ignored_labels(self) -> Iterator[tuple[Change, Change | None]]:
        """Labels that may mean "leave this out". A guess comes with the change that it is if the engine clamps it."""
        arguments = self.arguments
        integers = {arguments.path(option): value for option, value in arguments.options.items() if type(value) is int}
        stated = {value for path, value in integers.items() if value == IGNORED or NAMES_A_LABEL.search(path)}
        for i in [*self.integers, *self.masks][:MOST_ALONE]:
            if arguments.hosts[i].dtype.kind != "i" or arguments.hosts[i].size < 2:
                continue
            yield from ((self._labelled(i, label), None) for label in sorted(stated))
            if not stated and arguments.on_host:
                yield self._labelled(i, IGNORED), self._labelled(i, 0)

    def _each(self, words: str, applies: Applies, edit: Edit) -> list[Change]:
        leaves = [i for i in self.free if applies(self.arguments.hosts[i])]
        return [self._change(words, part, edit) for part in self._parts(leaves)]

    def _labelled(self, leaf: int, label: int) -> Change:
        return self._change(f"some entries of {{}} set to {label}", [leaf], lambda x, rng: every_third(x, label))

    def _may_lose_structure(self, x: Host) -> bool:
        return _has_structure(x) and not sums_to_one(x) and not (self.symmetric and is_hermitian(x))

    def _parts(self, leaves: Sequence[int]) -> list[Sequence[int]]:
        """A few arrays are changed one at a time. The parameters of modules go together, as do any further arrays."""
        alone = [i for i in leaves if i not in self.arguments.parameters][:MOST_ALONE]
        rest = [i for i in leaves if i not in alone]
        return [*([i] for i in alone), *([rest] if rest else [])]

    def _change(self, words: str, leaves: Sequence[int], edit: Edit) -> Change:
        return Change(words.format(listed(map(self.arguments.path, leaves), 1)), edits=dict.fromkeys(leaves, edit))


def _alone_and_together(changes: Sequence[Change]) -> Iterator[Sequence[Change]]:
    yield from ([change] for change in changes)
    if len(changes) > 1:
        yield changes
