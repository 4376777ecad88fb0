"""The engine's steps as JAX functions with no derivatives. They read and fill XLA's buffers in place, on its stream."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any, cast

import jax
import numpy as np
from jax import numpy as jnp
from jax.experimental.buffer_callback import buffer_callback

from ndpool.adapters.base import NOWHERE_ELSE
from ndpool.engine import dispatch, float_mode
from ndpool.engine.arrays import Array, check_indices, location
from ndpool.engine.host import IS_LENT
from ndpool.engine.jobs import Moving, Pooling, prepare
from ndpool.engine.pullback import LocalSlopes
from ndpool.model.call import Call
from ndpool.model.windows import Shape

DLPACK_CPU = 1


def _stored(dtype: Any) -> Any:
    """A buffer on a GPU cannot describe bfloat16."""
    return np.dtype(np.uint16) if dtype == jnp.bfloat16 else dtype


def _view(buffer: Any, dtype: Any) -> Array:
    kind, device = buffer.__dlpack_device__()
    if kind == DLPACK_CPU:
        return np.asarray(buffer).view(dtype)
    address, size = buffer.__cuda_array_interface__["data"][0], prod(buffer.shape) * dtype.itemsize
    return dispatch.sharing().view(dispatch.sharing().pointer_to(address, size, buffer, device), buffer.shape, dtype)


def _beside(context: Any, buffer: Any) -> AbstractContextManager[Any]:
    kind, device = buffer.__dlpack_device__()
    return NOWHERE_ELSE if kind == DLPACK_CPU else dispatch.sharing().as_guest(device, context.stream)


def _through_callback(step: Callable[..., None], call: Call, specs: Sequence[tuple[Shape, Any]], *arrays: Any) -> Any:
    """step(call, *views of the arrays and then of the results). Under vmap, all have more axes in front."""
    dtypes = [array.dtype for array in arrays] + [jax.dtypes.canonicalize_dtype(dtype) for _, dtype in specs]
    rank, mode = arrays[0].ndim, float_mode.current()  # XLA's threads flush subnormals

    def callback(context: Any, results: Any, *buffers: Any) -> None:
        IS_LENT.set(True)
        with float_mode.borrowing(mode), _beside(context, buffers[0]):
            step(call.batched(len(buffers[0].shape) - rank), *map(_view, (*buffers, *results), dtypes))

    own = dtypes[len(arrays) :]
    shapes = [jax.ShapeDtypeStruct(shape, _stored(dtype)) for (shape, _), dtype in zip(specs, own, strict=True)]
    results = buffer_callback(
        lambda *arguments: copy_context().run(callback, *arguments), shapes, vmap_method="broadcast_all"
    )(*(a.view(_stored(a.dtype)) for a in arrays))
    return [result.view(dtype) for result, dtype in zip(results, own, strict=True)]


def _compute(call: Call, x: Array, *arrays: Array) -> None:
    job, operands = prepare(call, x.shape, None, x.dtype), arrays[: len(call.operands)]
    (y, *taps), (backend, _) = arrays[len(operands) :], dispatch.select(x, job)
    with backend.device_of(x):
        # Without its 64-bit mode, JAX has float32 where the mean of wide integers is float64.
        own = y if y.dtype == job.result_dtype else backend.empty(y.shape, job.result_dtype)
        job.compute(backend, x, operands, own, *taps)
        if own is not y:
            y[...] = own


@partial(jax.jit, static_argnums=(0, 1))
def run(call: Call, keep_taps: bool, x: Any, *operands: Any) -> Any:
    """The values, and the taps if they are asked for."""
    job = prepare(call, x.shape, None, x.dtype)
    if isinstance(job, Moving):
        check_indices("indices", operands[0], job.indexed, location(operands[0]), x.shape)
    specs = [(job.output_shape, job.result_dtype)]
    if keep_taps:
        specs.append((job.output_shape, job.tap_dtype))
    return _through_callback(_compute, replace(call, indices=None), specs, x, *operands)


def _with_batch(shape: Shape, array: Array) -> Shape:
    return (*array.shape[: array.ndim - len(shape)], *shape)


@partial(jax.jit, static_argnums=(0, 2))
def locate(call: Call, taps: Any, shape: Shape) -> Any:
    def step(call: Call, taps: Array, indices: Array) -> None:
        job = cast(Pooling, prepare(call, _with_batch(shape, taps), None, np.dtype(np.float32)))
        backend, _ = dispatch.select(taps, job)
        with backend.device_of(taps):
            job.locate(backend, taps, indices)

    cells, dtype = prod(shape[dim] for dim in call.windows.dims), jax.dtypes.canonicalize_dtype(np.int64)
    if cells > np.iinfo(dtype).max:
        raise ValueError(f"indices need JAX's 64-bit mode (input shape {shape})")
    (indices,) = _through_callback(step, replace(call, indices="plane"), [(taps.shape, dtype)], taps)
    if call.indices != "array":
        return indices
    planes = jnp.arange(prod(shape) // cells).reshape(*shape[: call.windows.dims[0]], *(1,) * len(call.windows.dims))
    return jnp.where(indices < 0, indices, indices + planes * cells).astype(np.int32)


@partial(jax.jit, static_argnums=(0, 1))
def spread(call: Call, shape: Shape, dy: Any, *kept: Any) -> Any:
    def step(call: Call, dy: Array, *arrays: Array) -> None:
        *kept, dx = arrays
        job = prepare(call, dx.shape, None, dy.dtype)
        backend, _ = dispatch.select(dy, job)
        with backend.device_of(dy):
            job.spread(backend, dy, kept[0] if kept else None, dx, False, True)

    return _through_callback(step, replace(call, indices=None), [(shape, dy.dtype)], dy, *kept)[0]


@partial(jax.jit, static_argnums=(0, 1))
def slopes(call: Call, transposed: bool, source: Any, x: Any, *operands: Any) -> Any:
    """The gradient or the tangent, made by the engine. That has float64 where JAX may not."""

    def step(call: Call, source: Array, x: Array, *arrays: Array) -> None:
        job = cast(Pooling, prepare(call, x.shape, None, x.dtype))
        backend, _ = dispatch.select(x, job)
        with backend.device_of(x):
            own = LocalSlopes(job, backend, x, arrays[:-1], ordered=True)
            arrays[-1][...] = (own.gradient if transposed else own.tangent)(source)

    shape = x.shape if transposed else call.output_shape(x.shape)
    return _through_callback(step, call, [(shape, source.dtype)], source, x, *operands)[0]
