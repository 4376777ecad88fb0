"""Chooses how NumPy runs a problem. A launch here is a function of the problem and its arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.engine.planning import (
    EXTREMES,
    EXTREMES_OMITTING_NAN,
    FLOORED_MAXIMA,
    MEANS,
    MEANS_OMITTING_NAN,
    NORMS,
    FirstFit,
    Strategy,
)
from ndpool.model.problem import Problem

from . import extremes, norms, sums, tiny
from .blocks import each_block, store

Launch = Callable[..., None]


class Task(NamedTuple):
    problem: Problem
    backward: bool = False


def _pool_blocks(reduce: Callable[..., Array], problem: Problem, x: Array, y: Array, taps: None) -> None:
    for part, source, target in each_block(problem, x, y):
        store(target, reduce(part, source.reshape(part.input_shape)))


def _spread_blocks(gradient: Callable[..., Array], problem: Problem, *arrays: Array, accumulate: bool) -> None:
    for part, dy, kept, dx in each_block(problem, *arrays):
        store(dx, gradient(part, dy.reshape(part.output_shape).astype(np.float64, copy=False), kept), accumulate)


def _always(run: Launch, *first: Any) -> Callable[..., Launch]:
    return lambda task, tuning: partial(run, *first)


def _tiny(task: Task, tuning: None) -> Launch | None:
    return (tiny.scatterer if task.backward else tiny.gatherer)(task.problem)


ANY_EXTREMES = EXTREMES_OMITTING_NAN | FLOORED_MAXIMA
REGISTRY: tuple[Strategy[Launch], ...] = (
    Strategy("gather", False, EXTREMES | MEANS, "tiny arrays", _tiny),
    Strategy("fold-extremes", False, ANY_EXTREMES, "any extreme", _always(extremes.pool)),
    Strategy("fold-sums", False, MEANS_OMITTING_NAN, "any mean", _always(_pool_blocks, sums.average)),
    Strategy("fold-norms", False, NORMS, "any norm", _always(_pool_blocks, norms.norm)),
    Strategy("scatter", True, EXTREMES | MEANS, "tiny arrays", _tiny),
    Strategy("count-taps", True, ANY_EXTREMES, "any extreme", _always(_spread_blocks, extremes.gradient)),
    Strategy("spread-sums", True, MEANS_OMITTING_NAN, "any mean", _always(_spread_blocks, sums.gradient)),
    Strategy("spread-norms", True, NORMS, "any norm", _always(_spread_blocks, norms.gradient)),
)


class Planner(FirstFit[Launch]):
    def __init__(self, strategies: tuple[Strategy[Launch], ...] = REGISTRY, tuning: None = None) -> None:
        super().__init__(strategies, tuning)
