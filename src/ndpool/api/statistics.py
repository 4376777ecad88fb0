"""Sums, quantiles, modes and variances. They take the windows and the missing cells of `max_pool`."""

from typing import Any, SupportsFloat, SupportsIndex

from ndpool.model.call import Call, pooling

from .arguments import Arguments
from .builders import pooling_function
from .rules import Rules
from .signatures import Ints, Method, Nan, Padding, PaddingMode


@pooling_function
def sum_pool(
    input: Arguments,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    *,
    axes: Ints | None = None,
    nan: Nan = "propagate",
    out: Any = None,
    where: Any = None,
    nodata: SupportsFloat | None = None,
    min_count: SupportsIndex = 0,
    padding_mode: PaddingMode = None,
) -> Call:
    """The sum of each window. That of integers is exact, in int64 or uint64.

    >>> sum_pool([1, 2, -99, 4], (2,), nodata=-99)
    array([3, 4])
    """
    windows = input.sliding(axes, kernel_size, stride, padding, dilation, ceil_mode, padding_mode)
    return pooling(windows, Rules(input, nan, where, nodata, min_count).sum())


@pooling_function
def median_pool(
    input: Arguments,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    *,
    method: Method = "linear",
    axes: Ints | None = None,
    nan: Nan = "propagate",
    out: Any = None,
    where: Any = None,
    nodata: SupportsFloat | None = None,
    min_count: SupportsIndex = 1,
    padding_mode: PaddingMode = None,
) -> Call:
    """The median of each window: `quantile_pool` at a half.

    >>> median_pool([1, 9, 2, 5, 5, 7], (3,))
    array([2., 5.])
    """
    windows = input.sliding(axes, kernel_size, stride, padding, dilation, ceil_mode, padding_mode)
    return pooling(windows, Rules(input, nan, where, nodata, min_count).quantile(0.5, method))


@pooling_function
def quantile_pool(
    input: Arguments,
    q: SupportsFloat,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    *,
    method: Method = "linear",
    axes: Ints | None = None,
    nan: Nan = "propagate",
    out: Any = None,
    where: Any = None,
    nodata: SupportsFloat | None = None,
    min_count: SupportsIndex = 1,
    padding_mode: PaddingMode = None,
) -> Call:
    """The quantile `q` of each window, as NumPy's. The methods "lower" and "higher" keep the dtype.

    >>> quantile_pool([1, 2, 4, 8], 0.75, (4,), method="lower")
    array([4])
    """
    windows = input.sliding(axes, kernel_size, stride, padding, dilation, ceil_mode, padding_mode)
    return pooling(windows, Rules(input, nan, where, nodata, min_count).quantile(q, method))


@pooling_function
def mode_pool(
    input: Arguments,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    *,
    axes: Ints | None = None,
    nan: Nan = "propagate",
    out: Any = None,
    where: Any = None,
    nodata: SupportsFloat | None = None,
    min_count: SupportsIndex = 1,
    padding_mode: PaddingMode = None,
) -> Call:
    """The most frequent value of each window, and of several the smallest. It has no gradient.

    >>> mode_pool([7, 7, 7, 1, 5, 3, 3, 5], (4,))
    array([7, 3])
    """
    windows = input.sliding(axes, kernel_size, stride, padding, dilation, ceil_mode, padding_mode)
    return pooling(windows, Rules(input, nan, where, nodata, min_count).mode())


@pooling_function
def var_pool(
    input: Arguments,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    *,
    correction: SupportsFloat = 0,
    axes: Ints | None = None,
    nan: Nan = "propagate",
    out: Any = None,
    where: Any = None,
    nodata: SupportsFloat | None = None,
    min_count: SupportsIndex = 1,
    padding_mode: PaddingMode = None,
) -> Call:
    """The variance of each window: its squared deviations over the number of its cells less `correction`.

    >>> var_pool([1.0, 3.0, 5.0, 5.0], (2,))
    array([1., 0.])
    """
    windows = input.sliding(axes, kernel_size, stride, padding, dilation, ceil_mode, padding_mode)
    return pooling(windows, Rules(input, nan, where, nodata, min_count).variance(correction, False))


@pooling_function
def std_pool(
    input: Arguments,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    *,
    correction: SupportsFloat = 0,
    axes: Ints | None = None,
    nan: Nan = "propagate",
    out: Any = None,
    where: Any = None,
    nodata: SupportsFloat | None = None,
    min_count: SupportsIndex = 1,
    padding_mode: PaddingMode = None,
) -> Call:
    """The standard deviation of each window: the root of `var_pool`.

    >>> std_pool([1.0, 5.0, 5.0, 5.0], (2,))
    array([2., 0.])
    """
    windows = input.sliding(axes, kernel_size, stride, padding, dilation, ceil_mode, padding_mode)
    return pooling(windows, Rules(input, nan, where, nodata, min_count).variance(correction, True))
