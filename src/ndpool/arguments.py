"""Turns arguments as people write them into pooled axes, or says what is wrong with them."""

import operator
import reprlib
from collections.abc import Callable, Sequence
from functools import lru_cache
from math import prod
from types import NoneType
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from .geometry import Axis, adaptive_axis, same_pads, sliding_axis
from .reduction import Reduction

Ints = SupportsIndex | Sequence[SupportsIndex]
Padding = SupportsIndex | str | Sequence[SupportsIndex | Sequence[SupportsIndex]]
OutputSize = SupportsIndex | Sequence[SupportsIndex | None]
Pads = str | tuple[tuple[int, int], ...]

MAX_RANK = 6
LARGEST_ARGUMENT = 2**31 - 1
LARGEST_PRODUCT = 2**62
PLAIN, PLAIN_ITEMS = {int, bool, str, NoneType}, {int, NoneType}
PADDING_NAMES = ("valid", "same", "same_lower")


class Windows(NamedTuple):
    """Which dimensions of an array are pooled, and how."""

    dims: tuple[int, ...]
    axes: tuple[Axis, ...]


def is_sequence(value: Any) -> bool:
    return isinstance(value, (tuple, list, range)) or (isinstance(value, np.ndarray) and value.ndim > 0)


def remembered(read: Callable[..., Windows]) -> Callable[..., Windows]:
    """Caches the calls made of plain values. Others may be mutable, or equal an integer without being one."""
    cached = lru_cache(maxsize=1024, typed=True)(read)

    def lookup(self: "Arguments", *values: Any) -> Windows:
        for value in values:
            if type(value) not in PLAIN and not (type(value) is tuple and PLAIN_ITEMS.issuperset(map(type, value))):
                return read(self, *values)
        return cached(self, *values)

    return lookup


class Arguments(NamedTuple):
    """Reads the arguments of a call on an input of this shape. Every error names the shape."""

    shape: tuple[int, ...]

    def complaint(self, name: str, value: Any, reason: str) -> str:
        return f"{name}={value!r} {reason} (input shape {self.shape})"

    def integer(self, name: str, value: Any, item: Any, least: int, most: int = LARGEST_ARGUMENT) -> int:
        """`item` is `value` or a part of it."""
        if type(item) is not int:
            try:
                item = operator.index(None if isinstance(item, bool) else item)  # type: ignore[arg-type]
            except TypeError:
                raise TypeError(self.complaint(name, value, "must be made of integers")) from None
        if not least <= item <= most:
            raise ValueError(self.complaint(name, value, f"must be from {least} to {most}"))
        return item  # type: ignore[no-any-return]

    def flag(self, name: str, value: Any) -> bool:
        if value is True or value is False or (isinstance(value, (int, np.integer, np.bool_)) and value in (0, 1)):
            return bool(value)
        raise TypeError(self.complaint(name, value, "must be True or False"))

    def spread(self, name: str, value: Any, rank: int) -> Sequence[Any]:
        """One item per pooled axis; a single one stands for all."""
        items = value if is_sequence(value) else (value,)
        if len(items) == 1:
            return (items[0],) * rank
        if len(items) != rank:
            raise ValueError(self.complaint(name, value, f"needs one entry for each of the {rank} pooled axes"))
        return items

    def per_axis(self, name: str, value: Any, rank: int, least: int = 1) -> tuple[int, ...]:
        return tuple([self.integer(name, value, item, least) for item in self.spread(name, value, rank)])

    def dims(self, axes: Any, rank: int | None, name: str, sizes: Any) -> tuple[int, ...]:
        """The pooled dimensions. Their number is `rank`, or else the length of `axes` or of `sizes`."""
        ndim = len(self.shape)
        if ndim == 0:
            raise ValueError(self.complaint(name, sizes, "has no axis to pool"))
        if axes is not None:
            items = axes if is_sequence(axes) else (axes,)
            dims = tuple([self.integer("axes", axes, item, -ndim, ndim - 1) % ndim for item in items])
            if not 1 <= len(dims) <= MAX_RANK or rank not in (None, len(dims)):
                raise ValueError(self.complaint("axes", axes, f"must name {rank or f'1 to {MAX_RANK}'} axes"))
            if list(dims) != sorted(set(dims)):
                raise ValueError(self.complaint("axes", axes, "must be distinct and in ascending order"))
        else:
            if rank is None and not is_sequence(sizes):
                size = self.integer(name, sizes, sizes, 0)
                fix = f"write {name}=({size}, {size}) for the last two, or pass axes="
                raise ValueError(self.complaint(name, sizes, f"does not say how many axes to pool: {fix}"))
            rank = len(sizes) if rank is None else rank
            if not 1 <= rank <= min(ndim, MAX_RANK):
                reason = f"would pool {rank} axes; the input has {ndim}, and 1 to {MAX_RANK} can be pooled"
                raise ValueError(self.complaint(name, sizes, reason))
            dims = tuple(range(ndim - rank, ndim))
        if 0 in self.shape and any(self.shape[dim] == 0 for dim in dims):
            raise ValueError(self.complaint("axes", dims, "include an empty axis, which cannot be pooled"))
        return dims

    def pads(self, padding: Any, rank: int) -> Pads:
        if isinstance(padding, str):
            if padding not in PADDING_NAMES:
                raise ValueError(self.complaint("padding", padding, f"must be numbers or one of {PADDING_NAMES}"))
            return ((0, 0),) * rank if padding == "valid" else padding
        pads = []
        for item in self.spread("padding", padding, rank):
            pair = item if is_sequence(item) else (item, item)
            if len(pair) != 2:
                raise ValueError(self.complaint("padding", padding, "must nest (low, high) pairs"))
            pads.append((self.integer("padding", padding, pair[0], 0), self.integer("padding", padding, pair[1], 0)))
        return tuple(pads)

    @remembered
    def sliding(
        self, rank: int | None, axes: Any, kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: Any
    ) -> Windows:
        dims = self.dims(axes, rank, "kernel_size", kernel_size)
        rank = len(dims)
        kernel = self.per_axis("kernel_size", kernel_size, rank)
        default_stride = stride is None or (is_sequence(stride) and len(stride) == 0)
        return _sliding_windows(
            self,
            dims,
            kernel,
            kernel if default_stride else self.per_axis("stride", stride, rank),
            self.pads(padding, rank),
            self.per_axis("dilation", dilation, rank),
            self.flag("ceil_mode", ceil_mode),
        )

    @remembered
    def adaptive(self, rank: int | None, axes: Any, output_size: Any) -> Windows:
        if output_size is None:
            raise TypeError(self.complaint("output_size", None, "must be an integer or a sequence"))
        dims = self.dims(axes, rank, "output_size", output_size)
        pooled = []
        for dim, item in zip(dims, self.spread("output_size", output_size, len(dims)), strict=True):
            count = self.shape[dim] if item is None else self.integer("output_size", output_size, item, 0)
            pooled.append(adaptive_axis(self.shape[dim], count))
        return Windows(dims, tuple(pooled))

    def average(self, count_include_pad: Any, divisor_override: Any) -> Reduction:
        divisor = None
        if divisor_override is not None:
            divisor = self.integer("divisor_override", divisor_override, divisor_override, -LARGEST_ARGUMENT)
            if divisor == 0:
                raise ValueError(self.complaint("divisor_override", divisor_override, "must not be zero"))
        return Reduction(True, self.flag("count_include_pad", count_include_pad), divisor)


