"""How both compiled backends choose: the first strategy of a registry that accepts a task runs it."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, Generic, NamedTuple, TypeVar

L = TypeVar("L")  # a backend's launch


class Strategy(NamedTuple, Generic[L]):
    name: str
    backward: bool
    suits: str
    plan: Callable[..., L | None]  # of (task, *context, tuning); None if it does not accept the task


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
            if strategy.backward == task.backward and (launch := strategy.plan(task, *context, self.tuning)):
                return Plan(strategy, launch)
        raise AssertionError("a registry's last strategies accept every task")
