"""What a window computes: a closed set of types.

Code that runs reductions says which it takes, down to their fields. So a new type, or a new field of an
old one, is refused everywhere until it is written there.
"""

from dataclasses import dataclass, fields, replace
from enum import Enum
from typing import Literal

from .dtypes import FLOATS, float_for
from .geometry import Axis
from .missing import NOTHING_MISSING, Missing


class Keeps(Enum):
    """What a gradient needs of the forward pass."""

    NOTHING = "nothing"
    TAPS = "the tap of each window's winner"
    OPERANDS = "the arrays that follow the input"
    INPUT = "a copy of the input"
    EVERYTHING = "the input and the arrays that follow it, from which further calls make the gradient"
    NO_GRADIENT = "there is none"


@dataclass(frozen=True)
class Extreme:
    """The first of equal extremes wins, in row-major order. NaN beats everything, and the last NaN wins."""

    minimum: bool = False
    omit_nan: bool = False  # a window with nothing else gives NaN and no winner
    # darknet's rule: only values above the lowest finite one count, and a window with none gives that and no winner.
    floored: bool = False
    missing: Missing = NOTHING_MISSING
    ranked: bool = False  # for a gradient: the taps are a quantile's, which can move back as a window slides on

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
    missing: Missing = NOTHING_MISSING
    weighted: bool = False  # by the operand "weights"; a window whose weights add up to zero is empty
    dtype: str | None = None  # of the result; an integer one is the exact mean, rounded half to even

    @property
    def keeps(self) -> Keeps:
        if self.missing != NOTHING_MISSING or self.weighted or self.dtype:
            return Keeps.EVERYTHING
        return Keeps.INPUT if self.omit_nan else Keeps.NOTHING

    def result_dtype(self, dtype: str) -> str:
        return self.dtype or float_for(dtype)


@dataclass(frozen=True)
class Sum:
    """Exact for integers. That of floats is run as a mean with a divisor of one."""

    omit_nan: bool = False
    missing: Missing = NOTHING_MISSING

    @property
    def keeps(self) -> Keeps:
        is_linear = not (self.omit_nan or self.missing.hides_cells or self.missing.min_count > 1)
        return Keeps.NOTHING if is_linear else Keeps.EVERYTHING

    def result_dtype(self, dtype: str) -> str:
        return dtype if dtype in FLOATS else "uint64" if dtype.startswith("uint") else "int64"


@dataclass(frozen=True)
class Variance:
    correction: float = 0.0  # less than `missing.min_count`
    root: bool = False
    omit_nan: bool = False
    missing: Missing = NOTHING_MISSING

    @property
    def keeps(self) -> Keeps:
        return Keeps.EVERYTHING

    def result_dtype(self, dtype: str) -> str:
        return float_for(dtype)


@dataclass(frozen=True)
class Quantile:
    """Of n cells in a stable order, the one at q * (n - 1). With a NaN that is not omitted, the last NaN."""

    q: float = 0.5
    method: Literal["linear", "lower", "higher"] = "linear"
    omit_nan: bool = False
    missing: Missing = NOTHING_MISSING

    @property
    def keeps(self) -> Keeps:
        return Keeps.EVERYTHING if self.method == "linear" else Keeps.TAPS

    def result_dtype(self, dtype: str) -> str:
        return float_for(dtype) if self.method == "linear" else dtype


@dataclass(frozen=True)
class Mode:
    """The smallest of the most frequent values."""

    omit_nan: bool = False
    missing: Missing = NOTHING_MISSING

    @property
    def keeps(self) -> Keeps:
        return Keeps.NO_GRADIENT

    def result_dtype(self, dtype: str) -> str:
        return dtype


@dataclass(frozen=True)
class Tally:
    """How many cells are present, for gradients and masks. An empty window gives `missing.blank`."""

    weighted: bool = False  # the sum of their weights instead
    q: float | None = None  # instead, how far that quantile lies from the lower of its two cells
    omit_nan: bool = False
    missing: Missing = NOTHING_MISSING

    @property
    def keeps(self) -> Keeps:
        return Keeps.NO_GRADIENT

    def result_dtype(self, dtype: str) -> str:
        return "float64"


@dataclass(frozen=True)
class Norm:
    p: float

    @property
    def keeps(self) -> Keeps:
        return Keeps.INPUT

    def result_dtype(self, dtype: str) -> str:
        return float_for(dtype)


Ranking = Quantile | Mode
Omitting = Extreme | Mean | Sum | Variance | Tally | Ranking  # those that know of missing cells
Reduction = Omitting | Norm

# A type with None, or with the name of one of its fields that is not at its default.
Features = frozenset[tuple[type, str | None]]


def taking(kind: type, *names: str) -> Features:
    return frozenset((kind, name) for name in (None, *names))


def features(reduction: Reduction) -> Features:
    changed = (field.name for field in fields(reduction) if getattr(reduction, field.name) != field.default)
    return taking(type(reduction), *changed)


def missing_of(reduction: object) -> Missing:
    return getattr(reduction, "missing", NOTHING_MISSING)


def is_weighted(reduction: object) -> bool:
    return isinstance(reduction, (Mean, Tally)) and reduction.weighted


def operands_of(reduction: Reduction) -> tuple[str, ...]:
    return ("where",) * missing_of(reduction).where + ("weights",) * is_weighted(reduction)


def is_classic(reduction: Reduction) -> bool:
    """One of a network's layers, for which backends have gradients of their own. The others are statistics."""
    is_plain_mean = isinstance(reduction, Mean) and not (reduction.weighted or reduction.dtype)
    return (is_plain_mean or isinstance(reduction, (Extreme, Norm))) and missing_of(reduction) == NOTHING_MISSING


def looks_for_missing(reduction: Reduction) -> bool:
    """Whether kernels ask of each cell if it is present. Extremes and means have their own ways to omit NaN alone."""
    is_plain = isinstance(reduction, (Extreme, Mean, Sum, Norm)) and not is_weighted(reduction)
    return not is_plain or missing_of(reduction) != NOTHING_MISSING


def for_dtype(reduction: Reduction, dtype: str) -> Reduction:
    """The simplest one that gives the same on that type of input."""
    if isinstance(reduction, Norm):
        return reduction
    missing = reduction.missing
    omit_nan = dtype in FLOATS and (reduction.omit_nan or missing.nodata != missing.nodata)
    if missing.nodata != missing.nodata:
        missing = replace(missing, nodata=None)
    if not (missing.hides_cells or missing.min_count > 1 or omit_nan or is_weighted(reduction)):
        missing = NOTHING_MISSING  # every window holds a cell
    if isinstance(reduction, Sum) and dtype in FLOATS:
        return Mean(divisor=1, omit_nan=omit_nan, missing=missing)
    if isinstance(reduction, Mean) and reduction.dtype == float_for(dtype):
        reduction = replace(reduction, dtype=None)
    return replace(reduction, omit_nan=omit_nan, missing=missing)


def for_gradient(reduction: Reduction) -> Reduction:
    """The classic one that has the same gradient, from the same taps, if that does not keep everything."""
    if is_classic(reduction):
        return reduction
    if reduction.keeps is not Keeps.TAPS:
        return Mean(divisor=1)
    return Extreme(omit_nan=True, missing=NOTHING_MISSING, ranked=isinstance(reduction, Quantile))


def counted_cells(reduction: Reduction, axis: Axis) -> range:
    """The positions that count in a mean's divisor. What ceil mode adds never does."""
    counts_padding = isinstance(reduction, Mean) and reduction.count_padding
    return range(-axis.pad_lo, axis.size + axis.pad_hi) if counts_padding else axis.filled
