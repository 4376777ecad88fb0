"""One pooling operation, from arrays as users hold them to the dense ones that backends take."""

from collections.abc import Callable
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ndpool.model.dtypes import FLOATS, float_for
from ndpool.model.geometry import Axis
from ndpool.model.problem import Problem
from ndpool.model.reductions import Extreme, Keeps, Reduction, for_dtype
from ndpool.model.windows import LARGEST_PRODUCT, Adaptive, Shape, Sliding, Windows, resized

from .arrays import Array, as_array, check_matches, check_out, dtype_name, place
from .backend import Backend
from .layout import Layout, find_layout, strides_like


class Pooling(NamedTuple):
    problem: Problem
    layout: Layout
    input_shape: Shape
    output_shape: Shape
    result_dtype: np.dtype[Any]
    gradient_dtype: np.dtype[Any]
    tap_dtype: np.dtype[Any]

    def dense(self, backend: Backend, array: Array) -> Array:
        return backend.dense(self.layout.arrange(array))

    def forward(
        self, backend: Backend, x: Array, out: Any, with_indices: bool, for_gradient: bool = False
    ) -> tuple[Any, Array]:
        """What the user gets, and if asked what `backward` needs: the winning taps, or a copy of the input."""
        if out is not None:
            check_out("out", out, self.output_shape, self.result_dtype, self.input_shape, x)
        problem = self.problem
        with backend.device_of(x):
            y, kept = self._target(backend, out, self.output_shape, self.result_dtype, keep_contents=False), None
            if problem.reduction.keeps is Keeps.TAPS and (for_gradient or with_indices):
                kept = backend.empty(y.shape, self.tap_dtype)
            if y.size:
                backend.forward(problem, self.dense(backend, x), y, kept)
            if for_gradient and problem.reduction.keeps is Keeps.INPUT:
                kept = self.layout.arrange(x).astype(self.gradient_dtype, order="C")
            result = self._deliver(backend, y, out)
            if not with_indices:
                return result, kept
            indices = backend.empty(y.shape, np.int32 if problem.reduction == Extreme(floored=True) else np.int64)
            if y.size:
                backend.indices(problem, kept, indices)
            return (result, self.layout.restore(indices)), kept

    def backward(self, backend: Backend, dy: Array, kept: Array, out: Any, accumulate: bool, ordered: bool) -> Array:
        problem = self.problem
        if problem.dtype not in FLOATS:
            problem = problem._replace(dtype=self.gradient_dtype.name)

        def fill(dx: Array) -> None:
            backend.backward(problem, self.dense(backend, dy), kept, dx, accumulate, ordered)

        return self._fill(backend, fill, self.input_shape, out, accumulate, dy)

    # The next three follow a user's indices. Of the axes, only sizes and counts matter to them.

    def scatter(self, backend: Backend, dy: Array, indices: Array, out: Any, accumulate: bool) -> Array:
        """The gradient of selecting at the indices."""
        fill = self._following(backend, backend.scatter, dy, indices, accumulate)
        return self._fill(backend, fill, self.input_shape, out, accumulate, dy, indices)

    def place(self, backend: Backend, y: Array, indices: Array, out: Any = None) -> Array:
        """Unpooling."""
        fill = self._following(backend, backend.place, y, indices)
        return self._fill(backend, fill, self.input_shape, out, False, y, indices)

    def pick(self, backend: Backend, x: Array, indices: Array, out: Any = None, accumulate: bool = False) -> Array:
        """Selects at the indices, which is the gradient of unpooling."""
        fill = self._following(backend, backend.pick, x, indices, accumulate)
        return self._fill(backend, fill, self.output_shape, out, accumulate, x, indices)

    def _following(
        self, backend: Backend, step: Callable[..., None], source: Array, indices: Array, *flags: bool
    ) -> Callable[[Array], None]:
        axes = (Axis(self.problem.cells, self.problem.windows),)
        problem = self.problem._replace(axes=axes, dtype=dtype_name(source.dtype))

        def fill(target: Array) -> None:
            try:
                step(problem, self.dense(backend, source), self.dense(backend, indices), target, *flags)
            except IndexError as error:
                raise ValueError(f"{error} (between shapes {self.input_shape} and {self.output_shape})") from None

        return fill

    def _fill(
        self, backend: Backend, fill: Callable[[Array], None], shape: Shape, out: Any, accumulate: bool, *read: Array
    ) -> Array:
        """A result of `shape`, with the dtype and the device of the first array that is read."""
        dtype = read[0].dtype
        if out is not None:
            check_out("out", out, shape, dtype, self.input_shape, *read)
        elif accumulate:
            raise ValueError(f"accumulate=True needs out, the array to add into (input shape {self.input_shape})")
        with backend.device_of(read[0]):
            target = self._target(backend, out, shape, dtype, keep_contents=accumulate)
            if read[0].size and target.size:
                fill(target)
            elif not accumulate:
                backend.clear(target)
            return self._deliver(backend, target, out)

    def _target(self, backend: Backend, out: Any, shape: Shape, dtype: Any, keep_contents: bool) -> Array:
        """The dense array to compute into: `out` itself, if it has the right layout."""
        if out is not None:
            view = self.layout.arrange(as_array("out", out))
            if keep_contents or view.flags.c_contiguous:
                return backend.dense(view)
        return backend.empty(self.layout.arrange_shape(shape), dtype)

    def _deliver(self, backend: Backend, target: Array, out: Any) -> Array:
        if out is None:
            return self.layout.restore(target)
        if backend.address(target) != backend.address(out):
            out[...] = self.layout.restore(target)
        return out


@lru_cache(maxsize=1024)
def describe(
    shape: Shape, strides: tuple[int, ...] | None, dtype: np.dtype[Any], windows: Windows, reduction: Reduction
) -> Pooling:
    if isinstance(windows, Sliding) and reduction != Extreme(floored=True):
        windows.check(shape)
    axes = windows.axes_on(shape)
    output_shape = resized(shape, windows.dims, [axis.count for axis in axes])
    for sizes in (shape, output_shape):
        if prod(sizes) * dtype.itemsize > LARGEST_PRODUCT:
            raise ValueError(f"a result of shape {sizes} is too large for any array (input shape {shape})")
    floats = dtype
    if dtype.name not in FLOATS:
        floats, reduction = np.dtype(float_for(dtype.name)), for_dtype(reduction, dtype.name)
    # darknet's indexes are offsets in C order.
    layout = find_layout(shape, None if reduction == Extreme(floored=True) else strides, windows.dims)
    problem = Problem(layout.outer, axes, layout.inner, reduction, dtype.name)
    result, taps = dtype if reduction.keeps is Keeps.TAPS else floats, np.dtype(f"u{problem.tap_bytes}")
    return Pooling(problem, layout, shape, output_shape, result, floats, taps)


def describe_from_output(shape: Shape, y: Array, windows: Windows, reduction: Reduction) -> Pooling:
    """With no input at hand, y shows which layout the caller works in."""
    check_matches("grad_output", y, describe(shape, None, y.dtype, windows, reduction).output_shape, place(y), shape)
    return describe(shape, strides_like(y.shape, y.strides, shape, windows.dims), y.dtype, windows, reduction)


def describe_between(shape: Shape, y: Array, dims: tuple[int, ...], reduction: Reduction) -> Pooling:
    """The adaptive pooling from `shape` to that of y."""
    return describe_from_output(shape, y, Adaptive(dims, tuple(y.shape[dim] for dim in dims)), reduction)
