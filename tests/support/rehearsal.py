"""Runs a GPU script on the mocked driver: python -m tests.support.rehearsal MODULE ARGUMENTS.

ndpool's kernels run in the emulator. What else would need a GPU is done by NumPy, SciPy, and PyTorch and JAX on the
CPU, on arrays made small. Workers import this module first, and so get the same. No time means anything here.
"""

import atexit
import ctypes
import importlib.abc
import importlib.util
import os
import signal
import sys
import time
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from . import mocked_driver

OPERATORS = ["__eq__", "__le__", "__abs__", "__add__", "__sub__", "__mul__", "__rmul__", "all", "max", "astype", "copy"]
TESTS = ["-n", "0", "tests/engine/cuda/test_strategies.py", "-k", "float16 and avg_pool1d and first"]


def on_host(array):
    """Device memory is the host's here."""
    if not isinstance(array, cupy.ndarray):
        return array
    size = sum((n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True)) + array.itemsize
    return np.ndarray(array.shape, array.dtype, (ctypes.c_char * size).from_address(array.data.ptr), 0, array.strides)


def through_numpy(function):
    def run(*arguments, **options):
        result = function(*map(on_host, arguments), **options)
        return cupy.asarray(np.ascontiguousarray(result)) if np.ndim(result) else result

    return run


def pretend_cupy(cupy):
    for name in OPERATORS:
        setattr(cupy.ndarray, name, through_numpy(getattr(np.ndarray, name)))
    for name in ("max", "mean", "nanmax", "nanmean"):
        setattr(cupy, name, through_numpy(getattr(np, name)))
    cupy.ndarray.get = lambda array: on_host(array).copy("K")
    cupy.from_dlpack = through_numpy(np.asarray)
    cupy.random.default_rng = lambda seed: SimpleNamespace(
        standard_normal=through_numpy(np.random.default_rng(seed).standard_normal)
    )
    cupy.cuda.get_elapsed_time = lambda start, stop: 10.0
    cupy.cuda.runtime.getDeviceProperties = lambda device: {"name": b"Pretend GPU"}


def pretend_ndimage(module):
    from scipy import ndimage

    for name in ("maximum_filter", "uniform_filter"):  # with CuPy's own signatures
        on_cpu = through_numpy(getattr(ndimage, name))
        setattr(module, name, mock.create_autospec(getattr(module, name), side_effect=on_cpu))


def pretend_torch(torch):
    torch.from_dlpack = lambda array: torch.from_numpy(on_host(array))
    torch.compile = partial(torch.compile, backend="eager")


def pretend_torch_streams(calls):
    def captured(run, real=calls.captured):
        import torch

        own = {name: mock.create_autospec(getattr(torch.cuda, name)) for name in ("Stream", "current_stream")}
        own |= {
            name: mock.create_autospec(getattr(torch.cuda, name), return_value=nullcontext())
            for name in ("stream", "graph")
        }
        with mock.patch.multiple(torch.cuda, **own, CUDAGraph=mock.create_autospec(torch.cuda.CUDAGraph)):
            return real(run)

    calls.captured = captured


def pretend_cudnn(peer):
    """It computes nothing, and is marked for that."""
    peer._call = lambda name, *arguments: None


def shrink_gpu(gpu):
    gpu.COPY_BYTES, gpu._stall = 4096, lambda *_: None
    gpu.Gpu.wall_microseconds.__defaults__ = gpu.Gpu.microseconds.__defaults__ = 1, 1
    gpu.timeit = SimpleNamespace(
        repeat=lambda run, setup, **_: [(setup(), run(), 1)[2]], timeit=lambda run, **_: run() or 1
    )


def shrink_layers(workloads):
    def layers(*arguments, real=workloads.layers):
        return [layer._replace(shape=(min(layer.shape[0], 2), 8, *layer.shape[2:])) for layer in real(*arguments)]

    workloads.layers = layers


def shrink_filters(filters):
    filters.workload = lambda: [
        filters.Work("image filters", (12, 14, 3), "uint8", "mean", 3, 1),
        filters.Work("image downsampling", (12, 14), "uint16", "max", 2, 2),
        filters.Work("series", (600,), "float32", "max", 101, 1),
        filters.Work("series", (600,), "float64", "mean", 5, 1, True),
    ]


def shrink_regions(regions):
    regions.heads = lambda: [regions.Head((2, 3, 9, 12), 4, 2, False)]


def pretend_torchvision(gpu_regions):
    import ndpool

    def roi_align(*arguments):
        with ndpool.use_backend("numpy"):
            return ndpool.roi_align(*arguments)

    gpu_regions.torchvisions = lambda: roi_align


def cut_short(record):
    """Stalls once a record has REHEARSAL_ROWS rows, and tells the report to stop, as its user's time limit would."""

    def save(result, path, real=record.save):
        real(result, path)
        if len(result["rows"]) == int(os.environ.get("REHEARSAL_ROWS", -1)):
            os.kill(os.getppid(), signal.SIGTERM)
            time.sleep(60)

    record.save = save


def rehearse_parts(report):
    report.PYTHON = [sys.executable, "-m", __spec__.name]


class AfterImport(importlib.abc.MetaPathFinder):
    """So that no process imports more than it would on a GPU."""

    def __init__(self, patches):
        self.patches = patches

    def find_spec(self, name, path, target=None):
        if name not in self.patches:
            return None
        patch, spec = self.patches[name], importlib.machinery.PathFinder.find_spec(name, path)
        load = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (load(module), patch(module))
        return spec


def main(module, *arguments):
    if module == "pytest":
        return pytest.main([*arguments, *TESTS])
    return int(importlib.import_module(module).main(list(arguments)))


mocked_driver.installed()
cupy = importlib.import_module("cupy")
pretend_cupy(cupy)
PATCHES = {
    "torch": pretend_torch,
    "cupyx.scipy.ndimage": pretend_ndimage,
    "benchmarks.cudnn_peer": pretend_cudnn,
    "benchmarks.gpu": shrink_gpu,
    "benchmarks.gpu_calls": pretend_torch_streams,
    "benchmarks.workloads": shrink_layers,
    "benchmarks.filters": shrink_filters,
    "benchmarks.regions": shrink_regions,
    "benchmarks.gpu_regions": pretend_torchvision,
    "benchmarks.record": cut_short,
    "benchmarks.gpu_report": rehearse_parts,
}
sys.meta_path.insert(0, AfterImport(PATCHES))

if __name__ == "__main__":
    mocked_driver.leave_with(lambda: main(*sys.argv[1:]))
atexit.register(os._exit, 0)  # a worker; see leave_with
