"""Sweeps whose blocks are much shorter than a window, so that each would read most of one again.

A digest is the merged state of so many neighbouring sources of a strand. One launch makes all of them. A block then
takes the sources that its targets share from those. The last array holds them: a run for each vector of each line.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from ..axes import piece
from ..vectors import Number, Pointer, Value, divide_up, loop, select
from .folding import Folder
from .sweep import Sweep, Sweeper, each_vector, targets_of


@dataclass(frozen=True, kw_only=True)
class Digested(Sweep):
    digest: Number  # sources
    digests: Number  # of one vector, on all strands
    digest_bytes: Number


class Digester(Sweeper):
    k: Digested

    def move_to(self, digests: Pointer, line: Value, vector: Value) -> None:
        k = self.k
        self.first_digest = digests.at((line * divide_up(k.width, k.lanes) + vector) * k.digests * k.digest_bytes)

    def _parts(self, number: Value) -> list[Pointer]:
        """Of that digest of the strand."""
        parts = [self.first_digest.at(self.strand.position(number) * self.k.digest_bytes)]
        for like in self.empty:
            parts[-1] = Pointer(parts[-1].address, like.dtype)
            parts.append(parts[-1].at(like.lanes))
        return parts[:-1]

    def make_digests(self, arrays: Sequence[Pointer], first: Value, stop: Value) -> None:
        k, self.arrays, self.pitch = self.k, arrays, self.k.inner
        for own in loop(first, stop):
            number, self.strand = k.line.source_strand(own)
            self.running.set(*self.empty)
            begin = number * k.digest
            for source in loop(begin, select(begin + k.digest <= self.strand.sources, begin + k.digest, begin)):
                self._take(source, is_later=True)
            for part, values in zip(self._parts(number), self.running.values, strict=True):
                part.store(0, values)

    def _take_core(self, start: Value, split: Value) -> tuple[Value, Value]:
        first, stop, size = divide_up(start, self.k.digest), split // self.k.digest, self.k.digest
        self.running.set(*self.empty)
        for number in loop(first, stop):
            state = tuple(part.load(0, like.lanes) for part, like in zip(self._parts(number), self.empty, strict=True))
            self.running.set(*self.partials.merge(self.running.values, state))
        return select(first < stop, first * size, split), select(first < stop, stop * size, split)


class FoldingDigester(Digester, Folder):
    pass


def digest_channels(k: Digested, *arrays: Pointer) -> None:
    """Its targets are the digests, and it has no arrays but the sources and them."""
    digester = Digester(k)
    for own, (line, number, vector) in each_vector(k, arrays[:-1]):
        digester.move_to(arrays[-1], line, vector)
        digester.make_digests(own, *piece(number, k.piece, k.digests))


def _each_line(digester: Digester, arrays: Sequence[Pointer]) -> None:
    k = digester.k
    for own, (line, number, vector) in each_vector(k, arrays[:-1]):
        digester.move_to(arrays[-1], line, vector)
        digester.sweep(own, k.inner, *targets_of(k, number))


def sweep_digested(k: Digested, *arrays: Pointer) -> None:
    _each_line(Digester(k), arrays)


def fold_digested(k: Digested, *arrays: Pointer) -> None:
    _each_line(FoldingDigester(k), arrays)
