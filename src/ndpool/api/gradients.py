"""Gradients: `vjp` for any pooling call, and backward functions for layers that keep their own state."""

from collections.abc import Callable, Sequence
from typing import Any, SupportsIndex, cast

import numpy as np

from ndpool.adapters.interop import returning_like
from ndpool.engine import dispatch
from ndpool.engine.arrays import Array, as_array, as_floats, check_matches, place, read_indices
from ndpool.engine.pooling import Pooling, describe_between, describe_from_output
from ndpool.model.reductions import Extreme, Mean

from .arguments import Arguments, shape_argument
from .calls import capture
from .signatures import A, Ints, Nested, Padding, Pullback


def vjp(function: Callable[..., Any], input: A | Nested, /, *args: Any, **kwargs: Any) -> tuple[A | Any, Pullback[A]]:
    """Returns function(input, *args, **kwargs), and a pullback from its gradient to the input's.

    >>> from ndpool import max_pool1d
    >>> y, pullback = vjp(max_pool1d, [1.0, 3.0, 2.0], 2, 1)
    >>> pullback([10.0, 1.0])
    array([ 0., 11.,  0.])

    The pullback can be called any number of times, whatever becomes of the input and the output.
    `accumulate=True` adds into `out`. `deterministic=True` gives the same bits on every run.
    """
    pooling, x, y_out, with_indices, indices = capture(function, input, args, kwargs)
    backend, _ = dispatch.select(x, pooling)
    unpools, home, arguments = indices is not None, place(x), Arguments(x.shape)
    if indices is None:
        result, kept = pooling.forward(backend, x, y_out, with_indices, for_gradient=True)
    else:
        with backend.device_of(x):
            result, kept = pooling.place(backend, x, indices), indices.copy("K")
    shape, dtype = pooling.input_shape if unpools else pooling.output_shape, pooling.gradient_dtype
    as_given = returning_like(input)

    def pullback(dy: Any, /, *, out: Any = None, accumulate: bool = False, deterministic: bool = False) -> Any:
        dy = as_array("dy", dy)
        check_matches("dy", dy, shape, home, arguments.shape)
        if dy.dtype != dtype:
            if not np.can_cast(dy.dtype, np.float64):
                raise TypeError(f"dy has dtype {dy.dtype}, but needs {dtype} (input shape {arguments.shape})")
            with backend.device_of(dy):
                dy = dy.astype(dtype)
        adds, ordered = arguments.flag("accumulate", accumulate), arguments.flag("deterministic", deterministic)
        if unpools:
            dx = pooling.pick(backend, dy, kept, out, adds)
        else:
            dx = pooling.backward(backend, dy, kept, out, adds, ordered)
        return as_given(dx) if out is None else dx

    return returning_like(input, y_out)(result), pullback


def max_pool_backward(
    grad_output: A | Nested,
    indices: Any,
    input_shape: Sequence[SupportsIndex],
    *,
    axes: Ints,
    out: Any = None,
    accumulate: bool = False,
) -> A:
    """The gradient of max, min or adaptive max pooling, from the indices it returned. Index -1 has no source."""
    dy, arguments = as_floats("grad_output", grad_output), shape_argument(input_shape)
    pooling = describe_between(arguments.shape, dy, _dims(dy, arguments, axes), Extreme())
    indices = read_indices("indices", indices, dy, arguments.shape)
    backend, _ = dispatch.select(dy, pooling)
    dx = pooling.scatter(backend, dy, indices, out, arguments.flag("accumulate", accumulate))
    return cast(A, returning_like(grad_output, out)(dx))


def avg_pool_backward(
    grad_output: A | Nested,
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
    out: Any = None,
    accumulate: bool = False,
    deterministic: bool = False,
) -> A:
    """The gradient of `avg_pool` with the same arguments."""
    dy, arguments = as_floats("grad_output", grad_output), shape_argument(input_shape)
    windows = arguments.sliding(axes, kernel_size, stride, padding, dilation, ceil_mode)
    reduction = arguments.average(count_include_pad, divisor_override, "propagate")
    pooling = describe_from_output(arguments.shape, dy, windows, reduction)
    return cast(A, returning_like(grad_output, out)(_spread(pooling, dy, out, accumulate, deterministic)))


def adaptive_avg_pool_backward(
    grad_output: A | Nested,
    input_shape: Sequence[SupportsIndex],
    *,
    axes: Ints,
    out: Any = None,
    accumulate: bool = False,
    deterministic: bool = False,
) -> A:
    """The gradient of `adaptive_avg_pool` from `input_shape` to the shape of `grad_output`."""
    dy, arguments = as_floats("grad_output", grad_output), shape_argument(input_shape)
    pooling = describe_between(arguments.shape, dy, _dims(dy, arguments, axes), Mean())
    return cast(A, returning_like(grad_output, out)(_spread(pooling, dy, out, accumulate, deterministic)))


def _dims(dy: Array, arguments: Arguments, axes: Any) -> tuple[int, ...]:
    if axes is None:
        raise TypeError(arguments.complaint("axes", axes, "must name the pooled axes"))
    if dy.ndim != len(arguments.shape):
        raise ValueError(arguments.complaint("grad_output.shape", dy.shape, "needs as many axes as the input"))
    return arguments.dims(axes, "axes", axes)


def _spread(pooling: Pooling, dy: Array, out: Any, accumulate: Any, deterministic: Any) -> Array:
    arguments = Arguments(pooling.input_shape)
    backend, _ = dispatch.select(dy, pooling)
    flags = arguments.flag("accumulate", accumulate), arguments.flag("deterministic", deterministic)
    return pooling.backward(backend, dy, None, out, *flags)
