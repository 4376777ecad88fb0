"""Pooling whose padding repeats cells. Backends need know nothing of it: they can be given a padded copy."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from ndpool.model.borders import Border
from ndpool.model.call import Call
from ndpool.model.geometry import Axis, ceil_div
from ndpool.model.problem import Problem
from ndpool.model.reductions import Keeps
from ndpool.model.windows import Shape, borders_of, resized

from ..arrays import Array, on_gpu
from ..backend import Backend, Shortcut
from ..cutting import round_into
from ..padding import folded, pad, padded_shape, renumber
from .pooling import Pooling

LEAST_SPARED = 2**18  # elements, from which sparing the copy is worth several calls


class Bordered(Pooling):
    def __init__(self, call: Call, shape: Shape, strides: Shape | None, dtype: np.dtype[Any]) -> None:
        super().__init__(call, shape, strides, dtype)
        self.borders, self.turned = borders_of(call.windows, shape), None
        self.axes = dict(zip(call.windows.dims, self.problem.axes, strict=True))
        own = {border.dim: border for border in self.borders}
        axes = tuple(own[dim].as_padding(axis) if dim in own else axis for dim, axis in self.axes.items())
        self.unpadded = self.problem._replace(axes=axes)
        is_shallow = not call.operands and all(max(b.low, b.high) < b.size for b in self.borders)
        self.modes = tuple(own[dim].mode if dim in own else None for dim in self.axes) if is_shallow else ()
        self.mends_rim = prod(shape) >= LEAST_SPARED and self._has_thin_rim()

    def _middle(self, border: Border) -> range:
        """Whole strides that the windows at the two ends do not depend on."""
        axis = self.axes[border.dim]
        kept = max(axis.span - 1, border.low + 1, border.high + 1)
        return range(kept, kept + (border.size - 2 * kept) // axis.step * axis.step)

    def _has_thin_rim(self) -> bool:
        """`unpadded` is right but for that."""
        rims = sum(1 - len(self._middle(border)) / border.size for border in self.borders)
        return rims < 1 / 8 and not any(axis.has_empty_window() for axis in self.unpadded.axes)

    def find_shortcut(self, backend: Backend, backward: bool, with_taps: bool, ordered: bool) -> Shortcut | None:
        is_plain = self.modes and 0 not in self.output_shape and not (backward or with_taps)
        return backend.bordered_shortcut(self.unpadded, self.modes) if is_plain else None

    def _padded(self, backend: Backend, array: Array) -> Array:
        padded = self.empty(backend, padded_shape(array.shape, self.borders), array.dtype)
        return pad(backend, array, padded, self.borders)

    def _pool(
        self, backend: Backend, problem: Problem, x: Array, operands: Sequence[Array], y: Array, taps: Array
    ) -> None:
        if (
            self.modes
            and taps is None
            and backend.forward_bordered(self.unpadded, self.modes, self.layout.arrange(x), y)
        ):
            return None
        if not self.mends_rim or on_gpu(x):
            x, *operands = (self._padded(backend, array) for array in (x, *operands))
            return super()._pool(backend, problem, x, operands, y, taps)
        super()._pool(backend, self.unpadded, x, operands, y, taps)
        results = [self.layout.restore(array) for array in (y, taps) if array is not None]
        for border in self.borders:
            self._mend_rim(backend, border, self.axes[border.dim], [x, *operands], results)

    def _mend_rim(
        self, backend: Backend, border: Border, axis: Axis, sources: Sequence[Array], results: Sequence[Array]
    ) -> None:
        """The same call, on the array with its middle cut out, has the same windows at both ends."""
        middle, dim = self._middle(border), border.dim
        cut = slice(middle.start, middle.stop)
        x, *operands = (array if array.shape[dim] == 1 else np.delete(array, cut, dim) for array in sources)
        job = _shortened(self.call, x.shape, x.strides, x.dtype)
        ends = [job.empty(backend, resized(r.shape, (dim,), [job.output_shape[dim]]), r.dtype) for r in results]
        job.compute(backend, x, operands, *ends)
        first = ceil_div(border.low, axis.step)
        for result, end in zip(results, ends, strict=True):
            result, end = result.swapaxes(0, dim), end.swapaxes(0, dim)
            last = len(end) - ((border.low + len(x.swapaxes(0, dim)) - axis.span) // axis.step + 1)
            result[:first], result[len(result) - last :] = end[:first], end[len(end) - last :]

    def locate(self, backend: Backend, taps: Array, indices: Array) -> None:
        super().locate(backend, taps, indices)
        renumber(indices, self.input_shape, self.call.windows.dims, self.borders)

    def spread(self, backend: Backend, dy: Array, kept: Array, dx: Array, accumulate: bool, ordered: bool) -> None:
        if not (dy.size and dx.size):
            return super().spread(backend, dy, kept, dx, accumulate, ordered)
        dtype = np.dtype(np.float32) if dy.itemsize == 2 else dy.dtype  # so that it is rounded once
        sums = self.empty(backend, padded_shape(dx.shape, self.borders), dtype)
        if self.keeps is Keeps.INPUT:
            kept = self._padded(backend, backend.cast(kept, dtype))
        kept, dy = None if kept is None else self._dense_kept(backend, kept), backend.cast(dy, dtype)
        problem = self.gradient_problem._replace(dtype=dtype.name)
        backend.backward(problem, self.dense(backend, dy), kept, self.layout.arrange(sums), False, ordered)
        round_into(backend, folded(sums, self.borders), dx, accumulate)

    def variance_gradient(self, backend: Backend, dy: Array, x: Array, operands: Sequence[Array]) -> Array:
        x, *operands = (self._padded(backend, array) for array in (x, *operands))
        sums = super().variance_gradient(backend, dy if dy.itemsize > 2 else backend.cast(dy, "float32"), x, operands)
        return folded(sums, self.borders)


@lru_cache(maxsize=64)
def _shortened(call: Call, shape: Shape, strides: Shape, dtype: np.dtype[Any]) -> Bordered:
    job = Bordered(call, shape, strides, dtype)
    job.mends_rim = False
    return job
