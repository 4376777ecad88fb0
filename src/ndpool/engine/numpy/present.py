"""Runs a statistic box by box: finds the cells that are present, and blanks the windows with too few."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple, cast

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.engine.host import HostAllocator
from ndpool.model.problem import Problem
from ndpool.model.reductions import Omitting, is_weighted

from .boxes import Box, Index, Widths, fill_boxes
from .doubling import State
from .folding import adding
from .passes import swept
from .sums import real_cells, without_overflow


def _written_out(operand: Array) -> Array:
    """NumPy is slow on a view that repeats its elements, or whose rows are not in order."""
    is_plain = operand.strides[-1] == operand.itemsize and 0 not in operand.strides
    return operand if is_plain else HostAllocator().dense(operand)


class Cells(NamedTuple):
    x: Array
    present: Array | None  # None if all are
    weights: Array | None

    def cleaned(self, values: Array, blank: object = 0) -> Array:
        return values if self.present is None else np.where(self.present, values, values.dtype.type(blank))


class Source(NamedTuple):
    """What the windows of a box are made of."""

    box: Box
    x: Array
    operands: Sequence[Array]

    @property
    def rule(self) -> Omitting:
        return cast(Omitting, self.box.problem.reduction)

    def cells(self, index: Index) -> Cells:
        x, rule = self.x[index], self.rule
        if x.dtype == bool:
            x = (x != 0).view(np.uint8)
        elif x.dtype.kind in "fV" and x.itemsize == 2:
            x = x.astype(np.float32)
        masks = [_written_out(self.operands[0][index]).view(np.uint8) != 0] if rule.missing.where else []
        masks += [x == x] if rule.omit_nan else []
        masks += [x != rule.missing.nodata] if rule.missing.nodata is not None else []
        weights = _written_out(self.operands[-1][index]).astype(np.float64) if is_weighted(rule) else None
        return Cells(x, reduce(np.logical_and, masks) if masks else None, weights)

    def sums(self, terms: Callable[[Cells], Sequence[Array]], *dtypes: Any) -> State:
        """Of those terms of the cells that are present, and last their number, which may have to be broadcast."""
        counts = self.rule.omit_nan or self.rule.missing.hides_cells

        def read(index: Index) -> State:
            cells = self.cells(index)
            return *map(cells.cleaned, terms(cells)), *[cells.present] * counts

        totals = swept(self.box, read, adding(*dtypes, *[float] * counts)) if dtypes or counts else ()
        return totals if counts else (*totals, real_cells(self.box))

    def means(self, totals: Array, divisors: Array) -> Array:
        """From the sums of the cells, each times its weight."""

        def again(shrunk: Callable[[Array], Array]) -> Array:
            weighted = is_weighted(self.rule)
            return self.sums(lambda own: [shrunk(own.x) * (own.weights if weighted else 1)], float)[0] / divisors

        return without_overflow(totals / divisors, self.x[self.box.sources], again)

    def counts(self) -> Array:
        return self.sums(lambda cells: ())[0]


class Outcome(NamedTuple):
    values: Array
    counts: Array
    taps: Array | None = None


Statistic = Callable[[Source, bool], Outcome]


def results(
    statistic: Statistic, dtype: Any, wants_taps: bool, x: Array, operands: Sequence[Array], box: Box
) -> list[Array]:
    source, values = Source(box, x, operands), np.empty(box.part.output_shape, dtype)
    outcome = statistic(source, wants_taps)
    values[...], is_empty = outcome.values, outcome.counts < source.rule.missing.min_count
    if is_empty.any():
        np.copyto(values, np.array(source.rule.missing.blank, dtype), where=is_empty)
    return [values, np.where(is_empty, -1, outcome.taps)] if outcome.taps is not None else [values]


def pool(
    statistic: Statistic, widths: Widths, problem: Problem, x: Array, y: Array, taps: Array, *operands: Array
) -> None:
    fill_boxes(problem, False, widths, partial(results, statistic, y.dtype, taps is not None, x, operands), [y, taps])
