"""ROI align, a box at a time and an axis at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.engine.sampling import matrices, sampling_of, sides_of
from ndpool.model.regions import Regions


class Entries(NamedTuple):
    """Of one box's matrix along one axis."""

    bins: Array
    cells: Array
    weights: Array


def _each_box(regions: Regions, boxes: Array) -> list[tuple[int, int, list[Entries]]]:
    """Those that touch their image, with its number."""
    sampling = sampling_of(regions, sides := sides_of(regions, boxes))

    def along(axis: int) -> Iterator[Entries]:
        (starts, cells, weights), bins = matrices(regions, sampling, axis), regions.bins[axis]
        owners = np.repeat(np.arange(len(starts) - 1) % bins, np.diff(starts))
        for first, stop in zip(starts[:-1:bins], starts[bins::bins], strict=True):
            yield Entries(owners[first:stop], cells[first:stop], weights[first:stop])

    each = enumerate(zip(sides.images, *map(along, range(len(regions.bins))), strict=True))
    return [(box, image, axes) for box, (image, *axes) in each if all(len(own.bins) for own in axes)]


def _channels_last(regions: Regions, array: Array) -> Array:
    return array if regions.channels_last else np.moveaxis(array, 1, -1)


def _through(values: Array, steps: list[tuple[Array, Array, Array]]) -> tuple[tuple[Array, ...], Array]:
    """Each step is an axis's (sources, targets, weights). Gives the targets that anything reaches, and their sums."""
    values, reached = values[tuple(slice(own.min(), own.max() + 1) for own, _, _ in steps)], []
    for axis, (sources, targets, weights) in enumerate(steps):
        order = np.argsort(targets, kind="stable")
        own, firsts = np.unique(targets[order], return_index=True)
        terms = values.swapaxes(0, axis)[sources[order] - sources.min()] * weights[order].reshape(
            -1, *(1,) * len(steps)
        )
        values = np.add.reduceat(terms, firsts).swapaxes(0, axis)
        reached.append(own)
    return np.ix_(*reached), values


def align(regions: Regions, x: Array, boxes: Array, y: Array) -> None:
    touching, x, y = _each_box(regions, boxes), _channels_last(regions, x), _channels_last(regions, y)
    y[...] = 0
    for box, image, axes in touching:
        bins, values = _through(x[image], [(own.cells, own.bins, own.weights) for own in axes])
        y[box][bins] = values


def spread(regions: Regions, dy: Array, boxes: Array, dx: Array, accumulate: bool) -> None:
    touching, dy, dx = _each_box(regions, boxes), _channels_last(regions, dy), _channels_last(regions, dx)
    for image in range(regions.images):
        sums = dx[image].astype(np.float64) if accumulate else np.zeros(dx.shape[1:])
        for box, _, axes in (own for own in touching if own[1] == image):
            cells, values = _through(dy[box], [*axes])
            sums[cells] += values
        dx[image] = sums
