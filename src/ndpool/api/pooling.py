"""The pooling functions: each is written as a builder, from the input's shape and the arguments to a Call.

The plain names take their rank from their arguments. The 1d, 2d and 3d names at the end fix it, so
that calls written for torch.nn.functional work unchanged.
"""

from typing import Any, SupportsFloat, SupportsIndex, cast

from ndpool.model.call import Call, Move, moving, pooling

from .arguments import Arguments
from .builders import pooling_function, with_rank
from .rules import Rules
from .signatures import AdaptiveMaxPool, ExtremePool, Ints, Nan, OutputSize, Padding, PaddingMode


def _with_overloads(function: Any) -> ExtremePool:
    return cast(ExtremePool, function)


def _with_adaptive_overloads(function: Any) -> AdaptiveMaxPool:
    return cast(AdaptiveMaxPool, function)


@_with_overloads
@pooling_function
def max_pool(
    input: Arguments,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    axes: Ints | None = None,
    nan: Nan = "propagate",
    out: Any = None,
    where: Any = None,
    nodata: SupportsFloat | None = None,
    min_count: SupportsIndex = 1,
    padding_mode: PaddingMode = None,
) -> Call:
    """The maximum of each window, and with `return_indices` its position.

    >>> max_pool([1.0, 3.0, 2.0, 2.0], (2,), return_indices=True)
    (array([3., 2.]), array([1, 2]))

    The length of `kernel_size` or of `axes` is the number of pooled axes, by default the last ones.
    `stride` defaults to `kernel_size`. `padding` is a number, one per axis, (low, high) pairs,
    "valid", "same" or "same_lower". The first maximum wins, and NaN propagates unless nan="omit".
    Indices are int64 and row-major within the pooled axes.

    A cell is missing where `where` is false, or if it equals `nodata`. A window with fewer than `min_count`
    cells left gives `nodata`, or else NaN, and index -1. With a `padding_mode` of numpy.pad, padding repeats cells.
    """
    windows = input.sliding(axes, kernel_size, stride, padding, dilation, ceil_mode, padding_mode)
    return pooling(windows, Rules(input, nan, where, nodata, min_count).extreme(False), input.indices(return_indices))


@_with_overloads
@pooling_function
def min_pool(
    input: Arguments,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    axes: Ints | None = None,
    nan: Nan = "propagate",
    out: Any = None,
    where: Any = None,
    nodata: SupportsFloat | None = None,
    min_count: SupportsIndex = 1,
    padding_mode: PaddingMode = None,
) -> Call:
    """The minimum of each window, by the rules of `max_pool`.

    >>> min_pool([4, 3, 2, 2], (2,), return_indices=True)
    (array([3, 2]), array([1, 2]))
    """
    windows = input.sliding(axes, kernel_size, stride, padding, dilation, ceil_mode, padding_mode)
    return pooling(windows, Rules(input, nan, where, nodata, min_count).extreme(True), input.indices(return_indices))


@pooling_function
def avg_pool(
    input: Arguments,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool | None = None,
    divisor_override: SupportsIndex | None = None,
    *,
    dilation: Ints = 1,
    axes: Ints | None = None,
    nan: Nan = "propagate",
    out: Any = None,
    where: Any = None,
    nodata: SupportsFloat | None = None,
    min_count: SupportsIndex = 1,
    padding_mode: PaddingMode = None,
    weights: Any = None,
    dtype: Any = None,
) -> Call:
    """The mean of each window. The window arguments are those of `max_pool`.

    >>> avg_pool([1.0, 2.0, 3.0], (2,), 1, "same", count_include_pad=False)
    array([1.5, 2.5, 3. ])

    Padding counts in the divisor if `count_include_pad`, as by default it does unless `where`, `nodata`, `weights`,
    `min_count` or a mask is given. The overhang of `ceil_mode` never counts, nor does a missing cell.
    `dtype` is a float type, or the input's integer type for the exact mean, rounded half to even.
    """
    windows = input.sliding(axes, kernel_size, stride, padding, dilation, ceil_mode, padding_mode)
    rules = Rules(input, nan, where, nodata, min_count)
    return pooling(windows, rules.average(count_include_pad, divisor_override, weights, dtype))


