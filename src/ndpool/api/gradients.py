"""Gradients: `vjp` for any pooling call, and backward functions for layers that keep their own state."""

from collections.abc import Callable, Sequence
from typing import Any, SupportsIndex, cast

import numpy as np

from ndpool.adapters.visit import exported, home_of, viewing
from ndpool.engine import dispatch
from ndpool.engine.arrays import Array, check_floats, check_matches, location
from ndpool.engine.jobs import prepare, prepare_from_output, prepare_scatter
from ndpool.engine.pullback import pull_back
from ndpool.model.call import Call
from ndpool.model.reductions import Keeps, Mean
from ndpool.model.windows import Adaptive

from .arguments import Arguments, shape_argument
from .builders import builder_of
from .rules import Rules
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
    (builder, kwargs), home = builder_of(function, kwargs), home_of(input)
    args, operands, y_out = builder.split(args, kwargs)
    with viewing(home, y_out, input=input, **operands) as (x, *arrays):
        job = prepare(builder.call(x.shape, args, kwargs), x.shape, x.strides, x.dtype)
        if job.keeps is Keeps.NO_GRADIENT:
            raise TypeError(f"mode_pool has no gradient (input shape {x.shape})")
        is_plain, where, arguments = dispatch.takes_shortcuts(x), location(x), Arguments(x.shape)
        backend, (result, kept) = dispatch.forward(job, x, arrays, y_out, keep=True)
        result = exported(home, result, y_out)

    def pullback(dy: Any, /, *, out: Any = None, accumulate: bool = False, deterministic: bool = False) -> Any:
        accumulate, ordered = arguments.flag("accumulate", accumulate), arguments.flag("deterministic", deterministic)
        with viewing(home, out, dy=dy) as (dy,):
            check_matches("dy", dy, job.output_shape, where, arguments.shape)
            if dy.dtype != (dtype := job.gradient_dtype):
                if not np.can_cast(dy.dtype, np.float64):
                    raise TypeError(f"dy has dtype {dy.dtype}, but needs {dtype} (input shape {arguments.shape})")
                with backend.device_of(dy):
                    dy = backend.converted(dy, dtype)
            is_quick = is_plain and out is None and not accumulate
            if not is_quick or (dx := job.backward_by_shortcut(backend, dy, kept, ordered)) is None:
                dx = pull_back(job, backend, dy, kept, out, accumulate, ordered)
            return exported(home, dx, out)

    return result, pullback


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
    home, arguments = home_of(grad_output), shape_argument(input_shape)
    with viewing(home, out, grad_output=grad_output, indices=indices) as (dy, indices):
        check_floats("grad_output", dy)
        job = prepare_scatter(dy, _dims(dy, arguments, axes), arguments.shape)
        dx = job.into(dispatch.select(dy, job)[0], dy, indices, out, arguments.flag("accumulate", accumulate))
        return cast(A, exported(home, dx, out))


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
    arguments = shape_argument(input_shape)
    windows = arguments.sliding(axes, kernel_size, stride, padding, dilation, ceil_mode)
    call = Call(windows, Rules(arguments).average(count_include_pad, divisor_override))
    return cast(A, _spread(lambda dy: call, grad_output, arguments, out, accumulate, deterministic))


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
    arguments = shape_argument(input_shape)

    def call_for(dy: Array) -> Call:
        dims = _dims(dy, arguments, axes)
        return Call(Adaptive(dims, tuple(dy.shape[dim] for dim in dims)), Mean())

    return cast(A, _spread(call_for, grad_output, arguments, out, accumulate, deterministic))


def _dims(dy: Array, arguments: Arguments, axes: Any) -> tuple[int, ...]:
    if axes is None:
        raise TypeError(arguments.complaint("axes", axes, "must name the pooled axes"))
    if dy.ndim != len(arguments.shape):
        raise ValueError(arguments.complaint("grad_output.shape", dy.shape, "needs as many axes as the input"))
    return arguments.dims(axes, "axes", axes)


def _spread(
    call_for: Callable[[Array], Call], grad_output: Any, arguments: Arguments, out: Any, accumulate: Any, ordered: Any
) -> Any:
    home, flags = (
        home_of(grad_output),
        (arguments.flag("accumulate", accumulate), arguments.flag("deterministic", ordered)),
    )
    with viewing(home, out, grad_output=grad_output) as (dy,):
        check_floats("grad_output", dy)
        job = prepare_from_output(call_for(dy), arguments.shape, dy)
        return exported(home, job.backward(dispatch.select(dy, job)[0], dy, None, out, *flags), out)
