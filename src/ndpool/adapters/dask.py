"""Pools Dask arrays lazily. Each output chunk gets the cells under its windows, and pools them as any array."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from math import isnan, prod
from operator import getitem
from typing import Any

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array

from ndpool.engine import dispatch
from ndpool.engine.arrays import Array, as_array, dtype_name, numpy_dtype, refuse_masks, without_repeats
from ndpool.engine.padding import padded_shape, renumber
from ndpool.model.borders import Border
from ndpool.model.call import Call, Move, check_operand, check_sizes, result_spec
from ndpool.model.geometry import Axis, ceil_div
from ndpool.model.windows import Explicit, Shape, borders_of

from . import dlpack, masked
from .base import Adapter, refuse_boxes

Part = tuple[range, Axis]  # the cells that a chunk reads along an axis, and its windows on them


class DaskAdapter(Adapter):
    def view(self, name: str, array: Any) -> Array:
        raise TypeError(
            f"{name} is a Dask array, which only pooling functions take, and only as their input or beside such an "
            "input: compute() it"
        )

    def is_masked(self, input: Any) -> bool:
        return isinstance(meta_from_array(input), np.ma.MaskedArray)

    def takes_over(self, input: Any, operands: Sequence[Any]) -> bool:
        if any(map(isnan, input.shape)):
            raise ValueError(
                f"input of shape {input.shape} has chunks of unknown size: call its compute_chunk_sizes() first"
            )
        return True

    def run(self, call: Call, input: Any, operands: Sequence[Any]) -> Any:
        refuse_boxes(call.operands, input, "compute() it")
        native, specs = input.dtype.newbyteorder("="), result_spec(call, input.shape, dtype_name(input.dtype))
        check_sizes(call, input.shape, native.name)
        if not (is_masked := self.is_masked(input)):
            _view_chunk(meta_from_array(input))
        dtypes = [native if spec.dtype == native.name else numpy_dtype(spec.dtype) for spec in specs]
        if isinstance(call.operation, Move):
            return _move(call, input, da.asarray(operands[0]), dtypes[0], is_masked)
        operands = [
            _operand(name, operand, input.shape, is_masked)
            for name, operand in zip(call.operands, operands, strict=True)
        ]
        if prod(specs[0].shape):
            results = _pool(call, input, operands, dtypes, is_masked)
        else:
            results = [da.zeros_like(input, dtype, shape=specs[0].shape, chunks=-1) for dtype in dtypes]
        return tuple(results) if call.indices else results[0]


ADAPTER = DaskAdapter()


def _view_chunk(chunk: Any) -> Array:
    return (dlpack.ADAPTER.view if dlpack.is_foreign(chunk) else as_array)("input's chunk", chunk)


def _run_chunk(call: Call, is_masked: bool, chunk: Any, *operands: Any) -> Any:
    if is_masked:
        return masked.ADAPTER.run(call, np.ma.asanyarray(chunk), operands)
    return dispatch.run(call, _view_chunk(chunk), [*map(_view_chunk, operands)])


def _operand(name: str, operand: Any, shape: Shape, is_masked: bool) -> Any:
    if not isinstance(operand, da.Array):
        array = (
            operand
            if is_masked and isinstance(operand, np.ma.MaskedArray)
            else without_repeats(as_array(name, operand))
        )
        operand = da.from_array(array, chunks=-1, name=False)
    if not is_masked:
        refuse_masks(name, meta_from_array(operand))
    check_operand(name, operand.shape, dtype_name(operand.dtype), shape)
    return operand[(None,) * (len(shape) - operand.ndim)]


def _parts(axis: Axis, chunks: Sequence[int]) -> list[Part]:
    """Even chunks give even ones, which Zarr needs. Otherwise windows go with the chunk in which they start.

    An axis that grows is cut further, to chunks no longer than it had.
    """
    cuts, longest = {0, axis.count}, max(chunks) if axis.den > axis.step else axis.count
    if len(chunks) > 1 and len(set(chunks[:-1])) == 1 and chunks[-1] <= chunks[0]:
        longest = min(longest, ceil_div(chunks[0] * axis.den, axis.step))
    else:
        cuts.update(min(ceil_div(edge * axis.den, axis.step), axis.count) for edge in accumulate(chunks[:-1]))
    runs = (range(start, stop) for start, stop in pairwise(sorted(cuts)))
    return [axis.part(run[at : at + longest]) for run in runs for at in range(0, len(run), longest)]


def _under_windows(array: Any, x: Any, parts: dict[int, list[Part]], borders: Sequence[Border]) -> Any:
    """A chunk for each of the output's. An axis that broadcasts against x has one for all."""
    dims = [dim for dim in range(x.ndim) if array.shape[dim] == x.shape[dim]]
    array = array.rechunk(tuple(x.chunks[dim] if dim in dims else (1,) for dim in range(x.ndim)), method="tasks")
    for border in (border for border in borders if border.dim in dims):
        ends = np.arange(border.low), np.arange(border.low + border.size, border.padded)
        low, high = ([da.take(array, border.cells(end), border.dim)] if len(end) else [] for end in ends)
        array = da.concatenate([*low, array, *high], border.dim)
    for dim in (dim for dim in parts if dim in dims):
        pieces = (array[(slice(None),) * dim + (slice(cells.start, cells.stop),)] for cells, _ in parts[dim])
        array = da.concatenate([piece.rechunk({dim: -1}, method="tasks") for piece in pieces], dim)
    return array


