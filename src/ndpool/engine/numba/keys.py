"""Values as unsigned integers in the same order, and the quantiles between them.

The two zeros have one key. So have all NaNs, and only that of a missing cell is higher.
"""

from typing import cast

from ndpool.model.dtypes import FLOATS, ITEMSIZE
from ndpool.model.reductions import Quantile

from .settings import Settings
from .vectors import Number, Value, larger, math, select, splat

MISSING, NAN = -1, -2
_INFINITY = {"float16": 0x7C00, "bfloat16": 0x7F80, "float32": 0x7F8 << 20, "float64": 0x7FF << 52}


def key_dtype(dtype: str) -> str:
    return f"uint{8 * ITEMSIZE[dtype]}"


def _sign(dtype: str) -> int:
    return 1 << 8 * ITEMSIZE[dtype] - 1


def to_keys(values: Value) -> Value:
    bits, sign = values.bits_as(key_dtype(values.dtype)), _sign(values.dtype)
    if values.dtype not in FLOATS:
        return bits ^ sign if values.is_signed else bits
    size = bits & (sign - 1)
    return select(size > _INFINITY[values.dtype], NAN, select(bits >= sign, sign - size, bits + sign))


def from_keys(keys: Value, dtype: str) -> Value:
    sign = _sign(dtype)
    if dtype not in FLOATS:
        return (keys ^ sign).bits_as(dtype) if dtype.startswith("int") else keys
    return select(keys >= sign, keys - sign, (sign - keys) | sign).bits_as(dtype)


def places(k: Settings, count: Value, has_nan: Value | bool) -> tuple[Value, Value, Value]:
    """The ranks of the two cells that a quantile lies between, and how far from the first. Others select one."""
    rule, last = cast(Quantile, k.reduction), larger(count - 1, 0).to("float64")
    place = select(has_nan, last, last * rule.q)
    low = math("floor", place)
    lower, higher = low.to(count.dtype), select(place > low, low + 1, low).to(count.dtype)
    return higher if rule.method == "higher" else lower, higher, place - low


def between(k: Settings, low: Value, high: Value, fraction: Number) -> Value:
    if cast(Quantile, k.reduction).method != "linear":
        return low
    low, high = low.to("float64"), high.to("float64")
    return select(low == high, low, low * (1 - splat(fraction, "float64")) + high * fraction)
