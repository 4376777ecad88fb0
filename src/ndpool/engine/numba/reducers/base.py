"""What the forward kernels are written against."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

from ..settings import Settings
from ..vectors import Number, Pointer, Value, select, splat

State = tuple[Value, ...]


class Term(NamedTuple):
    values: Value
    tap: Number = 0
    inside: Value | bool = True


def across_lanes(merge: Callable[[State, State], State], state: State, lanes: int = 1) -> State:
    """Merges one half with the other, until that many are left."""
    while (half := state[0].lanes // 2) >= lanes:
        state = merge(*(tuple(part.pick(range(at, at + half)) for part in state) for at in (0, half)))
    return state


def multiplied(state: State, times: Value) -> State:
    return tuple(part * times.to(part.dtype) for part in state)


class Reducer:
    """A state stands for part of a window. `k` is the kernel's settings."""

    neutral: Any = 0  # a value that changes no state, or None if there is none

    def __init__(self, k: Settings) -> None:
        self.k, self.dtype = k, k.working

    def lift(self, values: Value, tap: Number) -> State:
        return (values,)

    def merge(self, earlier: State, later: State) -> State:
        return tuple(a + b for a, b in zip(earlier, later, strict=True))

    def repeated(self, state: State, times: Value) -> State:
        """Merged with itself, so many times in all."""
        assert type(self).merge is Reducer.merge
        return multiplied(state, times)

    def finish(self, state: State, counted: Number) -> State:
        """What to store, in order."""
        raise NotImplementedError

    def start(self, lanes: int, first_tap: Number = 0) -> State:
        return self.lift(splat(self.neutral, self.dtype, lanes), first_tap)

    def cleaned(self, term: Term) -> Value:
        return select(term.inside, term.values.to(self.dtype), self.neutral)

    def of(self, term: Term) -> State:
        return self.lift(self.cleaned(term), term.tap)

    def add(self, state: State, terms: Sequence[Term]) -> State:
        """The terms follow the state, and each other, in row-major order."""
        return self.merge(state, reduce(self.merge, map(self.of, terms)))

    def widened(self, state: State) -> State:
        """From the state of a part so small that it had narrower numbers or fewer `square_parts`."""
        return tuple(part.to(own.dtype) for part, own in zip(state, self.start(1), strict=True))

    def shifted(self, state: State, taps: Number) -> State:
        """The same, further on in the window."""
        return state

    def divisor(self, counted: Number, lanes: int) -> Value:
        return splat(counted if self.k.divisor is None else self.k.divisor, self.dtype, lanes)

    def present(self, term: Term) -> Value | bool:
        return term.inside

    def is_empty(self, state: State) -> Value | bool:
        """Although enough cells are present."""
        return False

    def store(self, outputs: Sequence[Pointer], at: Number, state: State, counted: Number = 1) -> None:
        for output, values in zip(outputs, self.finish(state, counted), strict=True):
            output.store(at, values)
