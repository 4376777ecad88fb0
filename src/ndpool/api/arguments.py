"""Turns arguments as people write them into pooled axes, or says what is wrong with them."""

import operator
import sys
from collections.abc import Sequence
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np

from ndpool.model.borders import MODES
from ndpool.model.messages import brief
from ndpool.model.windows import LARGEST_PRODUCT, MOST_DIMENSIONS, Adaptive, Pads, Shape, Sliding, resized

MAX_RANK = 6
LARGEST_ARGUMENT = 2**31 - 1
PADDING_NAMES = ("valid", "same", "same_lower")


def is_symbolic(size: Any) -> bool:
    """A size that torch.export leaves free, and that reading as an integer would fix."""
    return isinstance(size, getattr(sys.modules.get("torch"), "SymInt", ()))


def is_sequence(value: Any) -> bool:
    return isinstance(value, (tuple, list, range)) or (isinstance(value, np.ndarray) and value.ndim > 0)


def length(sequence: Any) -> int:
    """As far as it can matter. That of a range may be beyond len()."""
    return len(sequence[: MOST_DIMENSIONS + 1])


class Arguments(NamedTuple):
    """Reads the arguments of a call on an input of this shape. Every error names the shape."""

    shape: tuple[int, ...]
    rank: int | None = None  # the number of pooled axes, where the function's name fixes it
    is_masked: bool = False

    def complaint(self, name: str, value: Any, reason: str) -> str:
        return f"{name}={brief(value)} {reason} (input shape {brief(self.shape)})"

    def integer(self, name: str, value: Any, item: Any, least: int, most: int = LARGEST_ARGUMENT) -> int:
        """`item` is `value` or a part of it."""
        if type(item) is not int:
            if is_symbolic(item) and item >= least:
                return item  # type: ignore[no-any-return]
            try:
                item = operator.index(None if isinstance(item, bool) else item)  # type: ignore[arg-type]
            except TypeError:
                raise TypeError(self.complaint(name, value, "must be made of integers")) from None
        if not least <= item <= most:
            raise ValueError(self.complaint(name, value, f"must be from {least} to {most}"))
        return item  # type: ignore[no-any-return]

    def real(self, name: str, value: Any) -> Any:
        number = value.item() if isinstance(value, (np.ndarray, np.generic)) and value.ndim == 0 else value
        if isinstance(number, bool) or not isinstance(number, (int, float, Real)):
            raise TypeError(self.complaint(name, value, "must be a real number"))
        return number

    def flag(self, name: str, value: Any) -> bool:
        if value is True or value is False or (isinstance(value, (int, np.integer, np.bool_)) and value in (0, 1)):
            return bool(value)
        raise TypeError(self.complaint(name, value, "must be True or False"))

    def spread(self, name: str, value: Any, rank: int) -> Sequence[Any]:
        """One item per pooled axis; a single one stands for all."""
        items = value if is_sequence(value) else (value,)
        if length(items) == 1:
            return (items[0],) * rank
        if length(items) != rank:
            raise ValueError(self.complaint(name, value, f"needs one entry for each of the {rank} pooled axes"))
        return items

    def per_axis(self, name: str, value: Any, rank: int, least: int = 1) -> tuple[int, ...]:
        return tuple([self.integer(name, value, item, least) for item in self.spread(name, value, rank)])

    def dims(self, axes: Any, name: str, sizes: Any) -> tuple[int, ...]:
        """The pooled dimensions. Their number is in the function's name, or is the length of `axes` or of `sizes`."""
        rank, ndim = self.rank, len(self.shape)
        if ndim == 0:
            raise ValueError(self.complaint(name, sizes, "has no axis to pool"))
        if axes is not None:
            items = axes if is_sequence(axes) else (axes,)
            dims = tuple([self.integer("axes", axes, item, -ndim, ndim - 1) % ndim for item in items[: MAX_RANK + 1]])
            if not 1 <= len(dims) <= MAX_RANK or rank not in (None, len(dims)):
                raise ValueError(self.complaint("axes", axes, f"must name {rank or f'1 to {MAX_RANK}'} axes"))
            if list(dims) != sorted(set(dims)):
                raise ValueError(self.complaint("axes", axes, "must be distinct and in ascending order"))
        else:
            if rank is None and not is_sequence(sizes):
                size = self.integer(name, sizes, sizes, 0)
                fix = f"write {name}=({size}, {size}) for the last two, or pass axes="
                raise ValueError(self.complaint(name, sizes, f"does not say how many axes to pool: {fix}"))
            rank = length(sizes) if rank is None else rank
            if not 1 <= rank <= min(ndim, MAX_RANK):
                count = rank if rank <= MOST_DIMENSIONS else "too many"
                reason = f"would pool {count} axes; the input has {ndim}, and 1 to {MAX_RANK} can be pooled"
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
            if length(pair) != 2:
                raise ValueError(self.complaint("padding", padding, "must nest (low, high) pairs"))
            pads.append((self.integer("padding", padding, pair[0], 0), self.integer("padding", padding, pair[1], 0)))
        return tuple(pads)

    def modes(self, padding_mode: Any, rank: int) -> tuple[str | None, ...]:
        modes = tuple(self.spread("padding_mode", padding_mode, rank))
        if not all(mode is None or (isinstance(mode, str) and mode in MODES) for mode in modes):
            raise ValueError(self.complaint("padding_mode", padding_mode, f"must be None or one of {MODES}"))
        return tuple([mode and str(mode) for mode in modes]) if any(modes) else ()

    def sliding(
        self,
        axes: Any,
        kernel_size: Any,
        stride: Any,
        padding: Any,
        dilation: Any,
        ceil_mode: Any,
        padding_mode: Any = None,
    ) -> Sliding:
        dims = self.dims(axes, "kernel_size", kernel_size)
        rank = len(dims)
        kernel = self.per_axis("kernel_size", kernel_size, rank)
        default_stride = stride is None or (is_sequence(stride) and length(stride) == 0)
        return Sliding(
            dims,
            kernel,
            kernel if default_stride else self.per_axis("stride", stride, rank),
            self.pads(padding, rank),
            self.per_axis("dilation", dilation, rank),
            self.flag("ceil_mode", ceil_mode),
            () if padding_mode is None else self.modes(padding_mode, rank),
        )

    def adaptive(self, axes: Any, output_size: Any) -> Adaptive:
        if output_size is None:
            raise TypeError(self.complaint("output_size", None, "must be an integer or a sequence"))
        dims = self.dims(axes, "output_size", output_size)
        counts = [
            self.shape[dim] if item is None else self.integer("output_size", output_size, item, 0)
            for dim, item in zip(dims, self.spread("output_size", output_size, len(dims)), strict=True)
        ]
        return Adaptive(dims, tuple(counts))

    def unpooled(
        self, axes: Any, kernel_size: Any, stride: Any, padding: Any, output_size: Any
    ) -> tuple[Shape, tuple[int, ...]]:
        """The shape to unpool to, and the dimensions that change."""
        windows = self.sliding(axes, kernel_size, stride, padding, 1, False)
        dims, kernel, step, pads = windows.dims, windows.kernel, windows.stride, windows.padding
        if is_sequence(output_size) and length(output_size) == len(self.shape):
            shape = tuple([self.integer("output_size", output_size, n, 0, LARGEST_PRODUCT) for n in output_size])
            if shape != resized(self.shape, dims, [shape[dim] for dim in dims]):
                raise ValueError(self.complaint("output_size", output_size, "changes an axis that is not pooled"))
            output_size = [shape[dim] for dim in dims]
        if output_size is not None:
            return resized(self.shape, dims, self.per_axis("output_size", output_size, len(dims))), dims
        if isinstance(pads, str):
            raise ValueError(self.complaint("padding", padding, "fits several sizes, so output_size is needed"))
        sizes = [(self.shape[dim] - 1) * step[i] + kernel[i] - sum(pads[i]) for i, dim in enumerate(dims)]
        if min(sizes) < 1:
            raise ValueError(self.complaint("padding", padding, "leaves no output"))
        return resized(self.shape, dims, sizes), dims

    def indices(self, return_indices: Any) -> Literal["plane"] | None:
        return "plane" if self.flag("return_indices", return_indices) else None


def shape_argument(input_shape: Any) -> Arguments:
    """For gradients, which are told the input's shape in place of the input."""
    reader = Arguments(input_shape)
    if not is_sequence(input_shape) or getattr(input_shape, "ndim", 1) != 1:
        raise TypeError(f"input_shape={brief(input_shape)} must be a sequence of integers")
    if length(input_shape) > MOST_DIMENSIONS:
        raise ValueError(f"input_shape={brief(input_shape)} has more than {MOST_DIMENSIONS} axes")
    return Arguments(tuple(reader.integer("input_shape", input_shape, n, 0, LARGEST_PRODUCT) for n in input_shape))
