"""The boxes of ROI align, as one array of whatever kind they came in."""

from typing import Any

import numpy as np

from ndpool.engine.arrays import as_array

from . import adapter_for


def _array(boxes: Any) -> Any:
    return as_array("boxes", boxes) if isinstance(boxes, (list, tuple)) or not hasattr(boxes, "shape") else boxes


def as_one_array(boxes: Any) -> Any:
    """A list may hold a row for each box, or an array for each image."""
    if not isinstance(boxes, (list, tuple)):
        return _array(boxes)
    parts = [_array(part) if isinstance(part, (list, tuple)) else part for part in boxes]
    tables = [(image, part) for image, part in enumerate(parts) if getattr(part, "shape", ()) != (0,)]
    if not tables:
        return np.zeros(0)
    if any(getattr(part, "ndim", 0) != 2 for _, part in tables):
        return _array(boxes)
    if any(part.shape[1] != tables[0][1].shape[1] for _, part in tables):
        raise ValueError(f"boxes holds arrays of different widths: {[tuple(part.shape) for _, part in tables[:8]]}")
    rows = []
    for image, part in tables:
        xp, part = adapter_for(part).with_namespace("boxes", part)
        wide = xp.asarray(part, dtype=xp.float32) if part.dtype.itemsize < 4 else part  # so that it holds the number
        rows.append(xp.concatenate([xp.full_like(wide[:, :1], image), wide], 1))
    return xp.concatenate(rows)
