"""Other libraries' arrays, viewed through DLPack and handed back as their own kind.

No library is imported to ask about an array: whoever holds one has imported it already.
"""

import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

# DLPack's device types, and who can view their memory.
VIEWERS = {1: "numpy", 2: "cupy", 3: "numpy", 13: "cupy"}


def on_gpu(array: Any) -> bool:
    return type(array) is not np.ndarray and isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ()))


def is_tensor(array: Any) -> bool:
    return type(array) is not np.ndarray and isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_symbolic(size: Any) -> bool:
    """A size that torch.export leaves free, and that reading as an integer would fix."""
    return isinstance(size, getattr(sys.modules.get("torch"), "SymInt", ()))


def is_dask(array: Any) -> bool:
    return hasattr(array, "__dask_graph__") and hasattr(array, "chunks")


def is_foreign(array: Any) -> bool:
    return not isinstance(array, np.ndarray) and hasattr(array, "__dlpack__") and not on_gpu(array)


def _library(array: Any) -> Any:
    """The array API's namespace, or else the package that defines the array's class or one of its bases."""
    if hasattr(array, "__array_namespace__"):
        return array.__array_namespace__()
    packages = (sys.modules.get(base.__module__.partition(".")[0]) for base in type(array).__mro__)
    return next((package for package in packages if hasattr(package, "from_dlpack")), None)


def view(name: str, array: Any) -> Any:
    """A NumPy or CuPy array on the same memory."""
    if is_tensor(array) and not sys.modules["torch"].is_grad_enabled():
        array = array.detach()
    try:
        if is_tensor(array) and array.is_neg():
            raise BufferError("its negation is pending, so call its resolve_neg() first")
        if not hasattr(array, "__dlpack_device__"):
            raise BufferError("it has no memory of its own, as when it is being traced")
        device, _ = array.__dlpack_device__()
        if device not in VIEWERS:
            raise BufferError(f"it is on DLPack device type {device}, and ndpool runs on CPUs and CUDA GPUs")
        viewer = import_module(VIEWERS[device])
        if str(getattr(array, "dtype", "")).endswith("bfloat16"):  # which NumPy cannot take through DLPack
            return viewer.from_dlpack(array.view(_library(array).int16)).view(import_module("ml_dtypes").bfloat16)
        return viewer.from_dlpack(array)
    except (AttributeError, BufferError, RuntimeError, ValueError) as error:
        raise TypeError(f"{name}, a {type(array).__name__}, cannot be read through DLPack: {error}") from error


def returning_like(original: Any, out: Any = None) -> Callable[[Any], Any]:
    """Turns a result, or each of a tuple of them, into the kind of `original`. `out` is returned as it is."""
    library = _library(original) if is_foreign(original) else None
    if library is None:
        return _unchanged
    # Without a word, a library puts host memory on the first of its CPU devices.
    options = {"device": original.device} if hasattr(original, "__array_namespace__") else {}
    return partial(_export, library, options, out)


def _unchanged(result: Any) -> Any:
    return result


def _export(library: Any, options: dict[str, Any], out: Any, result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple(_export(library, options, out, part) for part in result)
    if result is out:
        return out
    if result.dtype.name == "bfloat16":
        return library.from_dlpack(result.view(np.int16), **options).view(library.bfloat16)
    return library.from_dlpack(result, **options)
