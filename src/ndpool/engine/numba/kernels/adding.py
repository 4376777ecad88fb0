"""Adds one view into another, where their rows are short. A unit is a piece of the slowest dimension."""

from dataclasses import dataclass

from ..axes import piece
from ..settings import Settings
from ..vectors import Number, Pointer
from .common import each_position


@dataclass(frozen=True, kw_only=True)
class Adding(Settings):
    sizes: tuple[Number, ...]
    strides: tuple[tuple[Number, ...], ...]  # in bytes: the source's, and the target's
    piece: Number
    run: int  # elements that are neighbours in both, at each position


def add_runs(k: Adding, source: Pointer, target: Pointer) -> None:
    for (number,) in k.worker.units():
        for at in each_position([piece(number, k.piece, k.sizes[0]), *((0, size) for size in k.sizes[1:])]):
            terms, totals = (
                Pointer(array.address + sum(i * step for i, step in zip(at, strides, strict=True)), k.dtype)
                for array, strides in zip((source, target), k.strides, strict=True)
            )
            totals.store(0, totals.load(0, k.run) + terms.load(0, k.run))
