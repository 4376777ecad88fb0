"""NumPy's masked arrays. A masked cell is missing, and the result is masked where its window is empty."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, cast

import numpy as np

from ndpool.engine import dispatch
from ndpool.engine.arrays import Array, as_array, dtype_name, zero_unless
from ndpool.model.call import Call, Move, check_dtype, check_operand, pooling
from ndpool.model.missing import Missing, holds
from ndpool.model.reductions import Extreme, Mean, Norm, Reduction, Tally

from .base import Adapter, refuse_boxes


class MaskedAdapter(Adapter):
    def view(self, name: str, array: Any) -> Array:
        raise TypeError(
            f"{name} of shape {array.shape} is a masked array, which only pooling functions take, and only as "
            "their input or beside such an input: fill it, or pass an input's .data with where=~mask"
        )

    def is_masked(self, input: Any) -> bool:
        return True

    def takes_over(self, input: Any, operands: Sequence[Any]) -> bool:
        return True

    def run(self, call: Call, input: Any, operands: Sequence[Any]) -> Any:
        refuse_boxes(call.operands, input, "fill it")
        x, rule = as_array("input", input.data), cast(Reduction | Move, call.operation)
        check_dtype("input", x.shape, dtype_name(x.dtype))
        arrays = {name: _data(name, own, x) for name, own in zip(call.operands, operands, strict=True)}
        masks = [~mask for mask in map(np.ma.getmask, (input, *operands)) if mask.any()]
        if isinstance(rule, Move):
            mask = dispatch.run(call, np.ma.getmaskarray(input), [arrays["indices"]])
            return _like(input, dispatch.run(call, x, [arrays["indices"]]), mask, None)
        if masks:
            arrays["where"] = reduce(np.logical_and, [*masks, arrays["where"]] if "where" in arrays else masks)
        if has_where := "where" in arrays:
            arrays["where"] = arrays["where"].astype(bool, copy=False)

        def run(rule: Any, x: Array, indices: Any = None) -> Any:
            own = pooling(call.windows, rule, indices)
            return dispatch.run(own, x, [arrays[name] for name in own.operands])

        def empty_windows(tally: Tally) -> Array:
            if tally == Tally(missing=Missing(True, fill=0)):  # then the mask alone tells, in a byte for each cell
                return ~run(Extreme(), np.broadcast_to(arrays["where"], x.shape))
            return run(tally, x) == 0

        if isinstance(rule, Norm):
            y = run(rule, zero_unless(arrays["where"], x) if has_where else x)
            return _like(input, y, empty_windows(Tally(missing=Missing(has_where, fill=0))), None)
        missing = replace(rule.missing, where=has_where)
        result = run(replace(rule, missing=missing), x, call.indices)
        if call.indices:
            return _like(input, result[0], result[1] < 0, missing.nodata), result[1]
        weighted = isinstance(rule, Mean) and rule.weighted
        may_be_empty = weighted or missing.min_count > (not (missing.hides_cells or rule.omit_nan))
        mask = may_be_empty and empty_windows(Tally(weighted, None, rule.omit_nan, replace(missing, fill=0)))
        return _like(input, result, mask, missing.nodata)


ADAPTER = MaskedAdapter()


def _data(name: str, operand: Any, x: Array) -> Array:
    if not isinstance(operand, np.ma.MaskedArray):
        array = as_array(name, operand)
    else:
        array = as_array(name, operand.filled(-1) if name == "indices" else operand.data)
    if name != "indices":
        check_operand(name, array.shape, dtype_name(array.dtype), x.shape)
    return array


def _like(input: Any, y: Array, mask: Any, nodata: Any) -> Any:
    """With the input's fill value, where the result can hold it."""
    fill = input.fill_value.item() if nodata is None else nodata
    is_held = not isinstance(fill, bytes) and holds(dtype_name(y.dtype), fill)  # NumPy's default for bfloat16 is text
    return np.ma.MaskedArray(y, mask, fill_value=fill if is_held else None)
