"""Pools Dask arrays lazily. Each output chunk gets the cells under its windows, and pools them as any array."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise
from math import isnan, prod
from operator import getitem
from typing import Any

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array

from ndpool.api import calls
from ndpool.engine.arrays import Array, as_numbers, check_dtype
from ndpool.engine.pooling import describe
from ndpool.model.geometry import Axis
from ndpool.model.reductions import Extreme, Reduction
from ndpool.model.windows import Explicit, Shape, Windows, resized

Part = tuple[range, Axis]  # the cells that a chunk reads along an axis, and its windows on them


def _check(x: Any) -> None:
    if any(map(isnan, x.shape)):
        raise ValueError(f"input of shape {x.shape} has chunks of unknown size: call its compute_chunk_sizes() first")
    check_dtype("input", x)
    as_numbers("input's chunk", meta_from_array(x))


def _parts(axis: Axis, chunks: Sequence[int]) -> list[Part]:
    """Windows go with the chunk in which they start. An axis that grows is cut further, to chunks no longer."""
    cuts = {0, axis.count}
    for edge in accumulate(chunks[:-1]):
        following = axis.windows_over(range(edge)).stop
        if 0 < following < axis.count and axis.window(following).start < axis.size:
            cuts.add(following)
    longest = max(chunks) if axis.den > 1 else axis.count
    runs = (range(start, stop) for start, stop in pairwise(sorted(cuts)))
    return [axis.part(run[at : at + longest]) for run in runs for at in range(0, len(run), longest)]


def pool(x: Any, windows: Windows, reduction: Reduction, with_indices: bool) -> Any:
    _check(x)
    whole = describe(x.shape, None, x.dtype.newbyteorder("="), windows, reduction)
    dtypes = whole.result_dtype, np.dtype(np.int32 if reduction == Extreme(floored=True) else np.int64)
    if not prod(whole.output_shape):
        results = [da.zeros_like(x, dtype, shape=whole.output_shape, chunks=-1) for dtype in dtypes]
        return tuple(results) if with_indices else results[0]

    x = x.rechunk(
        tuple(tuple(filter(None, lengths)) for lengths in x.chunks), method="tasks"
    )  # slicing drops empty ones
    parts = {dim: _parts(axis, x.chunks[dim]) for dim, axis in zip(windows.dims, whole.problem.axes, strict=True)}
    starts = [
        [cells.start for cells, _ in parts[dim]] if dim in parts else [0, *accumulate(lengths)]
        for dim, lengths in enumerate(x.chunks)
    ]
    chunks = [
        tuple(axis.count for _, axis in parts[dim]) if dim in parts else lengths for dim, lengths in enumerate(x.chunks)
    ]
    task = partial(_pool_chunk, x.shape, starts, parts, reduction, with_indices)
    for dim, own in parts.items():
        pieces = (x[(slice(None),) * dim + (slice(cells.start, cells.stop),)] for cells, _ in own)
        x = da.concatenate([piece.rechunk({dim: -1}, method="tasks") for piece in pieces], dim)
    metas = [meta_from_array(x, dtype=dtype) for dtype in dtypes]
    pooled = x.map_blocks(task, chunks=tuple(chunks), meta=metas[0], token="ndpool")
    return tuple(pooled.map_blocks(getitem, i, meta=meta) for i, meta in enumerate(metas)) if with_indices else pooled


def _pool_chunk(
    shape: Shape,
    starts: list[list[int]],
    parts: dict[int, list[Part]],
    reduction: Reduction,
    with_indices: bool,
    chunk: Array,
    block_id: Any = None,
) -> Any:
    windows = Explicit(tuple(parts), tuple(own[block_id[dim]][1] for dim, own in parts.items()))
    chunk = as_numbers("input's chunk", chunk)
    result: Any = calls.pool(chunk, chunk, windows, reduction, None, with_indices)
    if not with_indices:
        return result
    y, local = result
    rest, indices, spacing = local, np.zeros_like(local), 1
    for dim in reversed(range(len(shape)) if reduction == Extreme(floored=True) else windows.dims):
        rest, coordinate = divmod(rest, max(chunk.shape[dim], 1))
        indices += (coordinate + starts[dim][block_id[dim]]) * spacing
        spacing *= shape[dim]
    return y, np.where(local < 0, local, indices)


def unpool(x: Any, indices: Any, dims: tuple[int, ...], shape: Shape) -> Any:
    """An index may point anywhere in its plane, so each output chunk is made of whole planes."""
    _check(x)
    indices = da.asarray(indices)
    if indices.shape != x.shape:
        raise ValueError(f"indices has shape {indices.shape}, but needs that of the input (input shape {x.shape})")
    if indices.dtype.kind not in "iu":
        raise TypeError(f"indices has dtype {indices.dtype}, but needs int64 or int32 (input shape {x.shape})")
    x, sizes = x.rechunk(dict.fromkeys(dims, -1), method="tasks"), [shape[dim] for dim in dims]
    chunks = tuple((shape[dim],) if dim in dims else lengths for dim, lengths in enumerate(x.chunks))
    meta = meta_from_array(x, dtype=x.dtype.newbyteorder("="))
    task = partial(_unpool_chunk, dims, sizes)
    return da.map_blocks(task, x, indices.rechunk(x.chunks, method="tasks"), chunks=chunks, meta=meta, token="ndpool")


def _unpool_chunk(dims: tuple[int, ...], sizes: list[int], chunk: Array, indices: Array) -> Any:
    chunk = as_numbers("input's chunk", chunk)
    return calls.unpool(chunk, chunk, indices, resized(chunk.shape, dims, sizes), dims)
