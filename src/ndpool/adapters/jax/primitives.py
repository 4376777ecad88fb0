"""How JAX differentiates a call, to any order and in both directions.

A result moves with its input by a linear map, which is one primitive. Its transpose is the gradient.
"""

from functools import partial
from typing import Any

import jax
import numpy as np
from jax import numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from ndpool.adapters import derivatives
from ndpool.engine.slopes import Slopes
from ndpool.model.call import Call
from ndpool.model.reductions import Keeps, Norm, Variance
from ndpool.model.windows import Shape

from . import callbacks


def results(call: Call, x: Any, *operands: Any) -> Any:
    if not call.indices:
        return JAX.run(call, x, *operands) if call.operation.keeps is Keeps.NO_GRADIENT else _values(call, x, *operands)
    y, taps = _values_and_taps(call, x, *operands)
    return y, callbacks.locate(call.for_gradient(), taps, x.shape)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _values(call: Call, x: Any, *operands: Any) -> Any:
    return callbacks.run(call, False, x, *operands)[0]


@_values.defjvp
def _values_jvp(call: Call, primals: Any, tangents: Any) -> Any:
    (x, *kept), keeps = primals, call.operation.keeps
    if keeps is Keeps.EVERYTHING:
        y = _values(call, x, *kept)
        if isinstance(call.operation, Variance):  # whose slopes are differences, which float32 would lose
            return y, _linear.bind(tangents[0], x, *kept, call=call, shape=x.shape, transposed=False)
        return y, Slopes(JAX, call, x, kept).tangent(tangents[0]).astype(y.dtype)
    if keeps is Keeps.TAPS:
        y, *kept = _values_and_taps(call, x, *kept)
    else:
        y, kept = _values(call, x, *kept), [x] if keeps is Keeps.INPUT else kept
    return y, _linear.bind(tangents[0], *kept, call=call.for_gradient(), shape=x.shape, transposed=False)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _values_and_taps(call: Call, x: Any, *operands: Any) -> Any:
    return tuple(callbacks.run(call, True, x, *operands))


@_values_and_taps.defjvp
def _values_and_taps_jvp(call: Call, primals: Any, tangents: Any) -> Any:
    y, taps = _values_and_taps(call, *primals)
    return (y, taps), (JAX.select(call.for_gradient(), tangents[0], taps), np.zeros(taps.shape, jax.dtypes.float0))


class Jax:
    xp, constant = jnp, staticmethod(jax.lax.stop_gradient)

    def run(self, call: Call, x: Any, *operands: Any) -> Any:
        if call.operation.keeps is Keeps.NOTHING:  # which is linear, and may have to be transposed
            return _linear.bind(x, call=call, shape=x.shape, transposed=False)
        if call.operation.keeps is Keeps.NO_GRADIENT:
            return callbacks.run(call, False, self.constant(x), *operands)[0]
        return _values(call, x, *operands)

    def taps(self, call: Call, x: Any, *operands: Any) -> Any:
        return callbacks.run(call, True, x, *operands)[1]

    def select(self, call: Call, dx: Any, taps: Any) -> Any:
        return _linear.bind(dx, taps, call=call, shape=dx.shape, transposed=False)

    def locate(self, call: Call, taps: Any, like: Any) -> Any:
        return callbacks.locate(call, taps, like.shape)

    def spread(self, call: Call, dy: Any, kept: Any, like: Any) -> Any:
        return _linear.bind(dy, *(() if kept is None else (kept,)), call=call, shape=like.shape, transposed=True)

    def converted(self, array: Any, dtype: str) -> Any:
        return array.astype(jax.dtypes.canonicalize_dtype(dtype))

    def cast(self, array: Any, like: Any) -> Any:
        return array.astype(like.dtype)


JAX = Jax()

# Its arguments are what it maps, and then what the forward pass kept, if anything. `shape` is the input's.
_linear = Primitive("ndpool_linear")


def _apply(source: Any, *kept: Any, call: Call, shape: Shape, transposed: bool) -> Any:
    if isinstance(call.operation, Variance):
        return callbacks.slopes(call, transposed, source, *kept)
    if transposed:
        return callbacks.spread(call, shape, source, *kept)
    return derivatives.tangent(JAX, call, source, *kept) if kept else _values(call, source)


def _by_slopes(call: Call, transposed: bool, source: Any, operands: Any, x: Any) -> Any:
    own = Slopes(JAX, call, x, operands)
    return (own.gradient if transposed else own.tangent)(source).astype(source.dtype)


def _abstract(source: Any, *kept: Any, call: Call, shape: Shape, transposed: bool) -> Any:
    return jax.core.ShapedArray(shape if transposed else call.output_shape(shape), source.dtype)


def _transpose(cotangent: Any, source: Any, *kept: Any, transposed: bool, **same: Any) -> Any:
    moved = _linear.bind(ad.instantiate_zeros(cotangent), *kept, transposed=not transposed, **same)
    return [moved, *(None for _ in kept)]


def _jvp(primals: Any, tangents: Any, *, call: Call, **same: Any) -> Any:
    (source, *kept), apply = primals, partial(_linear.bind, call=call, **same)
    result, moves = apply(*primals), [] if type(tangents[0]) is ad.Zero else [apply(tangents[0], *kept)]
    if isinstance(call.operation, Norm) and type(dx := tangents[1]) is not ad.Zero:
        if same["transposed"]:
            moves.append(derivatives.curvature(JAX, call, dx, kept[0], source))
        else:
            moves.append(jax.jvp(partial(derivatives.tangent, JAX, call, source), kept, [dx])[1])
    elif isinstance(call.operation, Variance) and type(dx := tangents[1]) is not ad.Zero:
        moves.append(jax.jvp(partial(_by_slopes, call, same["transposed"], source, kept[1:]), kept[:1], [dx])[1])
    return result, sum(moves[1:], moves[0]) if moves else ad.Zero(jax.typeof(result))


def _batch(arrays: Any, dims: Any, *, call: Call, shape: Shape, transposed: bool) -> Any:
    size = next(array.shape[dim] for array, dim in zip(arrays, dims, strict=True) if dim is not None)
    arrays = [batching.bdim_at_front(array, dim, size) for array, dim in zip(arrays, dims, strict=True)]
    return _linear.bind(*arrays, call=call.batched(), shape=(size, *shape), transposed=transposed), 0


_linear.def_impl(_apply)
_linear.def_abstract_eval(_abstract)
mlir.register_lowering(_linear, mlir.lower_fun(_apply, multiple_results=False))
ad.primitive_transposes[_linear] = _transpose
ad.primitive_jvps[_linear] = _jvp
batching.primitive_batchers[_linear] = _batch
