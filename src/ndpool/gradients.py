"""Gradients: `vjp` for any pooling call, and backward functions for layers that keep their own state."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, SupportsIndex

import numpy as np

from . import dispatch
from .arguments import Arguments, Ints, Padding, Windows, shape_argument
from .arrays import Array, as_array, as_floats, check_matches, place
from .layout import strides_like
from .pooling import Pooling, capture, describe, read_indices
from .reduction import MAX, MEAN, Reduction


class Pullback(Protocol):
    def __call__(
        self, dy: Array, /, *, out: Array | None = None, accumulate: bool = False, deterministic: bool = False
    ) -> Array: ...


def vjp(function: Callable[..., Any], input: Array, /, *args: Any, **kwargs: Any) -> tuple[Any, Pullback]:
    """Returns function(input, *args, **kwargs), and a pullback from its gradient to the input's.

    >>> from ndpool import max_pool1d
    >>> y, pullback = vjp(max_pool1d, [1.0, 3.0, 2.0], 2, 1)
    >>> pullback([10.0, 1.0])
    array([ 0., 11.,  0.])

    The pullback can be called any number of times, and holds neither the input nor the output.
    `accumulate=True` adds into `out`. `deterministic=True` gives the same bits on every run.
    """
    pooling, x, y_out, with_indices = capture(function, input, args, kwargs)
    backend, _ = dispatch.select(x, pooling.problem)
    result, winners = pooling.forward(backend, x, y_out, with_indices, keep_winners=True)
    dtype, home, arguments = x.dtype, place(x), Arguments(x.shape)

    def pullback(
        dy: Array, /, *, out: Array | None = None, accumulate: bool = False, deterministic: bool = False
    ) -> Array:
        dy = as_array("dy", dy)
        check_matches("dy", dy, pooling.output_shape, home, pooling.input_shape)
        if dy.dtype != dtype:
            if not np.can_cast(dy.dtype, np.float64):
                raise TypeError(f"dy has dtype {dy.dtype}, but needs {dtype} (input shape {pooling.input_shape})")
            with backend.device_of(dy):
                dy = dy.astype(dtype)
        flags = arguments.flag("accumulate", accumulate), arguments.flag("deterministic", deterministic)
        return pooling.backward(backend, dy, winners, out, *flags)

    return result, pullback


def max_pool_backward(
    grad_output: Array,
    indices: Array,
    input_shape: Sequence[SupportsIndex],
    *,
    axes: Ints,
    out: Array | None = None,
    accumulate: bool = False,
) -> Array:
    """The gradient of max or adaptive max pooling, from the indices it returned. Index -1 has no source."""
    dy, arguments = as_floats("grad_output", grad_output), shape_argument(input_shape)
    pooling = _describe(dy, arguments, _windows_between(dy, arguments, axes), MAX)
    indices = read_indices("indices", indices, dy, arguments.shape)
    backend, _ = dispatch.select(dy, pooling.problem)
    return pooling.scatter(backend, dy, indices, out, arguments.flag("accumulate", accumulate))


def avg_pool_backward(
    grad_output: Array,
    input_shape: Sequence[SupportsIndex],
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: SupportsIndex | None = None,
    *,
    dilation: Ints = 1,
    axes: Ints | None = None,
    out: Array | None = None,
    accumulate: bool = False,
    deterministic: bool = False,
) -> Array:
    """The gradient of `avg_pool` with the same arguments."""
    dy, arguments = as_floats("grad_output", grad_output), shape_argument(input_shape)
    windows = arguments.sliding(None, axes, kernel_size, stride, padding, dilation, ceil_mode)
    reduction = arguments.average(count_include_pad, divisor_override)
    return _spread(dy, arguments, windows, reduction, out, accumulate, deterministic)


def adaptive_avg_pool_backward(
    grad_output: Array,
    input_shape: Sequence[SupportsIndex],
    *,
    axes: Ints,
    out: Array | None = None,
    accumulate: bool = False,
    deterministic: bool = False,
) -> Array:
    """The gradient of `adaptive_avg_pool` from `input_shape` to the shape of `grad_output`."""
    dy, arguments = as_floats("grad_output", grad_output), shape_argument(input_shape)
    return _spread(dy, arguments, _windows_between(dy, arguments, axes), MEAN, out, accumulate, deterministic)


def _windows_between(dy: Array, arguments: Arguments, axes: Any) -> Windows:
    """The adaptive windows that turn the input's shape into dy's."""
    if axes is None:
        raise TypeError(arguments.complaint("axes", axes, "must name the pooled axes"))
    if dy.ndim != len(arguments.shape):
        raise ValueError(arguments.complaint("grad_output.shape", dy.shape, "needs as many axes as the input"))
    dims = arguments.dims(axes, None, "axes", axes)
    return arguments.adaptive(None, dims, [dy.shape[dim] for dim in dims])


def _describe(dy: Array, arguments: Arguments, windows: Windows, reduction: Reduction) -> Pooling:
    pooling = describe(arguments.shape, None, dy.dtype, windows, reduction)
    check_matches("grad_output", dy, pooling.output_shape, place(dy), arguments.shape)
    # With no input at hand, dy shows which layout the caller works in.
    return describe(arguments.shape, strides_like(dy, arguments.shape, windows.dims), dy.dtype, windows, reduction)


def _spread(
    dy: Array, arguments: Arguments, windows: Windows, reduction: Reduction, out: Any, accumulate: Any, ordered: Any
) -> Array:
    pooling = _describe(dy, arguments, windows, reduction)
    backend, _ = dispatch.select(dy, pooling.problem)
    flags = arguments.flag("accumulate", accumulate), arguments.flag("deterministic", ordered)
    return pooling.backward(backend, dy, None, out, *flags)
