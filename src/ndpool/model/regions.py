"""ROI align: each box is cut into bins, and a bin is the mean of samples that are interpolated between cells."""

from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from .reductions import Keeps


@dataclass(frozen=True)
class Align:
    """The operand "boxes" has a row (image, *low, *high) for each, with the last axis first."""

    boxes: int
    scale: float = 1.0
    samples: int = 0  # along each axis of a bin, or 0 for about one per cell
    aligned: bool = False

    @property
    def keeps(self) -> Keeps:
        return Keeps.OPERANDS

    def result_dtype(self, dtype: str) -> str:
        return dtype


class Regions(NamedTuple):
    """From a dense (images, channels, *sizes) to (boxes, channels, *bins), or the same with the channels last."""

    images: int
    channels: int
    sizes: tuple[int, ...]
    bins: tuple[int, ...]
    channels_last: bool
    rule: Align
    dtype: str

    @property
    def working(self) -> str:
        """The dtype of sums, and of the boxes. Their corners are scaled in it, which decides the number of samples."""
        return "float64" if self.dtype == "float64" else "float32"

    @property
    def cells(self) -> int:
        return prod(self.sizes)

    @property
    def outputs(self) -> int:
        return self.rule.boxes * self.channels * prod(self.bins)
