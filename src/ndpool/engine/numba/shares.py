"""What a window's gradient gives to one of its cells. The gathering kernels are written against `Shares`."""

from collections.abc import Callable
from typing import Any

from ndpool.model.reductions import Extreme, Mean, Norm, Variance

from .overflow import quotient, shrunk
from .reducers.norms import raised, ratio_raised
from .settings import Settings
from .vectors import Number, Pointer, Value, is_nan, math, select, splat

# Reads an array that is shaped like the output, at the windows in question.
Read = Callable[[Pointer], Value]


class Shares:
    """`kept` is the taps for a maximum, and for a reduction that keeps its input, that and its windows' summaries."""

    def __init__(self, k: Settings, dy: Pointer, *kept: Pointer) -> None:
        self.k, self.dy, self.kept = k, dy, kept
        # Taps are compared at the width of the gradients, which gives the mask that selects them.
        self.tap_dtype = f"uint{max(8 * k.tap_bytes, 32)}"

    def cells(self, at: Number, lanes: int) -> Any:
        """The input there, if it was kept."""
        return self.kept[0].load(at, lanes).to(self.k.working) if self.kept[1:] else None

    def of(self, read: Read, tap: Number, counted: Number, cells: Any) -> Value:
        k, gradients = self.k, read(self.dy).to(self.k.working)
        match k.reduction:
            case Extreme():
                return select(read(self.kept[0]).to(self.tap_dtype) == splat(tap, self.tap_dtype), gradients, 0)
            case Mean(omit_nan=False):
                return (
                    gradients / splat(counted, k.working, gradients.lanes)
                    if k.divisor is None
                    else shrunk(k, gradients)
                )
            case Mean():
                return gradients * read(self.kept[1])
            case Norm() if k.has_plain_powers:
                return gradients * read(self.kept[1])
            case Norm(p):
                scales, largest = (read(summaries).to(k.working) for summaries in self.kept[1:])
                return gradients * scales * ratio_raised(k, math("fabs", cells), largest, p - 1)
            case Variance():
                scales = read(self.kept[1]).to(k.working)
                return select(scales == 0, 0, gradients * scales * (cells - read(self.kept[2])))
            case other:
                raise NotImplementedError(f"{other} has no gradient of its own")

    def finish(self, total: Value, cells: Any) -> Value:
        return finished(self.k, total, cells)


def finished(k: Settings, total: Value, cells: Any) -> Value:
    """The gradient of cells whose shares add up to `total`."""
    match k.reduction:
        case Extreme() | Variance():
            return total
        case Mean(omit_nan=False):
            return total if k.divisor is None else quotient(k, total, splat(k.divisor, k.working))
        case Mean():
            return select(is_nan(cells), 0, total)
        case Norm():
            if k.has_plain_powers:  # a cell under no window may hold anything
                total = select(total == 0, 0, total * raised(k, math("fabs", cells), backward=True))
            return select(cells == 0, 0, select(cells < 0, 0 - total, total))
        case other:
            raise NotImplementedError(f"{other} has no gradient of its own")
