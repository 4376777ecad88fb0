"""The pooling functions: arguments in, one description out.

The plain names take their rank from their arguments. The 1d, 2d and 3d names at the end fix it, so
that calls written for torch.nn.functional work unchanged.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, SupportsFloat, SupportsIndex, TypeVar, cast

from .arguments import RankedAxes
from .calls import pool, read_input, unpool
from .signatures import A, AdaptiveMaxPool, ExtremePool, Ints, Nan, Nested, OutputSize, Padding

F = TypeVar("F", bound=Callable[..., Any])


def _with_overloads(function: Any) -> ExtremePool:
    return cast(ExtremePool, function)


def _with_adaptive_overloads(function: Any) -> AdaptiveMaxPool:
    return cast(AdaptiveMaxPool, function)


@_with_overloads
def max_pool(
    input: Any,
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
) -> Any:
    """The maximum of each window, and with `return_indices` its position.

    >>> max_pool([1.0, 3.0, 2.0, 2.0], (2,), return_indices=True)
    (array([3., 2.]), array([1, 2]))

    The length of `kernel_size` or of `axes` is the number of pooled axes, by default the last ones.
    `stride` defaults to `kernel_size`. `padding` is a number, one per axis, (low, high) pairs,
    "valid", "same" or "same_lower". The first maximum wins, and NaN propagates unless nan="omit".
    Indices are int64 and row-major within the pooled axes.
    """
    x, arguments = read_input(input)
    windows = arguments.sliding(axes, kernel_size, stride, padding, dilation, ceil_mode)
    return pool(input, x, windows, arguments.extreme(False, nan), out, arguments.flag("return_indices", return_indices))


@_with_overloads
def min_pool(
    input: Any,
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
) -> Any:
    """The minimum of each window, by the rules of `max_pool`.

    >>> min_pool([4, 3, 2, 2], (2,), return_indices=True)
    (array([3, 2]), array([1, 2]))
    """
    x, arguments = read_input(input)
    windows = arguments.sliding(axes, kernel_size, stride, padding, dilation, ceil_mode)
    return pool(input, x, windows, arguments.extreme(True, nan), out, arguments.flag("return_indices", return_indices))


def avg_pool(
    input: A | Nested,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: SupportsIndex | None = None,
    *,
    dilation: Ints = 1,
    axes: Ints | None = None,
    nan: Nan = "propagate",
    out: Any = None,
) -> A:
    """The mean of each window. The window arguments are those of `max_pool`.

    >>> avg_pool([1.0, 2.0, 3.0], (2,), 1, "same", count_include_pad=False)
    array([1.5, 2.5, 3. ])

    Padding counts in the divisor if `count_include_pad`; the overhang of `ceil_mode` never does,
    nor does a NaN under nan="omit".
    """
    x, arguments = read_input(input)
    windows = arguments.sliding(axes, kernel_size, stride, padding, dilation, ceil_mode)
    return pool(input, x, windows, arguments.average(count_include_pad, divisor_override, nan), out)


def lp_pool(
    input: A | Nested,
    norm_type: SupportsFloat,
    kernel_size: Ints,
    stride: Ints | None = None,
    ceil_mode: bool = False,
    *,
    padding: Padding = 0,
    dilation: Ints = 1,
    axes: Ints | None = None,
    out: Any = None,
) -> A:
    """The norm of each window: sum(abs(x) ** p) ** (1 / p), for any positive `norm_type` p, infinity included.

    >>> lp_pool([3.0, -4.0, 5e200, 12e200], 2, (2,))
    array([5.0e+000, 1.3e+201])
    """
    x, arguments = read_input(input)
    windows = arguments.sliding(axes, kernel_size, stride, padding, dilation, ceil_mode)
    return pool(input, x, windows, arguments.norm(norm_type), out)


@_with_adaptive_overloads
def adaptive_max_pool(
    input: Any,
    output_size: OutputSize,
    return_indices: bool = False,
    *,
    axes: Ints | None = None,
    nan: Nan = "propagate",
    out: Any = None,
) -> Any:
    """Max pooling to a given size. A None in `output_size` keeps that axis.

    >>> adaptive_max_pool([1.0, 2.0, 3.0, 4.0, 5.0], (3,))
    array([2., 4., 5.])

    Of n cells pooled to m, window o covers floor(o * n / m) up to ceil((o + 1) * n / m).
    """
    x, arguments = read_input(input)
    windows = arguments.adaptive(axes, output_size)
    return pool(input, x, windows, arguments.extreme(False, nan), out, arguments.flag("return_indices", return_indices))


def adaptive_avg_pool(
    input: A | Nested, output_size: OutputSize, *, axes: Ints | None = None, nan: Nan = "propagate", out: Any = None
) -> A:
    """Average pooling to a given size, over the windows of `adaptive_max_pool`.

    >>> adaptive_avg_pool([1.0, 2.0, 3.0, 4.0, 5.0], (3,))
    array([1.5, 3. , 4.5])
    """
    x, arguments = read_input(input)
    return pool(input, x, arguments.adaptive(axes, output_size), arguments.average(False, None, nan), out)


def max_unpool(
    input: A | Nested,
    indices: Any,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    output_size: Ints | None = None,
    *,
    axes: Ints | None = None,
) -> A:
    """Puts each value back at its index, in an array of zeros. Index -1 is skipped, and of duplicates the last wins.

    >>> max_unpool([3.0, 2.0], [1, 2], (2,))
    array([0., 3., 2., 0.])

    `output_size`, the pooled axes' sizes or a whole shape, is by default the smallest that pools to the input's.
    """
    x, arguments = read_input(input)
    return unpool(input, x, indices, *arguments.unpooled(axes, kernel_size, stride, padding, output_size))


def _with_rank(function: F, rank: int) -> F:
    trailing = RankedAxes(rank, None)

    @wraps(function)
    def ranked(*args: Any, axes: Any = None, **kwargs: Any) -> Any:
        return function(*args, axes=trailing if axes is None else RankedAxes(rank, axes), **kwargs)

    ranked.__name__ = ranked.__qualname__ = f"{function.__name__}{rank}d"
    ranked.__doc__ = f"`{function.__name__}` over {('one axis', 'two axes', 'three axes')[rank - 1]}."
    # torch.compile counts its recompiles per code object, and tracebacks show its name.
    ranked.__code__ = ranked.__code__.replace(co_name=ranked.__name__)  # type: ignore[attr-defined]
    return cast(F, ranked)


max_pool1d = _with_rank(max_pool, 1)
max_pool2d = _with_rank(max_pool, 2)
max_pool3d = _with_rank(max_pool, 3)
min_pool1d = _with_rank(min_pool, 1)
min_pool2d = _with_rank(min_pool, 2)
min_pool3d = _with_rank(min_pool, 3)
avg_pool1d = _with_rank(avg_pool, 1)
avg_pool2d = _with_rank(avg_pool, 2)
avg_pool3d = _with_rank(avg_pool, 3)
adaptive_max_pool1d = _with_rank(adaptive_max_pool, 1)
adaptive_max_pool2d = _with_rank(adaptive_max_pool, 2)
adaptive_max_pool3d = _with_rank(adaptive_max_pool, 3)
adaptive_avg_pool1d = _with_rank(adaptive_avg_pool, 1)
adaptive_avg_pool2d = _with_rank(adaptive_avg_pool, 2)
adaptive_avg_pool3d = _with_rank(adaptive_avg_pool, 3)
max_unpool1d = _with_rank(max_unpool, 1)
max_unpool2d = _with_rank(max_unpool, 2)
max_unpool3d = _with_rank(max_unpool, 3)
