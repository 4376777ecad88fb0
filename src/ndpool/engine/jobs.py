"""A call on arrays of one shape, order and dtype: from arrays as users hold them to the dense ones of backends."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any, cast

import numpy as np

from ndpool.model.call import Call, Move, check_sizes, moving, result_spec
from ndpool.model.dtypes import float_for
from ndpool.model.geometry import Axis
from ndpool.model.problem import Problem
from ndpool.model.reductions import Extreme, Keeps, Reduction, for_dtype
from ndpool.model.windows import Shape

from .arrays import Array, as_array, check_indices, check_matches, check_out, dtype_name, location
from .backend import Backend
from .layout import find_layout, strides_like
from .rewrites import in_memory_order


class Job(ABC):
    """`forward` and `backward` check and allocate. `compute` and `spread` fill arrays that follow `layout`."""

    problem: Problem

    def __init__(self, call: Call, shape: Shape, strides: Shape | None, dtype: np.dtype[Any]) -> None:
        values, *indices = result_spec(call, shape, dtype.name)
        check_sizes(call, shape, dtype.name)
        self.call, self.input_shape, self.output_shape = call, shape, values.shape
        self.elements = prod(shape) + prod(values.shape)
        # Offsets into the whole array count in C order.
        self.layout = find_layout(shape, None if call.indices == "array" else strides, call.windows.dims)
        self.result_dtype, self.gradient_dtype = (
            dtype if name == dtype.name else np.dtype(name) for name in (values.dtype, float_for(dtype.name))
        )
        self.index_dtype = np.dtype(indices[0].dtype) if indices else None

    @abstractmethod
    def forward(
        self, backend: Backend, x: Array, operands: Sequence[Array] = (), out: Any = None, keep: bool = False
    ) -> tuple[Any, Array]:
        """What the user gets, and with `keep` what `backward` needs."""

    @abstractmethod
    def compute(self, backend: Backend, x: Array, operands: Sequence[Array], y: Array, taps: Array = None) -> None: ...

    @abstractmethod
    def spread(self, backend: Backend, dy: Array, kept: Array, dx: Array, accumulate: bool, ordered: bool) -> None: ...

    def backward(self, backend: Backend, dy: Array, kept: Array, out: Any, accumulate: bool, ordered: bool) -> Array:
        with backend.device_of(dy):
            dx = self._target(backend, self.input_shape, dy.dtype, out, accumulate, dy)
            self.spread(backend, dy, kept, dx, accumulate, ordered)
            return self._deliver(backend, dx, out)

    def dense(self, backend: Backend, array: Array) -> Array:
        return backend.dense(self.layout.arrange(array))

    def empty(self, backend: Backend, shape: Shape, dtype: Any) -> Array:
        return self.layout.restore(backend.empty(self.layout.arrange_shape(shape), dtype))

    def _target(self, backend: Backend, shape: Shape, dtype: Any, out: Any, accumulate: bool, *read: Array) -> Array:
        """The array to compute into: `out` itself, if it has the right layout."""
        if out is not None:
            check_out("out", out, shape, dtype, self.input_shape, *read)
            view = self.layout.arrange(as_array("out", out))
            if accumulate or view.flags.c_contiguous:
                return self.layout.restore(backend.dense(view))
        elif accumulate:
            raise ValueError(f"accumulate=True needs out, the array to add into (input shape {self.input_shape})")
        return self.empty(backend, shape, dtype)

    def _deliver(self, backend: Backend, target: Array, out: Any) -> Array:
        if out is None:
            return target
        if backend.address(target) != backend.address(out):
            backend.copy(target, out)
        return out


class Pooling(Job):
    def __init__(self, call: Call, shape: Shape, strides: Shape | None, dtype: np.dtype[Any]) -> None:
        super().__init__(call, shape, strides, dtype)
        reduction = for_dtype(cast(Reduction, call.operation), dtype.name)
        axes = call.windows.axes_on(shape)
        self.problem = Problem(self.layout.outer, axes, self.layout.inner, reduction, dtype.name)
        self.squeezed = self.problem.squeezed()
        self.turned = in_memory_order(self.problem, call.windows.dims, shape, strides)
        self.gradient_problem = self.squeezed._replace(dtype=self.gradient_dtype.name)
        self.keeps, self.tap_dtype = reduction.keeps, np.dtype(f"u{self.problem.tap_bytes}")

    def forward(
        self, backend: Backend, x: Array, operands: Sequence[Array] = (), out: Any = None, keep: bool = False
    ) -> tuple[Any, Array]:
        with backend.device_of(x):
            y, kept = self._target(backend, self.output_shape, self.result_dtype, out, False, x), None
            if self.call.indices or (keep and self.keeps is Keeps.TAPS):
                kept = self.empty(backend, self.output_shape, self.tap_dtype)
            self.compute(backend, x, operands, y, kept)
            if keep and self.keeps is Keeps.INPUT:
                kept = self.layout.restore(backend.converted(self.layout.arrange(x), self.gradient_dtype))
            result = self._deliver(backend, y, out)
            if not self.call.indices:
                return result, kept
            indices = self.empty(backend, self.output_shape, self.index_dtype)
            self.locate(backend, kept, indices)
            return (result, indices), kept

    def compute(self, backend: Backend, x: Array, operands: Sequence[Array], y: Array, taps: Array = None) -> None:
        """`taps` may be wider than they need be, as they are where the sizes were not known in advance."""
        if not y.size or (taps is None and self.turned and self.turned.pool(backend, x, y)):
            return
        own = narrow = None if taps is None else self.layout.arrange(taps)
        if taps is not None and taps.dtype != self.tap_dtype:
            narrow = backend.empty(own.shape, self.tap_dtype)  # type: ignore[union-attr]
        backend.forward(self.squeezed, self.dense(backend, x), self.layout.arrange(y), narrow)
        if narrow is not own:
            own[...] = narrow  # type: ignore[index]

    def locate(self, backend: Backend, taps: Array, indices: Array) -> None:
        """Turns taps into the indices that users see."""
        if indices.size:
            whole = self.call.indices == "array"
            backend.indices(self.problem, self._dense_kept(backend, taps), self.layout.arrange(indices), whole)

    def spread(self, backend: Backend, dy: Array, kept: Array, dx: Array, accumulate: bool, ordered: bool) -> None:
        if dy.size and dx.size:
            kept, dx = None if kept is None else self._dense_kept(backend, kept), self.layout.arrange(dx)
            backend.backward(self.gradient_problem, self.dense(backend, dy), kept, dx, accumulate, ordered)
        elif not accumulate:
            backend.clear(dx)

    def _dense_kept(self, backend: Backend, kept: Array) -> Array:
        return self.dense(backend, kept.astype(self.tap_dtype, copy=False) if self.keeps is Keeps.TAPS else kept)


class Moving(Job):
    """The backends see one axis, with a cell for each position that an index can name and a window for each index."""

    def __init__(self, call: Call, shape: Shape, strides: Shape | None, dtype: np.dtype[Any]) -> None:
        super().__init__(call, shape, strides, dtype)
        self.kind = cast(Move, call.operation).kind
        self.named, self.indexed = (shape, self.output_shape) if self.kind == "pick" else (self.output_shape, shape)
        axis = Axis(*(prod(sizes[dim] for dim in call.windows.dims) for sizes in (self.named, self.indexed)))
        self.problem = Problem(self.layout.outer, (axis,), self.layout.inner, Extreme(), dtype.name)

    def forward(
        self, backend: Backend, x: Array, operands: Sequence[Array] = (), out: Any = None, keep: bool = False
    ) -> tuple[Any, Array]:
        with backend.device_of(x):
            return self.into(backend, x, operands[0], out, False), operands[0].copy("K") if keep else None

    def into(self, backend: Backend, x: Array, indices: Array, out: Any, accumulate: bool) -> Array:
        with backend.device_of(x):
            y = self._target(backend, self.output_shape, x.dtype, out, accumulate, x, indices)
            self._move(backend, self.kind, x, indices, y, accumulate)
            return self._deliver(backend, y, out)

    def compute(self, backend: Backend, x: Array, operands: Sequence[Array], y: Array, taps: Array = None) -> None:
        self._move(backend, self.kind, x, operands[0], y, False)

    def spread(self, backend: Backend, dy: Array, kept: Array, dx: Array, accumulate: bool, ordered: bool) -> None:
        self._move(backend, Move(self.kind).transposed.kind, dy, kept, dx, accumulate)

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


@lru_cache(maxsize=1024)
def prepare(call: Call, shape: Shape, strides: Shape | None, dtype: np.dtype[Any]) -> Job:
    return (Moving if isinstance(call.operation, Move) else Pooling)(call, shape, strides, dtype)


def prepare_from_output(call: Call, shape: Shape, y: Array) -> Job:
    """With no input at hand, y shows which layout the caller works in."""
    check_matches("grad_output", y, prepare(call, shape, None, y.dtype).output_shape, location(y), shape)
    return prepare(call, shape, strides_like(y.shape, y.strides, shape, call.windows.dims), y.dtype)


def prepare_scatter(dy: Array, dims: tuple[int, ...], shape: Shape) -> Moving:
    """Adding dy at indices into an array of `shape`."""
    job = prepare(moving(Move("scatter"), dims, shape), dy.shape, dy.strides, dy.dtype)
    if job.output_shape != shape:
        raise ValueError(
            f"grad_output has shape {dy.shape}, which differs on an axis that is not pooled (input shape {shape})"
        )
    return cast(Moving, job)
