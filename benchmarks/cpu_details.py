"""What the layers do not show about the CPU backends: python -m benchmarks.cpu_details [SECTION ...]."""

import os
import subprocess
import sys
import tempfile
import tracemalloc
from functools import partial
from statistics import geometric_mean
from unittest import mock

import ml_dtypes
import numpy as np

import ndpool

from . import ROOT
from .cpu import Cpu, interleaved
from .facts import save_table
from .record import markdown
from .run import ndpool_pass
from .workloads import LAYOUTS, Layer, layers

RNG = np.random.default_rng(0)


def on_threads(count, run):
    with mock.patch.dict(os.environ, NDPOOL_NUM_THREADS=str(count)):
        return run()


def checked(function, x, *arguments, **options):
    """The call, once it has agreed with the NumPy backend."""
    run = partial(function, x, *arguments, **options)
    with ndpool.use_backend("numpy"):
        expected = run()
    tolerance = 0 if "max" in function.__name__ else 1e-2 if x.itemsize == 2 else 1e-5
    np.testing.assert_allclose(run().astype(np.float64), expected.astype(np.float64), tolerance, tolerance)
    return run


def windows():
    for name, shape, axes in [
        ("16 planes of 512x512", (16, 512, 512), (1, 2)),
        ("256x256, 64 channels last", (256, 256, 64), (0, 1)),
    ]:
        x = RNG.standard_normal(shape, np.float32)
        small, *large = interleaved([checked(ndpool.max_pool, x, k, 1, "same", axes=axes) for k in (7, 15, 31)])
        yield f"stride-1 max of {name}: 15x15 and 31x31 over 7x7", ", ".join(f"{us / small:.2f}x" for us in large)


def other_shapes():
    """Of the same kinds as the layers: smaller and larger planes, and other windows."""
    import torch

    from .onnx_peer import onnx_pass
    from .torch_peer import torch_pass

    def sliding(kernel, stride, padding, rank=2):
        return {"kernel": [kernel] * rank, "stride": [stride] * rank, "padding": [padding] * rank}

    cases = [
        ("max", (32, 512, 14, 14), sliding(2, 2, 0)),
        ("max", (32, 256, 6, 6), sliding(2, 2, 0)),
        ("max", (32, 256, 13, 13), sliding(3, 2, 0)),
        ("max", (32, 832, 7, 7), sliding(3, 1, 1)),
        ("max", (1, 3, 1080, 1920), sliding(3, 2, 1)),
        ("max", (8, 24, 150, 150), sliding(3, 2, 1)),
        ("max", (8, 256, 38, 38), sliding(9, 1, 4)),
        ("max", (8, 96, 56, 56), sliding(7, 7, 0)),
        ("max", (16, 128, 4000), sliding(4, 4, 0, rank=1)),
        ("avg", (32, 512, 8, 8), sliding(3, 1, 1)),
        ("avg", (16, 768, 17, 17), sliding(5, 3, 0)),
        ("avg", (8, 96, 56, 56), sliding(8, 8, 0)),
        ("avg", (2, 64, 16, 56, 56), sliding(3, 2, 1, rank=3)),
        ("adaptive_avg", (64, 1280, 4, 4), {"output": [1, 1]}),
        ("adaptive_avg", (16, 96, 56, 56), {"output": [1, 1]}),
        ("adaptive_avg", (16, 256, 13, 13), {"output": [6, 6]}),
        ("adaptive_max", (64, 512, 7, 7), {"output": [1, 1]}),
        ("adaptive_max", (16, 256, 23, 23), {"output": [7, 7]}),
    ]
    torch.set_num_threads(1)
    for layout in LAYOUTS:
        ratios = {}
        for op, shape, window in cases:
            layer = Layer("", op, shape, window, "float32", layout)
            x, (function, arguments) = layer.create(Cpu().random, shape), layer.call
            runs = checked(function, x, *arguments), torch_pass(layer, x, None), onnx_pass(layer, x, 1)
            ours, *peers = on_threads(1, partial(interleaved, [run for run in runs if run]))
            ratios[f"{op} of {shape}"] = min(peers) / ours
        slower = [f"{name} {ratio:.2f}x" for name, ratio in ratios.items() if ratio < 1]
        name = f"{len(cases)} other shapes, forward, {layout.replace('_', ' ')}, one thread, against the best peer"
        yield name, f"{geometric_mean(ratios.values()):.1f}x; slower on {', '.join(slower) or 'none'}"


