"""The sum of the weights in each window, where no cell is missing and the weights broadcast.

It is a product: their own sums, on their own shape, times the cells of a window along each of the other axes.
"""

from collections.abc import Callable, Sequence
from typing import cast

import numpy as np

from ndpool.model.call import pooling
from ndpool.model.geometry import Axis
from ndpool.model.missing import Missing
from ndpool.model.reductions import Tally
from ndpool.model.windows import Adaptive, Shape, Sliding, Windows, resized

from .arrays import Array


def weight_sums(run: Callable[..., Array], windows: Windows, axes: Sequence[Axis], x: Array, weights: Array) -> Array:
    """They broadcast to the result. run(call, x, *operands) gives a call's values, and the weights are compact."""

    def tally(chosen: Sequence[bool], shape: Shape, *operands: Array) -> Array:
        own, rule = cast(Sliding | Adaptive, windows).along(chosen), Tally(bool(operands), missing=Missing(fill=0))
        return run(pooling(own, rule), x[*map(slice, shape)], *operands)

    vary = [weights.shape[dim] > 1 for dim in windows.dims]
    sums = tally(vary, weights.shape, weights) if any(vary) else weights.astype(float)
    for dim, axis, varies in zip(windows.dims, axes, vary, strict=True):
        if varies:
            continue
        if axis.fewest_cells == axis.most_cells:
            sums *= axis.most_cells
        else:
            cells = tally([own == dim for own in windows.dims], resized((1,) * x.ndim, (dim,), [x.shape[dim]]))
            sums = np.multiply(sums, cells, cells if sums.size == 1 else None)  # one line is as large as the result
    return sums
