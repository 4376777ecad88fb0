"""Any array that speaks DLPack is viewed without a copy, and its results come back as its own kind."""

import sys
from importlib import import_module
from typing import Any

import numpy as np

from ndpool.engine.arrays import Array, on_gpu, refuse_masks
from ndpool.engine.dispatch import require, sharing

from .base import HERE, Adapter, Home

# DLPack's device types, and who can view their memory.
VIEWERS = {1: "numpy", 2: "cupy", 3: "numpy", 13: "cupy"}


def is_foreign(array: Any) -> bool:
    return hasattr(array, "__dlpack__") and not (on_gpu(array) or isinstance(array, np.ndarray))


def _library(array: Any) -> Any:
    """The array API's namespace, or else the package that defines the array's class or one of its bases."""
    if hasattr(array, "__array_namespace__"):
        return array.__array_namespace__()
    packages = (sys.modules.get(base.__module__.partition(".")[0]) for base in type(array).__mro__)
    return next((package for package in packages if hasattr(package, "from_dlpack")), None)


class Library(Home):
    def __init__(self, array: Any) -> None:
        self.library = _library(array)
        # Without a word, a library puts host memory on the first of its CPU devices.
        has_device = hasattr(array, "__array_namespace__") and hasattr(array, "device")
        self.options = {"device": array.device} if has_device else {}

    def export(self, result: Array) -> Any:
        if not on_gpu(result):
            return self._convert(result)
        with sharing().lending(result) as lent:
            return self._convert(lent)

    def _convert(self, result: Array) -> Any:
        if result.dtype.name == "bfloat16":
            return self.library.from_dlpack(result.view(np.int16), **self.options).view(self.library.bfloat16)
        return self.library.from_dlpack(result, **self.options)


class DlpackAdapter(Adapter):
    def view(self, name: str, array: Any) -> Array:
        refuse_masks(name, array)
        try:
            if not hasattr(array, "__dlpack_device__"):
                raise BufferError("it has no memory of its own, as when it is being traced")
            device, _ = array.__dlpack_device__()
            if device not in VIEWERS:
                raise BufferError(f"it is on DLPack device type {device}, and ndpool runs on CPUs and CUDA GPUs")
            if VIEWERS[device] == "cupy":
                require("cuda")
            viewer = import_module(VIEWERS[device])
            if str(getattr(array, "dtype", "")).endswith("bfloat16"):  # which NumPy cannot take through DLPack
                return viewer.from_dlpack(array.view(_library(array).int16)).view(import_module("ml_dtypes").bfloat16)
            return viewer.from_dlpack(array)
        except (AttributeError, BufferError, RuntimeError, ValueError) as error:
            raise TypeError(f"{name}, a {type(array).__name__}, cannot be read through DLPack: {error}") from error

    def home(self, array: Any) -> Home:
        return HERE if _library(array) is None else Library(array)


ADAPTER = DlpackAdapter()
