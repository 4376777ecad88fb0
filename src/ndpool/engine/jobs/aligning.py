"""ROI align. Under vmap its arrays have more axes in front, which are taken one by one."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from ndpool.model.call import Call, check_dtype
from ndpool.model.reductions import Keeps
from ndpool.model.regions import Align, Regions
from ndpool.model.windows import Shape

from ..arrays import Array, check_location, dtype_name, location
from ..backend import Backend
from .base import Job


class Aligning(Job):
    keeps = Keeps.OPERANDS

    def __init__(self, call: Call, shape: Shape, strides: Shape | None, dtype: np.dtype[Any]) -> None:
        super().__init__(call, shape, strides, dtype)
        self.leading, places = call.windows.dims[0] - 2, self.layout.inverse
        images, channels, *sizes = shape[self.leading :]
        is_last = places[self.leading + 1] > places[-1]
        bins, rule = self.output_shape[self.leading + 2 :], cast(Align, call.operation)
        self.regions = Regions(images, channels, tuple(sizes), bins, is_last, rule, dtype.name)

    def forward(
        self, backend: Backend, x: Array, operands: Sequence[Array] = (), out: Any = None, keep: bool = False
    ) -> tuple[Any, Array]:
        with backend.device_of(x):
            y = self.target(backend, self.output_shape, x.dtype, out, False, x, *operands)
            self.compute(backend, x, operands, y)
            return self.deliver(backend, y, out), operands[0].copy() if keep else None

    def compute(self, backend: Backend, x: Array, operands: Sequence[Array], y: Array, taps: Array = None) -> None:
        self._each(backend, backend.align, x, operands[0], y)

    def spread(self, backend: Backend, dy: Array, kept: Array, dx: Array, accumulate: bool, ordered: bool) -> None:
        if dy.size and dx.size:
            self._each(backend, partial(backend.spread_regions, accumulate=accumulate, ordered=ordered), dy, kept, dx)
        elif not accumulate:
            backend.clear(dx)

    def _arranged(self, array: Array) -> Array:
        return array.transpose(0, *range(2, array.ndim), 1) if self.regions.channels_last else array

    def _each(self, backend: Backend, step: Callable[..., None], source: Array, boxes: Array, target: Array) -> None:
        check_dtype("boxes", boxes.shape, dtype_name(boxes.dtype))
        if not target.size:
            return
        check_location("boxes", boxes, location(source), self.input_shape)
        boxes = boxes if boxes.dtype == self.regions.working else backend.converted(boxes, self.regions.working)
        for at in np.ndindex(*self.input_shape[: self.leading]):
            own = backend.dense(wanted := self._arranged(target[at] if at else target))
            step(self.regions, backend.dense(self._arranged(source[at])), backend.dense(boxes[at]), own)
            if own is not wanted:
                backend.copy(own, wanted)

    def explain(self, backend: Backend, x: Array) -> tuple[str, list[str]]:
        copied = "" if self._arranged(x).flags.c_contiguous else ", after a copy"
        return f", with the channels {'last' if self.regions.channels_last else 'first'}{copied}", []
