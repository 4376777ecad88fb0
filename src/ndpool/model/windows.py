"""The windows that a call asks for, and where they fall on an input of a given shape."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any, TypeVar

from .borders import Border
from .geometry import Axis, adaptive_axis, same_pads, sliding_axis

Shape = tuple[int, ...]
Pads = str | tuple[tuple[int, int], ...]

LARGEST_PRODUCT = 2**62
MOST_DIMENSIONS = 64  # NumPy's
T = TypeVar("T")


def _those(values: Sequence[T], chosen: Sequence[bool]) -> tuple[T, ...]:
    return tuple(value for value, is_chosen in zip(values, chosen, strict=False) if is_chosen)


@dataclass(frozen=True)
class Sliding:
    dims: tuple[int, ...]
    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: Pads
    dilation: tuple[int, ...]
    ceil_mode: bool
    modes: tuple[str | None, ...] = ()  # if any, what each axis's padding repeats; None is plain padding

    def pads(self, i: int, size: int) -> tuple[int, int]:
        if isinstance(self.padding, str):
            return same_pads(size, self.kernel[i], self.stride[i], self.dilation[i], self.padding == "same_lower")
        return self.padding[i]

    def borders_on(self, shape: Shape) -> tuple[Border, ...]:
        sizes = ((i, dim, shape[dim]) for i, dim in enumerate(self.dims))
        borders = (
            Border(dim, mode, size, *self.pads(i, size))
            for (i, dim, size), mode in zip(sizes, self.modes, strict=False)
            if mode
        )
        return tuple(border for border in borders if border.low or border.high)

    def axes_on(self, shape: Shape) -> tuple[Axis, ...]:
        """Padding that repeats cells is part of its axis. Sizes may be symbolic."""
        axes = []
        for i, dim in enumerate(self.dims):
            size, pads = shape[dim], self.pads(i, shape[dim])
            if self.modes and self.modes[i]:
                size, pads = size + pads[0] + pads[1], (0, 0)
            axes.append(sliding_axis(size, self.kernel[i], self.stride[i], pads, self.dilation[i], self.ceil_mode))
            if axes[-1].count < 1:
                raise ValueError(self._complaint(f"does not fit in axis {dim}", shape))
        return tuple(axes)

    def counts_on(self, shape: Shape) -> Sequence[int]:
        return [axis.count for axis in self.axes_on(shape)]

    def along(self, chosen: Sequence[bool]) -> "Sliding":
        """Just those of its dimensions."""
        padding = self.padding if isinstance(self.padding, str) else _those(self.padding, chosen)
        names = "dims", "kernel", "stride", "dilation", "modes"
        own: dict[str, Any] = {name: _those(getattr(self, name), chosen) for name in names}
        return replace(self, padding=padding, **own)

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

    def along(self, chosen: Sequence[bool]) -> "Adaptive":
        return Adaptive(_those(self.dims, chosen), _those(self.counts, chosen))


@dataclass(frozen=True)
class Explicit:
    """Windows that are worked out already, such as those of a part of a larger array."""

    dims: tuple[int, ...]
    axes: tuple[Axis, ...]

    def borders_on(self, shape: Shape) -> tuple[Border, ...]:
        return tuple(Border.of(axis, dim) for dim, axis in zip(self.dims, self.axes, strict=True) if axis.mode)

    def axes_on(self, shape: Shape) -> tuple[Axis, ...]:
        return tuple(axis.padded for axis in self.axes)

    def counts_on(self, shape: Shape) -> Sequence[int]:
        return [axis.count for axis in self.axes]


Windows = Sliding | Adaptive | Explicit


def borders_of(windows: Windows, shape: Shape) -> tuple[Border, ...]:
    return () if isinstance(windows, Adaptive) else windows.borders_on(shape)


def resized(shape: Shape, dims: tuple[int, ...], sizes: Sequence[int]) -> Shape:
    return tuple([sizes[dims.index(dim)] if dim in dims else size for dim, size in enumerate(shape)])
