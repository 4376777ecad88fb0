"""A reduction over windows."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any, cast

import numpy as np

from ndpool.model.borders import Border
from ndpool.model.call import Call
from ndpool.model.dtypes import FLOATS
from ndpool.model.problem import Problem
from ndpool.model.reductions import Keeps, Norm, Reduction, for_dtype, for_gradient, is_classic
from ndpool.model.windows import Shape

from ..arrays import Array
from ..backend import Backend, Shortcut
from ..crops import pool_crop, uncropped
from ..operands import compact, pool_beside
from ..portions import Gradient, may_hold_much, pool_in_portions
from ..rewrites import in_memory_order
from ..variances import variance_gradient
from .base import Job


def _with_own_nodata(reduction: Reduction, dtype: np.dtype[Any]) -> Reduction:
    """As the input's type holds it."""
    if isinstance(reduction, Norm) or reduction.missing.nodata is None:
        return reduction
    nodata = (
        float(dtype.type(float(reduction.missing.nodata))) if dtype.name in FLOATS else int(reduction.missing.nodata)
    )
    return replace(reduction, missing=replace(reduction.missing, nodata=nodata))


class Pooling(Job):
    borders: Sequence[Border] = ()

    def __init__(
        self, call: Call, shape: Shape, strides: Shape | None, dtype: np.dtype[Any], is_on_copies: bool = False
    ) -> None:
        super().__init__(call, shape, strides, dtype)
        reduction = _with_own_nodata(for_dtype(cast(Reduction, call.operation), dtype.name), dtype)
        axes = call.windows.axes_on(shape)
        self.problem = Problem(self.layout.outer, axes, self.layout.inner, reduction, dtype.name, is_on_copies)
        self.squeezed, self.first_dim = self.problem.squeezed(), self.layout.inverse[call.windows.dims[0]]
        self.turned = in_memory_order(self.problem, call.windows.dims, shape, strides)
        self.gradient_problem = self.squeezed._replace(
            reduction=for_gradient(reduction), dtype=self.gradient_dtype.name
        )
        self.keeps, self.tap_dtype = reduction.keeps, np.dtype(f"u{self.problem.tap_bytes}")

    def forward(
        self, backend: Backend, x: Array, operands: Sequence[Array] = (), out: Any = None, keep: bool = False
    ) -> tuple[Any, Array]:
        with backend.device_of(x):
            y, kept = self.target(backend, self.output_shape, self.result_dtype, out, False, x, *operands), None
            if self.call.indices or (keep and self.keeps is Keeps.TAPS):
                kept = self.empty(backend, self.output_shape, self.tap_dtype)
            self.compute(backend, x, operands, y, kept)
            if keep and self.keeps is Keeps.INPUT:
                kept = self.layout.restore(backend.converted(self.layout.arrange(x), self.gradient_dtype))
            elif keep and self.keeps is Keeps.EVERYTHING:
                own = self.layout.restore(backend.converted(self.layout.arrange(x), x.dtype))
                kept = [own, *(operand.copy("K") for operand in self.compact(x, operands))]
            result = self.deliver(backend, y, out)
            if not self.call.indices:
                return result, kept
            indices = self.empty(backend, self.output_shape, self.index_dtype)
            self.locate(backend, kept, indices)
            return (result, indices), kept

    def compute(self, backend: Backend, x: Array, operands: Sequence[Array], y: Array, taps: Array = None) -> None:
        """`taps` may be wider than they need be, as they are where the sizes were not known in advance."""
        operands = self.compact(x, operands) if operands else ()
        if not y.size or (taps is None and self.turned and self.turned.pool(backend, x, operands, y)):
            return
        own = narrow = None if taps is None else self.layout.arrange(taps)
        if taps is not None and taps.dtype != self.tap_dtype:
            narrow = backend.empty(own.shape, self.tap_dtype)  # type: ignore[union-attr]
        self._pool(backend, self.problem, x, operands, self.layout.arrange(y), narrow)
        if narrow is not own:
            own[...] = narrow  # type: ignore[index]

    def find_shortcut(self, backend: Backend, backward: bool, with_taps: bool, ordered: bool) -> Shortcut | None:
        is_one_step = not self.call.operands and (is_classic(self.problem.reduction) or not backward)
        has_work = 0 not in self.input_shape + self.output_shape
        problem = self.gradient_problem if backward else self.squeezed
        return backend.shortcut(problem, backward, with_taps, ordered) if is_one_step and has_work else None

    def compact(self, x: Array, operands: Sequence[Array]) -> list[Array]:
        return [compact(name, operand, x) for name, operand in zip(self.call.operands, operands, strict=True)]

    def _pool(
        self, backend: Backend, problem: Problem, x: Array, operands: Sequence[Array], y: Array, taps: Array
    ) -> None:
        """`y` and `taps` are arranged already."""
        x, *operands = map(self.layout.arrange, (x, *operands))
        if pool_in_portions(backend, problem, self.first_dim, x, y, taps, operands):
            return
        if operands:
            pool_beside(backend, problem, self.first_dim, x, y, taps, operands)
        elif not pool_crop(backend, problem, self.first_dim, x, y, taps):
            backend.forward(self.squeezed if problem is self.problem else problem.squeezed(), backend.dense(x), y, taps)

    def locate(self, backend: Backend, taps: Array, indices: Array) -> None:
        """Turns taps into the indices that users see."""
        self._locate(backend, self.problem, taps, indices)

    def _locate(self, backend: Backend, problem: Problem, taps: Array, indices: Array) -> None:
        if indices.size:
            whole = self.call.indices == "array"
            backend.indices(problem, self._dense_kept(backend, taps), self.layout.arrange(indices), whole)

    def in_portions(self, backend: Backend) -> Gradient:
        problem = self.problem._replace(reduction=self.gradient_problem.reduction, dtype=self.gradient_dtype.name)
        shape = self.layout.arrange_shape(self.input_shape)
        return Gradient(backend, problem, self.first_dim, self._arranged(self.borders), shape)

    def _arranged(self, borders: Sequence[Border]) -> list[Border]:
        return [border._replace(dim=self.layout.inverse[border.dim]) for border in borders]

    def _in_order(self, dy: Array, kept: Array, dx: Array) -> tuple[Array, Array, Array]:
        return self.layout.arrange(dy), None if kept is None else self.layout.arrange(kept), self.layout.arrange(dx)

    def spread(self, backend: Backend, dy: Array, kept: Array, dx: Array, accumulate: bool, ordered: bool) -> None:
        if not (dy.size and dx.size):
            return None if accumulate else backend.clear(dx)
        if may_hold_much(backend, self.problem):
            arrays = self._in_order(dy, kept, dx)
            if self.in_portions(backend).spread(*arrays, accumulate, ordered):
                return None
        return self._spread(backend, dy, kept, dx, accumulate, ordered)

    def _spread(self, backend: Backend, dy: Array, kept: Array, dx: Array, accumulate: bool, ordered: bool) -> None:
        kept, dx = None if kept is None else self._dense_kept(backend, kept), self.layout.arrange(dx)
        backend.backward(self.gradient_problem, self.dense(backend, dy), kept, dx, accumulate, ordered)

    def variance_gradient(self, backend: Backend, dtype: Any, dy: Array, x: Array, *operands: Array) -> Array:
        """The backend's own, in that dtype or a wider one. The operands are compact."""
        return self._variance_gradient(backend, self.problem, dtype, dy, x, *operands)

    def _variance_gradient(self, backend: Backend, problem: Problem, dtype: Any, *arrays: Array) -> Array:
        dx = variance_gradient(backend, problem, self.first_dim, dtype, *map(self.layout.arrange, arrays))
        return self.layout.restore(dx)

    def forward_problem(self, backend: Backend, x: Array) -> Problem:
        """The one that the backend gets for all of x."""
        return self.problem

    def spread_problem(self, backend: Backend) -> Problem:
        """The one that it gets for a gradient that is not cut."""
        return self.squeezed

    def explain(self, backend: Backend, x: Array) -> tuple[str, list[str]]:
        turned, whole = None if self.call.indices else self.turned, self.forward_problem(backend, x)
        problem, seen = (
            (turned.problem, x.transpose(turned.order)) if turned else (whole.squeezed(), self.layout.arrange(x))
        )
        if not (turned or self.call.operands):
            problem, seen = uncropped(whole, self.first_dim, seen) or (problem, seen)
        copied = "" if seen.flags.c_contiguous and seen.size == prod(problem.input_shape) else ", after a copy"
        lines = self._explained(backend, problem, None if copied else x) if prod(self.output_shape) else []
        return f", seen as {problem.input_shape}{copied}", lines

    def _explained(self, backend: Backend, problem: Problem, x: Array | None) -> list[str]:
        return backend.explain(problem, x, bool(self.call.indices), self.spread_problem(backend))

    def _dense_kept(self, backend: Backend, kept: Array) -> Array:
        return self.dense(backend, kept.astype(self.tap_dtype, copy=False) if self.keeps is Keeps.TAPS else kept)
