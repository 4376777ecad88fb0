"""Where ROI align takes its samples. numba and kernels/regions/regions.cuh place them by the same arithmetic.

Interpolation is separable, so a box is one sparse matrix for each axis, from cells to bins.
"""

from typing import NamedTuple

import numpy as np

from ndpool.model.regions import Regions

from .arrays import Array


class Sides(NamedTuple):
    """With a row for each box, and but for `images` a column for each axis."""

    images: Array
    starts: Array
    lengths: Array
    samples: Array  # in a bin; there can be more than an integer holds


def sides_of(regions: Regions, boxes: Array) -> Sides:
    rule, rank, number = regions.rule, len(regions.sizes), boxes.dtype.type
    corners = boxes[:, :0:-1] * number(rule.scale) - number(rule.aligned / 2)
    lengths = corners[:, :rank] - corners[:, rank:]
    for is_right, reason in (
        ((boxes[:, 0] >= 0) & (boxes[:, 0] < regions.images), f"names none of the {regions.images} images"),
        (np.isfinite(lengths).all(1), f"is not finite in {regions.working}, once it is scaled"),
    ):
        if not is_right.all():
            raise ValueError(f"boxes[{is_right.argmin()}] = {boxes[is_right.argmin()].tolist()} {reason}")
    lengths = lengths if rule.aligned else np.maximum(lengths, 1)
    samples = np.full_like(lengths, rule.samples) if rule.samples else np.ceil(lengths / np.array(regions.bins, number))
    return Sides(
        boxes[:, 0].astype(np.int64), *(own.astype(np.float64) for own in (corners[:, rank:], lengths, samples))
    )


class Sampling(NamedTuple):
    """With a row for each box and a column for each axis."""

    starts: Array
    lengths: Array
    samples: Array
    first: Array  # of the samples to look at
    most: Array


def sampling_of(regions: Regions, sides: Sides) -> Sampling:
    bins, first = np.array(regions.bins), np.zeros_like(sides.starts)
    most = bins * float(regions.rule.samples)
    if not regions.rule.samples:  # they are at least half a cell apart, and only those near the input are looked at
        first = np.fmax(np.floor((-1 - sides.starts) / sides.lengths * (sides.samples * bins)) - 1, 0)
        most = 2.0 * np.array(regions.sizes) + bins + 8
    return Sampling(*sides[1:], first, np.broadcast_to(most, first.shape))


class Matrices(NamedTuple):
    """Of one axis. Bin o of box k has the entries from `starts[k * bins + o]` on, in the order of their cells."""

    starts: Array
    cells: Array
    weights: Array  # never zero


def matrices(regions: Regions, sampling: Sampling, axis: int) -> Matrices:
    size, bins = regions.sizes[axis], regions.bins[axis]
    start, length, samples, first, most = (own[:, axis, None] for own in sampling)
    total = samples * bins
    bounds = np.clip(np.arange(bins + 1) * samples - first, 0, most).astype(np.int64)
    counts = np.diff(bounds).reshape(-1)
    rows = np.repeat(np.arange(counts.size), counts)
    box, skipped = rows // bins, (np.cumsum(counts) - counts - bounds[:, :-1].reshape(-1))[rows]
    places = start[box, 0] + (2 * (first[box, 0] + (np.arange(rows.size) - skipped)) + 1) * length[box, 0] / (
        2 * total[box, 0]
    )
    is_near = (places >= -1) & (places <= size)
    rows, places = rows[is_near], places[is_near].clip(0, size - 1)
    keys, fractions = rows * size + places.astype(np.int64), places - np.floor(places)
    between = fractions > 0
    entries, owners = np.unique(np.concatenate([keys, keys[between] + 1]), return_inverse=True)
    weights = np.bincount(owners, np.concatenate([1 - fractions, fractions[between]]), len(entries))
    starts = np.searchsorted(entries, np.arange(counts.size + 1) * size)
    return Matrices(starts, entries % size, weights / samples[entries // (size * bins), 0])
