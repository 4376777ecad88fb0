"""Pools the data of each variable, whatever kind of array holds it, and puts the labels back."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr

from ndpool.engine.arrays import Array, library_of, on_gpu
from ndpool.model.call import Call, Move

from ..base import Adapter, Function, refuse_boxes
from . import coordinates
from .names import Named

OPERANDS = "indices", "where", "weights"


class XarrayAdapter(Adapter):
    is_wrapper = True

    def view(self, name: str, array: Any) -> Array:
        raise TypeError(
            f"{name} is an xarray {type(array).__name__}, which only pooling functions take, and only as their input "
            "or beside such an input: pass its .data"
        )

    def unwrap(self, function: Function, input: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arguments, is_array = function.by_name(args, kwargs), isinstance(input, xr.DataArray)
        refuse_boxes(arguments, input, "pass its .data")
        if arguments.pop("out", None) is not None:
            raise TypeError(f"out cannot be used with a {type(input).__name__} as input (sizes {dict(input.sizes)})")
        operands = {name: arguments[name] for name in OPERANDS if arguments.get(name) is not None}
        named = Named(function, arguments | dict.fromkeys(operands, True), input.sizes, input.dims if is_array else ())
        variables = {input.name: input} if is_array else {n: v for n, v in input.items() if _is_pooled(v, named)}
        results = {name: _pool(variable, named, operands) for name, variable in variables.items()}
        labels = _labels(input.coords.to_dataset() if is_array else input.drop_vars(list(variables)), named)
        if is_array:
            parts = [xr.DataArray(variable, labels.coords, name=input.name) for variable in results[input.name]]
        else:
            count = 1 + bool(named.along(named.dims[0]).indices)
            parts = [labels.assign({name: own[part] for name, own in results.items()}) for part in range(count)]
            parts = [parts[0][[*input.data_vars, *parts[0].coords]], *(part[list(results)] for part in parts[1:])]
        return tuple(parts) if parts[1:] else parts[0]


ADAPTER = XarrayAdapter()


def _is_pooled(variable: Any, named: Named) -> bool:
    is_pooled = any(dim in named.dims for dim in variable.dims)
    if is_pooled and variable.dtype.kind not in "biuf" and variable.dtype.name != "bfloat16":
        raise TypeError(
            f"the variable {variable.name!r} has dtype {variable.dtype}, which cannot be pooled: "
            "convert it to numbers, drop it, or make it a coordinate with set_coords"
        )
    return is_pooled


def _pool(array: Any, named: Named, operands: dict[str, Any]) -> list[Any]:
    beside = {name: _by_position(name, operand, array) for name, operand in operands.items()}
    if array.chunks is None and any(hasattr(operand, "dask") for operand in beside.values()):
        array = array.chunk()
    result = named.function.run(array.data, (), named.plain(array.dims) | beside)
    values, *indices = result if isinstance(result, tuple) else (result,)
    return [xr.Variable(array.dims, values, array.attrs), *(xr.Variable(array.dims, own) for own in indices)]


def _by_position(name: str, operand: Any, array: Any) -> Any:
    if isinstance(operand, xr.Dataset):
        if array.name not in operand:
            raise ValueError(f"{name} is a Dataset that lacks the variable {array.name!r}")
        operand = operand[array.name]
    operand = xr.DataArray(operand) if isinstance(operand, xr.Variable) else operand
    if not isinstance(operand, xr.DataArray):
        return operand
    if not set(operand.dims) <= set(array.dims):
        raise ValueError(
            f"{name} has the dimensions {operand.dims}, but {array.name or 'the input'} has only {array.dims}"
        )
    try:
        xr.align(array, operand, join="exact", copy=False)
    except ValueError as error:
        raise ValueError(f"{name} must have the input's sizes and coordinates: {error}") from None
    data = operand.variable.transpose(*array.dims, missing_dims="ignore").data
    data = data if isinstance(operand.dtype, np.dtype) else np.asarray(data)  # one of pandas' own types
    data = data[tuple(slice(None) if dim in operand.dims else None for dim in array.dims)]
    # What is made of coordinates is on the host, wherever the data is.
    like = getattr(array.data, "_meta", array.data)
    return library_of(like).asarray(data) if on_gpu(like) and operand.chunks is None else data


def _labels(labels: Any, named: Named) -> Any:
    calls: dict[Hashable, Call] = {dim: named.along(dim) for dim in named.dims}
    if isinstance(calls[named.dims[0]].operation, Move):  # nothing says where the cells between the indices lie
        return labels.drop_dims(named.dims, errors="ignore")
    axes = {dim: coordinates.real_axis(call, named.sizes[dim]) for dim, call in calls.items()}
    return coordinates.pooled(labels, axes, named.function.run_call)
