"""Cells that take no part, and the windows that they leave empty."""

from dataclasses import dataclass
from math import inf, isfinite, nan

from .dtypes import FLOATS, LOWEST_FINITE, integer_range

# Beyond these a number rounds to zero or to infinity.
_HALF_SMALLEST = {"float16": 2.0**-25, "bfloat16": 2.0**-134, "float32": 2.0**-150, "float64": 0.0}
_HALF_LAST_STEP = {"float16": 2.0**4, "bfloat16": 2.0**119, "float32": 2.0**103, "float64": inf}


@dataclass(frozen=True)
class Missing:
    """A reduction's own `omit_nan` makes NaN missing too."""

    where: bool = False  # whether the operand "where" says which cells are present
    nodata: int | float | None = None
    min_count: int = 1  # a window with fewer cells is empty, and has no winner
    fill: int | float | None = None  # for empty windows that something else marks, as a mask does

    @property
    def hides_cells(self) -> bool:
        return self.where or self.nodata is not None

    @property
    def blank(self) -> int | float:
        """What an empty window gives."""
        return self.fill if self.fill is not None else nan if self.nodata is None else self.nodata


NOTHING_MISSING = Missing()  # code that torch.compile traces must pass it, since that cannot read it as a default


def holds(dtype: str, number: int | float) -> bool:
    """A float type holds what it can round to, as it did when the data was filled."""
    if dtype not in FLOATS:
        low, high = integer_range(dtype)
        return low <= number <= high and number == int(number)
    is_special = number == 0 or (isinstance(number, float) and not isfinite(number))
    return is_special or _HALF_SMALLEST[dtype] < abs(number) < _HALF_LAST_STEP[dtype] - LOWEST_FINITE[dtype]
