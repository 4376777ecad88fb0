"""Whole calls on a GPU at batch 1 and 32, by the host's clock: python -m benchmarks.gpu_calls.

The layers are in float32, channels first. ndpool gets CuPy arrays, tensors through autograd, a graph captured on a side
stream, PyTorch's own functions under enable(), and JAX arrays under jit.
"""

import os
import sys
from functools import partial
from itertools import groupby
from math import prod

import numpy as np

import ndpool

from . import record, staged
from .facts import versions
from .run import is_close, ndpool_pass
from .workloads import layers, passes

BATCHES = 1, 32
RIVALS = {"cupy": "torch", "tensor": "torch", "graph": "torch", "enable": "torch", "jit": "jax"}


def pool_of(layer):
    function, arguments = layer.call
    return lambda x: function(x, *arguments)


def captured(run):
    import torch

    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        run()
    with torch.cuda.graph(graph, stream=side):
        result = run()
    return lambda: (graph.replay(), result)[1]


def with_torch(layer, x, dy):
    """Each contender's name, its call, and whether it is ndpool that computes."""
    import ndpool.torch

    from .torch_peer import pass_of, torch_pass

    yield "cupy", ndpool_pass(layer, x, dy), True
    yield "torch", torch_pass(layer, x, dy), False
    yield "tensor", pass_of(pool_of(layer), x, dy), True
    yield "graph", captured(pass_of(pool_of(layer), x, dy)), True
    with ndpool.torch.enable() as enabled:
        run = torch_pass(layer, x, dy)
        run()
        yield "enable", run, enabled.served > 0


def with_jax(layer, x, dy):
    import jax

    def reduce_window(x):
        kernel, stride = ((1, 1, *layer.window[key]) for key in ("kernel", "stride"))
        start, merge = (-np.inf, jax.lax.max) if layer.is_max else (0.0, jax.lax.add)
        y = jax.lax.reduce_window(x, start, merge, kernel, stride, [(0, 0), (0, 0), *layer.pads])
        return y if layer.is_max else y / prod(kernel)

    arrays = [jax.numpy.asarray(array.get()) for array in (x, dy) if array is not None]

    def jitted(pool):
        return partial(jax.jit(pool if dy is None else lambda x, dy: jax.vjp(pool, x)[1](dy)[0]), *arrays)

    yield "jit", jitted(pool_of(layer)), True
    if "kernel" in layer.window:
        yield "jax", jitted(reduce_window), False


def wait(result):
    import cupy

    getattr(result, "block_until_ready", cupy.cuda.Device().synchronize)()


def measure(contenders, gpu, item):
    layer, (x, dy) = item.layer, item.arrays(gpu.random)
    with ndpool.use_backend(gpu.reference):
        expected = ndpool_pass(layer, x, dy)()
    row = {"wall_us": {}, "by_ndpool": []}
    for name, run, is_ours in contenders(layer, x, dy):
        wait(result := run())
        if not is_close(gpu.adopt(result), expected, layer.is_max and dy is None):
            if is_ours:
                raise AssertionError(f"{layer} through {name} differs from the {gpu.reference} backend")
            row.setdefault("peers_that_differ", []).append(name)
        row["wall_us"][name] = round(gpu.wall_microseconds(run, wait), 1)
        row["by_ndpool"] += [name] * is_ours
    return row


def tables(result):
    def group(row):
        return row["pass"], row["batch"]

    def line(key, rows):
        times = [row["wall_us"] for row in rows]
        leads = [[us[rival] / us[name] for us in times if {name, rival} <= set(us)] for name, rival in RIVALS.items()]
        return [f"{key[0]}, batch {key[1]}", *map(record.mean_ratio, leads)]

    header = ["", *(f"{name} against {rival}" for name, rival in RIVALS.items())]
    return [record.markdown(header, [line(*rows) for rows in groupby(sorted(result["rows"], key=group), group)])]


def describe(gpu):
    return {"versions": versions("cupy", "torch", "jax")}


def main(argv=None):
    options = staged.parser_for(__doc__).parse_args(argv)
    staged.require("cuda")
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # several workers share the GPU
    from .gpu import Gpu

    batches = [options.batch] if options.batch else BATCHES
    chosen = [layer for batch in batches for layer in layers("gpu", ["float32"], options.cases, batch)]
    items = passes(layer for layer in chosen if not layer.channels_last)
    stages = {"torch": partial(measure, with_torch), "jax": partial(measure, with_jax)}
    return staged.run(staged.Suite("gpu-calls", Gpu, items, stages, describe), options, tables)


if __name__ == "__main__":
    sys.exit(main())
