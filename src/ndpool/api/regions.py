"""Pooling of boxes."""

from typing import Any, SupportsFloat, SupportsIndex

from ndpool.model.call import Call
from ndpool.model.regions import Align
from ndpool.model.windows import Adaptive

from .arguments import LARGEST_ARGUMENT, Arguments
from .builders import pooling_function
from .signatures import Ints

MOST_SAMPLES = 1024


@pooling_function
def roi_align(
    input: Arguments,
    boxes: Any,
    output_size: Ints,
    spatial_scale: SupportsFloat = 1.0,
    sampling_ratio: SupportsIndex = -1,
    aligned: bool = False,
    *,
    out: Any = None,
) -> Call:
    """torchvision's ROI align, on (N, C, *sizes) with one to three pooled axes. The result is (K, C, *output_size).

    >>> roi_align([[[0.0, 10.0, 20.0, 30.0]]], [[0, 1.0, 3.0]], 2)
    array([[[15., 25.]]])

    Each of the K boxes is (batch, *low, *high) with the last axis first, so (batch, x1, y1, x2, y2) in 2-D. A list with
    one array of (*low, *high) rows for each image works too. Boxes get no gradient.
    """
    rank = len(input.shape) - 2
    if not 1 <= rank <= 3:
        raise ValueError(f"input must be (N, C, *sizes), with one to three pooled axes (input shape {input.shape})")
    if len(boxes.shape) == 0 or (tuple(boxes.shape[1:]) != (1 + 2 * rank,) and tuple(boxes.shape) != (0,)):
        wanted = f"an array of shape (K, {1 + 2 * rank}), or a list with one of shape (K, {2 * rank}) for each image"
        found = f"with their batch indices, they have shape {tuple(boxes.shape)}"
        raise ValueError(f"boxes must be {wanted}; {found} (input shape {input.shape})")
    scale = input.real("spatial_scale", spatial_scale)
    if not abs(scale) < 1e300:
        raise ValueError(input.complaint("spatial_scale", spatial_scale, "must be finite"))
    samples = input.integer("sampling_ratio", sampling_ratio, sampling_ratio, -LARGEST_ARGUMENT, MOST_SAMPLES)
    rule = Align(boxes.shape[0], float(scale), max(samples, 0), input.flag("aligned", aligned))
    dims = input.dims(tuple(range(2, 2 + rank)), "output_size", output_size)
    return Call(Adaptive(dims, input.per_axis("output_size", output_size, rank)), rule, None, ("boxes",))
