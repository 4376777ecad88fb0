"""A CUDA kernel compiled for the host, launched on NumPy arrays with every argument and access checked."""

import ctypes
import threading
from functools import cache

import numpy as np

from .compiler import kernel_library, runtime_library

BY_VALUE, READ_POINTER, WRITE_POINTER = range(3)
SHARED_BYTES = 48 * 1024

_one_at_a_time = threading.Lock()


class KernelError(RuntimeError):
    pass


@cache
def _launcher():
    launch = ctypes.CDLL(runtime_library()).emulator_launch
    launch.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_uint] * 3 + [ctypes.c_void_p, ctypes.c_uint]
    launch.restype = ctypes.c_char_p
    return launch


def _kind_and_size(dtype):
    return {"bfloat16": "f", "bool": "u"}.get(dtype.name, dtype.kind), dtype.itemsize


class HostKernel:
    def __init__(self, source, name):
        self.name = name
        self.library = ctypes.CDLL(kernel_library(source, name))
        numbers = (ctypes.c_int * 300)()
        count = self.library.emulator_signature(numbers)
        self.parameters = [(numbers[3 * i], chr(numbers[3 * i + 1]), numbers[3 * i + 2]) for i in range(count)]

    def launch(self, blocks, threads, arguments, shared_bytes=0, is_fresh=lambda array: False):
        """Arguments are as CuPy takes them. Fresh arrays must be written in full, and not read before.

        Returns the number of 32-byte sectors moved, and leaves the number of loads from global memory in `loads`.
        """
        if len(arguments) != len(self.parameters):
            raise KernelError(f"{self.name} takes {len(self.parameters)} arguments, not {len(arguments)}")
        values, arrays = [], []
        for position, (argument, (passing, *expected)) in enumerate(zip(arguments, self.parameters, strict=True)):
            if argument is None and passing != BY_VALUE:
                values.append(np.zeros(1, np.uint64))
                continue
            value = np.asarray(argument)  # a Python int is 64 bits wide, as in CuPy
            is_pointer = isinstance(argument, np.ndarray) and value.dtype.names is None
            if is_pointer != (passing != BY_VALUE) or list(_kind_and_size(value.dtype)) != expected:
                raise KernelError(f"argument {position} of {self.name} is {value.dtype}, but it takes {expected}")
            if is_pointer:
                if not value.flags.c_contiguous:
                    raise KernelError(f"argument {position} of {self.name} is a strided view")
                arrays.append((value.ctypes.data, value.nbytes, passing == WRITE_POINTER, is_fresh(argument)))
                value = np.array([value.ctypes.data], np.uint64)
            values.append(value)
        pointers = np.array([value.ctypes.data for value in values], np.uint64)
        return self.launch_packed(blocks, threads, pointers.ctypes.data, shared_bytes, arrays)

    def launch_packed(self, blocks, threads, parameters, shared_bytes, arrays):
        """`parameters` is what the CUDA driver would get; `arrays` are (address, bytes, writable, fresh)."""
        if not (1 <= blocks < 2**31 and 1 <= threads <= 1024 and 0 <= shared_bytes <= SHARED_BYTES):
            raise KernelError(f"bad launch shape: {blocks} blocks, {threads} threads, {shared_bytes} shared bytes")
        table = np.array([(*array, 0, 0) for array in arrays], np.uint64).reshape(-1, 6)
        with _one_at_a_time:
            entry = self.library.emulator_entry
            error = _launcher()(entry, parameters, blocks, threads, shared_bytes, table.ctypes.data, len(table))
        if error:
            raise KernelError(f"{self.name}: {error.decode()}")
        self.loads = int(table[:, -1].sum())
        return int(table[:, -2].sum())
