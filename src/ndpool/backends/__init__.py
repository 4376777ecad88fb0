"""What every backend provides. All arrays are dense, in the memory order that the Problem describes."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import Any

from ..arrays import Array
from ..problem import Problem


class Memory(ABC):
    """Arrays on one kind of device."""

    @abstractmethod
    def device_of(self, array: Array) -> AbstractContextManager[Any]:
        """The context in which to allocate and compute beside `array`."""

    @abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array: ...

    @abstractmethod
    def clear(self, array: Array) -> None: ...

    @abstractmethod
    def dense(self, array: Array) -> Array:
        """`array` if it is C-contiguous and aligned, or else such a copy."""

    @abstractmethod
    def address(self, array: Array) -> int: ...


class Backend(Memory):
    name: str

    def check_usable(self) -> None:
        """Raises RuntimeError with the reason, if importing the backend was not enough."""

    @abstractmethod
    def forward(self, problem: Problem, x: Array, y: Array, keep_winners: bool) -> Array:
        """Fills y. If asked, returns where each maximum was, in a form that only this backend reads."""

    @abstractmethod
    def indices(self, problem: Problem, winners: Array, indices: Array) -> None:
        """Fills the indices that users see."""

    @abstractmethod
    def backward(
        self, problem: Problem, dy: Array, winners: Array, dx: Array, accumulate: bool, deterministic: bool
    ) -> None: ...

    @abstractmethod
    def scatter(self, problem: Problem, dy: Array, indices: Array, dx: Array, accumulate: bool) -> None:
        """`backward` from a user's indices, which may hold anything. The problem has one axis.

        An index out of range raises IndexError, or is skipped.
        """

    @abstractmethod
    def explain(self, problem: Problem, x: Array | None, with_indices: bool) -> list[str]:
        """How the problem would run; x is None if it would be a fresh copy."""
