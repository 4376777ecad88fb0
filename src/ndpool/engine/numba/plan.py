"""Chooses a CPU strategy."""

from typing import Any

from ndpool.engine.planning import (
    ANY_TAPS,
    EXTREMES_OMITTING_NAN,
    FLOORED_MAXIMA,
    MEANS,
    MEANS_OMITTING_NAN,
    MERGEABLE,
    MODES,
    NORMS,
    QUANTILES,
    RANKINGS,
    TOTALS,
    VARIANCES,
    FirstFit,
    Plan,
    Strategy,
)

from . import costs
from .strategies import backward, forward, phases, ranks, rolling, running, slides, sweeps, woven
from .strategies.passes import shared_scratch
from .task import Launch, Steps, Task
from .tuning import Tuning

SELECTING = EXTREMES_OMITTING_NAN | FLOORED_MAXIMA
ONE_WORD = SELECTING | MEANS  # whose state is a single value, or that and its tap
UNORDERED = EXTREMES_OMITTING_NAN | MEANS_OMITTING_NAN | NORMS
ALL = UNORDERED | FLOORED_MAXIMA
FORWARD = ALL | MERGEABLE
BACKWARD = ALL | ANY_TAPS | VARIANCES


def _is_dearer(task: Task, tuning: Tuning) -> bool:
    """Than the choice among the other strategies."""
    if task.problem.has_modes:  # which none of them takes
        return False
    others = tuple(strategy for strategy in REGISTRY if strategy.name in costs.DIRECT)
    return costs.swept(task, tuning) > costs.direct(task, FirstFit(others, tuning).plan(task), tuning)


# In order of preference.
REGISTRY: tuple[Strategy[Launch | Steps], ...] = (
    Strategy("running", False, TOTALS | VARIANCES, "sums of integers at stride 1", running.running, running.is_dearer),
    Strategy("rolling", False, FORWARD, "windows of stride 1 over long rows", rolling.rolling, rolling.is_dearer),
    Strategy("woven", False, UNORDERED | MERGEABLE, "long dilated windows that share few cells", woven.woven),
    Strategy("sweeps", False, FORWARD, "large windows that overlap", sweeps.sweeps, _is_dearer, follows_modes=True),
    Strategy(
        "planes", False, ONE_WORD | MERGEABLE, "small planes, channels first", forward.planes, forward.fills_vectors
    ),
    Strategy("rows", False, FORWARD, "narrow windows with few channels", forward.rows, forward.is_tall),
    Strategy("separable", False, ONE_WORD, "large windows of stride 1", forward.separable),
    Strategy(
        "columns",
        False,
        UNORDERED | MERGEABLE,
        "sums of wide and adaptive windows, channels first",
        forward.columns,
        forward.wastes_columns,
    ),
    Strategy("runs", False, UNORDERED | MERGEABLE, "wide, adaptive and global windows, channels first", forward.runs),
    Strategy("channel-bursts", False, FORWARD, "large windows, channels last", forward.channel_bursts),
    Strategy("channels", False, FORWARD, "any problem", forward.channels),
    Strategy("shared-network", False, QUANTILES, "quantiles at stride 1", ranks.shared, ranks.is_shared_dearer),
    Strategy("network", False, RANKINGS, "small windows to put in order", ranks.network, ranks.is_network_dearer),
    Strategy("counting", False, QUANTILES, "quantiles of large blocks", ranks.counting, ranks.is_counting_dearer),
    Strategy("histogram", False, MODES, "modes of large windows", ranks.histogram, ranks.is_histogram_dearer),
    Strategy(
        "sliding-bins",
        False,
        RANKINGS,
        "8- and 16-bit cells",
        slides.sliding_bins,
        slides.are_bins_dearer,
        follows_modes=True,
    ),
    Strategy("sliding-ranks", False, RANKINGS, "any windows to put in order", slides.sliding_ranks, follows_modes=True),
    Strategy(
        "gather-phases",
        True,
        MEANS_OMITTING_NAN | NORMS | VARIANCES,
        "lines with a stride and a dilation",
        phases.gather_phases,
        phases.is_swept_sooner,
    ),
    Strategy(
        "spread-sweeps",
        True,
        MEANS_OMITTING_NAN | NORMS | VARIANCES,
        "large windows that overlap",
        sweeps.sweeps,
        _is_dearer,
        follows_modes=True,
    ),
    Strategy("spread-planes", True, MEANS, "global averages, channels first", backward.spread_planes),
    Strategy(
        "gather-planes",
        True,
        ANY_TAPS | MEANS,
        "small planes, channels first",
        backward.gather_planes,
        backward.is_long_or_sparse,
    ),
    Strategy(
        "gather-rows", True, BACKWARD, "narrow windows, channels first", backward.gather_rows, backward.has_few_winners
    ),
    Strategy(
        "spread-rows", True, MEANS_OMITTING_NAN, "wide and adaptive averages, channels first", backward.spread_rows
    ),
    Strategy(
        "scatter-taps",
        True,
        ANY_TAPS,
        "maxima with few channels or much overlap",
        backward.scatter_taps,
        follows_modes=True,
    ),
    Strategy("gather-channels", True, BACKWARD, "any problem", backward.gather_channels),
)


class Planner(FirstFit[Launch | Steps]):
    def __init__(
        self, strategies: tuple[Strategy[Launch | Steps], ...] = REGISTRY, tuning: Tuning | None = None
    ) -> None:
        super().__init__(strategies, tuning or Tuning())

    def _plan(self, task: Task, *context: Any) -> Plan[Launch | Steps]:
        strategy, launch = super()._plan(task, *context)
        return Plan(strategy, launch.within(shared_scratch(task)))