def shape_argument(input_shape: Any) -> Arguments:
    """For gradients, which are told the input's shape in place of the input."""
    reader = Arguments(input_shape)
    if not is_sequence(input_shape) or getattr(input_shape, "ndim", 1) != 1:
        raise TypeError(f"input_shape={reprlib.repr(input_shape)} must be a sequence of integers")
    return Arguments(tuple(reader.integer("input_shape", input_shape, n, 0, LARGEST_PRODUCT) for n in input_shape))


@lru_cache(maxsize=1024)
def _sliding_windows(
    arguments: Arguments,
    dims: tuple[int, ...],
    kernel: tuple[int, ...],
    stride: tuple[int, ...],
    padding: Pads,
    dilation: tuple[int, ...],
    ceil_mode: bool,
) -> Windows:
    if prod(kernel) > LARGEST_PRODUCT:
        raise ValueError(arguments.complaint("kernel_size", kernel, "has more than 2**62 positions"))
    axes = []
    for i, dim in enumerate(dims):
        size = arguments.shape[dim]
        if isinstance(padding, str):
            pads = same_pads(size, kernel[i], stride[i], dilation[i], odd_cell_first=padding == "same_lower")
        else:
            pads = padding[i]
        axis = sliding_axis(size, kernel[i], stride[i], pads, dilation[i], ceil_mode)
        setting = f"with stride={stride}, padding={padding!r} and dilation={dilation}"
        if axis.count < 1:
            raise ValueError(arguments.complaint("kernel_size", kernel, f"{setting} does not fit in axis {dim}"))
        if axis.has_empty_window():
            reason = f"{setting} leaves a window that holds no input on axis {dim}"
            raise ValueError(arguments.complaint("kernel_size", kernel, reason))
        axes.append(axis)
    return Windows(dims, tuple(axes))
