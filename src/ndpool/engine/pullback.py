"""The gradient of a job, for NumPy's and CuPy's arrays."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any, cast

import numpy as np

from ndpool.model.call import Call
from ndpool.model.dtypes import DIGITS, ITEMSIZE, float_for
from ndpool.model.problem import Problem
from ndpool.model.reductions import Keeps, Mean, Sum, Tally, Variance, is_weighted
from ndpool.model.windows import Explicit, Shape

from .arrays import Array, dtype_name, library_of, on_gpu, zero_unless
from .backend import Backend
from .cutting import LEAST_ALLOWANCE, in_tiles, round_into, summing_dtype
from .jobs import Job, Pooling, prepare
from .operands import compact
from .portions import may_hold_much
from .slopes import Slopes
from .spreading import TILE_ELEMENTS, weigh
from .weight_sums import weight_sums

MODERATE_WEIGHTS, MODERATE_SHARES = (2.0**-32, 2.0**32), (2.0**-60, 2.0**16)
CELL_BYTES, WINDOW_BYTES = 40, 48  # that the steps of `Slopes` hold at most, in float64
LEAST_FACTORED = 2**17  # cells; with fewer, the further calls of `weight_sums` cost more than they save


def _lies_within(array: Array, least: float, most: float) -> bool:
    """In magnitude, wherever it is not zero."""
    parts = (np.abs(own, dtype=float) for (own,) in in_tiles(TILE_ELEMENTS, array))
    return all(((part == 0) | ((part > least) & (part < most))).all() for part in parts)


class Local:
    """The `Library` of one backend."""

    def __init__(self, backend: Backend, like: Array, ordered: bool) -> None:
        self.backend, self.xp, self.ordered = backend, library_of(like), ordered

    def _forward(self, call: Call, x: Array, operands: Any, keep: bool) -> Any:
        return prepare(call, x.shape, x.strides, x.dtype).forward(self.backend, x, operands, None, keep)

    def run(self, call: Call, x: Array, *operands: Array) -> Array:
        return self._forward(call, x, operands, False)[0]

    def taps(self, call: Call, x: Array, *operands: Array) -> Array:
        return self._forward(call, x, operands, True)[1]

    def spread(self, call: Call, dy: Array, kept: Array, like: Array) -> Array:
        is_widened = dy.itemsize > ITEMSIZE[float_for(dtype_name(like.dtype))]  # beyond the user's own gradients
        job = prepare(call, like.shape, like.strides, dy.dtype, is_on_copies=is_widened)
        return job.backward(self.backend, dy, kept, None, False, self.ordered)

    def constant(self, array: Array) -> Array:
        return array

    def converted(self, array: Array, dtype: Any) -> Array:
        return self.backend.cast(array.view("u1") != 0 if array.dtype == bool else array, dtype)

    def cast(self, array: Array, like: Array) -> Array:
        return self.converted(array, like.dtype)


class LocalSlopes(Slopes):
    """With the short cuts that are open to arrays which nobody differentiates."""

    def __init__(self, job: Pooling, backend: Backend, x: Array, operands: Sequence[Array], ordered: bool) -> None:
        super().__init__(Local(backend, x, ordered), replace(job.call, operation=job.problem.reduction), x, operands)
        self.job, self.backend = job, backend

    def _present(self) -> Array:
        """A mask is spread only now, so that it is not held beside a variance's summaries."""
        if "where" in self.operands:
            self.operands["where"] = self._laid_out(self.operands["where"], self.x.shape)
        return super()._present()

    def _compared(self) -> Array:
        """NumPy compares float16 slowly."""
        return self.backend.cast(self.x, "float32") if self.x.dtype == "float16" and not on_gpu(self.x) else self.x

    def _kept(self, mask: Array, array: Array) -> Array:
        return array if mask is None else zero_unless(mask, array)

    def _laid_out(self, array: Array, shape: Shape) -> Array:
        """As the job's own arrays are. NumPy is slow between two orders, and on short rows that are broadcast."""
        return self.job.layout.restore(self.job.dense(self.backend, self.library.xp.broadcast_to(array, shape)))

    def _keep(self, mask: Array, array: Array) -> Array:
        """`_kept`, in place."""
        if mask is not None:
            bits = array.view(f"u{array.itemsize}")
            bits *= mask
        return array

    def _factored_weights(self) -> Array | None:
        """Their sums, if that is quicker. Ones that cancel might leave other windows empty than going forward."""
        if not is_weighted(self.rule) or self.rule.missing.min_count > 1 or self.backend.leaves_whole_arrays:
            return None
        if self.x.size < LEAST_FACTORED:
            return None
        weights = compact("weights", self.operands["weights"], self.x)
        if self.x.size < 2 * weights.size or not weights.min() >= 0:
            return None
        return weight_sums(self.library.run, self.call.windows, self.job.problem.axes, self.x, weights)

    def _counts(self, present: Array) -> tuple[Array, Array]:
        """Of each window's cells or weights, and which windows are not empty."""
        if present is None and (sums := self._factored_weights()) is not None:
            return sums, None if sums.all() else sums != 0
        if is_weighted(self.rule) or present is None or self.job.problem.taps > 2 ** DIGITS["float32"]:
            counts = self._run(present, Tally(is_weighted(self.rule)), self.x)
            return counts, counts != 0
        counts = self.library.run(self.summing, present)
        return counts, counts >= max(self.rule.missing.min_count, 1)

    def _has_moderate_shares(self, dy: Array, was_float16: bool) -> bool:
        """Then float32 holds dy divided by any sum of the weights. To ask a GPU would be to wait for it."""
        if not is_weighted(self.rule) or on_gpu(self.x):
            return False
        weights = compact("weights", self.operands["weights"], self.x)
        return _lies_within(weights, *MODERATE_WEIGHTS) and (was_float16 or _lies_within(dy, *MODERATE_SHARES))

    def _shares(self, dy: Array, present: Array, divides: bool, is_added: bool) -> Array:
        dy = self._laid_out(dy, dy.shape)  # here, so that a copy is freed before the shares are spread
        # With no minimum, an empty window lies over missing cells alone, which are cleared anyway.
        if not divides and self.rule.missing.min_count <= 1:
            return self._working(dy) if is_added or is_weighted(self.rule) else dy  # the spread then rounds once
        (counts, filled), xp, shares = self._counts(present), self.library.xp, None
        if dy.itemsize == 2:
            was_float16, dy = dy.dtype == "float16", self.library.converted(dy, "float32")
            shares = dy if 8 * self.x.size > LEAST_ALLOWANCE and self._has_moderate_shares(dy, was_float16) else None
        if shares is None:
            dtype = np.promote_types(counts.dtype, dy.dtype)
            shares = counts if (counts.shape, counts.dtype) == (dy.shape, dtype) else xp.empty_like(dy, dtype)
        if counts.shape == dy.shape:
            xp.divide(dy, counts if divides else 1, shares)
        else:
            arrange = self.job.layout.arrange
            weigh(self.backend, arrange(dy), arrange(counts), arrange(shares), divides=True)
        return self._keep(filled, shares)

    def _of_mean(self, dy: Array, divisor: int | None, is_added: bool) -> Array:
        present, spreading = self._present(), replace(self.summing, operation=Mean(divisor=divisor or 1))
        dx = self.library.spread(spreading, self._shares(dy, present, divisor is None, is_added), None, self.x)
        if is_weighted(self.rule):
            # NumPy is slow to round to float16, so that is left to the backend, with no array in between.
            dx = self._weighed(dx, dx.dtype if dy.dtype == "float16" else dy.dtype if dy.itemsize > 2 else "float32")
        return self._keep(present, dx)

    def _weighed(self, totals: Array, dtype: Any) -> Array:
        weights = self.library.cast(compact("weights", self.operands["weights"], totals), totals)
        dx = totals if totals.dtype == dtype else self.library.xp.empty_like(totals, dtype)
        weigh(self.backend, *map(self.job.layout.arrange, (totals, weights, dx)))
        return dx

    def _variance_shares(self, dy: Array, present: Array, rule: Variance) -> Array:
        """Of each window, for each unit by which a cell exceeds its mean."""
        widened = partial(self.library.converted, dtype="float64")
        deviations = self._run(present, rule, widened(self.x)) if rule.root else 0.5
        divisors = self._run(present, Tally(), self.x)
        filled = (divisors != 0) & (deviations != 0)
        divisors -= rule.correction
        divisors *= deviations
        return self._keep(filled, self.library.xp.divide(widened(dy), divisors, divisors))

    def _of_variance(self, dy: Array, rule: Variance) -> Array:
        """The steps of `Slopes`, in place and in an order that holds three float64 arrays at a time."""
        library, present = self.library, self._present()
        shares = self._variance_shares(dy, present, rule)
        moments = self._run(present, Mean(dtype="float64"), self.x)
        moments += moments - moments  # a window with a cell that is not finite gives NaN
        moments *= shares
        dx = library.spread(self.summing, shares, None, self.x)
        del shares
        cells = library.converted(self.x, "float64")
        dx *= self._kept(library.xp.isfinite(cells), cells)  # and such a cell under no window nothing
        del cells
        dx -= library.spread(self.summing, moments, None, self.x)
        return self._keep(present, dx)

    def gradient(self, dy: Array, is_added: bool = False) -> Array:
        """It may be rounded to dy's dtype, unless it `is_added` to another."""
        job, rule = self.job, self.rule
        if isinstance(rule, Sum):
            return self._of_mean(dy, 1, is_added)
        if isinstance(rule, Mean) and not rule.count_padding and self.unrounded.operation.keeps is not Keeps.NOTHING:
            return self._of_mean(dy, rule.divisor, is_added)
        if dy.size and isinstance(rule, Variance) and self.backend.has_variance_gradient:
            dtype, operands = (
                summing_dtype(dy) if is_added else dy.dtype,
                job.compact(self.x, [*self.operands.values()]),
            )
            dx = job.variance_gradient(self.backend, dtype, dy, self.x, *operands)
            return self._keep(self._present(), dx)
        if dy.size and isinstance(rule, Variance) and self.backend.leaves_whole_arrays:
            return self._of_variance(dy, rule)
        return super().gradient(self._laid_out(dy, dy.shape))


