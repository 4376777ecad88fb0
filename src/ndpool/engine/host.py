"""What the CPU backends share."""

import ctypes
from contextlib import AbstractContextManager
from contextvars import ContextVar
from itertools import accumulate, pairwise, product
from operator import mul
from typing import Any

import numpy as np

from ndpool.model.problem import Problem

from .arrays import Array
from .backend import Allocator
from .cutting import in_tiles

MemoryFrom: Any = ctypes.c_char * 2**62  # from_address gives a buffer that goes on as far as any array reaches

TILED_ELEMENTS, STRIP, FEW_CHANNELS = 2**15, 128, 4
FEWEST_SIDE_BY_SIDE = 8  # along the last dimension; with fewer, NumPy is quicker along one strided line,
LEAST_PARTED = 2**10  # from this many elements on
BUFFERED = 2**18  # elements at a time, where NumPy would copy them twice

# If the arrays' library has threads of its own: how many, and its OpenMP if that can run a kernel on them.
LENT_THREADS: ContextVar[tuple[int | None, Any]] = ContextVar("ndpool_lent_threads", default=(None, None))
# Whether the arrays' memory may be freed once the call returns, though they still refer to it.
IS_LENT: ContextVar[bool] = ContextVar("ndpool_is_lent", default=False)


def fastest_dims(array: Array) -> list[int]:
    """The dimensions that are longer than one, from the shortest stride on."""
    return sorted((dim for dim, n in enumerate(array.shape) if n > 1), key=lambda dim: abs(array.strides[dim]))


def is_worth_tiling(source: Array) -> bool:
    """Not if it is small, or broadcast, as the gradient of a sum is."""
    return bool(source.size >= TILED_ELEMENTS and source.strides[fastest_dims(source)[0]])


def _short_row(source: Array, target: Array) -> list[int]:
    """The target's fastest dimensions, if they have a few elements and the next does not go on from them in both."""
    dims = fastest_dims(target)
    few = sum(size < FEWEST_SIDE_BY_SIDE for size in accumulate((target.shape[dim] for dim in dims), mul))
    steps = product((source, target), pairwise(dims[: few + 1]))
    return [] if all(a.strides[after] == a.shape[dim] * a.strides[dim] for a, (dim, after) in steps) else dims[:few]


class HostAllocator(Allocator):
    def device_of(self, array: Array) -> AbstractContextManager[Any]:
        return np.errstate(all="ignore")  # infinities and NaN are data here, as they are on a GPU

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        return np.empty(shape, dtype)

    def clear(self, array: Array) -> None:
        array.fill(0)

    def dense(self, array: Array) -> Array:
        return array if array.flags.c_contiguous and array.flags.aligned else self.converted(array, array.dtype)

    def converted(self, array: Array, dtype: Any) -> Array:
        if array.dtype != dtype:
            return self.cast(self.dense(array), dtype)
        result = np.empty(array.shape, dtype)
        self.copy(array, result)
        return result

    def copy(self, source: Array, target: Array) -> None:
        """Between interleaved parts of one array, NumPy goes through a temporary as large as they are."""
        is_buffered = source.size > BUFFERED and np.may_share_memory(source, target)
        for tile in in_tiles(BUFFERED, source, target) if is_buffered else [(source, target)]:
            self._copy_in_strips(*tile)

    def _copy_in_strips(self, source: Array, target: Array) -> None:
        """NumPy follows the target's order. In strips, the source's lines are still in the cache when it returns."""
        if source.size >= TILED_ELEMENTS and source.shape[-1] <= FEW_CHANNELS and 0 in source.strides[-2:]:
            for channel in range(source.shape[-1]):  # NumPy is slow along a short last dimension
                target[..., channel] = source[..., channel]
            return None
        if not is_worth_tiling(source) or (dim := fastest_dims(target)[0]) == fastest_dims(source)[0]:
            return super().copy(source, target)
        strip = max(STRIP, TILED_ELEMENTS * source.shape[dim] // source.size)
        for start in range(0, source.shape[dim], strip):
            target.swapaxes(0, dim)[start : start + strip] = source.swapaxes(0, dim)[start : start + strip]

    def add(self, source: Array, target: Array) -> None:
        apart = _short_row(source, target) if target.size >= LEAST_PARTED else []
        for at in product(*(range(size) if dim in apart else [slice(None)] for dim, size in enumerate(target.shape))):
            super().add(source[at], target[at])

    def address(self, array: Array) -> int:
        return int(array.ctypes.data)


def check_range(problem: Problem, indices: Array) -> None:
    for index in (int(indices.min()), int(indices.max())):
        if not -1 <= index < problem.cells:
            raise IndexError(f"indices hold {index}, but must be from -1 to {problem.cells - 1}")