@pooling_function
def lp_pool(
    input: Arguments,
    norm_type: SupportsFloat,
    kernel_size: Ints,
    stride: Ints | None = None,
    ceil_mode: bool = False,
    *,
    padding: Padding = 0,
    dilation: Ints = 1,
    axes: Ints | None = None,
    out: Any = None,
) -> Call:
    """The norm of each window: sum(abs(x) ** p) ** (1 / p), for any positive `norm_type` p, infinity included.

    >>> lp_pool([3.0, -4.0, 5e200, 12e200], 2, (2,))
    array([5.0e+000, 1.3e+201])
    """
    windows = input.sliding(axes, kernel_size, stride, padding, dilation, ceil_mode)
    return pooling(windows, Rules(input).norm(norm_type))


@_with_adaptive_overloads
@pooling_function
def adaptive_max_pool(
    input: Arguments,
    output_size: OutputSize,
    return_indices: bool = False,
    *,
    axes: Ints | None = None,
    nan: Nan = "propagate",
    out: Any = None,
    where: Any = None,
    nodata: SupportsFloat | None = None,
    min_count: SupportsIndex = 1,
) -> Call:
    """Max pooling to a given size. A None in `output_size` keeps that axis.

    >>> adaptive_max_pool([1.0, 2.0, 3.0, 4.0, 5.0], (3,))
    array([2., 4., 5.])

    Of n cells pooled to m, window o covers floor(o * n / m) up to ceil((o + 1) * n / m).
    """
    windows = input.adaptive(axes, output_size)
    return pooling(windows, Rules(input, nan, where, nodata, min_count).extreme(False), input.indices(return_indices))


@pooling_function
def adaptive_avg_pool(
    input: Arguments,
    output_size: OutputSize,
    *,
    axes: Ints | None = None,
    nan: Nan = "propagate",
    out: Any = None,
    where: Any = None,
    nodata: SupportsFloat | None = None,
    min_count: SupportsIndex = 1,
    weights: Any = None,
    dtype: Any = None,
) -> Call:
    """Average pooling to a given size, over the windows of `adaptive_max_pool`.

    >>> adaptive_avg_pool([1.0, 2.0, 3.0, 4.0, 5.0], (3,))
    array([1.5, 3. , 4.5])
    """
    windows = input.adaptive(axes, output_size)
    return pooling(windows, Rules(input, nan, where, nodata, min_count).average(False, None, weights, dtype))


@pooling_function
def max_unpool(
    input: Arguments,
    indices: Any,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    output_size: Ints | None = None,
    *,
    axes: Ints | None = None,
) -> Call:
    """Puts each value back at its index, in an array of zeros. Index -1 is skipped, and of duplicates the last wins.

    >>> max_unpool([3.0, 2.0], [1, 2], (2,))
    array([0., 3., 2., 0.])

    `output_size`, the pooled axes' sizes or a whole shape, is by default the smallest that pools to the input's.
    """
    shape, dims = input.unpooled(axes, kernel_size, stride, padding, output_size)
    return moving(Move("place"), dims, shape)


max_pool1d = with_rank(max_pool, 1)
max_pool2d = with_rank(max_pool, 2)
max_pool3d = with_rank(max_pool, 3)
min_pool1d = with_rank(min_pool, 1)
min_pool2d = with_rank(min_pool, 2)
min_pool3d = with_rank(min_pool, 3)
avg_pool1d = with_rank(avg_pool, 1)
avg_pool2d = with_rank(avg_pool, 2)
avg_pool3d = with_rank(avg_pool, 3)
adaptive_max_pool1d = with_rank(adaptive_max_pool, 1)
adaptive_max_pool2d = with_rank(adaptive_max_pool, 2)
adaptive_max_pool3d = with_rank(adaptive_max_pool, 3)
adaptive_avg_pool1d = with_rank(adaptive_avg_pool, 1)
adaptive_avg_pool2d = with_rank(adaptive_avg_pool, 2)
adaptive_avg_pool3d = with_rank(adaptive_avg_pool, 3)
max_unpool1d = with_rank(max_unpool, 1)
max_unpool2d = with_rank(max_unpool, 2)
max_unpool3d = with_rank(max_unpool, 3)
