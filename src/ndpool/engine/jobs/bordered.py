"""Pooling whose padding repeats cells. Backends can be given a padded copy, unless that would be much larger."""

from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from math import prod
from typing import Any

import numpy as np

from ndpool.model.borders import Border
from ndpool.model.call import Call
from ndpool.model.geometry import Axis, ceil_div
from ndpool.model.problem import Problem
from ndpool.model.reductions import Keeps, Ranking
from ndpool.model.windows import Shape, borders_of, resized

from ..arrays import Array, on_gpu
from ..backend import Backend, Shortcut
from ..cutting import allowance_for, round_into, summing_dtype, written_densely
from ..cycling import backward_in_cycles, first_part, pieced_dim, pool_in_cycles
from ..padded_blocks import padded_blocks
from ..padding import folded, following, pad, padded_shape, renumber
from ..pieced import spread_pieced
from ..portions import may_hold_much
from .pooling import Pooling

LEAST_SPARED = 2**18  # elements, from which sparing the copy is worth several calls
LEAST_GROWTH = 1.1  # of a copy, from which a backend that can is to follow the modes itself
# The same where the copy has quicker kernels: as a rule, with many short runs, and with wide sums.
CHEAP_GROWTH, DEAR_GROWTH, WIDENED_GROWTH = 2, 1.5, 1.25
FEWEST_LINES = 32  # along an axis, for sweeps to put whole lines side by side
SMALL_WINDOW = 100  # cells that it spans
FEWEST_SHORT_LINES = 1024  # such a window does little work on a line, which must then stay in the cache


