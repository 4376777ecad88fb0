"""The arrays that ndpool accepts, and checks on those it is asked to write."""

import sys
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from .problem import ITEMSIZE

Array = Any  # numpy.ndarray or cupy.ndarray


def on_gpu(array: Any) -> bool:
    # Whoever holds a CuPy array has imported CuPy already.
    return isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ()))


def as_array(name: str, value: Any) -> Array:
    """A plain NumPy or CuPy array in native byte order."""
    if type(value) is not np.ndarray:
        if on_gpu(value):
            return value
        if not isinstance(value, (np.ndarray, list, tuple)):
            kind = f"{type(value).__module__}.{type(value).__qualname__}"
            raise TypeError(f"{name} must be a NumPy array, a CuPy array or a nested list, not {kind}")
        if isinstance(value, np.ma.MaskedArray):
            raise TypeError(f"{name} of shape {value.shape} is a masked array: call its filled() method first")
        try:
            value = np.asarray(value)
        except ValueError as error:
            raise ValueError(f"{name} is not a rectangular array: {error}") from None
    return value if value.dtype.isnative else value.astype(value.dtype.newbyteorder("="))


@cache
def _name(dtype: np.dtype[Any]) -> str:
    return dtype.name  # NumPy builds this string anew each time, slowly


def as_floats(name: str, value: Any) -> Array:
    array = as_array(name, value)
    if _name(array.dtype) not in ITEMSIZE:
        raise TypeError(
            f"{name} of shape {array.shape} has dtype {array.dtype}; convert it to one of {', '.join(ITEMSIZE)}"
        )
    return array


def place(array: Array) -> str:
    return f"GPU {array.device.id}" if on_gpu(array) else "the CPU"


def check_matches(name: str, array: Array, shape: tuple[int, ...], home: str, input_shape: tuple[int, ...]) -> None:
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}, but needs {shape} (input shape {input_shape})")
    if place(array) != home:
        raise ValueError(f"{name} is on {place(array)}, but the other arrays are on {home} (input shape {input_shape})")


def check_out(name: str, out: Any, shape: tuple[int, ...], input_shape: tuple[int, ...], *sources: Array) -> None:
    """`out` must be like the first source, and apart from all of them."""
    context = f"(input shape {input_shape})"
    if not (on_gpu(out) or isinstance(out, np.ndarray)) or isinstance(out, np.ma.MaskedArray):
        raise TypeError(f"{name} must be a NumPy or CuPy array, not {type(out).__name__} {context}")
    check_matches(name, out, shape, place(sources[0]), input_shape)
    if _name(out.dtype) != _name(sources[0].dtype):
        raise TypeError(f"{name} has dtype {out.dtype}, but needs {sources[0].dtype} {context}")
    repeats = out.size and any(stride == 0 and size > 1 for stride, size in zip(out.strides, shape, strict=True))
    if repeats or not (on_gpu(out) or out.flags.writeable):
        raise ValueError(f"{name} is read-only or broadcast {context}")
    if any(np.shares_memory(_footprint(out), _footprint(source)) for source in sources):
        raise ValueError(f"{name} overlaps an array that is being read {context}")


def _footprint(array: Array) -> Array:
    """A NumPy array at the same addresses, never to be read: CuPy's own overlap test waits for the GPU."""
    if not on_gpu(array):
        return array
    interface = {"data": (array.data.ptr, True), "typestr": f"|V{array.itemsize}", "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface | {"shape": array.shape, "strides": array.strides}))
