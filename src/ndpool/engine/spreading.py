"""An operand that broadcasts, written out over one part of the input at a time."""

import numpy as np

from ndpool.model.windows import Shape

from .arrays import Array, library_of
from .backend import Backend
from .cutting import SHORTEST_ROW, tiles

TILE_ELEMENTS = 2**17
CACHED_ELEMENTS = 2**21  # a larger buffer only takes memory, from a backend that can do without


def part_of(operand: Array, cells: tuple[slice, ...]) -> Array:
    return operand[tuple(run if size > 1 else slice(1) for run, size in zip(cells, operand.shape, strict=True))]


class Spread:
    """An operand in one block after another. They share a buffer, which stays in the cache."""

    def __init__(self, backend: Backend, operand: Array) -> None:
        self.backend, self.operand, self.buffer = backend, operand, np.empty(0, operand.dtype)
        self.held: Shape = ()

    def over(self, cells: tuple[slice, ...], shape: Shape) -> Array:
        view = np.broadcast_to(part_of(self.operand, cells), shape)
        if self.backend.reads_views and view.size > CACHED_ELEMENTS:
            return view
        if view.size > self.buffer.size:
            self.buffer = np.empty(view.size, view.dtype)
        spread, place = self.buffer[: view.size].reshape(view.shape), (view.ctypes.data, *view.shape)
        if place != self.held:
            self.backend.copy(view, spread)
            self.held = place
        return spread


def _row_beside(totals: Array, weights: Array) -> int:
    """NumPy joins the last dimensions while they go on from one another in both."""
    row, spread = totals.shape[-1], np.broadcast_to(weights, totals.shape)
    for dim in reversed(range(totals.ndim - 1)):
        if totals.shape[dim] > 1 and any(a.strides[dim] != row * a.strides[-1] for a in (totals, spread)):
            break
        row *= totals.shape[dim]
    return int(row)


def weigh(backend: Backend, totals: Array, weights: Array, out: Array, divides: bool = False) -> None:
    """Their product, or quotient. NumPy is slow on short rows that are broadcast, so there the weights are spread."""
    operation = library_of(totals).divide if divides else library_of(totals).multiply
    if backend.broadcasts or weights.size == 1 or _row_beside(totals, weights) >= SHORTEST_ROW:
        operation(totals, weights, out)
        return
    spread = Spread(backend, weights)
    for cells in tiles(totals.shape, TILE_ELEMENTS):
        operation(totals[cells], spread.over(cells, totals[cells].shape), out[cells])
