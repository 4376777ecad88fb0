"""What a window computes."""

from typing import NamedTuple

from .geometry import Axis


class Reduction(NamedTuple):
    """A maximum, unless `minimum`, `average` or `norm` is set.

    The first of equal extremes wins, in row-major order. NaN beats everything, and the last NaN wins.
    Under `omit_nan` it is skipped, and a window with nothing else gives NaN and no winner.
    Under `darknet`, only values above the dtype's lowest finite one are candidates; a window
    without any gives that lowest value and no winner.
    """

    average: bool = False
    count_padding: bool = False
    divisor: int | None = None
    darknet: bool = False
    minimum: bool = False
    omit_nan: bool = False
    norm: float | None = None

    @property
    def selects(self) -> bool:
        """Whether each output is one of the inputs, whose tap is then all that the gradient needs."""
        return not self.average and self.norm is None

    @property
    def is_weighted(self) -> bool:
        """Whether a cell's share of the gradient depends on the values in the window, so that it needs the input."""
        return self.norm is not None or (self.average and self.omit_nan)

    def counted(self, axis: Axis) -> range:
        """The positions that count in an average's divisor. What ceil mode adds never does."""
        return range(-axis.pad_lo, axis.size + axis.pad_hi) if self.count_padding else range(axis.size)


MAX = Reduction()
DARKNET_MAX = Reduction(darknet=True)
MEAN = Reduction(average=True)
PADDED_MEAN = Reduction(average=True, count_padding=True)
