"""Real CuPy on a pretend CUDA driver whose launches go to the emulator. It runs the tests that it is given.

CuPy's Cython modules call each other through tables of function pointers, and those can be
repointed before `import cupy`. That is a private interface, so this needs its own process.
CuPy's own kernels are not emulated: one that reaches the driver is an error.
"""

import ctypes
import os
import sys
import traceback

import numpy as np
import pytest
from cupy_backends.cuda.api import driver, runtime

from .emulator.backend import allocate, host_kernel

C_TYPES = {
    "int": ctypes.c_int,
    "bint": ctypes.c_int,
    "unsigned int": ctypes.c_uint,
    "intptr_t": ctypes.c_ssize_t,
    "size_t": ctypes.c_size_t,
    "PyObject *": ctypes.py_object,
}
ATTRIBUTES = {
    75: 9,  # compute capability 9.0
    76: 0,
    runtime.cudaDevAttrMultiProcessorCount: 2,
    runtime.cudaDevAttrMaxThreadsPerMultiProcessor: 2048,
    runtime.cudaDevAttrMaxSharedMemoryPerBlock: 48 * 1024,
}
STREAM = 0x5EED
ONLY_NOTED = ["free", "freeHost", "_ensure_context", "eventRecord", "eventSynchronize", "eventDestroy"]
ONLY_NOTED += ["streamDestroy", "streamWaitEvent", "streamSynchronize", "deviceSynchronize"]


def abort():
    traceback.print_exc()
    os._exit(1)


class Driver:
    def __init__(self):
        self.device = 0
        self.memory, self.callbacks, self.functions = [], [], [None]
        self.sources = {}  # of the kernel that ndpool last asked for under each name
        self.work = []  # (kernel name or "memset", device, stream)
        self.calls = []  # (name, device) of every call to the driver
        self.borrowed = {}  # the sizes of other libraries' memory, by address

    def forget(self):
        for record in (self.work, self.calls, self.borrowed):
            record.clear()

    def places(self):
        return {(device, stream) for _, device, stream in self.work}

    def only(self, *names):
        return [call for call in self.calls if call[0] in names]

    def install(self):
        for module, replacements in {
            runtime: {
                "getDeviceCount": lambda *_: 2,
                "getDevice": lambda *_: self.device,
                "setDevice": lambda device, *_: setattr(self, "device", device),
                "deviceGetAttribute": lambda attribute, *_: ATTRIBUTES.get(attribute, 1),
                "memGetInfo": lambda *_: (2**33, 2**33),
                "malloc": self.malloc,
                "hostAlloc": self.malloc,
                "memcpy": self.memcpy,
                "memcpyAsync": self.memcpy,
                "memsetAsync": self.memset,
                "streamCreate": lambda *_: STREAM,
                "streamCreateWithFlags": lambda *_: STREAM,
                "streamCreateWithPriority": lambda *_: STREAM,
                "eventCreateWithFlags": lambda *_: 1,
                **dict.fromkeys(["pointerGetMemoryType", "streamIsCapturing", "eventQuery"], lambda *_: 0),
                **dict.fromkeys(ONLY_NOTED, lambda *_: None),
            },
            driver: {
                "moduleLoadData": lambda *_: 1,
                "moduleUnload": lambda *_: None,
                "moduleGetFunction": self.get_function,
                "launchKernel": self.launch,
            },
        }.items():
            for name, replacement in replacements.items():
                self.repoint(module, name, replacement)

    def repoint(self, module, name, replacement):
        def counted(*arguments):
            self.calls.append((name, self.device))
            try:
                return replacement(*arguments)
            except Exception:  # ctypes would swallow it
                abort()

        capsule = ctypes.py_object(module.__pyx_capi__[name])
        ctypes.pythonapi.PyCapsule_GetName.restype = ctypes.c_char_p
        result, parameters = ctypes.pythonapi.PyCapsule_GetName(capsule).decode().rstrip(")").split("(")
        names = [result, *(part for part in parameters.split(",") if part != "void")]
        types = [
            ctypes.c_void_p if "struct" in name else C_TYPES[name.removesuffix("__pyx_skip_dispatch").strip()]
            for name in names
        ]
        self.callbacks.append(ctypes.PYFUNCTYPE(*types)(counted))
        ctypes.pythonapi.PyCapsule_SetPointer(capsule, self.callbacks[-1])
        if hasattr(module, name):
            setattr(module, name, counted)

    def malloc(self, size, *_):
        self.memory.append(allocate((size,), np.uint8))
        return self.memory[-1].ctypes.data

    def memcpy(self, target, source, size, *_):
        ctypes.memmove(target, source, size)

    def memset(self, target, value, size, stream, *_):
        self.work.append(("memset", self.device, stream))
        ctypes.memset(target, value, size)

    def get_function(self, module, name, *_):
        self.functions.append((self.sources[name], name))
        return len(self.functions) - 1

    def launch(self, function, blocks, grid_y, grid_z, threads, block_y, block_z, shared_bytes, stream, parameters, *_):
        assert grid_y == grid_z == block_y == block_z == 1
        source, name = self.functions[function]
        self.work.append((name, self.device, stream))
        arrays = [(block.ctypes.data, block.nbytes, True, False) for block in self.memory]
        arrays += [(address, size, True, False) for address, size in reversed(self.borrowed.items())]
        host_kernel(source, name).launch_packed(blocks, threads, parameters, shared_bytes, arrays)


class Plugin:
    def __init__(self, driver):
        self.driver = driver

    @pytest.fixture
    def mock(self):
        self.driver.forget()
        return self.driver


def installed():
    mock = Driver()
    mock.install()
    from ndpool.engine.cuda import launch, sharing

    def raw_kernel(kernel, real=launch.raw_kernel):
        mock.sources[kernel.name] = kernel.source()
        return real(kernel)

    def pointer_to(address, size, owner, device_id, real=sharing.pointer_to):
        mock.borrowed[address] = max(size, mock.borrowed.get(address, 0))
        return real(address, size, owner, device_id)

    launch.raw_kernel, sharing.pointer_to = raw_kernel, pointer_to
    return mock


def leave_with(main):
    try:
        status = main()
    except SystemExit as stop:
        status = int(bool(stop.code))
    except BaseException:
        abort()
    sys.stdout.flush()
    os._exit(status)  # CuPy's destructors would call the pretend driver after Python has taken it apart


if __name__ == "__main__":
    leave_with(lambda: pytest.main(["-q", "-p", "no:cacheprovider", *sys.argv[1:]], [Plugin(installed())]))
