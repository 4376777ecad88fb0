"""The derivatives of the statistics, made of further calls and elementwise operations in any array library.

A result moves with its input by a few terms `outer * sum_pool(inner * dx)`, or for a quantile by the two cells that it
lies between. The gradient is the transpose of that. Libraries that differentiate these steps get any order.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import add, and_
from typing import Any, NamedTuple, Protocol, cast

from ndpool.model.call import Call, pooling
from ndpool.model.missing import Missing
from ndpool.model.reductions import Extreme, Keeps, Mean, Omitting, Quantile, Sum, Tally, Variance, is_weighted


class Library(Protocol):
    xp: Any  # for where, sign, isnan and nan_to_num

    def run(self, call: Call, x: Any, *operands: Any) -> Any:
        """The values alone."""

    def taps(self, call: Call, x: Any, *operands: Any) -> Any: ...

    def spread(self, call: Call, dy: Any, kept: Any, like: Any) -> Any:
        """The gradient, for an input of that shape and layout."""

    def constant(self, array: Any) -> Any: ...

    def converted(self, array: Any, dtype: str) -> Any: ...

    def cast(self, array: Any, like: Any) -> Any: ...


class Selecting(Library, Protocol):
    def select(self, call: Call, dx: Any, taps: Any) -> Any:
        """The elements at each window's tap."""


class Terms(NamedTuple):
    pairs: list[tuple[Any, Any]]  # (inner, outer); None stands for ones
    present: Any  # the cells, or None for all
    filled: Any  # the windows that are not empty


class Slopes:
    """Of a call whose gradient keeps everything, at one input."""

    def __init__(self, library: Library, call: Call, x: Any, operands: Sequence[Any]) -> None:
        self.library, self.call, self.x = library, call, x
        self.operands = dict(zip(call.operands, map(library.constant, operands), strict=True))
        self.rule, self.summing = cast(Omitting, call.operation), Call(call.windows, Mean(divisor=1))
        self.selecting = Call(call.windows, Extreme(omit_nan=True, ranked=True))
        self.unrounded = (
            replace(call, operation=replace(self.rule, dtype=None)) if isinstance(self.rule, Mean) else call
        )

    def _working(self, moved: Any) -> Any:
        sizes = moved.dtype.itemsize, self.x.dtype.itemsize
        is_wide = 8 in sizes or isinstance(self.rule, Variance) or is_weighted(self.rule)
        return self.library.converted(moved, "float64" if is_wide else "float32")

    def _kept(self, mask: Any, array: Any) -> Any:
        return array if mask is None else self.library.xp.where(mask, array, 0)

    def _compared(self) -> Any:
        """The input, in which to look for NaN and `nodata`."""
        return self.library.constant(self.x)

    def _present(self) -> Any:
        nodata = self.rule.missing.nodata
        x = self._compared() if self.rule.omit_nan or nodata is not None else self.x
        nodata = float(nodata) if nodata is not None and "float" in str(x.dtype) else nodata  # JAX's integers are short
        masks = [self.operands["where"] != 0] if self.rule.missing.where else []
        masks += [x == x] if self.rule.omit_nan or nodata != nodata else []
        masks += [x != nodata] if nodata is not None and nodata == nodata else []
        return reduce(and_, masks) if masks else None

    def _among(self, present: Any, rule: Omitting) -> tuple[Any, ...]:
        """A call on the cells that are present, and its operands. Empty windows give zero."""
        missing = Missing(present is not None, None, max(self.rule.missing.min_count, 1), 0)
        rule = replace(rule, omit_nan=False, missing=missing)
        call, arrays = pooling(self.call.windows, rule), self.operands | {"where": present}
        return call, *(arrays[name] for name in call.operands)

    def _run(self, present: Any, rule: Omitting, x: Any) -> Any:
        call, *operands = self._among(present, rule)
        return self.library.run(call, x, *operands)

    def _terms(self) -> Terms:
        library, rule, present, where = self.library, self.rule, self._present(), self.library.xp.where
        counts = self._run(present, Tally(is_weighted(rule)), library.constant(self.x))
        filled = counts != 0
        if isinstance(rule, Variance):
            x = self._kept(present, library.converted(self.x, "float64"))
            scale, mean = 2 / where(filled, counts - rule.correction, 1), self._run(present, Mean(), x)
            if rule.root:
                squares = self._run(present, replace(rule, root=False), x)
                filled = filled & (squares != 0)
                scale = scale / (2 * where(filled, squares, 1) ** 0.5)
            # A window with a cell that is not finite gives NaN, and such a cell under no window nothing.
            pairs = (self._kept(x - x == 0, x), scale), (None, -scale * (mean + library.constant(mean - mean)))
            return Terms([*pairs], present, filled)
        if isinstance(rule, Mean) and rule.divisor is None:
            ones = 1  # their mean, which is less where padding counts
            if rule.count_padding:
                x = library.converted(library.constant(self.x), "float64")
                ones = where(filled, library.run(self.unrounded, where(x == x, 1, x)), 0)
            return Terms([(self.operands.get("weights"), ones / where(filled, counts, 1))], present, filled)
        return Terms([(None, None if isinstance(rule, Sum) else 1 / cast(Any, rule).divisor)], present, filled)

    def _selections(self, rule: Quantile) -> list[tuple[Any, Any]]:
        """The taps of each of the two cells, and its share."""
        present, x = self._present(), self.library.constant(self.x)
        fraction = self._run(present, Tally(q=rule.q), x)
        calls = [self._among(present, replace(rule, method=method)) for method in ("lower", "higher")]
        taps = [self.library.taps(call, x, *operands) for call, *operands in calls]
        return list(zip(taps, (1 - fraction, fraction), strict=True))

    def _times(self, array: Any, factor: Any) -> Any:
        if factor is None:
            return array
        return array * (factor if isinstance(factor, float) else self.library.cast(factor, array))

    def gradient(self, dy: Any) -> Any:
        """In float32 or float64."""
        library, x, dy = self.library, self.x, self._working(dy)
        if self.unrounded.operation.keeps is Keeps.NOTHING:
            return library.spread(self.unrounded, dy, None, x)
        if isinstance(self.rule, Quantile):
            shares = [(taps, self._kept(own != 0, self._times(dy, own))) for taps, own in self._selections(self.rule)]
            return reduce(add, [library.spread(self.selecting, share, taps, x) for taps, share in shares])
        pairs, present, filled = self._terms()
        dy = self._kept(filled, dy)
        parts = [
            self._times(library.spread(self.summing, self._times(dy, outer), None, x), inner) for inner, outer in pairs
        ]
        return self._kept(present, reduce(add, parts))

    def tangent(self, dx: Any) -> Any:
        """In float32 or float64."""
        library, dx = cast(Selecting, self.library), self._working(dx)
        if self.unrounded.operation.keeps is Keeps.NOTHING:
            return library.run(self.unrounded, dx)
        if isinstance(self.rule, Quantile):
            cells = [(library.select(self.selecting, dx, taps), own) for taps, own in self._selections(self.rule)]
            return reduce(add, [self._kept(share != 0, self._times(cell, share)) for cell, share in cells])
        pairs, present, filled = self._terms()
        parts = [
            self._times(library.run(self.summing, self._kept(present, self._times(dx, inner))), outer)
            for inner, outer in pairs
        ]
        return self._kept(filled, reduce(add, parts))
