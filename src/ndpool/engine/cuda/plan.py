"""Chooses a strategy and a launch shape. Pure: it needs no GPU and no CuPy."""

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

from .strategies import direct, large, separable, small, tiles
from .task import Launch
from .tuning import Tuning

PLAIN = EXTREMES | MEANS
SELECTING = EXTREMES | FLOORED_MAXIMA
DIRECTLY = EXTREMES_OMITTING_NAN | FLOORED_MAXIMA | MEANS
SUMMARISED = MEANS_OMITTING_NAN | NORMS

# In order of preference. The direct strategies accept any windows.
REGISTRY = (
    Strategy("separable", False, SELECTING | MEANS, "large 2-D windows of stride 1", separable.separable),
    Strategy("rows", False, SELECTING | MEANS, "small windows over aligned rows", small.rows),
    Strategy("planes", False, SELECTING | MEANS, "small 2-D windows over rows of any width", small.planes),
    Strategy("channels", False, SELECTING | MEANS, "small windows", small.channels),
    Strategy("reduce-planes", False, PLAIN, "global pooling of small, unaligned planes", large.reduce_planes),
    Strategy("reduce-runs", False, PLAIN, "windows that are one run of memory", large.reduce_runs),
    Strategy("reduce-columns", False, PLAIN, "large or adaptive windows, channels first", large.reduce_columns),
    Strategy("reduce-channels", False, PLAIN, "large or adaptive windows, channels last", large.reduce_channels),
    Strategy("direct", False, DIRECTLY, "any problem", direct.forward),
    Strategy("direct-summary", False, SUMMARISED, "norms, and means that omit NaN", direct.summary),
    Strategy("tile-ordered", True, SELECTING, "large overlapping 2-D max windows, in a fixed order", tiles.ordered),
    Strategy(
        "rows-gather", True, SELECTING | MEANS, "small windows over aligned rows", small.rows, small.has_ragged_rows
    ),
    Strategy("planes-gather", True, SELECTING | MEANS, "small 2-D windows over rows of any width", small.planes),
    Strategy("channels-gather", True, SELECTING | MEANS, "small windows", small.channels),
    Strategy("spread-planes", True, PLAIN, "global pooling, channels first", large.spread_planes),
    Strategy("spread-columns", True, MEANS, "large or adaptive averages", large.spread_columns),
    Strategy("tile-scatter", True, SELECTING, "max windows, by atomicAdd in shared memory", tiles.scatter),
    Strategy("direct-scatter", True, DIRECTLY, "any problem, by atomicAdd", direct.scatter),
    Strategy("direct-gather", True, DIRECTLY, "any problem, in a fixed order", direct.gather),
    Strategy("direct-summary-gather", True, SUMMARISED, "norms, and means that omit NaN", direct.summary_gather),
)
DIRECT = tuple(strategy for strategy in REGISTRY if strategy.name.startswith("direct"))


class Planner(FirstFit[Launch]):
    def __init__(self, strategies: tuple[Strategy[Launch], ...] = REGISTRY, tuning: Tuning | None = None) -> None:
        super().__init__(strategies, tuning or Tuning())
