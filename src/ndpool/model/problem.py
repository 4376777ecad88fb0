"""The one description that every backend works from."""

from math import prod
from typing import NamedTuple

from .dtypes import ITEMSIZE, tap_bytes
from .geometry import UNIT, Axis
from .reductions import Mean, Reduction, counted_cells


class Problem(NamedTuple):
    """Pooling of a dense array of shape (outer, *sizes, inner) into (outer, *counts, inner)."""

    outer: int
    axes: tuple[Axis, ...]
    inner: int
    reduction: Reduction
    dtype: str
    is_on_copies: bool = False  # reordered or widened ones, which take much of the memory that the call may
    room: int | None = None  # bytes by which to size buffers, where the size of the copies would suggest too many

    @property
    def itemsize(self) -> int:
        return ITEMSIZE[self.dtype]

    @property
    def result_dtype(self) -> str:
        return self.reduction.result_dtype(self.dtype)

    @property
    def tap_bytes(self) -> int:
        return tap_bytes(self.taps)

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (self.outer, *(axis.size for axis in self.axes), self.inner)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (self.outer, *(axis.count for axis in self.axes), self.inner)

    @property
    def cells(self) -> int:
        """Input positions per plane."""
        return prod(axis.size for axis in self.axes)

    @property
    def windows(self) -> int:
        """Output positions per plane."""
        return prod(axis.count for axis in self.axes)

    @property
    def taps(self) -> int:
        """Positions in the largest window."""
        return prod(axis.taps for axis in self.axes)

    @property
    def windows_per_cell(self) -> int:
        """At most this many windows share an input position."""
        return prod(axis.most_windows_over(1) for axis in self.axes)

    @property
    def is_global(self) -> bool:
        return all(axis.is_global for axis in self.axes)

    @property
    def overlaps(self) -> bool:
        return any(axis.overlaps for axis in self.axes)

    @property
    def has_modes(self) -> bool:
        return any(axis.mode for axis in self.axes)

    @property
    def padded(self) -> "Problem":
        """On a copy of the input, in which padding that has a mode is written out."""
        return self._replace(axes=tuple(axis.padded for axis in self.axes))

    @property
    def without_modes(self) -> "Problem":
        """With plain padding in their place."""
        return self._replace(axes=tuple(axis._replace(mode=None) for axis in self.axes))

    def with_axis(self, dim: int, axis: Axis) -> "Problem":
        return self._replace(axes=(*self.axes[:dim], axis, *self.axes[dim + 1 :]))

    @property
    def fixed_divisor(self) -> int | None:
        """The divisor of an average, if all windows have the same."""
        if isinstance(self.reduction, Mean) and self.reduction.divisor is not None:
            return self.reduction.divisor
        divisor = 1
        for axis in self.axes:
            first, last = (len(axis.cells(o, counted_cells(self.reduction, axis))) for o in (0, axis.count - 1))
            if axis.count > 1 and (axis.den > 1 or not first == last == axis.taps):
                return None
            divisor *= first
        return divisor

    def flattened(self) -> "Problem":
        """Global pooling over one axis in place of several, which numbers the cells the same way."""
        return self._replace(axes=(Axis(self.cells, 1, self.cells, self.cells),)) if self.is_global else self

    def squeezed(self) -> "Problem":
        """Without the first and last axes that pooling leaves alone. Taps keep their numbers, but cells do not."""
        pooled = [dim for dim, axis in enumerate(self.axes) if not axis.is_identity] or [len(self.axes) - 1]
        before, after = self.axes[: pooled[0]], self.axes[pooled[-1] + 1 :]
        return self._replace(
            outer=self.outer * prod(axis.size for axis in before),
            axes=self.axes[pooled[0] : pooled[-1] + 1],
            inner=self.inner * prod(axis.size for axis in after),
        )

    def in_3d(self) -> "Problem":
        """With leading axes of one cell, for kernels written for depth, height and width."""
        return self._replace(axes=(UNIT,) * (3 - len(self.axes)) + self.axes)
