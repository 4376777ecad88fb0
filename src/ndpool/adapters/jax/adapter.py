"""Where the pooling functions send JAX's arrays."""

from collections.abc import Sequence
from typing import Any

import jax

from ndpool.adapters.dlpack import DlpackAdapter
from ndpool.model.call import Call


class JaxAdapter(DlpackAdapter):
    def takes_over(self, input: Any, operands: Sequence[Any]) -> bool:
        return any(isinstance(array, jax.core.Tracer) for array in (input, *operands)) or len(input.devices()) > 1

    def run(self, call: Call, input: Any, operands: Sequence[Any]) -> Any:
        from .primitives import results  # which needs a newer JAX than DLPack does

        return results(call, input, *map(jax.numpy.asarray, operands))


ADAPTER = JaxAdapter()
