"""What a window computes: a closed set of types.

Code that runs reductions says which it takes, down to their fields. So a new type, or a new field of an
old one, is refused everywhere until it is written there.
"""

from dataclasses import dataclass, fields, replace
from enum import Enum

from .dtypes import FLOATS, float_for
from .geometry import Axis


class Keeps(Enum):
    """What a gradient needs of the forward pass."""

    NOTHING = "nothing"
    TAPS = "the tap of each window's winner"
    OPERANDS = "the arrays that follow the input"
    INPUT = "a copy of the input"


@dataclass(frozen=True)
class Extreme:
    """The first of equal extremes wins, in row-major order. NaN beats everything, and the last NaN wins."""

    minimum: bool = False
    omit_nan: bool = False  # a window with nothing else gives NaN and no winner
    # darknet's rule: only values above the lowest finite one count, and a window with none gives that and no winner.
    floored: bool = False

    @property
    def keeps(self) -> Keeps:
        return Keeps.TAPS

    @property
    def may_have_no_winner(self) -> bool:
        return self.omit_nan or self.floored

    def result_dtype(self, dtype: str) -> str:
        return dtype


@dataclass(frozen=True)
class Mean:
    count_padding: bool = False
    divisor: int | None = None  # in place of the count
    omit_nan: bool = False

    @property
    def keeps(self) -> Keeps:
        return Keeps.INPUT if self.omit_nan else Keeps.NOTHING

    def result_dtype(self, dtype: str) -> str:
        return float_for(dtype)


@dataclass(frozen=True)
class Norm:
    p: float

    @property
    def keeps(self) -> Keeps:
        return Keeps.INPUT

    def result_dtype(self, dtype: str) -> str:
        return float_for(dtype)


Reduction = Extreme | Mean | Norm

# A type with None, or with the name of one of its fields that is not at its default.
Features = frozenset[tuple[type, str | None]]


def taking(kind: type, *names: str) -> Features:
    return frozenset((kind, name) for name in (None, *names))


def features(reduction: Reduction) -> Features:
    changed = (field.name for field in fields(reduction) if getattr(reduction, field.name) != field.default)
    return taking(type(reduction), *changed)


def for_dtype(reduction: Reduction, dtype: str) -> Reduction:
    """Integers hold no NaN to omit."""
    return (
        replace(reduction, omit_nan=False)
        if dtype not in FLOATS and isinstance(reduction, (Extreme, Mean))
        else reduction
    )


def counted_cells(reduction: Reduction, axis: Axis) -> range:
    """The positions that count in a mean's divisor. What ceil mode adds never does."""
    counts_padding = isinstance(reduction, Mean) and reduction.count_padding
    return range(-axis.pad_lo, axis.size + axis.pad_hi) if counts_padding else range(axis.size)
