"""The sizes at which adaptive pooling is one regular pool."""

from typing import Any, NamedTuple

from ndpool.api.arguments import Arguments, is_sequence, length
from ndpool.api.signatures import Ints, OutputSize
from ndpool.model.windows import MOST_DIMENSIONS


class RegularPool(NamedTuple):
    """Numbers, or tuples with an entry per axis."""

    kernel_size: Any
    stride: Any
    padding: Any

    @property
    def max_kwargs(self) -> dict[str, Any]:
        return self._asdict()

    @property
    def avg_kwargs(self) -> dict[str, Any]:
        return self._asdict() | {"count_include_pad": False}


def regular_pool(input_size: Ints, output_size: OutputSize) -> RegularPool | None:
    """The one pool that has exactly the adaptive windows, or None if there is none.

    >>> regular_pool(223, 7)
    RegularPool(kernel_size=33, stride=32, padding=1)
    >>> regular_pool((224, 13), (7, 6)).max_kwargs
    {'kernel_size': (32, 3), 'stride': (32, 2), 'padding': (0, 0)}
    """
    arguments = Arguments(input_size)  # type: ignore[arg-type]
    ranks = [length(value) for value in (input_size, output_size) if is_sequence(value)]
    if 0 in ranks:
        raise ValueError(arguments.complaint("output_size", output_size, "and input_size need at least one axis"))
    if max(ranks, default=1) > MOST_DIMENSIONS:
        raise ValueError(arguments.complaint("output_size", output_size, "or input_size has too many axes"))
    sizes = arguments.per_axis("input_size", input_size, max(ranks, default=1))
    counts = read_counts(arguments, output_size, len(sizes))
    pools = [_on_one_axis(size, count or size) for size, count in zip(sizes, counts, strict=True)]
    if None in pools:
        return None
    return RegularPool(*zip(*pools, strict=True)) if ranks else pools[0]


def read_counts(arguments: Arguments, output_size: Any, rank: int) -> tuple[int | None, ...]:
    if output_size is None:
        raise TypeError(arguments.complaint("output_size", None, "must be an integer or a sequence"))
    items = arguments.spread("output_size", output_size, rank)
    return tuple(None if item is None else arguments.integer("output_size", output_size, item, 1) for item in items)


def _on_one_axis(size: int, count: int) -> RegularPool | None:
    quotient, remainder = divmod(size, count)
    if remainder == 0:
        return RegularPool(quotient, quotient, 0)
    if remainder == 1 and quotient > 0:
        return RegularPool(quotient + 1, quotient, 0)
    if remainder == count - 1:
        return RegularPool(quotient + 2, quotient + 1, 1)
    return None
