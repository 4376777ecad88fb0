"""Timing and peers on the CPU."""

import platform
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import ClassVar

import numpy as np

from ndpool.engine.numba.threads import thread_count

COPY_BYTES = 2**27
ROUNDS, ROUND_SECONDS = 5, 0.04
PAUSE_SECONDS = 0.05  # for one library's threads to stop spinning before another's start


def interleaved(runs):
    """Median microseconds of each. They take turns, so that a slow spell on a shared machine falls on all."""
    times = [[] for _ in runs]
    for _ in range(ROUNDS):
        for run, own in zip(runs, times, strict=True):
            time.sleep(PAUSE_SECONDS)
            run()
            begin, calls = time.perf_counter(), 0
            while calls < 2 or time.perf_counter() < begin + ROUND_SECONDS:
                start = time.perf_counter()
                run()
                own.append(time.perf_counter() - start)
                calls += 1
    return [float(np.median(own)) * 1e6 for own in times]


class Cpu:
    kind = "cpu"
    reference = "numpy"
    workers = 1
    dtypes = ("float32",)
    packages = ("numba", "torch", "onnxruntime")
    stages: ClassVar = {"all": ("torch", "onnxruntime")}  # the peers must take turns with ndpool

    def __init__(self):
        self.threads = thread_count()
        self.rng = np.random.default_rng(0)

    def name(self):
        info = Path("/proc/cpuinfo")
        model = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
        return f"{model[1] if model else platform.machine()}, {self.threads} thread" + "s" * (self.threads > 1)

    def random(self, shape, dtype):
        return self.rng.standard_normal(shape, np.float32).astype(dtype)

    def to_host(self, array):
        return np.asarray(array)

    adopt = to_host

    def microseconds(self, run):
        return interleaved([run])[0]

    def side_by_side(self, runs):
        """The runs' times, and the bandwidth just then, which on a shared machine drifts by half within a benchmark."""
        source, target = np.ones((2, self.threads, COPY_BYTES // self.threads), np.uint8)
        with ThreadPoolExecutor(self.threads) as pool:
            *times, copying = interleaved([*runs, lambda: list(pool.map(np.copyto, target, source))])
        return times, 2 * source.nbytes / copying

    def bandwidth(self):
        """Bytes read and written per microsecond, by all threads copying arrays far larger than the caches."""
        return self.side_by_side([])[1]

    def release_memory(self):
        pass

    def peer(self, name, layer, x, dy):
        import torch

        from .onnx_peer import onnx_pass
        from .torch_peer import torch_pass

        torch.set_num_threads(self.threads)
        if name == "torch":
            return torch_pass(layer, x, dy)
        return onnx_pass(layer, x, self.threads) if dy is None else None

    def details(self, layer, run, training):
        return {}

    def overheads(self):
        return {}