def _in_portions(
    job: Pooling, backend: Backend, dy: Array, kept: Sequence[Array], dx: Array, accumulate: bool, ordered: bool
) -> Array | None:
    """The gradient, in dx if there is one. None if the call needs no cutting."""

    def of_part(part: Problem, windows: tuple[slice, ...], x: Array, *operands: Array) -> Array:
        dims = tuple(range(job.first_dim, job.first_dim + len(part.axes)))
        own = cast(Pooling, prepare(replace(job.call, windows=Explicit(dims, part.axes)), x.shape, None, x.dtype))
        return LocalSlopes(own, backend, x, operands, ordered).gradient(arrange(dy)[windows], is_added=True)

    if not may_hold_much(backend, job.problem):
        return None
    portions, arrange = job.in_portions(backend).following_deep_borders(), job.layout.arrange
    held = CELL_BYTES * prod(portions.problem.input_shape) + WINDOW_BYTES * dy.size
    if not (lengths := portions.lengths(held, (dy.size + 2 * kept[0].size) * dy.itemsize)):
        return None
    dx = job.empty(backend, job.input_shape, dy.dtype) if dx is None else dx
    portions.add_up(lengths, of_part, [*map(arrange, kept)], arrange(dx), accumulate)
    return dx


def pull_back(job: Job, backend: Backend, dy: Array, kept: Any, out: Any, accumulate: bool, ordered: bool) -> Array:
    """`kept` is what the job's `forward` gave."""
    if job.keeps is not Keeps.EVERYTHING:
        return job.backward(backend, dy, kept, out, accumulate, ordered)
    with backend.device_of(dy):
        dx = (
            job.target(backend, job.input_shape, dy.dtype, out, accumulate, dy)
            if out is not None or accumulate
            else None
        )
        if (whole := _in_portions(cast(Pooling, job), backend, dy, kept, dx, accumulate, ordered)) is not None:
            return job.deliver(backend, whole, out)
        gradient = LocalSlopes(cast(Pooling, job), backend, kept[0], kept[1:], ordered).gradient(dy, accumulate)
        if dx is None:
            return job.layout.restore(job.dense(backend, backend.cast(gradient, dy.dtype)))
        round_into(backend, gradient, dx, accumulate)
        return job.deliver(backend, dx, out)
