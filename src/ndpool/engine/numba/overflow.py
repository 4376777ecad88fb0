"""A sum of finite values can overflow although their mean cannot, as with the usual fill values of rasters.

Kernels only report that it may have happened. The call is then run again with `shrinks` set, which is of no use
for tiny terms, and so supplies only the results that were not finite. A norm's plain powers are mended in the same way.
"""

from collections.abc import Sequence
from functools import reduce
from operator import add, or_

import numpy as np

from ndpool.model.dtypes import FLOAT32_TERMS, FLOATS, ITEMSIZE
from ndpool.model.reductions import Mean

from .settings import Settings
from .vectors import Value, folded, is_nan, math, when

SHRINK = 2.0**-64
REGISTER_BYTES = 32


class Watched(Value):
    """A sum that has been tested already."""


def shrunk(k: Settings, term: Value) -> Value:
    return term * SHRINK if k.shrinks else term


def quotient(k: Settings, total: Value, divisor: Value) -> Value:
    """Of a sum of terms that went through `shrunk`."""
    if k.shrinks:
        return total / divisor * (1 / SHRINK)
    if k.working == "float64" not in (k.dtype, k.result_dtype):  # the digits that this loses are rounded off anyway
        return total * (1 / divisor)
    if _may_overflow(k) and not isinstance(total, Watched):
        _watch(k, total)
    return total / divisor


def watched_together(k: Settings, states: Sequence[tuple[Value, ...]]) -> Sequence[tuple[Value, ...]]:
    """With one branch for the states of several means. Across a branch for each, their cells would be spilled."""
    if not (isinstance(k.reduction, Mean) and _may_overflow(k) and states[1:]):
        return states
    _watch(k, *(total for total, *_ in states))
    return [(Watched(total.llvm, total.dtype), *rest) for total, *rest in states]


def _may_overflow(k: Settings) -> bool:
    is_as_wide = k.dtype == k.working or (k.dtype, k.working) == ("bfloat16", "float32")
    return is_as_wide and k.dtype in FLOATS and not (k.shrinks or k.summarise)


def watch_terms(k: Settings, terms: Value) -> None:
    """Of float32 sums that go on in float64. Only huge terms are reported, and so no infinity or NaN in the data."""
    if _is_widened(k, terms):
        sizes = math("fabs", terms)
        with when((is_large := sizes > 2.0**127 / FLOAT32_TERMS).any(), likely=False):  # noqa: SIM117
            with when((is_large & (sizes < np.inf)).any()):
                k.worker.report_overflow()


def watch_part(k: Settings, state: Sequence[Value]) -> None:
    """Of a float32 sum that goes on in float64."""
    if state and _is_widened(k, state[0]):
        _watch(k, state[0])


def _is_widened(k: Settings, sums: Value) -> bool:
    return (sums.dtype, k.working) == ("float32", "float64") and k.dtype in ("float32", "bfloat16")


def _watch(k: Settings, *totals: Value) -> None:
    # One register is cheaper to test than several, and adding them up keeps whatever is not finite.
    dtype = totals[0].dtype
    sums = folded(add, reduce(add, totals), REGISTER_BYTES // ITEMSIZE[dtype])
    with when(is_nan(sums - sums).any(), likely=False):
        bits = f"uint{8 * ITEMSIZE[dtype]}"
        # Opposite infinities give a NaN with this CPU's own bits. Any other NaN was in the data.
        with np.errstate(invalid="ignore"):
            own_nan = np.add(np.inf, -np.inf, dtype=dtype).view(bits)
        overflows = [(math("fabs", total) == np.inf) | (total.bits_as(bits) == own_nan) for total in totals]
        with when(reduce(or_, overflows).any()):
            k.worker.report_overflow()
