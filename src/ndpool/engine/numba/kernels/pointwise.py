"""Conversions, a search, and the two ends of a reduction whose state is one number. A unit is a piece of an array."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..axes import piece
from ..reducers import Term, reducer_for
from ..reducers.norms import are_extreme
from ..vectors import Number, Pointer, math, when
from .common import Pieces, vectors


@dataclass(frozen=True, kw_only=True)
class Flat(Pieces):
    elements: Number


def _each_vector(k: Flat) -> Iterator[tuple[Number, int]]:
    for (number,) in k.worker.units():
        first, stop = piece(number, k.piece, k.elements)
        for at, lanes in vectors(stop - first, k.lanes):
            yield first + at, lanes


def convert(k: Flat, source: Pointer, target: Pointer) -> None:
    for at, lanes in _each_vector(k):
        target.store(at, source.load(at, lanes))


def report_extremes(k: Flat, x: Pointer) -> None:
    """Numbers beyond the range of float32 are reported as an overflow is."""
    for at, lanes in _each_vector(k):
        with when(are_extreme(math("fabs", x.load(at, lanes))).any(), likely=False):
            k.worker.report_overflow()


def lift(k: Flat, x: Pointer, states: Pointer) -> None:
    for at, lanes in _each_vector(k):
        states.store(at, *reducer_for(k).of(Term(x.load(at, lanes))))


def finish(k: Flat, states: Pointer, y: Pointer) -> None:
    for at, lanes in _each_vector(k):
        reducer_for(k).store([y], at, (states.load(at, lanes),))
