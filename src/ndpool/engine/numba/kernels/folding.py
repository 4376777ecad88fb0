"""A gradient's sweep along an axis with a padding mode. A unit is as in sweep.py, with all of the launch's cells.

Each position of the padded axis is a target, and is added to the cell that it holds. After the number of the first
cell, the table has how many runs of positions hold those cells, and then each run's start and stop.
"""

from collections.abc import Sequence

from ..partials import Place
from ..reducers import State
from ..vectors import Number, Pointer, Value, loop
from .common import Room
from .sweep import Sweep, Sweeper, each_group, each_line


class Folder(Sweeper):
    def __init__(self, k: Sweep) -> None:
        super().__init__(k)
        self.totals = Room(k, self.empty, k.piece * k.lanes)

    def sweep(self, arrays: Sequence[Pointer], pitch: Number, first: Value, stop: Value) -> None:
        lanes, table, self.first_cell = self.k.lanes, self.k.worker.table, first
        for cell in loop(0, stop - first):
            self.totals.store(cell * lanes, self.empty)
        for run in loop(1, table.load(1) + 1):
            super().sweep(arrays, pitch, table.load(2 * run), table.load(2 * run + 1))
        for cell in loop(first, stop):
            super()._store_at(Place(cell, 0), self.totals.load((cell - first) * lanes, lanes), None)

    def _store_at(self, place: Place, state: State, any_source: object) -> None:
        line = self.k.line
        state = self.partials.repeated(state, line.times(place.position)) if line.repeats else state
        at = (line.cell(place.position) - self.first_cell) * self.k.lanes
        self.totals.store(at, self.partials.merge(self.totals.load(at, self.k.lanes), state))


def fold_channels(k: Sweep, *arrays: Pointer) -> None:
    each_line(Folder(k), arrays)


def fold_lines(k: Sweep, *arrays: Pointer) -> None:
    each_group(Folder(k), arrays)
