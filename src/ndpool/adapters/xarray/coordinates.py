"""The coordinates of a result: a window's mean for numbers and times, and otherwise its first."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from ndpool.model.call import Call
from ndpool.model.geometry import Axis
from ndpool.model.missing import Missing
from ndpool.model.reductions import Mean
from ndpool.model.windows import Explicit, borders_of

Run = Callable[[Call, Any], Any]
NOT_A_TIME = -(2**63)


def real_axis(call: Call, size: int) -> Axis:
    """Of a call on one dimension. Repeated cells would take a mean from where its window lies, and are left out."""
    (axis,) = call.windows.axes_on((size,))
    for border in borders_of(call.windows, (size,)):
        axis = border.unpadded(axis)._replace(mode=None)
    return axis


def stays(axis: Axis) -> bool:
    return axis.count == axis.size and axis.step == axis.den


def _firsts(axis: Axis) -> Any:
    starts = (np.arange(axis.count) * axis.step + axis.phase) // axis.den - axis.pad_lo
    return np.where(starts < 0, starts % axis.dilation, starts).clip(0, axis.size - 1)


def _is_calendar_time(variable: Any) -> bool:
    """cftime's dates are objects."""
    return bool(
        variable.dtype == object and variable.size and hasattr(variable[(0,) * variable.ndim].values.item(), "calendar")
    )


def _means(variable: Any, axes: dict[Hashable, Axis], run: Run) -> Any:
    for dim in variable.dims:
        if dim in axes and (axis := axes[dim]).has_empty_window():  # such a window gets the nearest cell's
            variable = variable.isel({dim: np.arange(-axis.pad_lo, axis.size + axis.pad_hi).clip(0, axis.size - 1)})
            axes = axes | {dim: axis._replace(size=variable.sizes[dim], pad_lo=0, pad_hi=0)}
    dims = [dim for dim in variable.dims if dim in axes]
    call = Call(Explicit(tuple(map(variable.dims.index, dims)), tuple(axes[dim] for dim in dims)), Mean(omit_nan=True))
    exact, data = replace(call, operation=Mean(missing=Missing(nodata=NOT_A_TIME), dtype="int64")), variable.data
    if variable.dtype.kind in "mM":
        return run(exact, data.astype(np.int64)).astype(variable.dtype)
    if variable.dtype == object:
        origin = variable.values.flat[0]
        return origin + run(exact, (variable.values - origin).astype("m8[us]").view(np.int64)).view("m8[us]").astype(
            object
        )
    data = data if isinstance(variable.dtype, np.dtype) else np.asarray(data)  # one of pandas' own types
    return run(call, data if variable.dtype.kind == "f" else data.astype(np.float64))


def pooled(labels: Any, axes: dict[Hashable, Axis], run: Run) -> Any:
    """`labels` is a Dataset. Of its variables, only coordinates have pooled dimensions."""
    axes = {dim: axis for dim, axis in axes.items() if dim in labels.dims and not stays(axis)}
    result = labels.isel({dim: _firsts(axis) for dim, axis in axes.items()})
    for name, variable in labels.variables.items():
        is_stacked = name in labels.xindexes and labels.xindexes.is_multi(name)
        is_time = isinstance(variable.dtype, np.dtype) and (variable.dtype.kind in "mM" or _is_calendar_time(variable))
        has_mean = is_time or variable.dtype.kind in "iuf"
        if axes.keys() & variable.dims and has_mean and not is_stacked and result[name].size:
            means = {name: xr.Variable(variable.dims, _means(variable, axes, run), variable.attrs)}
            result = result.assign_coords(means)
    return result
