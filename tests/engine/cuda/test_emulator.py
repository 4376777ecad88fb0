"""The emulator finds each kind of bug that it claims to."""

import re
from unittest import mock

import numpy as np
import pytest

import ndpool as nd
from ndpool.engine.cuda import source
from ndpool.engine.cuda.backend import CudaBackend
from tests.support.emulator import HostKernel, KernelError, emulated_cuda
from tests.support.emulator.backend import allocate

pytestmark = pytest.mark.emulated

TEMPLATE = """
struct alignas(16) Four { float lane[4]; };
extern __shared__ float shared_memory[];
extern "C" __global__ void seeded(const float* x, float* y, int n) {
    float* tile = shared_memory;
    int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
    %s
}
"""
REVERSE = "tile[t] = x[i]; __syncthreads(); y[i] = tile[31 - t];"


def launch(body, arguments=lambda x, y: (x, y, np.int32(64)), blocks=2, shared_bytes=128):
    x, y = allocate((64,), np.float32), allocate((64,), np.float32)
    x[:] = np.arange(64)
    sectors = HostKernel(TEMPLATE % body, "seeded").launch(blocks, 32, arguments(x, y), shared_bytes, lambda a: a is y)
    return y, sectors


def test_a_correct_kernel_runs_and_its_traffic_is_counted():
    y, sectors = launch(REVERSE)
    assert y.tolist() == [*range(31, -1, -1), *range(63, 31, -1)]
    assert sectors == 2 * 64 * 4 / 32


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y[i] = x[i - 1];", "out-of-bounds read"),
        ("y[i] = x[i + 1];", "out-of-bounds read"),
        ("y[i + 1] = x[i];", "out-of-bounds write"),
        ("tile[t + 1] = y[i] = 0;", "out-of-bounds write"),
        ("Four four = *(const Four*)(x + 1); y[i] = four.lane[t % 4];", "misaligned access"),
        ("float local[4] = {}; y[i] = local[t % 5];", "array index out of range"),
        ("y[t] = x[i];", "race in global memory"),
        ("y[i] = 0; __syncthreads(); y[blockIdx.x * 32] += x[i];", "race in global memory"),
        ("y[i] = 0; __syncthreads(); if (t) atomicAdd(y + i - t, 1.f); else y[i] = 1;", "race in global memory"),
        ("tile[t] = 0; __syncthreads(); tile[t] = x[i]; y[i] = tile[31 - t];", "race in shared memory"),
        (REVERSE + " tile[t] = 0;", "race in shared memory"),
        (REVERSE.replace("__syncthreads();", ""), "read of unwritten shared memory"),
        ("if (i < 32) tile[t] = 0; __syncthreads(); y[i] = tile[t];", "read of unwritten shared memory"),
        ("y[i] = 0; if (t < 16) __syncthreads();", "divergent barrier"),
        ("if (i < n - 1) y[i] = x[i];", "unwritten output"),
        ("atomicAdd(y + i, x[i]);", "read of unwritten global memory"),
        ("y[i] = const_cast<float*>(x)[i] = 0;", "write to an input"),
        ("y[i] = i * n * (n << 20);", "signed overflow"),
    ],
)
def test_seeded_bugs(body, message):
    with pytest.raises(KernelError, match=message):
        launch(body)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"arguments": lambda x, y: (x, y)}, "takes 3 arguments"),
        ({"arguments": lambda x, y: (x, y, 64)}, "argument 2 of seeded is int64"),
        ({"arguments": lambda x, y: (x, y, np.float32(64))}, "argument 2 of seeded is float32"),
        ({"arguments": lambda x, y: (x.view(np.int32), y, np.int32(64))}, "argument 0 of seeded is int32"),
        ({"arguments": lambda x, y: (x[::-1], y, np.int32(64))}, "strided view"),
        ({"arguments": lambda x, y: (None, y, np.int32(64))}, "out-of-bounds read"),
        ({"blocks": 0}, "bad launch shape"),
        ({"shared_bytes": 64}, "out-of-bounds write"),
    ],
)
def test_seeded_launch_mistakes(options, message):
    with pytest.raises(KernelError, match=message):
        launch(REVERSE, **options)


def _overlapping(function, backend, window=3):
    x = np.zeros((9, 9), np.float32)
    x[4, 4] = 1
    with nd.use_backend(backend):
        y, pullback = nd.vjp(function, x, window, 1)
        pullback(y)


def _under_deep_padding():
    with mock.patch.object(CudaBackend, "unspared_bytes", 0):
        y, pullback = nd.vjp(nd.max_pool2d, np.eye(9, dtype=np.float32), 41, 1, "same", padding_mode="edge")
        pullback(y)


USES_OF_ATOMICS = [
    ("bordered_scatter.cu", _under_deep_padding),
    ("direct_scatter.cu", lambda: _overlapping(nd.avg_pool2d, "cuda-direct")),
    ("direct_scatter.cu", lambda: _overlapping(nd.max_pool2d, "cuda-direct")),
    ("tile_scatter.cu", lambda: _overlapping(nd.max_pool2d, "cuda", 4)),
    (
        "regions.cuh",
        lambda: nd.vjp(nd.roi_align, np.ones((1, 1, 4, 4)), [[0, 1, 1, 2, 2]], 2)[1](np.ones((1, 1, 2, 2))),
    ),
    ("index_scatter.cu", lambda: nd.max_pool_backward(np.ones(2), np.zeros(2, int), (3,), axes=0)),
]


@pytest.mark.parametrize(("filename", "run"), USES_OF_ATOMICS)
def test_plain_addition_in_place_of_atomicadd_is_a_race(filename, run, monkeypatch):
    def mutated(name, read=source.read):
        return (
            re.sub(r"atomicAdd\(&([^;,]*), ([^;]*)\);", r"\1 += \2;", read(name))
            if name.endswith(filename)
            else read(name)
        )

    monkeypatch.setattr(source, "read", mutated)
    with emulated_cuda(), pytest.raises(KernelError, match="race in"):
        run()


def test_every_atomicadd_is_listed_above():
    files = [path.name for path in source.KERNELS.rglob("*.cu*") for _ in re.findall(r"atomicAdd\(", path.read_text())]
    assert sorted(files) == sorted(filename for filename, _ in USES_OF_ATOMICS)
