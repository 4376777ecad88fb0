"""Turns the arguments that say what a window computes into a reduction, or says what is wrong with them."""

from dataclasses import replace
from math import floor, inf, nan
from numbers import Integral
from typing import Any

import numpy as np

from ndpool.model.dtypes import FLOATS, ITEMSIZE
from ndpool.model.missing import Missing
from ndpool.model.reductions import Extreme, Mean, Mode, Norm, Quantile, Sum, Variance
from ndpool.model.windows import LARGEST_PRODUCT

from .arguments import LARGEST_ARGUMENT, Arguments

METHODS = ("linear", "lower", "higher")


class Rules:
    """Starts from the arguments about missing cells. `where` and `weights` are only True or None here."""

    def __init__(
        self, input: Arguments, nan: Any = "propagate", where: Any = None, nodata: Any = None, min_count: Any = 1
    ) -> None:
        if not isinstance(nan, str) or nan not in ("propagate", "omit"):
            raise ValueError(input.complaint("nan", nan, "must be 'propagate' or 'omit'"))
        self.input, self.omit_nan = input, nan == "omit"
        self.min_count = input.integer("min_count", min_count, min_count, 0, LARGEST_PRODUCT)
        nodata = None if nodata is None else self._nodata(nodata)
        fill = 0 if input.is_masked and nodata is None else None
        self.missing = Missing(where is not None, nodata, max(self.min_count, 1), fill)

    def _nodata(self, nodata: Any) -> int | float:
        number = int(nodata) if isinstance(nodata, (bool, np.bool_)) else self.input.real("nodata", nodata)
        if abs(number) != inf and abs(number) >= 2**1024 - 2**970:
            raise ValueError(self.input.complaint("nodata", nodata, "does not fit any dtype"))
        if isinstance(number, (int, Integral)) and abs(int(number)) < 2**64:
            return int(number)
        return float(number) if number == number else nan  # one NaN for all, so that calls compare equal

    def _dtype(self, dtype: Any) -> str:
        name = dtype if isinstance(dtype, str) else str(dtype).removeprefix("torch.")
        if name not in ITEMSIZE:
            try:
                name = np.dtype(dtype).name
            except (TypeError, ValueError):
                name = ""
        if name not in ITEMSIZE:
            raise TypeError(self.input.complaint("dtype", dtype, "must be a float type, or the input's integer type"))
        return str(name)

    def extreme(self, minimum: bool) -> Extreme:
        return Extreme(minimum, self.omit_nan, False, self.missing)

    def average(self, count_include_pad: Any, divisor_override: Any, weights: Any = None, dtype: Any = None) -> Mean:
        input, divisor, dtype = self.input, None, None if dtype is None else self._dtype(dtype)
        if divisor_override is not None:
            divisor = input.integer("divisor_override", divisor_override, divisor_override, -LARGEST_ARGUMENT)
            if divisor == 0:
                raise ValueError(input.complaint("divisor_override", divisor_override, "must not be zero"))
            if weights is not None or (dtype is not None and dtype not in FLOATS):
                reason = "cannot be used with weights or with an integer dtype"
                raise ValueError(input.complaint("divisor_override", divisor_override, reason))
        counts_padding = not (self.missing.hides_cells or self.min_count > 1 or weights is not None or input.is_masked)
        if count_include_pad is not None:
            if input.flag("count_include_pad", count_include_pad) and not counts_padding:
                reason = "cannot be used with where, nodata, weights, min_count or a mask, for which padding is no data"
                raise ValueError(input.complaint("count_include_pad", count_include_pad, reason))
            counts_padding = bool(count_include_pad)
        return Mean(counts_padding, divisor, self.omit_nan, self.missing, weights is not None, dtype)

    def sum(self) -> Sum:
        """It alone has a value for no cells."""
        return Sum(self.omit_nan, replace(self.missing, min_count=self.min_count))

    def variance(self, correction: Any, root: bool) -> Variance:
        lost = self.input.real("correction", correction)
        if not 0 <= lost < LARGEST_PRODUCT:
            raise ValueError(self.input.complaint("correction", correction, "must be from 0 to 2**62"))
        missing = replace(self.missing, min_count=max(self.min_count, floor(lost) + 1))
        return Variance(float(lost), root, self.omit_nan, missing)

    def quantile(self, q: Any, method: Any) -> Quantile:
        share = self.input.real("q", q)
        if not 0 <= share <= 1:
            raise ValueError(self.input.complaint("q", q, "must be from 0 to 1"))
        if not isinstance(method, str) or method not in METHODS:
            raise ValueError(self.input.complaint("method", method, f"must be one of {METHODS}"))
        return Quantile(float(share), str(method), self.omit_nan, self.missing)  # type: ignore[arg-type]

    def mode(self) -> Mode:
        return Mode(self.omit_nan, self.missing)

    def norm(self, norm_type: Any) -> Norm:
        p = self.input.real("norm_type", norm_type)
        if not (p == inf or 0 < p < 1e300):
            reason = "must be a positive number below 1e300, or infinity"
            raise ValueError(self.input.complaint("norm_type", norm_type, reason))
        return Norm(float(p))
