"""How every backend chooses: the first strategy of its registry that accepts a task runs it."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, Generic, NamedTuple, TypeVar

from ndpool.model.reductions import (
    Extreme,
    Features,
    Mean,
    Mode,
    Norm,
    Quantile,
    Sum,
    Tally,
    Variance,
    features,
    taking,
)

L = TypeVar("L")  # a backend's launch

# What strategies take, to be joined with |. A new field gets a new name here, so that no old strategy claims it.
EXTREMES = taking(Extreme, "minimum")
FLOORED_MAXIMA = taking(Extreme, "floored")
EXTREMES_OMITTING_NAN = taking(Extreme, "minimum", "omit_nan")
ANY_TAPS = taking(Extreme, "minimum", "omit_nan", "floored", "ranked")  # for gradients that only follow them
MEANS = taking(Mean, "count_padding", "divisor")
MEANS_OMITTING_NAN = taking(Mean, "count_padding", "divisor", "omit_nan")
NORMS = taking(Norm, "p")
_OMITTING = "omit_nan", "missing"
EXTREMES_OF_PRESENT = taking(Extreme, "minimum", *_OMITTING)
TOTALS = (
    taking(Mean, "count_padding", "divisor", "weighted", "dtype", *_OMITTING)
    | taking(Sum, *_OMITTING)
    | taking(Tally, "weighted", "q", *_OMITTING)
)
VARIANCES = taking(Variance, "correction", "root", *_OMITTING)
MERGEABLE = EXTREMES_OF_PRESENT | TOTALS | VARIANCES  # the statistics that can be found axis by axis
QUANTILES = taking(Quantile, "q", "method", *_OMITTING)
MODES = taking(Mode, *_OMITTING)
RANKINGS = QUANTILES | MODES


class Strategy(NamedTuple, Generic[L]):
    name: str
    backward: bool
    takes: Features
    suits: str
    plan: Callable[..., L | None]  # of (task, *context, tuning); None if it cannot run those windows or that layout
    # Of the same arguments: whether to pass a task that it could run on to later strategies.
    defers: Callable[..., bool] | None = None
    follows_modes: bool = False  # whether it takes axes that have one

    def launch(self, task: Any, *context: Any) -> L | None:
        accepts = self.backward == task.backward and features(task.problem.reduction) <= self.takes
        return self.plan(task, *context) if accepts and (self.follows_modes or not task.problem.has_modes) else None


class Plan(NamedTuple, Generic[L]):
    strategy: Strategy[L]
    launch: L

    @property
    def choice(self) -> str:
        return f"{self.strategy.name}, the first choice for {self.strategy.suits}"


class FirstFit(Generic[L]):
    def __init__(self, strategies: tuple[Strategy[L], ...], tuning: Any) -> None:
        self.strategies = strategies
        self.tuning = tuning
        self.plan = lru_cache(maxsize=1024)(self._plan)

    def _plan(self, task: Any, *context: Any) -> Plan[L]:
        for strategy in self.strategies:
            launch = strategy.launch(task, *context, self.tuning)
            if launch and not (strategy.defers and strategy.defers(task, *context, self.tuning)):
                return Plan(strategy, launch)
        raise NotImplementedError(f"no strategy of this backend takes {task.problem.reduction}")
