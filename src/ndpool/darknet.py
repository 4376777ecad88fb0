"""darknet's pooling layers, with darknet's own rules, on (N, C, H, W) arrays."""

from math import prod
from typing import Any, SupportsIndex

from ndpool.adapters.interop import is_tensor, view
from ndpool.api.arguments import LARGEST_ARGUMENT
from ndpool.api.calls import pool, read_input
from ndpool.api.functional import adaptive_avg_pool2d
from ndpool.api.gradients import adaptive_avg_pool_backward
from ndpool.api.signatures import Ints
from ndpool.engine import dispatch
from ndpool.engine.arrays import Array, as_floats, check_dtype, check_matches, check_out, place, read_indices
from ndpool.engine.pooling import describe
from ndpool.model.geometry import Axis
from ndpool.model.reductions import Extreme
from ndpool.model.windows import Explicit, Sliding

__all__ = ["avgpool_backward", "avgpool_forward", "maxpool_backward", "maxpool_forward"]


def maxpool_forward(
    input: Array,
    size: SupportsIndex,
    stride: SupportsIndex,
    padding: SupportsIndex | None = None,
    *,
    rule: str = "per_side",
    output_size: Ints | None = None,
) -> tuple[Array, Array]:
    """Returns the output and its `indexes`, which are int32 offsets into the whole of `input` in C order.

    NaN is skipped. A window with no candidate gives the lowest finite value and index -1.

    rule="per_side" starts at -padding, has (n + 2 * padding) // stride outputs, and pads by
    (size - 1) // 2 by default. rule="total", the one for current cfg files, starts at
    -(padding // 2), has (n + padding - size) / stride + 1 outputs, and pads by size - 1 by default.
    `output_size` overrides the number of outputs.
    """
    x, arguments = read_input(input)
    _nchw("input", x)
    check_dtype("input", x, floats_only=True)
    if prod(x.shape) > LARGEST_ARGUMENT:
        raise ValueError(f"input of shape {x.shape} has more elements than int32 indexes can address")
    if not isinstance(rule, str) or rule not in ("per_side", "total"):
        raise ValueError(arguments.complaint("rule", rule, "must be 'per_side' or 'total'"))
    dims = arguments.dims((2, 3), "size", size)
    kernel, step = arguments.integer("size", size, size, 1), arguments.integer("stride", stride, stride, 1)
    pad = None if padding is None else arguments.integer("padding", padding, padding, 0)

    if rule == "per_side":
        before = pad = (kernel - 1) // 2 if pad is None else pad
        counts = [(n + 2 * pad) // step for n in x.shape[2:]]
    else:
        pad = kernel - 1 if pad is None else pad
        before = pad // 2
        counts = [_divide_like_c(n + pad - kernel, step) + 1 for n in x.shape[2:]]
    if output_size is not None:
        counts = list(arguments.per_axis("output_size", output_size, 2))
    if min(counts) < 1:
        raise ValueError(arguments.complaint("size", size, f"with stride={step} and padding={pad} gives no output"))

    # Whatever padding at the far end gives that many windows; it may be negative.
    pads = [(before, (count - 1) * step + kernel - before - n) for n, count in zip(x.shape[2:], counts, strict=True)]
    windows = Sliding(dims, (kernel, kernel), (step, step), tuple(pads), (1, 1), False)
    return pool(input, x, windows, Extreme(floored=True), None, with_indices=True)  # type: ignore[no-any-return]


def maxpool_backward(delta: Array, indexes: Array, input_delta: Array) -> None:
    """Adds each element of `delta` into `input_delta` at its index. Index -1 has no source."""
    dy, (input_delta, shape) = as_floats("delta", delta), _target(input_delta)
    indexes = read_indices("indexes", indexes, dy, shape)
    check_out("input_delta", input_delta, shape, dy.dtype, shape, dy, indexes)
    _nchw("input_delta", input_delta)
    _nchw("delta", dy)
    check_matches("delta", dy, shape[:2] + dy.shape[2:], place(dy), shape)
    # The indexes run through the whole tensor, as if all four axes were pooled.
    axes = tuple(Axis(size, count) for size, count in zip(shape, dy.shape, strict=True))
    pooling = describe(shape, None, dy.dtype, Explicit((0, 1, 2, 3), axes), Extreme())
    backend, _ = dispatch.select(dy, pooling)
    pooling.scatter(backend, dy, indexes, input_delta, accumulate=True)


def avgpool_forward(input: Array) -> Array:
    """The mean of each plane, of shape (N, C, 1, 1)."""
    _nchw("input", read_input(input)[0])
    return adaptive_avg_pool2d(input, 1)


def avgpool_backward(delta: Array, input_delta: Array) -> None:
    """Spreads `delta`, of shape (N, C, 1, 1), evenly over each plane, adding into `input_delta`."""
    dy, (input_delta, shape) = as_floats("delta", delta), _target(input_delta)
    check_out("input_delta", input_delta, shape, dy.dtype, shape, dy)
    _nchw("input_delta", input_delta)
    check_matches("delta", dy, (*shape[:2], 1, 1), place(dy), shape)
    adaptive_avg_pool_backward(dy, shape, axes=(2, 3), out=input_delta, accumulate=True)


def _target(input_delta: Any) -> tuple[Any, tuple[int, ...]]:
    array = view("input_delta", input_delta) if is_tensor(input_delta) else input_delta
    return array, getattr(array, "shape", ())


def _nchw(name: str, array: Any) -> None:
    if array.ndim != 4:
        raise ValueError(f"{name} has shape {array.shape}, but darknet's layers take (N, C, H, W)")


def _divide_like_c(a: int, b: int) -> int:
    """Towards zero, which lets darknet pool an input slightly smaller than the window."""
    return a // b if a >= 0 else -(-a // b)
