"""A sum of finite values can overflow although their mean cannot, as with the usual fill values of rasters.

Kernels only report that it may have happened. The call is then run again with `shrinks` set, which is of no use
for tiny terms, and so supplies only the results that were not finite. A norm's plain powers are mended in the same way.
"""

from collections.abc import Sequence

import numpy as np

from ndpool.model.dtypes import FLOAT32_TERMS, ITEMSIZE

from .settings import Settings
from .vectors import Value, folded, is_nan, math, when

SHRINK = 2.0**-64
REGISTER_BYTES = 32


def shrunk(k: Settings, term: Value) -> Value:
    return term * SHRINK if k.shrinks else term


def quotient(k: Settings, total: Value, divisor: Value) -> Value:
    """Of a sum of terms that went through `shrunk`."""
    if k.shrinks:
        return total / divisor * (1 / SHRINK)
    if k.working == "float64" not in (k.dtype, k.result_dtype):  # the digits that this loses are rounded off anyway
        return total * (1 / divisor)
    if k.dtype == k.working or (k.dtype, k.working) == ("bfloat16", "float32"):
        _watch(k, total)
    return total / divisor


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


def _watch(k: Settings, total: Value) -> None:
    # One register is cheaper to test than several, and adding them up keeps whatever is not finite.
    sums = folded(Value.__add__, total, REGISTER_BYTES // ITEMSIZE[total.dtype])
    with when(is_nan(sums - sums).any(), likely=False):
        size, bits = math("fabs", total), f"uint{8 * ITEMSIZE[total.dtype]}"
        # Opposite infinities give a NaN with this CPU's own bits. Any other NaN was in the data.
        with np.errstate(invalid="ignore"):
            own_nan = np.add(np.inf, -np.inf, dtype=total.dtype).view(bits)
        with when(((size == np.inf) | (total.bits_as(bits) == own_nan)).any()):
            k.worker.report_overflow()
