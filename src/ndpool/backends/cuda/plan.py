"""Chooses a strategy and a launch shape. Pure: it needs no GPU and no CuPy."""

from ..planning import FirstFit, Strategy
from .strategies import direct, large, separable, small, tiles
from .task import Launch
from .tuning import Tuning

# In order of preference. The direct strategies accept everything that is left.
REGISTRY = (
    Strategy("separable", False, "large 2-D windows of stride 1", separable.separable),
    Strategy("rows", False, "small windows over aligned rows", small.rows),
    Strategy("planes", False, "small 2-D windows over rows of any width", small.planes),
    Strategy("channels", False, "small windows", small.channels),
    Strategy("reduce-planes", False, "global pooling of small, unaligned planes", large.reduce_planes),
    Strategy("reduce-runs", False, "windows that are one run of memory", large.reduce_runs),
    Strategy("reduce-columns", False, "large or adaptive windows, channels first", large.reduce_columns),
    Strategy("reduce-channels", False, "large or adaptive windows, channels last", large.reduce_channels),
    Strategy("direct", False, "any problem", direct.forward),
    Strategy("tile-ordered", True, "large overlapping 2-D max windows, in a fixed order", tiles.ordered),
    Strategy("rows-gather", True, "small windows over aligned rows", small.rows),
    Strategy("planes-gather", True, "small 2-D windows over rows of any width", small.planes),
    Strategy("channels-gather", True, "small windows", small.channels),
    Strategy("spread-planes", True, "global pooling, channels first", large.spread_planes),
    Strategy("spread-columns", True, "large or adaptive averages", large.spread_columns),
    Strategy("tile-scatter", True, "max windows, by atomicAdd in shared memory", tiles.scatter),
    Strategy("direct-scatter", True, "any problem, by atomicAdd", direct.scatter),
    Strategy("direct-gather", True, "any problem, in a fixed order", direct.gather),
)
DIRECT = tuple(strategy for strategy in REGISTRY if strategy.name.startswith("direct"))


class Planner(FirstFit[Launch]):
    def __init__(self, strategies: tuple[Strategy[Launch], ...] = REGISTRY, tuning: Tuning | None = None) -> None:
        super().__init__(strategies, tuning or Tuning())
