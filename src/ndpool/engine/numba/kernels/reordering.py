"""Moves the positions of an axis into another order, or back. A unit is a run of them on one line.

`places` has where those of the first run lie in the other array. Each later run lies further on, round a period.
"""

from dataclasses import dataclass

from ..axes import piece
from ..settings import Settings
from ..vectors import Number, Pointer, loop, select, smaller, when
from .common import blocks


@dataclass(frozen=True, kw_only=True)
class Reordering(Settings):
    position_bytes: Number
    lengths: tuple[Number, Number]  # of both arrays' lines
    run: Number
    shift: Number  # from one run's places to the next one's
    period: Number
    mirror: Number  # two places that add up to this are the same
    first: Number  # the place at which the other array starts; those that it lacks are passed over
    lanes: int
    scatters: bool


def reorder(k: Reordering, ordered: Pointer, other: Pointer, places: Pointer) -> None:
    for line, number in k.worker.units():
        (first, stop), shift = piece(number, k.run, k.lengths[0]), number * k.shift % k.period
        for position in loop(first, stop):
            place = places.load(position - first) + shift
            place -= select(place < k.period, 0, k.period)
            place = smaller(place, k.mirror - place) - k.first
            other.prefetch(((line + 1) * k.lengths[1] + position) * k.position_bytes)  # the CPU finds no order there
            with when((place >= 0) & (place < k.lengths[1])):
                own = ordered.at((line * k.lengths[0] + position) * k.position_bytes)
                theirs = other.at((line * k.lengths[1] + place) * k.position_bytes)
                source, target = (own, theirs) if k.scatters else (theirs, own)
                for at in blocks(k.position_bytes, k.lanes):
                    target.store(at, source.load(at, k.lanes))
