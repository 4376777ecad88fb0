"""Allocating and delivering results, which is the same for all jobs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from ndpool.model.call import Call, check_sizes, result_spec
from ndpool.model.dtypes import float_for
from ndpool.model.reductions import Keeps
from ndpool.model.windows import Shape

from ..arrays import Array, as_array, check_out, numpy_dtype
from ..backend import Backend, Shortcut
from ..layout import find_layout

Step = tuple[Backend, bool, bool, bool]  # the arguments of `Job.shortcut`


class Job(ABC):
    """`forward` and `backward` check and allocate. `compute` and `spread` fill arrays that follow `layout`."""

    tap_dtype = np.dtype(np.uint8)
    keeps: Keeps

    def __init__(self, call: Call, shape: Shape, strides: Shape | None, dtype: np.dtype[Any]) -> None:
        values, *indices = result_spec(call, shape, dtype.name)
        check_sizes(call, shape, dtype.name)
        self.call, self.input_shape, self.output_shape = call, shape, values.shape
        self.elements = prod(shape) + prod(values.shape)
        # Offsets into the whole array count in C order.
        self.layout = find_layout(shape, None if call.indices == "array" else strides, call.windows.dims)
        self.result_dtype, self.gradient_dtype = (
            dtype if name == dtype.name else numpy_dtype(name) for name in (values.dtype, float_for(dtype.name))
        )
        self.index_dtype = np.dtype(indices[0].dtype) if indices else None
        self._shortcuts: dict[Step, Shortcut | None] = {}

    @abstractmethod
    def forward(
        self, backend: Backend, x: Array, operands: Sequence[Array] = (), out: Any = None, keep: bool = False
    ) -> tuple[Any, Array]:
        """What the user gets, and with `keep` what `backward` needs."""

    @abstractmethod
    def compute(self, backend: Backend, x: Array, operands: Sequence[Array], y: Array, taps: Array = None) -> None: ...

    @abstractmethod
    def spread(self, backend: Backend, dy: Array, kept: Array, dx: Array, accumulate: bool, ordered: bool) -> None: ...

    @abstractmethod
    def explain(self, backend: Backend, x: Array) -> tuple[str, list[str]]:
        """How it sees the input, and how it would run."""

    def find_shortcut(self, backend: Backend, backward: bool, with_taps: bool, ordered: bool) -> Shortcut | None:
        return None

    def shortcut(self, backend: Backend, backward: bool, with_taps: bool, ordered: bool) -> Shortcut | None:
        """What may stand in for `compute` or `spread`, on dense arrays."""
        if (step := (backend, backward, with_taps, ordered)) not in self._shortcuts:
            self._shortcuts[step] = self.find_shortcut(*step)
        return self._shortcuts[step]

    def _by_shortcut(self, step: Step, source: Array, taps: Array = None) -> tuple[Array, Array] | None:
        """Gives the target and the taps, which a step forward makes."""
        (backend, backward, with_taps, _), flags = step, self.layout.arrange(source).flags
        if (shortcut := self.shortcut(*step)) and flags.c_contiguous and flags.aligned:
            spec = (self.input_shape, source.dtype) if backward else (self.output_shape, self.result_dtype)
            target, address = self.empty(backend, *spec), backend.address
            if with_taps and not backward:
                taps = self.empty(backend, self.output_shape, self.tap_dtype)
            if shortcut(0, 0, address(source), address(target), address(taps) if with_taps else 0):
                return target, taps
            self._shortcuts[step] = None  # more such data is likely to follow
        return None

    def forward_by_shortcut(self, backend: Backend, x: Array, keep: bool) -> tuple[Array, Array] | None:
        """The plain `forward` of a NumPy array in half the interpreter's time, or None."""
        keeps_taps = keep and self.keeps is not Keeps.NOTHING
        if self.call.indices or (keeps_taps and self.keeps is not Keeps.TAPS):
            return None
        return self._by_shortcut((backend, False, keeps_taps, False), x)

    def backward_by_shortcut(self, backend: Backend, dy: Array, kept: Array, ordered: bool) -> Array | None:
        """The same for `backward`, with what either `forward` kept."""
        is_light = self.keeps in (Keeps.NOTHING, Keeps.TAPS)
        made = is_light and self._by_shortcut((backend, True, kept is not None, ordered), dy, kept)
        return made[0] if made else None

    def backward(self, backend: Backend, dy: Array, kept: Array, out: Any, accumulate: bool, ordered: bool) -> Array:
        with backend.device_of(dy):
            dx = self.target(backend, self.input_shape, dy.dtype, out, accumulate, dy)
            self.spread(backend, dy, kept, dx, accumulate, ordered)
            return self.deliver(backend, dx, out)

    def dense(self, backend: Backend, array: Array) -> Array:
        return backend.dense(self.layout.arrange(array))

    def empty(self, backend: Backend, shape: Shape, dtype: Any) -> Array:
        return self.layout.restore(backend.empty(self.layout.arrange_shape(shape), dtype))

    def target(self, backend: Backend, shape: Shape, dtype: Any, out: Any, accumulate: bool, *read: Array) -> Array:
        """The array to compute into: `out` itself, if it has the right layout."""
        if out is not None:
            check_out("out", out, shape, dtype, self.input_shape, *read)
            view = self.layout.arrange(as_array("out", out))
            if accumulate or view.flags.c_contiguous:
                return self.layout.restore(backend.dense(view))
        elif accumulate:
            raise ValueError(f"accumulate=True needs out, the array to add into (input shape {self.input_shape})")
        return self.empty(backend, shape, dtype)

    def deliver(self, backend: Backend, target: Array, out: Any) -> Array:
        if out is None:
            return target
        if backend.address(target) != backend.address(out):
            backend.copy(target, out)
        return out
