"""darknet's pooling layers, with darknet's own rules, on (N, C, H, W) arrays."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, SupportsIndex, cast

from ndpool.adapters.visit import home_of, viewing
from ndpool.api.arguments import Arguments
from ndpool.api.builders import pooling_function
from ndpool.api.signatures import DarknetMaxPool, Ints
from ndpool.engine import dispatch
from ndpool.engine.arrays import Array, check_floats, check_indices, check_matches, check_out, location
from ndpool.engine.jobs import prepare_from_output, prepare_scatter
from ndpool.model.call import Call
from ndpool.model.missing import NOTHING_MISSING
from ndpool.model.reductions import Extreme, Mean
from ndpool.model.windows import Sliding

__all__ = ["avgpool_backward", "avgpool_forward", "maxpool_backward", "maxpool_forward"]


def _with_two_results(function: Any) -> DarknetMaxPool:
    return cast(DarknetMaxPool, function)


@_with_two_results
@pooling_function
def maxpool_forward(
    input: Arguments,
    size: SupportsIndex,
    stride: SupportsIndex,
    padding: SupportsIndex | None = None,
    *,
    rule: str = "per_side",
    output_size: Ints | None = None,
) -> Call:
    """Returns the output and its `indexes`, which are int32 offsets into the whole of `input` in C order.

    NaN is skipped. A window with no candidate gives the lowest finite value and index -1.

    rule="per_side" starts at -padding, has (n + 2 * padding) // stride outputs, and pads by
    (size - 1) // 2 by default. rule="total", the one for current cfg files, starts at
    -(padding // 2), has (n + padding - size) / stride + 1 outputs, and pads by size - 1 by default.
    `output_size` overrides the number of outputs.
    """
    _nchw("input", input.shape)
    if not isinstance(rule, str) or rule not in ("per_side", "total"):
        raise ValueError(input.complaint("rule", rule, "must be 'per_side' or 'total'"))
    dims = input.dims((2, 3), "size", size)
    kernel, step = input.integer("size", size, size, 1), input.integer("stride", stride, stride, 1)
    pad = None if padding is None else input.integer("padding", padding, padding, 0)

    if rule == "per_side":
        before = pad = (kernel - 1) // 2 if pad is None else pad
        counts = [(n + 2 * pad) // step for n in input.shape[2:]]
    else:
        pad = kernel - 1 if pad is None else pad
        before = pad // 2
        counts = [_divide_like_c(n + pad - kernel, step) + 1 for n in input.shape[2:]]
    if output_size is not None:
        counts = list(input.per_axis("output_size", output_size, 2))
    if min(counts) < 1:
        raise ValueError(input.complaint("size", size, f"with stride={step} and padding={pad} gives no output"))

    # Whatever padding at the far end gives that many windows; it may be negative.
    pads = [
        (before, (count - 1) * step + kernel - before - n) for n, count in zip(input.shape[2:], counts, strict=True)
    ]
    windows = Sliding(dims, (kernel, kernel), (step, step), tuple(pads), (1, 1), False)
    return Call(windows, Extreme(floored=True, missing=NOTHING_MISSING), "array")


def maxpool_backward(delta: Array, indexes: Array, input_delta: Array) -> None:
    """Adds each element of `delta` into `input_delta` at its index. Index -1 has no source."""
    with _viewing(input_delta, delta=delta, indexes=indexes) as (dx, dy, indexes):
        _check_deltas(dy, dx, dy.shape[2:], indexes)
        check_indices("indexes", indexes, dy.shape, location(dy), dx.shape)
        # The indexes run through the whole tensor, as if all four axes were pooled.
        job = prepare_scatter(dy, (0, 1, 2, 3), dx.shape)
        job.into(dispatch.select(dy, job)[0], dy, indexes, dx, accumulate=True)


@pooling_function
def avgpool_forward(input: Arguments) -> Call:
    """The mean of each plane, of shape (N, C, 1, 1)."""
    _nchw("input", input.shape)
    return Call(input.adaptive((2, 3), 1), Mean(missing=NOTHING_MISSING))


def avgpool_backward(delta: Array, input_delta: Array) -> None:
    """Spreads `delta`, of shape (N, C, 1, 1), evenly over each plane, adding into `input_delta`."""
    with _viewing(input_delta, delta=delta) as (dx, dy):
        _check_deltas(dy, dx, (1, 1))
        job = prepare_from_output(
            Call(Arguments(dx.shape).adaptive((2, 3), 1), Mean(missing=NOTHING_MISSING)), dx.shape, dy
        )
        job.backward(dispatch.select(dy, job)[0], dy, None, dx, accumulate=True, ordered=False)


@contextmanager
def _viewing(input_delta: Any, **read: Any) -> Iterator[list[Array]]:
    """Like `out`, input_delta is taken as it is, unless it lives in a library whose arrays may be changed."""
    home = home_of(input_delta)
    with viewing(home, **read) as views:
        own = home.view("input_delta", input_delta)
        yield [input_delta if own is None else own, *views]


def _check_deltas(dy: Array, dx: Array, pooled: tuple[int, ...], *others: Array) -> None:
    check_floats("delta", dy)
    shape = getattr(dx, "shape", ())
    check_out("input_delta", dx, shape, dy.dtype, shape, dy, *others)
    _nchw("input_delta", dx.shape)
    _nchw("delta", dy.shape)
    check_matches("delta", dy, dx.shape[:2] + pooled, location(dy), dx.shape)


def _nchw(name: str, shape: tuple[int, ...]) -> None:
    if len(shape) != 4:
        raise ValueError(f"{name} has shape {shape}, but darknet's layers take (N, C, H, W)")


def _divide_like_c(a: int, b: int) -> int:
    """Towards zero, which lets darknet pool an input slightly smaller than the window."""
    return a // b if a >= 0 else -(-a // b)
