"""The steps that graphs are made of. Tensors are (N, C, *sizes), and axis 0 is the first of the sizes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.model.geometry import adaptive_axis

# The operators that pool an axis whose size is not known until the graph runs.
FREE_MAX_OPS = ("Shape", "Gather", "Range", "Add", "Sub", "Mul", "Div", "Less", "Where", "ReduceMax")
FREE_AVG_OPS = (*FREE_MAX_OPS[:-1], "ReduceMean", "Cast", "Reshape")


@dataclass(frozen=True)
class Pool:
    """Padding is on both sides, and never counts in an average."""

    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]

    @staticmethod
    def along(axis: int, rank: int, kernel: int, stride: int, padding: int = 0) -> "Pool":
        def only_there(value: int, elsewhere: int) -> tuple[int, ...]:
            return tuple(value if other == axis else elsewhere for other in range(rank))

        return Pool(only_there(kernel, 1), only_there(stride, 1), only_there(padding, 0))

    def fused(self, other: "Pool") -> "Pool":
        """With a pool over other axes."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Pool(*(tuple(map(max, ours, theirs)) for ours, theirs in pairs))


@dataclass(frozen=True)
class Slice:
    axis: int
    start: int
    stop: int
    step: int = 1


@dataclass(frozen=True)
class Concat:
    axis: int


@dataclass(frozen=True)
class Reshape:
    """To (N, C * channel_factor, *sizes), where C is that of the graph's input."""

    channel_factor: int
    sizes: tuple[int, ...]


@dataclass(frozen=True)
class Gather:
    axis: int
    indices: tuple[int, ...]


@dataclass(frozen=True)
class Mul:
    axis: int
    weights: tuple[float, ...]

    def factor(self, rank: int) -> Array:
        return np.reshape(self.weights, (-1, *(1,) * (rank - 1 - self.axis)))


@dataclass(frozen=True)
class MatMul:
    """An average over one of the last two axes."""

    axis: int
    size: int
    count: int

    def matrix(self) -> Array:
        """A row per window."""
        axis, matrix = adaptive_axis(self.size, self.count), np.zeros((self.count, self.size))
        for o, row in enumerate(matrix):
            window = axis.window(o)
            row[window.start : window.stop] = 1 / len(window)
        return matrix


@dataclass(frozen=True)
class Reduce:
    """Whole axes, whatever their sizes."""

    axes: tuple[int, ...]


@dataclass(frozen=True)
class FreeWindows:
    """An axis of any size, by gathering every window at the length of the longest and reducing that."""

    axis: int
    count: int


Step = Pool | Slice | Concat | Reshape | Gather | Mul | MatMul | Reduce | FreeWindows


def operators(step: Step, average: bool) -> tuple[str, ...]:
    """The ONNX operators that a step becomes."""
    match step:
        case Pool():
            return ("AveragePool" if average else "MaxPool",)
        case Reduce():
            return ("ReduceMean" if average else "ReduceMax",)
        case FreeWindows():
            return FREE_AVG_OPS if average else FREE_MAX_OPS
    return (type(step).__name__,)


class Node(NamedTuple):
    """Value 0 is the graph's input, and value i + 1 the result of node i. The last is the output."""

    step: Step
    inputs: tuple[int, ...]
