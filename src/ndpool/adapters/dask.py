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
from ndpool.engine.arrays import Array, as_array, dtype_name
from ndpool.model.call import Call, Move, check_sizes, result_spec
from ndpool.model.geometry import Axis, ceil_div
from ndpool.model.windows import Explicit, Shape

from . import dlpack
from .base import Adapter

Part = tuple[range, Axis]  # the cells that a chunk reads along an axis, and its windows on them


class DaskAdapter(Adapter):
    def view(self, name: str, array: Any) -> Array:
        raise TypeError(
            f"{name} is a Dask array, for which there are no gradients; only an input can be one: compute() it"
        )

    def takes_over(self, input: Any, operands: Sequence[Any]) -> bool:
        if any(map(isnan, input.shape)):
            raise ValueError(
                f"input of shape {input.shape} has chunks of unknown size: call its compute_chunk_sizes() first"
            )
        return True

    def run(self, call: Call, input: Any, operands: Sequence[Any]) -> Any:
        native, specs = input.dtype.newbyteorder("="), result_spec(call, input.shape, dtype_name(input.dtype))
        check_sizes(call, input.shape, native.name)
        _view_chunk(meta_from_array(input))
        dtypes = [native if spec.dtype == native.name else np.dtype(spec.dtype) for spec in specs]
        if isinstance(call.operation, Move):
            return _move(call, input, da.asarray(operands[0]), dtypes[0])
        if prod(specs[0].shape):
            results = _pool(call, input, dtypes)
        else:
            results = [da.zeros_like(input, dtype, shape=specs[0].shape, chunks=-1) for dtype in dtypes]
        return tuple(results) if call.indices else results[0]


ADAPTER = DaskAdapter()


def _view_chunk(chunk: Any) -> Array:
    return (dlpack.ADAPTER.view if dlpack.is_foreign(chunk) else as_array)("input's chunk", chunk)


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


def _pool(call: Call, x: Any, dtypes: Sequence[Any]) -> list[Any]:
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
    task = partial(_pool_chunk, call, x.shape, starts, parts)
    for dim, own in parts.items():
        pieces = (x[(slice(None),) * dim + (slice(cells.start, cells.stop),)] for cells, _ in own)
        x = da.concatenate([piece.rechunk({dim: -1}, method="tasks") for piece in pieces], dim)
    metas = [meta_from_array(x, dtype=dtype) for dtype in dtypes]
    pooled = x.map_blocks(task, chunks=tuple(chunks), meta=metas[0])
    return [pooled.map_blocks(getitem, i, meta=meta) for i, meta in enumerate(metas)] if call.indices else [pooled]


def _pool_chunk(
    call: Call, shape: Shape, starts: list[list[int]], parts: dict[int, list[Part]], chunk: Any, block_id: Any = None
) -> Any:
    windows = Explicit(tuple(parts), tuple(own[block_id[dim]][1] for dim, own in parts.items()))
    result = dispatch.run(replace(call, windows=windows), _view_chunk(chunk))
    if not call.indices:
        return result
    y, local = result
    rest, indices, spacing = local, np.zeros_like(local), 1
    for dim in reversed(range(len(shape)) if call.indices == "array" else windows.dims):
        rest, coordinate = divmod(rest, max(chunk.shape[dim], 1))
        indices += (coordinate + starts[dim][block_id[dim]]) * spacing
        spacing *= shape[dim]
    return y, np.where(local < 0, local, indices)


def _move(call: Call, x: Any, indices: Any, dtype: Any) -> Any:
    """An index may point anywhere in its plane, so each output chunk is made of whole planes."""
    if indices.shape != x.shape:
        raise ValueError(f"indices has shape {indices.shape}, but needs that of the input (input shape {x.shape})")
    if indices.dtype.kind not in "iu":
        raise TypeError(f"indices has dtype {indices.dtype}, but needs int64 or int32 (input shape {x.shape})")
    dims, shape = call.windows.dims, call.output_shape(x.shape)
    x = x.rechunk(dict.fromkeys(dims, -1), method="tasks")
    chunks = tuple((shape[dim],) if dim in dims else lengths for dim, lengths in enumerate(x.chunks))
    indices, meta = indices.rechunk(x.chunks, method="tasks"), meta_from_array(x, dtype=dtype)
    return da.map_blocks(partial(_move_chunk, call), x, indices, chunks=chunks, meta=meta)


def _move_chunk(call: Call, chunk: Any, indices: Any) -> Any:
    return dispatch.run(call, _view_chunk(chunk), [_view_chunk(indices)])