class Bordered(Pooling):
    def __init__(
        self, call: Call, shape: Shape, strides: Shape | None, dtype: np.dtype[Any], is_on_copies: bool = False
    ) -> None:
        super().__init__(call, shape, strides, dtype, is_on_copies)
        self.borders, self.turned = borders_of(call.windows, shape), None
        self.axes = dict(zip(call.windows.dims, self.problem.axes, strict=True))
        self.unpadded = self._following(self.borders)
        self.has_wide_sums = self.gradient_dtype.itemsize == 2 or is_on_copies  # twice the bytes of the user's gradient
        self.is_small = prod(axis.span for axis in self.problem.axes) <= SMALL_WINDOW
        self.is_shallow = not call.operands and all(max(b.low, b.high) < b.size for b in self.borders)
        self.mends_rim = prod(shape) >= LEAST_SPARED and self._has_thin_rim()
        self._sharings = {is_spread: self._sharing(self._followed(is_spread)) for is_spread in (False, True)}

    def _following(self, borders: Sequence[Border]) -> Problem:
        """On a copy that has the other borders."""
        return following(self.problem, self.first_dim, self._arranged(borders))

    def _followed(self, is_spread: bool) -> list[Border]:
        """Those that are better not copied."""
        elements, is_small = prod(self.input_shape), self.is_small
        is_scattered = is_spread and self.keeps is Keeps.TAPS
        fewest_lines = FEWEST_SHORT_LINES if is_small else FEWEST_LINES

        def is_followed(border: Border) -> bool:
            grows = border.padded >= LEAST_GROWTH * max(border.size, self.axes[border.dim].count)
            return is_scattered or elements >= fewest_lines * border.size or (grows and not is_small)

        followed = [*filter(is_followed, self.borders)]
        growth = prod(border.padded / border.size for border in followed)
        # Small windows have quicker kernels on a copy, for `spread` or if one is needed anyway.
        is_copy_quicker = is_small and (is_spread or len(followed) < len(self.borders))
        allowed = WIDENED_GROWTH if self.has_wide_sums else DEAR_GROWTH if followed[2:] else CHEAP_GROWTH
        least = allowed if is_copy_quicker else LEAST_GROWTH
        return followed if growth >= least and growth * elements >= LEAST_SPARED else []

    def _sharing(self, followed: Sequence[Border]) -> tuple[Problem, Sequence[Border]]:
        if not followed:
            return self.problem, self.borders
        return self._following(followed), [border for border in self.borders if border not in followed]

    def _shared_out(
        self, backend: Backend, is_spread: bool = False, summarises: bool = False
    ) -> tuple[Problem, Sequence[Border]]:
        """The problem for the backend, and the borders that are to be copied for it."""
        if not backend.follows_modes or (isinstance(self.problem.reduction, Ranking) and not is_spread):
            is_taken = not (is_spread or summarises or 0 in self.output_shape) and backend.prefers_modes(self.unpadded)
            return (self.unpadded, ()) if is_taken else (self.problem, self.borders)
        is_crowded = (is_spread or summarises) and self._is_crowded(summarises)
        return (self.unpadded, ()) if is_crowded else self._sharings[is_spread]

    def _is_crowded(self, summarises: bool) -> bool:
        """Whether a gradient's padded sums would leave no room for summaries, a sweep's buffers or a wider dx."""
        if (elements := prod(self.input_shape)) < LEAST_SPARED:
            return False
        grows = prod(self.problem.input_shape) >= WIDENED_GROWTH * elements
        if not self.has_wide_sums:
            return summarises and grows and self.problem.outer == 1  # buffers hold up to a plane
        has_wider_dx = self.problem.is_on_copies and elements > prod(self.output_shape)
        return summarises or grows or has_wider_dx or not self.is_small

    def forward_problem(self, backend: Backend, x: Array) -> Problem:
        return self.unpadded.without_modes if self.mends_rim and not on_gpu(x) else self._shared_out(backend)[0]

    def spread_problem(self, backend: Backend) -> Problem:
        if may_hold_much(backend, self.problem):
            return self.in_portions(backend).following_deep_borders().launched()
        problem = self._shared_out(backend, is_spread=True, summarises=self.keeps is Keeps.INPUT)[0]
        return first_part(backend, problem, backward=True).squeezed()

    def explain(self, backend: Backend, x: Array) -> tuple[str, list[str]]:
        whole = self.forward_problem(backend, x)
        if 0 in self.output_shape or (part := first_part(backend, whole, backward=False)) is whole:
            return super().explain(backend, x)
        seen = f", seen as {whole.squeezed().input_shape}, after a copy in the order of the windows' cycles"
        return seen, self._explained(backend, part.squeezed(), None)

    def _middle(self, border: Border) -> range:
        """Whole strides that the windows at the two ends do not depend on."""
        axis = self.axes[border.dim]
        kept = max(axis.span - 1, border.low + 1, border.high + 1)
        return range(kept, kept + (border.size - 2 * kept) // axis.step * axis.step)

    def _has_thin_rim(self) -> bool:
        """Plain padding is right but for that."""
        rims = sum(1 - len(self._middle(border)) / border.size for border in self.borders)
        return rims < 1 / 8 and not any(axis.has_empty_window() for axis in self.unpadded.without_modes.axes)

    def find_shortcut(self, backend: Backend, backward: bool, with_taps: bool, ordered: bool) -> Shortcut | None:
        is_plain = self.is_shallow and 0 not in self.output_shape and not (backward or with_taps)
        return backend.bordered_shortcut(self.unpadded) if is_plain else None

    def _padded(self, backend: Backend, array: Array, borders: Sequence[Border]) -> Array:
        if not borders:
            return array
        return pad(backend, array, self.empty(backend, padded_shape(array.shape, borders), array.dtype), borders)

    def _pool(
        self, backend: Backend, problem: Problem, x: Array, operands: Sequence[Array], y: Array, taps: Array
    ) -> None:
        if self.is_shallow and taps is None and backend.forward_bordered(self.unpadded, self.layout.arrange(x), y):
            return None
        if not self.mends_rim or on_gpu(x):
            return self._pool_on_copies(backend, [x, *operands], y, taps)
        super()._pool(backend, self.unpadded.without_modes, x, operands, y, taps)
        results = [self.layout.restore(array) for array in (y, taps) if array is not None]
        for border in self.borders:
            self._mend_rim(backend, border, self.axes[border.dim], [x, *operands], results)

    def _pool_on_copies(self, backend: Backend, sources: Sequence[Array], y: Array, taps: Array) -> None:
        def pool(part: Problem, padded: Iterable[Array], *results: Array) -> None:
            made = [own for own in results if own is not None]
            pool_in_cycles(backend, part, self.first_dim, pool_part, [*padded], made)

        def pool_part(part: Problem, sources: Sequence[Array], results: Sequence[Array]) -> None:
            x, *operands = map(layout.restore, sources)
            Pooling._pool(self, backend, part, x, operands, *[*results, None][:2])

        (problem, copied), layout = self._shared_out(backend), self.layout
        allowed = max(CHEAP_GROWTH * allowance_for(self.unpadded), backend.unspared_bytes)
        room = allowed // sum(array.itemsize for array in sources)
        if not copied or prod(problem.input_shape) <= room:
            return pool(problem, (layout.arrange(self._padded(backend, array, copied)) for array in sources), y, taps)
        turned = [*map(layout.arrange, sources)], self._arranged(copied)
        for (part, _, at), padded in padded_blocks(backend, problem, self.first_dim, *turned, room, taps is not None):
            with written_densely(y[at]) as values, written_densely(None if taps is None else taps[at]) as own:
                pool(part, padded, values, own)

    def _mend_rim(
        self, backend: Backend, border: Border, axis: Axis, sources: Sequence[Array], results: Sequence[Array]
    ) -> None:
        """The same call, on the array with its middle cut out, has the same windows at both ends."""
        middle, dim = self._middle(border), border.dim
        cut = slice(middle.start, middle.stop)
        x, *operands = (array if array.shape[dim] == 1 else np.delete(array, cut, dim) for array in sources)
        job = _shortened(self.call, x.shape, x.strides, x.dtype)
        ends = [job.empty(backend, resized(r.shape, (dim,), [job.output_shape[dim]]), r.dtype) for r in results]
        job.compute(backend, x, operands, *ends)
        first = ceil_div(border.low, axis.step)
        for result, end in zip(results, ends, strict=True):
            result, end = result.swapaxes(0, dim), end.swapaxes(0, dim)
            last = len(end) - ((border.low + len(x.swapaxes(0, dim)) - axis.span) // axis.step + 1)
            result[:first], result[len(result) - last :] = end[:first], end[len(end) - last :]

    def locate(self, backend: Backend, taps: Array, indices: Array) -> None:
        if backend.follows_modes:
            return self._locate(backend, self.unpadded, taps, indices)
        super().locate(backend, taps, indices)
        renumber(indices, self.input_shape, self.call.windows.dims, self.borders)

    def _spread(self, backend: Backend, dy: Array, kept: Array, dx: Array, accumulate: bool, ordered: bool) -> None:
        problem, copied = self._shared_out(backend, is_spread=True, summarises=self.keeps is Keeps.INPUT)
        dtype = summing_dtype(dy) if copied and self.keeps is not Keeps.NOTHING else dy.dtype
        reduction, is_on_copies = self.gradient_problem.reduction, problem.is_on_copies or dtype != dy.dtype
        problem = problem._replace(reduction=reduction, dtype=dtype.name, is_on_copies=is_on_copies)
        if (dim := pieced_dim(backend, problem)) is not None:
            arrays = self._in_order(dy, kept, dx)  # the portions make their own padding
            if spread_pieced(self.in_portions(backend), dim, *arrays, accumulate, ordered):
                return None
        if self.keeps is Keeps.INPUT:
            kept = self._padded(backend, backend.cast(kept, dtype), copied)
        kept = None if kept is None else self._dense_kept(backend, kept)
        dy = self.dense(backend, backend.cast(dy, dtype))
        spread = partial(backward_in_cycles, backend, problem, self.first_dim, dy, kept)
        if not copied:
            return spread(self.layout.arrange(dx), accumulate, ordered)
        sums = self.empty(backend, padded_shape(dx.shape, copied), summing_dtype(dx))
        spread(self.layout.arrange(sums), False, ordered)
        round_into(backend, folded(backend, sums, copied), dx, accumulate)

    def variance_gradient(self, backend: Backend, dtype: Any, dy: Array, x: Array, *operands: Array) -> Array:
        problem, copied = self._shared_out(backend, summarises=True)
        dtype = summing_dtype(dy) if copied else dtype
        arrays = (self._padded(backend, array, copied) for array in (x, *operands))
        return folded(backend, self._variance_gradient(backend, problem, dtype, dy, *arrays), copied)


@lru_cache(maxsize=64)
def _shortened(call: Call, shape: Shape, strides: Shape, dtype: np.dtype[Any]) -> Bordered:
    job = Bordered(call, shape, strides, dtype)
    job.mends_rim = False
    return job
