"""Whatever `numpy.asarray` reads, such as pandas' tables, Pillow's images, and arrays in HDF5 or Zarr files."""

from typing import Any

import numpy as np

from ndpool.engine.arrays import Array, as_array, on_gpu, refuse_masks

from .base import Adapter, Function


def is_convertible(array: Any) -> bool:
    is_array = on_gpu(array) or isinstance(array, (np.ndarray, np.generic, type))
    return not is_array and any(hasattr(type(array), name) for name in ("__array__", "__array_interface__"))


def read(name: str, array: Any) -> Array:
    """It may give a masked array, as netCDF's variables do."""
    refuse_masks(name, array)
    return np.asanyarray(array)


class ConvertibleAdapter(Adapter):
    is_wrapper = True

    def view(self, name: str, array: Any) -> Array:
        return as_array(name, read(name, array))

    def unwrap(self, function: Function, input: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return function.run(read("input", input), args, kwargs)


ADAPTER = ConvertibleAdapter()
