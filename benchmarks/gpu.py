"""Timing and peers on a GPU."""

import os
import sys
import time
import timeit
from functools import cache
from typing import ClassVar
from unittest import mock

import cupy
import numpy as np

import ndpool
from ndpool.engine.cuda import launch

_stall = cupy.RawKernel(
    """extern "C" __global__ void stall(long long cycles) {
        for (long long start = clock64(); clock64() - start < cycles;) {}
    }""",
    "stall",
)
HOST_CYCLES_PER_CALL = 1_500_000
COPY_BYTES = 2**30


@cache
def _bandwidth():
    """Bytes read and written per microsecond by a large copy on the device."""
    gpu = Gpu()
    source = gpu.random(COPY_BYTES // 4, "float32")
    target = cupy.empty_like(source)
    return 2 * COPY_BYTES / gpu.microseconds(lambda: target.data.copy_from_device_async(source.data, COPY_BYTES))


class Gpu:
    kind = "gpu"
    reference = "cuda-direct"
    dtypes = ("float32", "float16")
    packages = ("cupy", "torch")
    stages: ClassVar = {"ndpool": (), "eager": ("torch", "cudnn"), "compiled": ("torch.compile",)}

    def __init__(self):
        self.rng = cupy.random.default_rng(0)

    @property
    def workers(self):
        """Each may hold a layer's arrays while it compiles."""
        return max(1, min(len(os.sched_getaffinity(0)), 16, cupy.cuda.Device().mem_info[0] // (7 * 2**30)))

    def name(self):
        return cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()

    def random(self, shape, dtype):
        return self.rng.standard_normal(shape, np.float32).astype(dtype)

    def to_host(self, array):
        return array.get()

    def adopt(self, result):
        """A peer's result as a CuPy array."""
        return result if isinstance(result, cupy.ndarray) else cupy.from_dlpack(result)

    def microseconds(self, run, rounds=3, most_calls=8):
        """Device time per call, back to back. The GPU is held until the host has queued them all."""

        def timed(calls):
            start, stop = cupy.cuda.Event(), cupy.cuda.Event()
            _stall((1,), (1,), (calls * HOST_CYCLES_PER_CALL,))
            start.record()
            for _ in range(calls):
                run()
            stop.record()
            stop.synchronize()
            return cupy.cuda.get_elapsed_time(start, stop) * 1e3 / calls

        calls = int(np.clip(5000 / timed(1), 1, most_calls))
        return float(np.median([timed(calls) for _ in range(rounds)]))

    def wall_microseconds(self, run, wait, rounds=5, calls=20):
        """Per call, as a program sees it: wait(the last result) ends a round."""

        def timed():
            start = time.perf_counter()
            for _ in range(calls):
                result = run()
            wait(result)
            return (time.perf_counter() - start) * 1e6 / calls

        timed()
        return float(np.median([timed() for _ in range(rounds)]))

    def side_by_side(self, runs):
        return [self.microseconds(run) for run in runs], self.bandwidth()

    def bandwidth(self):
        return _bandwidth()

    def release_memory(self):
        cupy.cuda.Device().synchronize()
        if torch := sys.modules.get("torch"):  # the first stage saves its import
            torch.cuda.empty_cache()
        cupy.get_default_memory_pool().free_all_blocks()

    def peer(self, name, layer, x, dy):
        from .cudnn_peer import cudnn_pass
        from .torch_peer import torch_pass

        return cudnn_pass(layer, x, dy) if name == "cudnn" else torch_pass(layer, x, dy, name == "torch.compile")

    def details(self, layer, run, training):
        """`run` checks and times one of ndpool's own variants."""
        with ndpool.use_backend("cuda-direct"):
            details = {"direct_us": run()}
        if training and layer.is_max and layer.pooling.problem.overlaps:
            details["deterministic_us"] = run(deterministic=True)
        return details

    def overheads(self):
        """Host time of a repeated call, of the kernel launch within it, and of a first call."""
        x = self.random((1, 8, 32, 32), "float32")

        def per_call(function):
            return min(timeit.repeat(function, cupy.cuda.Device().synchronize, number=200, repeat=10)) / 200 * 1e6

        with mock.patch.object(launch.TUNED, "run", wraps=launch.TUNED.run) as spy:
            y = ndpool.max_pool2d(x, 3, 2, 1)
        plan, kernel = spy.call_args.args[0], launch.raw_kernel(spy.call_args.args[0].kernel)
        arguments = (plan.blocks,), (plan.threads,), (x, y, None, *plan.arguments)
        overheads = {
            "call_us": per_call(lambda: ndpool.max_pool2d(x, 3, 2, 1)),
            "launch_us": per_call(lambda: kernel(*arguments)),
        }
        # A comment that no cache has seen forces a compile.
        source = f"// {time.time_ns()}\n{plan.kernel.source()}"
        overheads["compile_s"] = timeit.timeit(cupy.RawKernel(source, plan.kernel.name).compile, number=1)
        return overheads
