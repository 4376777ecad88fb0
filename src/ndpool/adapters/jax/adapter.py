"""Where the pooling functions send JAX's arrays."""

from collections.abc import Sequence
from typing import Any

import jax

from ndpool.adapters.dlpack import DlpackAdapter
from ndpool.engine.arrays import as_array, without_repeats
from ndpool.model.call import Call, check_operand


class JaxAdapter(DlpackAdapter):
    def with_namespace(self, name: str, array: Any) -> tuple[Any, Any]:
        return jax.numpy, array

    def takes_over(self, input: Any, operands: Sequence[Any]) -> bool:
        return any(isinstance(array, jax.core.Tracer) for array in (input, *operands)) or len(input.devices()) > 1

    def run(self, call: Call, input: Any, operands: Sequence[Any]) -> Any:
        from .primitives import results  # which needs a newer JAX than DLPack does

        return results(
            call, input, *(_array(name, own, input) for name, own in zip(call.operands, operands, strict=True))
        )


def _array(name: str, operand: Any, input: Any) -> Any:
    if name in ("indices", "boxes"):
        return jax.lax.stop_gradient(jax.numpy.asarray(operand))
    array = operand if isinstance(operand, jax.Array) else jax.numpy.asarray(without_repeats(as_array(name, operand)))
    check_operand(name, array.shape, array.dtype.name, input.shape)
    return jax.lax.stop_gradient(array)[(None,) * (input.ndim - array.ndim)]


ADAPTER = JaxAdapter()
