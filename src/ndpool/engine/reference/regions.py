"""ROI align, as a dense matrix for each axis of each box."""

import numpy as np

from ndpool.model.regions import Regions

from ..arrays import Array
from ..sampling import sides_of


def _interpolation(size: int, bins: int, start: float, length: float, samples: float) -> Array:
    """From cells to bins, sample by sample. A box with too many to visit is no test of another backend."""
    matrix = np.zeros((bins, size))
    for number in range(int(bins * samples)):
        place = start + (2 * number + 1) * length / (2 * bins * samples)
        if -1 <= place <= size:
            matrix[number // int(samples)] += (
                np.maximum(1 - abs(np.arange(size) - min(max(place, 0), size - 1)), 0) / samples
            )
    return matrix


def through_regions(regions: Regions, boxes: Array, source: Array, target: Array, backward: bool) -> Array:
    """Gives the target's values, flat."""
    sides, sums = sides_of(regions, boxes), np.zeros(target.shape)
    source, own = (a if regions.channels_last else np.moveaxis(a, 1, -1) for a in (source.astype(np.float64), sums))
    for box, (image, *per_axis) in enumerate(zip(*sides, strict=True)):
        values = source[box if backward else image]
        for axis, matrix in enumerate(map(_interpolation, regions.sizes, regions.bins, *per_axis)):
            weights = matrix.T if backward else matrix
            terms = np.moveaxis(values, axis, -1)[..., None, :] * weights
            values = np.moveaxis(np.where(weights != 0, terms, 0).sum(-1), -1, axis)
        own[image if backward else box] += values
    return sums.reshape(-1)
