"""The pooling functions: arguments in, one description out.

The plain names take their rank from their arguments. The 1d, 2d and 3d names fix it, so that calls
written for torch.nn.functional work unchanged.
"""

from typing import Any, SupportsIndex

from .arguments import Arguments, Ints, OutputSize, Padding
from .arrays import Array
from .pooling import pool, read_input
from .reduction import MAX, MEAN


def max_pool(
    input: Array,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    axes: Ints | None = None,
    out: Array | None = None,
) -> Any:
    """The maximum of each window, and with `return_indices` its position.

    >>> max_pool([1.0, 3.0, 2.0, 2.0], (2,), return_indices=True)
    (array([3., 2.]), array([1, 2]))

    The length of `kernel_size` or of `axes` is the number of pooled axes, by default the last ones.
    `stride` defaults to `kernel_size`. `padding` is a number, one per axis, (low, high) pairs,
    "valid", "same" or "same_lower". The first maximum wins, and NaN propagates. Indices are int64
    and row-major within the pooled axes.
    """
    return _max_pool(None, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices, axes, out)


def max_pool1d(
    input: Array,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    axes: Ints | None = None,
    out: Array | None = None,
) -> Any:
    """`max_pool` over one axis."""
    return _max_pool(1, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices, axes, out)


def max_pool2d(
    input: Array,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    axes: Ints | None = None,
    out: Array | None = None,
) -> Any:
    """`max_pool` over two axes."""
    return _max_pool(2, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices, axes, out)


def max_pool3d(
    input: Array,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    axes: Ints | None = None,
    out: Array | None = None,
) -> Any:
    """`max_pool` over three axes."""
    return _max_pool(3, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices, axes, out)


def avg_pool(
    input: Array,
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
) -> Array:
    """The mean of each window. The window arguments are those of `max_pool`.

    >>> avg_pool([1.0, 2.0, 3.0], (2,), 1, "same", count_include_pad=False)
    array([1.5, 2.5, 3. ])

    Padding counts in the divisor if `count_include_pad`; the overhang of `ceil_mode` never does.
    """
    return _avg_pool(
        None, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override, dilation, axes, out
    )


def avg_pool1d(
    input: Array,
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
) -> Array:
    """`avg_pool` over one axis."""
    return _avg_pool(
        1, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override, dilation, axes, out
    )


def avg_pool2d(
    input: Array,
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
) -> Array:
    """`avg_pool` over two axes."""
    return _avg_pool(
        2, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override, dilation, axes, out
    )


def avg_pool3d(
    input: Array,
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
) -> Array:
    """`avg_pool` over three axes."""
    return _avg_pool(
        3, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override, dilation, axes, out
    )


def adaptive_max_pool(
    input: Array,
    output_size: OutputSize,
    return_indices: bool = False,
    *,
    axes: Ints | None = None,
    out: Array | None = None,
) -> Any:
    """Max pooling to a given size. A None in `output_size` keeps that axis.

    >>> adaptive_max_pool([1.0, 2.0, 3.0, 4.0, 5.0], (3,))
    array([2., 4., 5.])

    Of n cells pooled to m, window o covers floor(o * n / m) up to ceil((o + 1) * n / m).
    """
    return _adaptive_max_pool(None, input, output_size, return_indices, axes, out)


def adaptive_max_pool1d(
    input: Array,
    output_size: OutputSize,
    return_indices: bool = False,
    *,
    axes: Ints | None = None,
    out: Array | None = None,
) -> Any:
    """`adaptive_max_pool` over one axis."""
    return _adaptive_max_pool(1, input, output_size, return_indices, axes, out)


def adaptive_max_pool2d(
    input: Array,
    output_size: OutputSize,
    return_indices: bool = False,
    *,
    axes: Ints | None = None,
    out: Array | None = None,
) -> Any:
    """`adaptive_max_pool` over two axes."""
    return _adaptive_max_pool(2, input, output_size, return_indices, axes, out)


def adaptive_max_pool3d(
    input: Array,
    output_size: OutputSize,
    return_indices: bool = False,
    *,
    axes: Ints | None = None,
    out: Array | None = None,
) -> Any:
    """`adaptive_max_pool` over three axes."""
    return _adaptive_max_pool(3, input, output_size, return_indices, axes, out)


def adaptive_avg_pool(
    input: Array,
    output_size: OutputSize,
    *,
    axes: Ints | None = None,
    out: Array | None = None,
) -> Array:
    """Average pooling to a given size, over the windows of `adaptive_max_pool`.

    >>> adaptive_avg_pool([1.0, 2.0, 3.0, 4.0, 5.0], (3,))
    array([1.5, 3. , 4.5])
    """
    return _adaptive_avg_pool(None, input, output_size, axes, out)


def adaptive_avg_pool1d(
    input: Array,
    output_size: OutputSize,
    *,
    axes: Ints | None = None,
    out: Array | None = None,
) -> Array:
    """`adaptive_avg_pool` over one axis."""
    return _adaptive_avg_pool(1, input, output_size, axes, out)


def adaptive_avg_pool2d(
    input: Array,
    output_size: OutputSize,
    *,
    axes: Ints | None = None,
    out: Array | None = None,
) -> Array:
    """`adaptive_avg_pool` over two axes."""
    return _adaptive_avg_pool(2, input, output_size, axes, out)


def adaptive_avg_pool3d(
    input: Array,
    output_size: OutputSize,
    *,
    axes: Ints | None = None,
    out: Array | None = None,
) -> Array:
    """`adaptive_avg_pool` over three axes."""
    return _adaptive_avg_pool(3, input, output_size, axes, out)


def _max_pool(
    rank: int | None,
    input: Any,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: Any,
    return_indices: Any,
    axes: Any,
    out: Any,
) -> Any:
    x = read_input(input)
    arguments = Arguments(x.shape)
    windows = arguments.sliding(rank, axes, kernel_size, stride, padding, dilation, ceil_mode)
    return pool(input, x, windows, MAX, out, arguments.flag("return_indices", return_indices))


def _avg_pool(
    rank: int | None,
    input: Any,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    ceil_mode: Any,
    count_include_pad: Any,
    divisor_override: Any,
    dilation: Any,
    axes: Any,
    out: Any,
) -> Any:
    x = read_input(input)
    arguments = Arguments(x.shape)
    windows = arguments.sliding(rank, axes, kernel_size, stride, padding, dilation, ceil_mode)
    return pool(input, x, windows, arguments.average(count_include_pad, divisor_override), out)


def _adaptive_max_pool(rank: int | None, input: Any, output_size: Any, return_indices: Any, axes: Any, out: Any) -> Any:
    x = read_input(input)
    arguments = Arguments(x.shape)
    windows = arguments.adaptive(rank, axes, output_size)
    return pool(input, x, windows, MAX, out, arguments.flag("return_indices", return_indices))


def _adaptive_avg_pool(rank: int | None, input: Any, output_size: Any, axes: Any, out: Any) -> Any:
    x = read_input(input)
    return pool(input, x, Arguments(x.shape).adaptive(rank, axes, output_size), MEAN, out)
