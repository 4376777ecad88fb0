"""Elements that go to or from a user's indices."""

from collections.abc import Sequence
from math import prod
from typing import Any, cast

import numpy as np

from ndpool.model.call import Call, Move
from ndpool.model.geometry import Axis
from ndpool.model.problem import Problem
from ndpool.model.reductions import Extreme, Keeps
from ndpool.model.windows import Shape

from ..arrays import Array, check_indices, dtype_name, location
from ..backend import Backend
from .base import Job


class Moving(Job):
    """The backends see one axis, with a cell for each position that an index can name and a window for each index."""

    keeps = Keeps.OPERANDS

    def __init__(self, call: Call, shape: Shape, strides: Shape | None, dtype: np.dtype[Any]) -> None:
        super().__init__(call, shape, strides, dtype)
        self.kind = cast(Move, call.operation).kind
        self.named, self.indexed = (shape, self.output_shape) if self.kind == "pick" else (self.output_shape, shape)
        size, count = (prod(sizes[dim] for dim in call.windows.dims) for sizes in (self.named, self.indexed))
        self.problem = Problem(self.layout.outer, (Axis(size, count),), self.layout.inner, Extreme(), dtype.name)

    def forward(
        self, backend: Backend, x: Array, operands: Sequence[Array] = (), out: Any = None, keep: bool = False
    ) -> tuple[Any, Array]:
        with backend.device_of(x):
            return self.into(backend, x, operands[0], out, False), operands[0].copy("K") if keep else None

    def into(self, backend: Backend, x: Array, indices: Array, out: Any, accumulate: bool) -> Array:
        with backend.device_of(x):
            y = self.target(backend, self.output_shape, x.dtype, out, accumulate, x, indices)
            self._move(backend, self.kind, x, indices, y, accumulate)
            return self.deliver(backend, y, out)

    def compute(self, backend: Backend, x: Array, operands: Sequence[Array], y: Array, taps: Array = None) -> None:
        self._move(backend, self.kind, x, operands[0], y, False)

    def spread(self, backend: Backend, dy: Array, kept: Array, dx: Array, accumulate: bool, ordered: bool) -> None:
        self._move(backend, Move(self.kind).transposed.kind, dy, kept, dx, accumulate)

    def explain(self, backend: Backend, x: Array) -> tuple[str, list[str]]:
        return "", ["kernel: each value goes to its index"]

    def _move(self, backend: Backend, kind: str, source: Array, indices: Array, target: Array, adds: bool) -> None:
        check_indices("indices", indices, self.indexed, location(source), self.named)
        if not (source.size and target.size):
            return None if adds else backend.clear(target)
        problem = self.problem._replace(dtype=dtype_name(source.dtype))
        arrays = self.dense(backend, source), self.dense(backend, indices), self.layout.arrange(target)
        try:
            if kind == "place":
                backend.place(problem, *arrays)
            else:
                {"scatter": backend.scatter, "pick": backend.pick}[kind](problem, *arrays, adds)
        except IndexError as error:
            raise ValueError(f"{error} (between shapes {self.named} and {self.indexed})") from None
