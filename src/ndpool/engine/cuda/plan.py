"""Chooses a strategy and a launch shape. Pure: it needs no GPU and no CuPy."""

from collections.abc import Callable
from functools import partial
from typing import Any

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
    Plan,
    Strategy,
)
from ndpool.model.reductions import Features, Ranking

from .strategies import any_reduction, direct, large, ranks, runs, separable, small, tiles
from .strategies.common import leaves_idle
from .task import Device, Launch, Task
from .tuning import Tuning

PLAIN = EXTREMES | MEANS
SELECTING = EXTREMES | FLOORED_MAXIMA
WINNERS = EXTREMES_OMITTING_NAN | FLOORED_MAXIMA
DIRECTLY = WINNERS | MEANS
SUMMARISED = MEANS_OMITTING_NAN | NORMS
EVERY = DIRECTLY | SUMMARISED
MOST_HALVINGS = 3


def _by_windows(name: str, backward: bool, takes: Features, suits: str, plan: Callable[..., Any]) -> Strategy[Launch]:
    """A strategy that leaves to the sweeps what it would be slow at."""
    return Strategy(name, backward, takes, suits, plan, partial(any_reduction.is_slow, plan))


def _suits_direct(task: Task, device: Device, tuning: Tuning) -> bool:
    """Windows so small that a thread is soon through one."""
    if task.problem.has_modes:
        return False
    plan = FirstFit(DIRECT, tuning).plan(task, device).strategy.plan
    is_short = (task.backward and plan is not direct.scatter) or task.problem.taps <= tuning.small_taps
    return is_short and not any_reduction.is_slow(plan, task, device, tuning)


# In order of preference. The sweeps and the direct strategies accept any windows.
REGISTRY = (
    Strategy("separable", False, SELECTING | MEANS, "large 2-D windows of stride 1", separable.separable),
    Strategy("rows", False, SELECTING | MEANS, "small windows over aligned rows", small.rows),
    Strategy("planes", False, SELECTING | MEANS, "small 2-D windows over rows of any width", small.planes),
    Strategy("channels", False, SELECTING | MEANS, "small windows", small.channels),
    _by_windows("reduce-planes", False, PLAIN, "global pooling of small, unaligned planes", large.reduce_planes),
    _by_windows("reduce-runs", False, PLAIN, "windows that are one run of memory", large.reduce_runs),
    _by_windows("reduce-columns", False, PLAIN, "large or adaptive windows, channels first", large.reduce_columns),
    _by_windows("reduce-channels", False, PLAIN, "large or adaptive windows, channels last", large.reduce_channels),
    Strategy("strips", False, DIRECTLY | MERGEABLE, "small windows of any dtype", any_reduction.strips),
    Strategy(
        "sweeps",
        False,
        EVERY | MERGEABLE,
        "large windows of any kind",
        any_reduction.sweeps,
        _suits_direct,
        follows_modes=True,
    ),
    Strategy("direct", False, DIRECTLY, "any problem", direct.forward),
    Strategy("direct-summary", False, SUMMARISED, "norms, and means that omit NaN", direct.summary),
    Strategy("direct-statistic", False, MERGEABLE, "sums, variances and missing cells", direct.statistic),
    Strategy("rank-registers", False, RANKINGS, "small windows to put in order", ranks.registers),
    Strategy("rank-teams", False, RANKINGS, "large windows to put in order", ranks.teams, ranks.suits_threads),
    Strategy("direct-rank", False, RANKINGS, "any quantile or mode", direct.rank),
    Strategy(
        "tile-ordered",
        True,
        WINNERS,
        "large overlapping 2-D max windows, in a fixed order",
        tiles.ordered,
        tiles.ordered_rereads_much,
    ),
    Strategy(
        "rows-gather", True, ANY_TAPS | MEANS, "small windows over aligned rows", small.rows, small.has_ragged_rows
    ),
    Strategy("planes-gather", True, ANY_TAPS | MEANS, "small 2-D windows over rows of any width", small.planes),
    Strategy("channels-gather", True, ANY_TAPS | MEANS, "small windows", small.channels),
    Strategy("spread-planes", True, PLAIN, "global pooling, channels first", large.spread_planes),
    _by_windows("spread-columns", True, MEANS, "large or adaptive averages", large.spread_columns),
    Strategy(
        "tile-scatter",
        True,
        ANY_TAPS,
        "max windows, by atomicAdd in shared memory",
        tiles.scatter,
        tiles.scatter_rereads_much,
    ),
    Strategy(
        "strips-gather",
        True,
        ANY_TAPS | MEANS_OMITTING_NAN,
        "small windows at any dilation and alignment",
        any_reduction.strips_gather,
        any_reduction.is_crowded,
    ),
    Strategy(
        "ordered-runs",
        True,
        WINNERS,
        "large max windows, in a fixed order",
        runs.ordered_runs,
        _suits_direct,
        follows_modes=True,
    ),
    Strategy(
        "spread-sweeps",
        True,
        SUMMARISED,
        "large windows of any kind",
        any_reduction.sweeps,
        _suits_direct,
        follows_modes=True,
    ),
    Strategy("direct-scatter", True, ANY_TAPS | MEANS, "any problem, by atomicAdd", direct.scatter),
    Strategy(
        "direct-bordered-scatter",
        True,
        ANY_TAPS,
        "maxima under a padding mode",
        direct.bordered_scatter,
        follows_modes=True,
    ),
    Strategy("direct-gather", True, ANY_TAPS | MEANS, "any problem, in a fixed order", direct.gather),
    Strategy("direct-summary-gather", True, SUMMARISED, "norms, and means that omit NaN", direct.summary_gather),
)
DIRECT = tuple(strategy for strategy in REGISTRY if strategy.name.startswith("direct"))


class Planner(FirstFit[Launch]):
    def __init__(self, strategies: tuple[Strategy[Launch], ...] = REGISTRY, tuning: Tuning | None = None) -> None:
        super().__init__(strategies, tuning or Tuning())

    def _plan(self, task: Task, *context: Any) -> Plan[Launch]:
        """While blocks are too few they shrink, and if that does not help, a later strategy takes over."""
        plan, (device,), tuning = super()._plan(task, *context), context, self.tuning
        for _ in range(MOST_HALVINGS):
            if (
                plan.strategy in DIRECT
                or isinstance(task.problem.reduction, Ranking)
                or not leaves_idle(task, plan.launch, device, tuning)
            ):
                return plan
            device, tuning = device._replace(shared_bytes_per_block=device.shared_bytes_per_block // 2), tuning.halved()
            plan = plan._replace(launch=plan.strategy.launch(task, device, tuning) or plan.launch)
        if plan.launch.steps or not leaves_idle(task, plan.launch, device, tuning):
            return plan
        return Planner(self.strategies[self.strategies.index(plan.strategy) + 1 :], self.tuning).plan(task, *context)
