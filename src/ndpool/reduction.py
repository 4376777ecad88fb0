"""What a window computes."""

from typing import NamedTuple

from .geometry import Axis


class Reduction(NamedTuple):
    """A maximum, unless `average` is set.

    The first of equal maxima wins, in row-major order. NaN beats everything, and the last NaN wins.
    Under `darknet`, only values above the dtype's lowest finite one are candidates; a window
    without any gives that lowest value and index -1.
    """

    average: bool = False
    count_padding: bool = False
    divisor: int | None = None
    darknet: bool = False

    def counted(self, axis: Axis) -> range:
        """The positions that count in an average's divisor. What ceil mode adds never does."""
        return range(-axis.pad_lo, axis.size + axis.pad_hi) if self.count_padding else range(axis.size)


MAX = Reduction()
DARKNET_MAX = Reduction(darknet=True)
MEAN = Reduction(average=True)
