"""Moves the positions of lines into another order, or back, in blocks that stay in the cache."""

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.engine.cutting import runs_of
from ndpool.model.cycles import Order

BLOCK_ELEMENTS = 2**15


def reorder(order: Order, ordered: Array, other: Array, scatters: bool) -> None:
    lines, length, inner = ordered.shape
    for run in runs_of(length, max(BLOCK_ELEMENTS // inner, 1)):
        places = order.places(positions := np.arange(run.start, run.stop))
        inside = (places >= 0) & (places < other.shape[1])
        own, places = (slice(run.start, run.stop), places) if inside.all() else (positions[inside], places[inside])
        for group in runs_of(lines, max(BLOCK_ELEMENTS // (len(run) * inner), 1)):
            ours, theirs = ordered[group.start : group.stop], other[group.start : group.stop]
            if scatters:
                theirs[:, places] = ours[:, own]
            else:
                ours[:, own] = theirs.take(places, 1)
