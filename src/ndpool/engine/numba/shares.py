"""What a window's gradient gives to one of its cells. The gathering kernels are written against `Shares`."""

from collections.abc import Callable

from .compiling import Settings
from .reducers import norm_type, power, ratio
from .vectors import Memory, Number, Value, is_nan, math, select, splat

# Reads an array that is shaped like the output, at the windows in question.
Read = Callable[[Memory], Value]


class Shares:
    """`kept` is the taps for a maximum, and for a reduction that keeps its input, that and its windows' summaries."""

    def __init__(self, k: Settings, dy: Memory, *kept: Memory) -> None:
        self.k, self.dy, self.kept, self.reads_input = k, dy, kept, not k.selects and bool(kept)

    def cells(self, at: Number, lanes: int) -> Value | None:
        return self.kept[0].load(at, lanes).to(self.k.working) if self.reads_input else None

    def of(self, read: Read, tap: Number, counted: Number, cells: Value | None) -> Value:
        k, gradients = self.k, read(self.dy).to(self.k.working)
        if k.selects:
            # Compared at the width of the gradients, which gives the mask that selects them.
            wide = f"uint{max(8 * k.tap_bytes, 32)}"
            return select(read(self.kept[0]).to(wide) == splat(tap, wide), gradients, 0)
        if cells is None:
            return gradients if k.fixed_divisor else gradients / splat(counted, k.working, gradients.lanes)
        if k.average:
            return gradients * read(self.kept[1])
        return gradients * read(self.kept[1]) * power(ratio(math("fabs", cells), read(self.kept[2])), norm_type(k) - 1)

    def finish(self, total: Value, cells: Value | None) -> Value:
        k = self.k
        if cells is None:
            return total / splat(k.divisor, k.working) if k.average and k.fixed_divisor else total
        if k.average:
            return select(is_nan(cells), 0, total)
        return select(cells == 0, 0, select(cells < 0, 0 - total, total))
