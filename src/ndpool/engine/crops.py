"""Views with gaps between their rows, on the CPU. A dense copy of one would cost more than most pooling."""

from itertools import pairwise

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from ndpool.model.problem import Problem

from .arrays import Array, on_gpu
from .backend import Backend
from .cutting import all_axes, blocks

LEAST_BYTES, COPIED_BYTES = 2**17, 2**23
WIDENING = 1.25  # kernels that go axis by axis work on the gaps too


def _with_gaps(x: Array) -> Array | None:
    """The dense array in whose corner x lies, if that is memory of the array which x was cut from."""
    if not (isinstance(x.base, np.ndarray) and x.base.flags.forc and x.flags.aligned):
        return None
    dims, shape = [dim for dim, size in enumerate(x.shape) if size > 1], list(x.shape)
    for outer, dim in pairwise(dims):
        shape[dim] = max(x.strides[outer] // max(x.strides[dim], 1), shape[dim])
    wider = as_strided(x, shape, x.strides, writeable=False)
    return wider if wider.flags.c_contiguous and byte_bounds(wider)[1] <= byte_bounds(x.base)[1] else None


def _is_crop(x: Array) -> bool:
    """And not so small that a copy is quicker than the thought."""
    return not (x.flags.c_contiguous or x.nbytes < LEAST_BYTES or on_gpu(x))


def uncropped(problem: Problem, first: int, x: Array) -> tuple[Problem, Array] | None:
    """Where no window passes the end of a row, the gap there is no more than cells under no window."""
    if not _is_crop(x) or (wider := _with_gaps(x)) is None or wider.size > WIDENING * x.size:
        return None
    for axis, size in zip(all_axes(problem, x.shape, first), wider.shape, strict=True):
        if size > axis.size and (axis.is_identity or axis.mode or axis.window(axis.count - 1).stop > axis.size):
            return None
    axes = (axis._replace(size=size) for axis, size in zip(problem.axes, wider.shape[first:], strict=False))
    return problem._replace(axes=tuple(axes)).squeezed(), wider


def _pooled_in_blocks(backend: Backend, problem: Problem, first: int, x: Array, y: Array, taps: Array) -> bool:
    """Each block is copied, and pooled from the cache."""
    if not _is_crop(x) or x.nbytes < 4 * COPIED_BYTES or x.strides[-1] > min(map(abs, x.strides)):
        return False
    parts = list(blocks(problem, x.shape, first, COPIED_BYTES // x.itemsize, taps is not None))
    if 4 * sum(x[part.cells].size for part in parts) > 5 * x.size or not y[parts[0].windows].flags.c_contiguous:
        return False
    for part, cells, windows in parts:
        backend.forward(part.squeezed(), backend.dense(x[cells]), y[windows], None if taps is None else taps[windows])
    return True


def pool_crop(backend: Backend, problem: Problem, first: int, x: Array, y: Array, taps: Array) -> bool:
    """Returns False if x is to be copied whole. The problem's axes start at the arrays' dimension `first`."""
    if whole := uncropped(problem, first, x):
        backend.forward(*whole, y, taps)
        return True
    return _pooled_in_blocks(backend, problem, first, x, y, taps)