def _pool(call: Call, x: Any, operands: Sequence[Any], dtypes: Sequence[Any], is_masked: bool) -> list[Any]:
    windows = call.windows
    x = x.rechunk(
        tuple(tuple(filter(None, lengths)) for lengths in x.chunks), method="tasks"
    )  # slicing drops empty ones
    parts = {dim: _parts(axis, x.chunks[dim]) for dim, axis in zip(windows.dims, windows.axes_on(x.shape), strict=True)}
    starts = [
        [cells.start for cells, _ in parts[dim]] if dim in parts else [0, *accumulate(lengths)]
        for dim, lengths in enumerate(x.chunks)
    ]
    chunks = [
        tuple(axis.count for _, axis in parts[dim]) if dim in parts else lengths for dim, lengths in enumerate(x.chunks)
    ]
    task, borders = partial(_pool_chunk, call, is_masked, x.shape, starts, parts), borders_of(windows, x.shape)
    metas = [meta_from_array(x, dtype=dtype) for dtype in dtypes]
    metas[1:] = [np.ma.getdata(meta) if is_masked else meta for meta in metas[1:]]
    arrays = (_under_windows(array, x, parts, borders) for array in (x, *operands))
    pooled = da.map_blocks(task, *arrays, chunks=tuple(chunks), meta=metas[0])
    return [pooled.map_blocks(getitem, i, meta=meta) for i, meta in enumerate(metas)] if call.indices else [pooled]


def _pool_chunk(
    call: Call,
    is_masked: bool,
    shape: Shape,
    starts: list[list[int]],
    parts: dict[int, list[Part]],
    chunk: Any,
    *operands: Any,
    block_id: Any = None,
) -> Any:
    windows = Explicit(tuple(parts), tuple(own[block_id[dim]][1] for dim, own in parts.items()))
    result = _run_chunk(replace(call, windows=windows), is_masked, chunk, *operands)
    if not call.indices:
        return result
    (y, local), borders = result, borders_of(call.windows, shape)
    rest, indices, spacing = local, np.zeros_like(local), 1
    for dim in reversed(range(len(shape)) if call.indices == "array" else windows.dims):
        position, rest = rest, rest // max(chunk.shape[dim], 1)  # NumPy's divmod is many times as slow
        indices += (position - rest * chunk.shape[dim] + starts[dim][block_id[dim]]) * spacing
        spacing *= padded_shape(shape, borders)[dim]
    indices = np.where(local < 0, local, indices)
    if borders:
        renumber(indices, shape, windows.dims, borders)
    return y, indices


def _move(call: Call, x: Any, indices: Any, dtype: Any, is_masked: bool) -> Any:
    """An index may point anywhere in its plane, so each output chunk is made of whole planes."""
    if indices.shape != x.shape:
        raise ValueError(f"indices has shape {indices.shape}, but needs that of the input (input shape {x.shape})")
    if indices.dtype.kind not in "iu":
        raise TypeError(f"indices has dtype {indices.dtype}, but needs int64 or int32 (input shape {x.shape})")
    dims, shape = call.windows.dims, call.output_shape(x.shape)
    x = x.rechunk(dict.fromkeys(dims, -1), method="tasks")
    chunks = tuple((shape[dim],) if dim in dims else lengths for dim, lengths in enumerate(x.chunks))
    indices, meta = indices.rechunk(x.chunks, method="tasks"), meta_from_array(x, dtype=dtype)
    return da.map_blocks(partial(_run_chunk, call, is_masked), x, indices, chunks=chunks, meta=meta)
