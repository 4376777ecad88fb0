"""A sweep that makes each target by itself, where they share too few sources for suffixes to pay.

A unit is as in sweep.py, but across channels it has a slab of vectors. All of those take a burst of sources before any
goes on, so that memory is read nearly in order, and a target's bounds are found once.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..axes import piece
from ..vectors import Number, Pointer, Value, divide_up, larger, loop, select, smaller, when
from .sweep import Sweep, Sweeper, at_line, each_group, targets_of


@dataclass(frozen=True, kw_only=True)
class BurstSweep(Sweep):
    """`block` is the vectors of a slab. Between bursts, their states wait where a sweep keeps its suffixes."""

    burst: Number | None  # None for all of a target's sources


class Burster(Sweeper):
    k: BurstSweep
    slab: tuple[Number, Number] | None = None  # its first vector and its end; lines have only one

    def _each_vector(self, arrays: Sequence[Pointer]) -> Iterator[Number]:
        """Moves to it, and gives its number in the slab."""
        k, (first, stop) = self.k, self.slab or (0, 1)
        for vector in loop(first, stop):
            self.arrays = (
                [array.at(smaller(vector * k.lanes, k.width - k.lanes)) for array in arrays] if self.slab else arrays
            )
            yield vector - first

    def _sweep_strand(self, count: Value) -> None:
        k, arrays = self.k, self.arrays
        for target in loop(0, count):
            start, stop = self.strand.start(target), self.strand.stop(target)
            for first in [start] if k.burst is None else loop(start, larger(stop, start + 1), k.burst):
                k.worker.stop_if_asked()
                end = stop if k.burst is None else smaller(first + k.burst, stop)
                for row in self._each_vector(arrays):
                    self._take_burst(row, start, first, end)
                    with when(end == stop):
                        self._store(target, self.running.values, stop - 1)
                    with when(end != stop):
                        self._keep(row)

    def _take_burst(self, row: Number, start: Value, first: Value, end: Value) -> None:
        self.running.set(*self.empty)
        with when((first == start) & (start < end)):
            self.running.set(*self._state_of(start))
        with when(first > start):
            self.running.set(*self._kept(row))
        for source in loop(select(first == start, first + 1, first), end):
            self._take(source, is_later=True)


def burst_channels(k: BurstSweep, *arrays: Pointer) -> None:
    burster = Burster(k)
    for line, number, slab in k.worker.units():
        burster.slab = piece(slab, k.block, divide_up(k.width, k.lanes))
        burster.sweep(at_line(k, arrays, line), k.inner, *targets_of(k, number))


def burst_lines(k: BurstSweep, *arrays: Pointer) -> None:
    each_group(Burster(k), arrays)