def one_plane():
    x, count = RNG.standard_normal((4096, 4096), np.float32), Cpu().threads
    runs = {
        "max 3x3, stride 2": checked(ndpool.max_pool2d, x, 3, 2, 1),
        "its gradient": partial(ndpool.vjp(ndpool.max_pool2d, x, 3, 2, 1)[1], x[:2048, :2048].copy()),
        "max 31x31, stride 1": checked(ndpool.max_pool2d, x, 31, 1, 15),
        "global average": checked(ndpool.adaptive_avg_pool2d, x, 1),
    }
    for name, run in runs.items():
        one, many = interleaved([partial(on_threads, threads, run) for threads in (1, count)])
        yield f"one 4096x4096 plane, {name}: speed-up on {count} threads", f"{one / many:.1f}x"


def images():
    from skimage.measure import block_reduce

    for shape, (function, reduce) in [
        (shape, pair)
        for shape in [(2048, 2048), (2048, 2048, 3)]
        for pair in [(ndpool.max_pool, np.max), (ndpool.avg_pool, np.mean)]
    ]:
        x, ratios = RNG.integers(256, size=shape, dtype=np.uint8), []
        for k in (2, 4, 8, 16):
            ours, theirs = checked(function, x, k, axes=(0, 1)), partial(block_reduce, x, (k, k, 1)[: x.ndim], reduce)
            mine, peer = interleaved([partial(on_threads, 1, ours), theirs])
            ratios.append(f"{peer / mine:.0f}x")
        yield (
            f"uint8 {shape}, {reduce.__name__} of 2, 4, 8 and 16 a side, one thread, against `block_reduce`",
            ", ".join(ratios),
        )


def half_precision():
    x = RNG.standard_normal((16, 64, 112, 112), np.float32)
    full, *halves = interleaved(
        [checked(ndpool.max_pool2d, x.astype(t), 3, 2, 1) for t in ("f4", "f2", ml_dtypes.bfloat16)]
    )
    yield "resnet-stem: float16 and bfloat16 time over float32", ", ".join(f"{us / full:.2f}x" for us in halves)


def tiny():
    for shape in [(1, 3, 8, 8), (1, 3, 32, 32), (1, 3, 64, 64)]:
        x = RNG.standard_normal(shape, np.float32)
        times = interleaved([checked(function, x, 2) for function in (ndpool.max_pool2d, ndpool.avg_pool2d)])
        yield f"a repeated 2x2 max and average of {shape}", ", ".join(f"{us:.0f} µs" for us in times)


def start():
    code = (
        "import time; start = time.perf_counter(); import ndpool, numpy; "
        "ndpool.max_pool2d(numpy.ones((8, 224, 224), 'f4'), 3, 2, 1); print(time.perf_counter() - start)"
    )
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache, "PYTHONPATH": str(ROOT / "src")}
        first, *later = (
            float(subprocess.check_output([sys.executable, "-c", code], env=environment)) for _ in range(4)
        )
    yield "a new process, imports included: compiling, and from the cache", f"{first:.2f} s, {np.median(later):.2f} s"


def fallback():
    import torch

    from .torch_peer import torch_pass

    torch.set_num_threads(1)
    ratios = []
    for layer in layers("cpu", ["float32"])[::2]:
        x = layer.create(Cpu().random, layer.shape)
        with ndpool.use_backend("numpy"):
            ours, theirs = interleaved([ndpool_pass(layer, x, None), torch_pass(layer, x, None)])
        ratios.append(theirs / ours)
    name = "NumPy alone against PyTorch on one thread, forward, channels first: geometric mean and worst layer"
    yield name, f"{geometric_mean(ratios):.1f}x, {min(ratios):.2f}x"


def memory():
    for backend in ("numba", "numpy"):
        worst = 0
        for layer in layers("cpu", ["float32"]):
            layer = layer._replace(shape=(10 * layer.shape[0], *layer.shape[1:]))
            x, dy = (layer.create(np.ones, shape) for shape in (layer.shape, layer.pooling.output_shape))
            with ndpool.use_backend(backend):
                ndpool_pass(layer, x[:1], dy[:1])()
                tracemalloc.start()
                ndpool_pass(layer, x, dy)()
                worst = max(worst, tracemalloc.get_traced_memory()[1] / (x.nbytes + dy.nbytes))
                tracemalloc.stop()
        yield (
            f"{backend}: most memory allocated in training, results included, at ten times the layers' batches",
            f"{worst:.2f}x input plus output",
        )


SECTIONS = [other_shapes, windows, one_plane, images, half_precision, tiny, start, fallback, memory]

if __name__ == "__main__":
    chosen = [section for section in SECTIONS if section.__name__ in sys.argv[1:] or not sys.argv[1:]]
    rows = [row for section in chosen for row in section()]
    if chosen == SECTIONS:
        save_table("details", Cpu().name(), ["what", "measured"], rows, "numba", "torch", "onnxruntime", "skimage")
    print(markdown(["what", "measured"], rows))
