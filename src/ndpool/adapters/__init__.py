"""One adapter for each kind of array, and the table that finds it.

No library is imported to ask about an array: whoever holds one has imported it already. The adapters are
imported by statements, which torch.compile can follow.
"""

import sys
from typing import Any

import numpy as np

from . import dlpack
from .base import NATIVE, Adapter


def _torch() -> Adapter:
    import ndpool.adapters.torch.adapter  # several times cheaper than a from-import

    return ndpool.adapters.torch.adapter.ADAPTER


def _jax() -> Adapter:
    from .jax.adapter import ADAPTER

    return ADAPTER


def _dask() -> Adapter:
    from .dask import ADAPTER

    return ADAPTER


KINDS = (("torch", "Tensor", _torch), ("jax", "Array", _jax), ("dask.array", "Array", _dask))


def adapter_for(array: Any) -> Adapter:
    if type(array) is np.ndarray:
        return NATIVE
    for module, name, load in KINDS:
        if isinstance(array, getattr(sys.modules.get(module), name, ())):
            return load()
    return dlpack.ADAPTER if dlpack.is_foreign(array) else NATIVE
