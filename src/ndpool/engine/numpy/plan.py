"""Chooses how NumPy runs a problem. A launch here is a function of the problem and its arrays."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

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

from . import extremes, norms, sorting, statistics, sums, tiny
from .shaping import shaped_backward, shaped_forward

Launch = Callable[..., None]


class Task(NamedTuple):
    problem: Problem
    backward: bool = False


def _forward(run: Launch) -> Callable[..., Launch]:
    return lambda task, tuning: partial(shaped_forward, run)


def _backward(run: Launch) -> Callable[..., Launch]:
    return lambda task, tuning: partial(shaped_backward, run)


def _tiny(task: Task, tuning: None) -> Launch | None:
    return (tiny.scatterer if task.backward else tiny.gatherer)(task.problem)


ANY_EXTREMES = EXTREMES_OMITTING_NAN | FLOORED_MAXIMA
REGISTRY: tuple[Strategy[Launch], ...] = (
    Strategy("gather", False, EXTREMES | MEANS, "tiny arrays", _tiny),
    Strategy("fold-extremes", False, ANY_EXTREMES, "any extreme", _forward(extremes.pool), follows_modes=True),
    Strategy("fold-sums", False, MEANS_OMITTING_NAN, "any mean", _forward(sums.pool), follows_modes=True),
    Strategy("fold-norms", False, NORMS, "any norm", _forward(norms.pool)),
    Strategy("fold-present", False, MERGEABLE, "statistics that merge", _forward(statistics.pool), follows_modes=True),
    Strategy("sort", False, RANKINGS, "quantiles and modes", _forward(sorting.pool)),
    Strategy("scatter", True, EXTREMES | MEANS, "tiny arrays", _tiny),
    Strategy("count-taps", True, ANY_TAPS, "any extreme", _backward(extremes.gradient), follows_modes=True),
    Strategy("spread-sums", True, MEANS_OMITTING_NAN, "any mean", _backward(sums.gradient), follows_modes=True),
    Strategy("spread-norms", True, NORMS, "any norm", _backward(norms.gradient)),
)


class Planner(FirstFit[Launch]):
    def __init__(self, strategies: tuple[Strategy[Launch], ...] = REGISTRY, tuning: None = None) -> None:
        super().__init__(strategies, tuning)
