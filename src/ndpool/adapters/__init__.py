"""One adapter for each kind of array, and the table that finds it.

No library is imported to ask about an array: whoever holds one has imported it already. The adapters are
imported by statements, which torch.compile can follow.
"""

import sys
from typing import Any

import numpy as np

from ndpool.engine.arrays import on_gpu

from . import convertible, dlpack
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


def _masked() -> Adapter:
    from .masked import ADAPTER

    return ADAPTER


def _xarray() -> Adapter:
    from .xarray.adapter import ADAPTER

    return ADAPTER


KINDS = (
    ("torch", "Tensor", _torch),
    ("jax", "Array", _jax),
    ("dask.array", "Array", _dask),
    ("numpy.ma", "MaskedArray", _masked),
    ("xarray", "DataArray", _xarray),
    ("xarray", "Dataset", _xarray),
)


def adapter_for(array: Any) -> Adapter:
    if type(array) is np.ndarray or on_gpu(array):
        return NATIVE
    for module, name, load in KINDS:
        if isinstance(array, getattr(sys.modules.get(module), name, ())):
            return load()
    if dlpack.is_foreign(array):
        return dlpack.ADAPTER
    return convertible.ADAPTER if convertible.is_convertible(array) else NATIVE
