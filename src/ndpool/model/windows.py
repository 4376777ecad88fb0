"""The windows that a call asks for, and where they fall on an input of a given shape."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from .geometry import Axis, adaptive_axis, same_pads, sliding_axis

Shape = tuple[int, ...]
Pads = str | tuple[tuple[int, int], ...]

LARGEST_PRODUCT = 2**62
MOST_DIMENSIONS = 64  # NumPy's


@dataclass(frozen=True)
class Sliding:
    dims: tuple[int, ...]
    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: Pads
    dilation: tuple[int, ...]
    ceil_mode: bool

    def axes_on(self, shape: Shape) -> tuple[Axis, ...]:
        """Sizes may be symbolic."""
        axes = []
        for i, dim in enumerate(self.dims):
            window = shape[dim], self.kernel[i], self.stride[i]
            if isinstance(self.padding, str):
                pads = same_pads(*window, self.dilation[i], odd_cell_first=self.padding == "same_lower")
            else:
                pads = self.padding[i]
            axes.append(sliding_axis(*window, pads, self.dilation[i], self.ceil_mode))
            if axes[-1].count < 1:
                raise ValueError(self._complaint(f"does not fit in axis {dim}", shape))
        return tuple(axes)

    def counts_on(self, shape: Shape) -> Sequence[int]:
        return [axis.count for axis in self.axes_on(shape)]

    def check(self, shape: Shape) -> None:
        if prod(self.kernel) > LARGEST_PRODUCT:
            raise ValueError(self._complaint("has more than 2**62 positions", shape))
        for dim, axis in zip(self.dims, self.axes_on(shape), strict=True):
            if axis.has_empty_window():
                raise ValueError(self._complaint(f"leaves a window that holds no input on axis {dim}", shape))

    def _complaint(self, reason: str, shape: Shape) -> str:
        setting = f"with stride={self.stride}, padding={self.padding!r} and dilation={self.dilation}"
        return f"kernel_size={self.kernel} {setting} {reason} (input shape {shape})"


@dataclass(frozen=True)
class Adaptive:
    dims: tuple[int, ...]
    counts: tuple[int, ...]

    def axes_on(self, shape: Shape) -> tuple[Axis, ...]:
        return tuple(adaptive_axis(shape[dim], count) for dim, count in zip(self.dims, self.counts, strict=True))

    def counts_on(self, shape: Shape) -> Sequence[int]:
        return self.counts


@dataclass(frozen=True)
class Explicit:
    """Windows that are worked out already, such as those of a part of a larger array."""

    dims: tuple[int, ...]
    axes: tuple[Axis, ...]

    def axes_on(self, shape: Shape) -> tuple[Axis, ...]:
        return self.axes

    def counts_on(self, shape: Shape) -> Sequence[int]:
        return [axis.count for axis in self.axes]


Windows = Sliding | Adaptive | Explicit


def resized(shape: Shape, dims: tuple[int, ...], sizes: Sequence[int]) -> Shape:
    return tuple([sizes[dims.index(dim)] if dim in dims else size for dim, size in enumerate(shape)])
