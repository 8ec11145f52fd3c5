"""The backend that the checks see: its arrays are pieces, and its functions are those of `Program` and `Whole`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from ruletest._backend.protocol import Array, Flat, Inside, Pullback, Widened
from ruletest._backend.watching import replaced
from ruletest._numerics.formats import epsilon
from ruletest._support.errors import Unsupported

from .._backend import TorchBackend
from .._compile import eagerly
from .._device import TorchDevice
from .._named import Named
from .._placing import Generators
from .._tensors import dtype_name
from .program import Local, Program, by_path
from .splits import Split, local
from .team import Collectives
from .whole import Whole


def _is_elsewhere(arrays: Sequence[Any]) -> bool:
    return any(isinstance(array, Tensor) and array.is_meta for array in arrays)


class RanksDevice(TorchDevice):
    most_host_entries = -1
    most_fetched_entries = 2**14

    def __init__(self, backend: RanksBackend) -> None:
        self._backend, self._team = backend, backend.program.team

    def _by_holder(self, compute: Callable[..., Any], *arrays: Any) -> Any:
        return self._team.from_holder(None if _is_elsewhere(arrays) else compute(*arrays))

    def reduce(self, statistic: Callable[..., list[Array]], *arrays: Any) -> list[NDArray[Any]]:
        statistics: list[NDArray[Any]] = self._by_holder(partial(super().reduce, statistic), *arrays)
        return statistics

    def same_bits(self, one: Array, other: Array) -> bool:
        return bool(self._by_holder(super().same_bits, one, other))

    def apply(self, formula: Callable[..., Array], *arrays: Any) -> Array:
        if not _is_elsewhere(arrays):
            return super().apply(formula, *arrays)
        shape = torch.broadcast_shapes(*(array.shape for array in arrays if isinstance(array, Tensor)))
        return torch.empty(shape, dtype=torch.float64, device="meta")

    def direction(self, seed: int, shape: Sequence[int], dtype: str, like: Array) -> Array:
        if like.is_meta:
            return like.new_empty(tuple(shape), dtype=getattr(torch, dtype))
        return super().direction(seed, shape, dtype, like)

    def is_accelerator(self, array: Array) -> bool:
        return False  # The answer must not depend on which rank asks.

    def inside(self, f: Flat, xs: Sequence[Array], outputs: Sequence[Array]) -> Inside:
        program = self._backend.program
        return replace(program.inside, has_rules=program.inside.has_rules or bool(program.wrappers))

    def widenings(self, f: Callable[[bool], Flat], dtypes: Sequence[str], dtype: str) -> Iterator[Widened]:
        for way in super().widenings(f, dtypes, dtype):
            yield replace(way, f=self._backend.without_wrappers(way.f))


class RanksBackend(TorchBackend):
    modes = frozenset({"reverse"})

    def __init__(self, program: Program) -> None:
        super().__init__()
        self.program, self.team, self.ranks = program, program.team, program.team.size
        self.device = RanksDevice(self)
        self._plain = False  # The wrappers are set aside in the present call.
        self._pullback: Pullback | None = None  # This is that of the latest call.

    def function(self, route: Program | Whole) -> Callable[..., Named]:
        """From the pieces of the arguments to those of the results."""

        def call(*pieces: Tensor) -> Named:
            program, generators = self.program, Generators()
            given = [piece.dtype for split in program.inputs for piece in split.pieces]
            plain = self._plain or given != [piece.dtype for piece in pieces]
            values = by_path(program.inputs, pieces)
            with self.team.together():
                if not program.outputs:
                    program.survey()
                    generators.restore()
                results = route.values(values, plain)
            self._pullback = partial(self._pull, route, pieces, plain, generators)
            return self._results(results, is_whole=route is not program)

        return call

    def _outputs(self) -> list[Split]:
        """A result that is reduced over the ranks is one piece, which all hold."""
        everyone, outputs = tuple(range(self.team.size)), []
        for split in self.program.outputs:
            total = replace(split.pieces[0], name=split.path, holders=everyone)
            outputs.append(replace(split, pieces=(total,), own=total) if split.path in self.program.divisors else split)
        return outputs

    def _results(self, computed: Local, is_whole: bool) -> Named:
        divisors = {} if is_whole else self.program.divisors
        self.team.is_mirrored &= not is_whole  # Each rank has computed those for itself, and may round otherwise.
        ours = {path: (y.dtype, y.cpu() if path in divisors else None) for path, y in computed.items()}
        every, results = self.team.exchange("results", ours), {}
        for split, parts in zip(self._outputs(), self.program.outputs, strict=True):
            dtype = every[parts.pieces[0].holders[0]][split.path][0]
            value = computed.get(split.path)
            if split.path in divisors:
                total = torch.stack([every[piece.holders[0]][split.path][1] for piece in parts.pieces]).sum(0)  # type: ignore[misc]
                value = (total / divisors[split.path]).to("cpu" if value is None else value.device)
            for piece in split.pieces:
                results[piece.name.removeprefix("out")] = split.held(piece, value, dtype)
        return Named(results)

    def _pull(
        self,
        route: Program | Whole,
        pieces: Sequence[Tensor],
        plain: bool,
        generators: Generators,
        cotangents: Sequence[Array | None],
        *,
        chunked: bool = False,
    ) -> list[Array | None]:
        """A wrapper allows one backward pass for each forward one, so each pullback is a whole step of its own."""
        program = self.program
        # Every rank runs its backward pass, even with nothing but zeros, since the others wait for its collectives.
        given = {path: torch.zeros_like(local(y)) for path, y in program.likes.items()}
        given |= by_path(self._outputs(), cotangents)
        generators.restore()
        with self.team.together():
            gradients = route.gradients(by_path(program.inputs, pieces), given, plain)
        program.require_agreement(gradients)
        every = zip(((split, piece) for split in program.inputs for piece in split.pieces), pieces, strict=True)
        return [split.held(piece, gradients.get(split.path), x.dtype) for (split, piece), x in every]

    def call(self, f: Flat, xs: Sequence[Array]) -> list[Array]:
        return f(xs)

    def jvp(
        self, f: Flat, xs: Sequence[Array], tangents: Sequence[Array | None], *, chunked: bool = False
    ) -> tuple[list[Array], list[Array | None]]:
        raise Unsupported("collectives have no forward mode")

    def vjp(self, f: Flat, xs: Sequence[Array], *, nested: bool = False) -> tuple[list[Array], Pullback]:
        outputs = f(xs)
        pullback, self._pullback = self._pullback, None
        assert pullback
        return outputs, pullback

    def without_wrappers(self, f: Flat) -> Flat:
        def plainly(xs: Sequence[Array]) -> list[Array]:
            with replaced(self, "_plain", True):
                return f(xs)

        return plainly

    def without_rules(self, f: Flat) -> Flat:
        """A wrapper is the one rule that can be set aside. One that computes in a narrower dtype has no plain twin."""
        program = self.program
        dtypes = (dtype_name(piece.dtype) for split in program.inputs for piece in split.pieces)
        if not program.wrappers or epsilon(program.inside.narrowest) > max(map(epsilon, dtypes)):
            raise Unsupported("a rule that communicates has no plain code")
        return self.without_wrappers(f)

    def to_host(self, array: Array) -> NDArray[Any]:
        return self.team.from_holder(None if array.is_meta else super().to_host(array))

    def location(self, array: Array | None) -> str:
        return f"{self.ranks} ranks" if self.ranks > 1 else super().location(array)

    def tracks(self, array: Array) -> bool:
        return True

    def objection(self, array: Array) -> str | None:
        return None

    def history(self, array: Array) -> object:
        return None

    def draws_inside(self, call: Callable[[], object]) -> bool:
        return False

    def checkpoint(self) -> Callable[[], bool]:
        generators, answers = Generators(), list[bool]()

        def rewind() -> bool:
            """Only the first answer is read, so the ranks agree on that alone."""
            drew = generators.moved()
            generators.restore()
            answers[:] = answers or self.team.exchange("draws", drew)
            return any(answers)

        return rewind

    @contextmanager
    def session(self, *, wide: bool) -> Iterator[None]:
        with super().session(wide=wide), eagerly(), Collectives(self.team.before_collective):
            yield
