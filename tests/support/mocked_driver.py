"""Real CuPy on a pretend CUDA driver whose launches go to the emulator. Run by test_mocked_driver.py.

CuPy's Cython modules call each other through tables of function pointers, and those can be
repointed before `import cupy`. That is a private interface, so this needs its own process.
CuPy's own kernels are not emulated: one that reaches the driver is an error.
"""

import ctypes
import os
import sys
import traceback
from collections import Counter
from types import SimpleNamespace

import numpy as np
from cupy_backends.cuda.api import driver, runtime

import ndpool as nd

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


def abort():
    traceback.print_exc()
    os._exit(1)


class Driver:
    def __init__(self):
        self.device = 0
        self.memory, self.callbacks, self.functions = [], [], [None]
        self.sources = {}  # of the kernel that ndpool last asked for under each name
        self.work = []  # (kernel name or "memset", device, stream)
        self.calls = Counter()

    def install(self):
        for module, replacements in {
            runtime: {
                "getDeviceCount": lambda *_: 2,
                "getDevice": lambda *_: self.device,
                "setDevice": lambda device, *_: setattr(self, "device", device),
                "deviceGetAttribute": lambda attribute, *_: ATTRIBUTES.get(attribute, 1),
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
                **dict.fromkeys(
                    ["free", "freeHost", "_ensure_context", "streamSynchronize", "eventRecord", "eventDestroy"],
                    lambda *_: None,
                ),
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
            self.calls[name] += 1
            try:
                return replacement(*arguments)
            except Exception:  # ctypes would swallow it
                abort()

        capsule = ctypes.py_object(module.__pyx_capi__[name])
        ctypes.pythonapi.PyCapsule_GetName.restype = ctypes.c_char_p
        result, parameters = ctypes.pythonapi.PyCapsule_GetName(capsule).decode().rstrip(")").split("(")
        names = [result, *(part for part in parameters.split(",") if part != "void")]
        types = [C_TYPES[name.removesuffix("__pyx_skip_dispatch").strip()] for name in names]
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
        host_kernel(source, name).launch_packed(blocks, threads, parameters, shared_bytes, arrays)


def main():
    mock = Driver()
    mock.install()
    import cupy

    from ndpool.engine.cuda import launch

    from .mirror import Case, Mirrored, Target, assert_close, assert_identical

    def raw_kernel(kernel, real=launch.raw_kernel):
        mock.sources[kernel.name] = kernel.source()
        return real(kernel)

    launch.raw_kernel = raw_kernel
    assert nd.backends()["cuda"] is None

    for backend, dtype, last in [
        ("cuda", np.float32, True),
        ("cuda", np.float16, False),
        ("cuda-direct", np.float16, False),
    ]:
        with Target(backend, real_gpu=True).active() as gpu:
            for function in (nd.max_pool2d, nd.avg_pool2d):
                Mirrored(Case(function, (2, 4, 9, 8), (3, 2, 1), dtype=dtype, last=last)).check_all(gpu)

    # Work goes to the array's device and to that device's current stream, and nothing waits for it.
    expected = Mirrored(Case(nd.max_pool2d, (2, 3, 8, 8), (2,)))
    with cupy.cuda.Device(1):
        x, dy = cupy.asarray(expected.x), cupy.asarray(expected.dy)
        out = cupy.empty_like(x)
        stream = cupy.cuda.Stream().use()
    mock.work.clear()
    mock.calls.clear()
    y, indices = nd.max_pool2d(x, 2, return_indices=True)
    nd.max_pool_backward(dy, indices, x.shape, axes=(2, 3), out=out)
    assert [name for name, *_ in mock.work] == ["rows_forward", "taps_to_indices", "memset", "index_scatter"]
    assert {tuple(where) for _, *where in mock.work} == {(1, stream.ptr)}
    assert not {"streamSynchronize", "memcpy", "memcpyAsync"} & set(mock.calls)
    assert (y.device.id, mock.device) == (1, 0)
    assert_identical(y, expected.y)
    assert_close(out, expected.pullback(expected.dy), 0)
    assert "rows_forward.cu" in nd.explain(nd.max_pool2d, x, 2)

    # As PyTorch's guest: on its stream, and with its memory for whatever is allocated on the way.
    host_stream, owners = SimpleNamespace(__cuda_stream__=lambda: (0, 0xABC)), []

    def allocate_for_guest(size):
        owners.append(mock.malloc(size))
        return owners[-1], owners

    mock.work.clear()
    with launch.as_guest(1, host_stream, allocate_for_guest):
        dx = nd.vjp(nd.max_pool2d, x, 2)[1](dy)
    assert {tuple(where) for _, *where in mock.work} == {(1, 0xABC)}
    assert (len(owners), owners[-1], mock.device) == (3, dx.data.ptr, 0)
    print("passed", flush=True)


if __name__ == "__main__":
    try:
        main()
    except BaseException:
        abort()
    sys.stdout.flush()
    os._exit(0)  # CuPy's destructors would call the pretend driver after Python has taken it apart
