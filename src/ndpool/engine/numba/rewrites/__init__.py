"""Problems that run better as other problems. Those that need arrays of their own have a module each."""

from collections.abc import Callable
from functools import lru_cache
from math import prod

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.engine.cutting import allowance_for
from ndpool.engine.numpy import BACKEND as NUMPY
from ndpool.engine.numpy.sorting import LONE_TAPS
from ndpool.engine.planning import EXTREMES_OMITTING_NAN, MEANS
from ndpool.engine.sweeping import sweep_order
from ndpool.model.dtypes import FLOATS
from ndpool.model.geometry import Axis, ceil_div
from ndpool.model.problem import Problem
from ndpool.model.reductions import Extreme, Mean, Mode, Quantile, features, missing_of

from .. import costs
from ..plan import Planner
from ..strategies.slides import sliding_ranks
from ..task import Launch, Task
from ..threads import threads_for
from ..tuning import Tuning

FEW_WINDOWS = 16  # over a cell, each of which sorts it again
FEW_THREADS = 2  # NumPy's sort is two to three times as quick, but has one

_sliding_launch = lru_cache(maxsize=256)(sliding_ranks)


@lru_cache(maxsize=256)
def transposed(problem: Problem) -> Problem | None:
    """With stride 1 and a single divisor, an average's gradient is an average of dy."""
    if not features(problem.reduction) <= MEANS or problem.fixed_divisor is None:
        return None
    if any(axis.step > 1 or axis.den > 1 or axis.mode for axis in problem.axes):
        return None
    axes = [a._replace(size=a.count, count=a.size, pad_lo=a.span - 1 - a.pad_lo, pad_hi=0) for a in problem.axes]
    return problem._replace(axes=tuple(axes), reduction=Mean(divisor=problem.fixed_divisor))


def _plain_task(problem: Problem) -> Task:
    """Forward, with no taps, of a reduction that selects a cell."""
    masks = missing_of(problem.reduction).where
    return Task(problem, (problem.dtype, problem.dtype, *["bool"] * masks), operands=masks)


@lru_cache(maxsize=256)
def gains_by_ignoring_ties(problem: Problem, planner: Planner) -> bool:
    """Between the two zeros, for whose sake an extreme takes its last axis first. The input may then be searched."""
    rule, tuning = problem.reduction, planner.tuning
    if (
        not (isinstance(rule, Extreme) and problem.dtype in FLOATS)
        or prod(problem.input_shape) < tuning.reordered_cells
    ):
        return False
    if sweep_order(problem, False, False) == sweep_order(problem, False, False, ignores_ties=True):
        return False
    task = _plain_task(problem)
    return costs.of_ignoring_ties(task, tuning) < costs.of_plan(task, planner.plan(task), tuning)


def is_left_to_numpy(problem: Problem, with_taps: bool, tuning: Tuning) -> bool:
    """Huge windows that `sliding-ranks` would take. NumPy sorts each sooner, and keeps no ranks beside it."""
    rule = problem.reduction
    needs_ranks = problem.itemsize > 2 if isinstance(rule, Mode) else with_taps and isinstance(rule, Quantile)
    if not needs_ranks or problem.has_modes or problem.taps < LONE_TAPS or problem.windows_per_cell > FEW_WINDOWS:
        return False
    launch = _sliding_launch(_plain_task(problem), tuning)
    threads = threads_for(launch)
    is_slower = threads <= FEW_THREADS and not problem.overlaps
    return is_slower or threads * launch.scratch_bytes > 2 * prod(problem.input_shape) * problem.itemsize


@lru_cache(maxsize=256)
def slides_through_modes(problem: Problem, planner: Planner) -> bool:
    """Of quantiles and modes: where a window would slide on a padded copy too, which would take too much memory."""
    padded, room = problem.padded, allowance_for(problem)
    strategy, launch = planner.plan(_plain_task(padded.squeezed()))
    if not (strategy.follows_modes and isinstance(launch, Launch)):
        return False
    # Along a dilated axis, a block would hardly get shorter.
    least = prod(a.size if a.dilation > 1 else min(a.span * 5 // 4, a.size) for a in padded.axes) * problem.inner
    block = min(prod(padded.input_shape), max(2 * room // problem.itemsize, least))
    return block * problem.itemsize + launch.scratch_bytes > 3 * room


def global_parts(problem: Problem, tuning: Tuning) -> Problem | None:
    """A few huge windows would leave threads idle, so they are cut up, in the same way for any number of threads."""
    reduction = problem.reduction
    if problem.axes[0].count > 1 or problem.outer >= tuning.global_planes or not problem.is_global:
        return None
    length = tuning.global_part // min(problem.inner, 32)
    if problem.cells < 8 * length or not features(reduction) <= MEANS | EXTREMES_OMITTING_NAN:
        return None
    axis = Axis(problem.cells, ceil_div(problem.cells, length), length, length)
    return problem._replace(axes=(axis,), reduction=Mean(divisor=1) if isinstance(reduction, Mean) else reduction)


def pool_in_parts(
    run: Callable[..., None], problem: Problem, parts: Problem, x: Array, y: Array, taps: Array | None
) -> bool:
    """run(parts, x, *results) pools the parts, and NumPy combines them. Returns False if a sum may have overflowed."""
    if isinstance(problem.reduction, Mean):
        sums = np.empty(parts.output_shape, np.float64)
        run(parts, x, sums)
        y[...] = (sums.sum(axis=1) / problem.fixed_divisor).reshape(y.shape)
        return problem.dtype != "float64" or bool((np.isfinite(y).ravel() | np.isnan(sums).any(axis=1).ravel()).all())
    bests = np.empty(parts.output_shape, y.dtype)
    whole = problem._replace(axes=(Axis(parts.windows, 1, parts.windows, parts.windows),))
    if taps is None:
        run(parts, x, bests)
        NUMPY.forward(whole, bests, y, None)
        return True
    within, part = np.empty(bests.shape, f"u{parts.tap_bytes}"), np.empty(whole.output_shape, np.int64)
    run(parts, x, bests, within)
    NUMPY.forward(whole, bests, y, part)
    chosen = np.take_along_axis(within, part, 1).astype(np.int64)
    taps[...] = np.where(part < 0, -1, part * parts.taps + chosen).reshape(taps.shape)
    return True
