"""What kernels are told of missing cells and weights; see kernels/statistics/presence.cuh."""

from itertools import groupby
from math import prod
from typing import Any, NamedTuple

from ndpool.engine.arrays import Array, bits_of, dtype_name
from ndpool.model.problem import Problem
from ndpool.model.reductions import (
    Norm,
    Quantile,
    Tally,
    Variance,
    is_weighted,
    looks_for_missing,
    missing_of,
)

from . import structs


class Broadcast(NamedTuple):
    """Runs of the input's dimensions, with whether `where` and `weights` vary along each."""

    runs: tuple[tuple[int, bool, bool], ...] = ((1, True, True),)
    weight_dtype: str = "float64"

    @staticmethod
    def of(x: Array, where: Array | None, weights: Array | None) -> "Broadcast":
        def varies(dim: int) -> tuple[bool, ...]:
            return tuple(operand is not None and operand.shape[dim] > 1 for operand in (where, weights))

        groups = groupby((dim for dim in range(x.ndim) if x.shape[dim] > 1), varies)
        runs: Any = tuple((prod(x.shape[dim] for dim in dims), *flags) for flags, dims in groups)
        return Broadcast(runs or Broadcast().runs, "float64" if weights is None else dtype_name(weights.dtype))

    def strides(self, operand: int) -> list[int]:
        lengths = [run[0] if run[1 + operand] else 1 for run in self.runs]
        return [prod(lengths[number + 1 :]) * run[1 + operand] for number, run in enumerate(self.runs)]


def constants(problem: Problem, broadcast: Broadcast) -> dict[str, Any]:
    reduction, missing = problem.reduction, missing_of(problem.reduction)
    return {
        "WHERE": missing.where,
        "NODATA": missing.nodata is not None,
        "SKIPS_NAN": looks_for_missing(reduction) and not isinstance(reduction, Norm) and reduction.omit_nan,
        "WEIGHTED": is_weighted(reduction),
        "Weight": broadcast.weight_dtype,
        "DIMS": len(broadcast.runs),
    }


def rule(problem: Problem, broadcast: Broadcast, index: str) -> Any:
    reduction, missing = problem.reduction, missing_of(problem.reduction)
    parameter = reduction.q if isinstance(reduction, (Quantile, Tally)) else None
    return structs.with_arrays(
        "Rule",
        index,
        len(broadcast.runs),
        nodata=bits_of(missing.nodata or 0, problem.dtype),
        blank=bits_of(missing.blank, problem.result_dtype),
        parameter=reduction.correction if isinstance(reduction, Variance) else parameter or 0,
        least=min(missing.min_count, problem.taps + 1),
        size=[size for size, *_ in broadcast.runs],
        where_stride=broadcast.strides(0),
        weight_stride=broadcast.strides(1),
    )
