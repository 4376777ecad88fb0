"""Chooses how NumPy runs a problem. A launch here is a function of the problem and its arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from ndpool.engine.arrays import Array
from ndpool.engine.planning import (
    ANY_TAPS,
    EXTREMES,
    EXTREMES_OMITTING_NAN,
    FLOORED_MAXIMA,
    MEANS,
    MEANS_OMITTING_NAN,
    MERGEABLE,
    NORMS,
    RANKINGS,
    FirstFit,
    Strategy,
)
from ndpool.model.problem import Problem

from . import extremes, norms, present, sorting, statistics, sums, tiny
from .blocks import each_band, spread_in_bands
from .slices import fill_in_slices

Launch = Callable[..., None]


class Task(NamedTuple):
    problem: Problem
    backward: bool = False


def _pool_in_bands(reduce: Callable[..., Array], problem: Problem, x: Array, y: Array, taps: None) -> None:
    for part, source, target in each_band(problem, x, y):
        fill_in_slices(problem, part, lambda *own: [reduce(*own)], [source], target, None)


def _always(run: Launch, *first: Any) -> Callable[..., Launch]:
    return lambda task, tuning: partial(run, *first)


def _tiny(task: Task, tuning: None) -> Launch | None:
    return (tiny.scatterer if task.backward else tiny.gatherer)(task.problem)


ANY_EXTREMES = EXTREMES_OMITTING_NAN | FLOORED_MAXIMA
REGISTRY: tuple[Strategy[Launch], ...] = (
    Strategy("gather", False, EXTREMES | MEANS, "tiny arrays", _tiny),
    Strategy("fold-extremes", False, ANY_EXTREMES, "any extreme", _always(extremes.pool)),
    Strategy("fold-sums", False, MEANS_OMITTING_NAN, "any mean", _always(_pool_in_bands, sums.average)),
    Strategy("fold-norms", False, NORMS, "any norm", _always(_pool_in_bands, norms.norm)),
    Strategy("fold-present", False, MERGEABLE, "statistics that merge", _always(present.pool, statistics.merged)),
    Strategy("sort", False, RANKINGS, "quantiles and modes", _always(present.pool, sorting.ranked)),
    Strategy("scatter", True, EXTREMES | MEANS, "tiny arrays", _tiny),
    Strategy("count-taps", True, ANY_TAPS, "any extreme", _always(spread_in_bands, extremes.gradient)),
    Strategy("spread-sums", True, MEANS_OMITTING_NAN, "any mean", _always(spread_in_bands, sums.gradient)),
    Strategy("spread-norms", True, NORMS, "any norm", _always(spread_in_bands, norms.gradient)),
)


class Planner(FirstFit[Launch]):
    def __init__(self, strategies: tuple[Strategy[Launch], ...] = REGISTRY, tuning: None = None) -> None:
        super().__init__(strategies, tuning)
