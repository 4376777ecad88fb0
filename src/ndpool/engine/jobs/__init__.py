"""A call on arrays of one shape, order and dtype: from arrays as users hold them to the dense ones of backends."""

from functools import lru_cache
from typing import Any, cast

import numpy as np

from ndpool.model.call import Call, Move, moving
from ndpool.model.regions import Align
from ndpool.model.windows import Shape, borders_of

from ..arrays import Array, check_matches, location
from ..layout import strides_like
from .aligning import Aligning
from .base import Job
from .bordered import Bordered
from .indexed import Moving
from .pooling import Pooling

__all__ = ["Job", "Moving", "Pooling", "prepare", "prepare_from_output", "prepare_scatter"]


@lru_cache(maxsize=1024)
def prepare(call: Call, shape: Shape, strides: Shape | None, dtype: np.dtype[Any], is_on_copies: bool = False) -> Job:
    if isinstance(call.operation, Align):
        return Aligning(call, shape, strides, dtype)
    if isinstance(call.operation, Move):
        return Moving(call, shape, strides, dtype)
    return (Bordered if borders_of(call.windows, shape) else Pooling)(call, shape, strides, dtype, is_on_copies)


def prepare_from_output(call: Call, shape: Shape, y: Array) -> Job:
    """With no input at hand, y shows which layout the caller works in."""
    check_matches("grad_output", y, prepare(call, shape, None, y.dtype).output_shape, location(y), shape)
    return prepare(call, shape, strides_like(y.shape, y.strides, shape, call.windows.dims), y.dtype)


def prepare_scatter(dy: Array, dims: tuple[int, ...], shape: Shape) -> Moving:
    """Adding dy at indices into an array of `shape`."""
    job = prepare(moving(Move("scatter"), dims, shape), dy.shape, dy.strides, dy.dtype)
    if job.output_shape != shape:
        raise ValueError(
            f"grad_output has shape {dy.shape}, which differs on an axis that is not pooled (input shape {shape})"
        )
    return cast(Moving, job)
