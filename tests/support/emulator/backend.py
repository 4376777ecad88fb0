"""The real CUDA backend, with NumPy arrays for device memory and the host for a GPU."""

from contextlib import contextmanager
from functools import cache
from math import prod
from unittest import mock
from weakref import WeakValueDictionary

import numpy as np

from ndpool.engine import dispatch
from ndpool.engine.cuda import plan
from ndpool.engine.cuda.backend import CudaBackend
from ndpool.engine.cuda.task import Device
from ndpool.engine.host import HostAllocator

from .kernel import SHARED_BYTES, HostKernel

# So small that test-sized arrays fill it, and get the plans that large ones get on a real GPU.
TINY_DEVICE = Device(multiprocessors=1, threads_per_multiprocessor=256, shared_bytes_per_block=SHARED_BYTES)

host_kernel = cache(HostKernel)


def allocate(shape, dtype):
    """Aligned like device memory, and filled with a pattern that is NaN in every float type."""
    size = prod(shape) * np.dtype(dtype).itemsize
    raw = np.full(size + 256, 0xFF, np.uint8)
    start = -raw.ctypes.data % 256
    return raw[start : start + size].view(dtype).reshape(shape)


class EmulatedBackend(HostAllocator, CudaBackend):
    def __init__(self, name, planner, device):
        super().__init__(name, planner)
        self.properties = device
        self.fresh = WeakValueDictionary()
        self.launched = []
        self.sectors = self.loads = 0

    def empty(self, shape, dtype):
        array = allocate(shape, dtype)
        self.fresh[id(array)] = array
        return array

    def clear(self, array):
        super().clear(array)
        self._take_fresh(array)

    def _take_fresh(self, array):
        """Not if the host has filled it, as CuPy's own kernels would."""
        return self.fresh.pop(id(array), None) is not None and bool((array.view(np.uint8) == 0xFF).all())

    def device(self):
        return self.properties

    def run(self, launch, *arrays):
        kernel = host_kernel(launch.kernel.source(), launch.kernel.name)
        arguments = arrays + launch.arguments
        self.sectors += kernel.launch(launch.blocks, launch.threads, arguments, launch.shared_bytes, self._take_fresh)
        self.loads += kernel.loads
        self.launched.append(launch)


@contextmanager
def emulated_cuda(planner=None, device=TINY_DEVICE):
    """Calls on NumPy arrays go to the CUDA kernels, unless use_backend names a CPU backend."""
    emulated = {
        "cuda": EmulatedBackend("cuda", planner or plan.Planner(), device),
        "cuda-direct": EmulatedBackend("cuda-direct", plan.Planner(plan.DIRECT), device),
    }
    real_load = dispatch.load
    with mock.patch.multiple(
        dispatch,
        load=lambda name: emulated.get(name) or real_load(name),
        on_gpu=lambda array: dispatch.forced_name() not in ("numpy", "numba", "reference"),
    ):
        yield emulated["cuda"]
