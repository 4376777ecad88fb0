"""The dtypes of the parts of a state, which strategies need in order to size their memory."""

from functools import lru_cache
from math import inf, prod

from ndpool.model.dtypes import FLOATS, ITEMSIZE
from ndpool.model.reductions import Extreme, Mean, Norm, Sum, Tally, Variance, is_weighted

from ..task import Task


@lru_cache(64)  # each band of a plan asks again
def partial_dtypes(task: Task) -> tuple[str, ...]:
    """Of what one sweep leaves for the next. They follow partials.py."""
    return *state_dtypes(task), *[task.working] * (task.divisor is None and not task.backward)


@lru_cache(64)
def stored_dtypes(task: Task, dims: tuple[int, ...]) -> tuple[str, ...]:
    """After those axes, a state may still fit in fewer bytes. Moving them is most of a sweep's time."""
    problem, dtypes = task.problem, partial_dtypes(task)
    if isinstance(problem.reduction, Extreme):
        own = problem.dtype if problem.dtype in FLOATS else dtypes[0], f"uint{8 * problem.tap_bytes}"
        return *own[: 1 + task.keeps_taps], *dtypes[1 + task.keeps_taps :]
    if task.backward or ITEMSIZE[task.working] < 8:
        return dtypes
    if task.has_even_parts:
        dtypes = dtypes[:-1]  # without one float64 count
    rule, cell = problem.reduction, inf if problem.dtype in FLOATS else 256**problem.itemsize
    terms: list[float] = [inf] * len(dtypes)  # bounds on those that each part is the sum of
    if isinstance(rule, Variance) and task.square_parts == 1:
        terms[:2] = cell**2, cell
    elif isinstance(rule, (Mean, Sum)) and not (is_weighted(rule) or task.adds_halves or task.shrinks):
        terms[0] = cell
    if task.divisor is None or (isinstance(rule, Variance) and not (task.square_parts or task.has_even_parts)):
        terms[-1] = 1
    taps = prod(problem.axes[dim].taps for dim in dims)
    return tuple("int32" if term * taps < 2**31 else dtype for term, dtype in zip(terms, dtypes, strict=True))


def state_dtypes(task: Task, part: Task | None = None) -> tuple[str, ...]:
    """For a `part` of the window, sums are only as wide as that needs."""
    return *_own_dtypes(task, part or task), *filter(None, [task.count_dtype])


def _own_dtypes(task: Task, part: Task) -> tuple[str, ...]:
    problem, working = task.problem, part.working
    match problem.reduction:
        case Extreme():
            return (working, f"uint{8 * max(ITEMSIZE[working], problem.tap_bytes)}")[: 1 + task.keeps_taps]
        case Norm(p) if not task.has_plain_powers and (task.backward or task.summarise or p not in (1, inf)):
            return working, working
        case Norm(p):
            return (working if p < inf else f"int{8 * ITEMSIZE[working]}",)
        case Mean(weighted=weighted) if task.looks_for_missing:
            return (working,) * (1 + (weighted or task.adds_halves))
        case Mean(omit_nan=omit_nan):
            counts = ("int64" if problem.taps >= 2**31 else "int32",) * (omit_nan + task.counts_nans)
            sums = (working,) * (1 + task.adds_halves)
            return sums if task.backward else (*sums, *counts)
        case Variance() if task.square_parts:
            return (working,) * (1 + part.square_parts)
        case Variance():
            return (working,) * (2 if task.backward else 3 + (problem.result_dtype == "float64"))
        case Tally(weighted=weighted):
            return (working,) * weighted
        case _:
            return (working,)


def bytes_of(dtypes: tuple[str, ...]) -> int:
    return sum(ITEMSIZE[dtype] for dtype in dtypes)
