"""What a window computes, for many windows side by side."""

from dataclasses import replace

from numpy import inf

from ndpool.model import reductions
from ndpool.model.dtypes import FLOATS

from ..settings import Precision, Settings
from ..vectors import Value
from .base import Reducer, State, Term, across_lanes, multiplied
from .extremes import Extreme
from .norms import LargestMagnitude, PlainNorm, ScaledNorm
from .present import Present
from .sums import Mean, MeanWithoutNan, RoundedMean, RoundedWideMean, Sum, Tally, WeightedMean
from .variance import IntegerVariance, SummedVariance, Variance

__all__ = ["Extreme", "Reducer", "State", "Term", "across_lanes", "multiplied", "reducer_for"]


def reducer_for(k: Settings, precision: Precision | None = None) -> Reducer:
    k = replace(k, **vars(precision)) if precision else k
    if not k.absent:
        return _of_all_terms(k)
    divides_by_count = isinstance(k.reduction, reductions.Mean) and k.reduction.divisor is None
    return Present(k, _of_all_terms(replace(k, divisor=None) if divides_by_count or k.square_parts else k))


def _of_all_terms(k: Settings) -> Reducer:
    match k.reduction:
        case reductions.Extreme() as rule:
            return Extreme(k, rule, k.keeps_taps)
        case reductions.Mean(weighted=True):
            return WeightedMean(k)
        case reductions.Mean() if k.result_dtype not in FLOATS:
            return RoundedWideMean(k) if k.adds_halves else RoundedMean(k)
        case reductions.Mean(omit_nan=omit_nan):
            return MeanWithoutNan(k) if omit_nan else Mean(k)
        case reductions.Norm(p):
            if not (k.summarise or isinstance(p, Value)) and p in (1, inf):
                return PlainNorm(k) if p == 1 else LargestMagnitude(k)
            return PlainNorm(k) if k.has_plain_powers else ScaledNorm(k)
        case reductions.Sum():
            return Sum(k)
        case reductions.Variance() if k.square_parts:
            return SummedVariance(k) if k.dtype in FLOATS else IntegerVariance(k)
        case reductions.Variance():
            return Variance(k)
        case reductions.Tally():
            return Tally(k)
        case other:
            raise NotImplementedError(f"{other} cannot be merged")
