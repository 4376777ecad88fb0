"""Chooses a CPU strategy."""

from ..planning import FirstFit, Strategy
from .strategies import backward, forward
from .task import Launch
from .tuning import Tuning

# In order of preference. The last of each direction accepts everything.
REGISTRY = (
    Strategy("planes", False, "small planes, channels first", forward.planes),
    Strategy("rows", False, "narrow windows with few channels", forward.rows),
    Strategy("separable", False, "large windows of stride 1", forward.separable),
    Strategy("runs", False, "wide, adaptive and global windows, channels first", forward.runs),
    Strategy("channel-bursts", False, "large windows, channels last", forward.channel_bursts),
    Strategy("channels", False, "any problem", forward.channels),
    Strategy("spread-planes", True, "global averages, channels first", backward.spread_planes),
    Strategy("gather-planes", True, "small planes, channels first", backward.gather_planes),
    Strategy("gather-rows", True, "narrow windows, channels first", backward.gather_rows),
    Strategy("spread-rows", True, "wide and adaptive averages, channels first", backward.spread_rows),
    Strategy("scatter-taps", True, "maxima with few channels or much overlap", backward.scatter_taps),
    Strategy("gather-channels", True, "any problem", backward.gather_channels),
)
GENERAL = tuple(strategy for strategy in REGISTRY if strategy.suits == "any problem")


class Planner(FirstFit[Launch]):
    def __init__(self, strategies: tuple[Strategy[Launch], ...] = REGISTRY, tuning: Tuning | None = None) -> None:
        super().__init__(strategies, tuning or Tuning())
