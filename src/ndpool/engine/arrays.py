"""The arrays that ndpool accepts, and checks on those it is asked to write."""

import sys
from functools import cache
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import numpy as np

from ndpool.model.call import check_dtype
from ndpool.model.dtypes import FLOATS, ITEMSIZE
from ndpool.model.messages import brief
from ndpool.model.windows import MOST_DIMENSIONS

Array = Any  # numpy.ndarray or cupy.ndarray


def on_gpu(array: Any) -> bool:
    return type(array) is not np.ndarray and isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ()))


def as_array(name: str, value: Any) -> Array:
    """A plain NumPy or CuPy array in native byte order."""
    if type(value) is not np.ndarray:
        if on_gpu(value):
            return value
        refuse_masks(name, value)
        if not isinstance(value, (np.ndarray, list, tuple)) and not (
            name in ("where", "weights") and np.isscalar(value)
        ):
            kind = brief(f"{type(value).__module__}.{type(value).__qualname__}")[1:-1]
            raise TypeError(f"{name} must be an array or a nested list, not {kind}")
        try:
            value = np.asarray(value)
        except ValueError as error:
            raise ValueError(f"{name} is not a rectangular array: {error}") from None
    return value if value.dtype.isnative else value.astype(value.dtype.newbyteorder("="))


def has_mask(value: Any) -> bool:
    """As NumPy's masked arrays do, and astropy's, and wrappers such as pint's. Every conversion would drop it."""
    return isinstance(getattr(value, "mask", None), (np.ndarray, np.bool_, np.void))


def refuse_masks(name: str, value: Any, outer: tuple[int, ...] = ()) -> None:
    """`outer` is the lengths of the lists that hold `value`."""
    if isinstance(value, (list, tuple)):
        if len(outer) >= MOST_DIMENSIONS:
            raise ValueError(f"{name} is a list that holds itself, or is nested more than {MOST_DIMENSIONS} deep")
        for item in () if {int, float}.issuperset(map(type, value)) else value:
            refuse_masks(name, item, (*outer, len(value)))
    elif has_mask(value):
        shape = (*outer, *getattr(value, "shape", ()))
        raise TypeError(
            f"{name} of shape {shape} is or holds a masked array. It must be numpy.ma's, as the input must be too: "
            "pass such an array, or plain data with where=~mask"
        )


@cache
def dtype_name(dtype: np.dtype[Any]) -> str:
    return dtype.name  # NumPy builds this string anew each time, slowly


@cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    return np.dtype(import_module("ml_dtypes").bfloat16 if name == "bfloat16" else name)


def bits_of(number: int | float, dtype: str) -> int:
    """The NaN of an integer type, which a call never needs, is zero."""
    number = number if number == number or dtype in FLOATS else 0
    return int(np.array(number, numpy_dtype(dtype)).view(f"u{ITEMSIZE[dtype]}"))


def without_repeats(array: Array) -> Array:
    """With one element on each axis that only repeats it."""
    return array[(*(slice(None if step else 1) for step in array.strides), ...)]


def library_of(array: Array) -> Any:
    return sys.modules["cupy"] if on_gpu(array) else np


def check_floats(name: str, array: Array) -> None:
    check_dtype(name, array.shape, dtype_name(array.dtype), floats_only=True)


def check_indices(name: str, indices: Array, shape: tuple[int, ...], home: str, input_shape: tuple[int, ...]) -> None:
    check_matches(name, indices, shape, home, input_shape)
    if indices.dtype.kind not in "iu" or not np.can_cast(indices.dtype, np.int64):
        raise TypeError(f"{name} has dtype {indices.dtype}, but needs int64 or int32 (input shape {input_shape})")


def location(array: Array) -> str:
    return f"GPU {array.device.id}" if on_gpu(array) else "the CPU"


def check_matches(name: str, array: Array, shape: tuple[int, ...], home: str, input_shape: tuple[int, ...]) -> None:
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}, but needs {shape} (input shape {input_shape})")
    check_location(name, array, home, input_shape)


def check_location(name: str, array: Array, home: str, input_shape: tuple[int, ...]) -> None:
    if location(array) != home:
        raise ValueError(
            f"{name} is on {location(array)}, but the other arrays are on {home} (input shape {input_shape})"
        )


def check_out(
    name: str, out: Any, shape: tuple[int, ...], dtype: Any, input_shape: tuple[int, ...], *sources: Array
) -> None:
    """`out` must be on the device of the first source, and apart from all of them."""
    context = f"(input shape {input_shape})"
    if not (on_gpu(out) or isinstance(out, np.ndarray)) or has_mask(out):
        raise TypeError(f"{name} must be a NumPy or CuPy array, not {type(out).__name__} {context}")
    check_matches(name, out, shape, location(sources[0]), input_shape)
    if dtype_name(out.dtype) != dtype_name(dtype):
        raise TypeError(f"{name} has dtype {out.dtype}, but needs {dtype} {context}")
    if _repeats_elements(out) or not (on_gpu(out) or out.flags.writeable):
        raise ValueError(f"{name} is read-only, broadcast or overlaps itself {context}")
    if any(np.shares_memory(_footprint(out), _footprint(source)) for source in sources):
        raise ValueError(f"{name} overlaps an array that is being read {context}")


def _repeats_elements(array: Array) -> bool:
    """Two elements first differ on some axis, and can be shifted so that one of them is at 0 on it and all before."""
    if array.flags.c_contiguous:
        return False
    rest = _footprint(array)
    while rest.ndim:
        if np.shares_memory(rest[:1], rest[1:]):
            return True
        rest = rest[0, ...]
    return False


def _footprint(array: Array) -> Array:
    """A NumPy array at the same addresses, never to be read: CuPy's own overlap test waits for the GPU."""
    if not on_gpu(array):
        return array
    interface = {"data": (array.data.ptr, True), "typestr": f"|V{array.itemsize}", "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface | {"shape": array.shape, "strides": array.strides}))


def zero_unless(mask: Array, array: Array) -> Array:
    """Multiplying the bits takes no branches, which a scattered mask makes slow."""
    return (array.view(f"u{array.itemsize}") * mask).view(array.dtype)
