"""What a PyTorch or JAX user gains on the CPU, whole calls and whole models: python -m benchmarks.drop_in."""

import argparse
import copy
import ctypes
import json
import platform
import time
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import product
from pathlib import Path
from statistics import geometric_mean, median
from unittest import mock

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from tqdm import tqdm

import ndpool
from ndpool.torch import gate

from . import record
from .cpu import Cpu
from .facts import RESULTS, head_commit, versions
from .networks import NETWORKS
from .workloads import LAYOUTS, layers

MODES = ("torch", "enable", "replace_pools")
PASSES = ("inference", "training")
ALLOWED_US = 10
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
HEAP_BYTES = 3 * 2**30
HANDED_BACK = [
    (nn.MaxPool2d(2), (1, 16, 8, 8)),
    (nn.MaxPool2d(3, 2, 1), (1, 64, 56, 56)),
    (nn.AvgPool2d(2), (1, 128, 56, 56)),
    (nn.AdaptiveAvgPool2d(1), (1, 2048, 7, 7)),
]


def taking_turns(runs, rounds, seconds):
    """Runs are (function, context). Gives each one's median in microseconds, for every round."""
    times = [[] for _ in runs]
    for _ in range(rounds):
        for (run, context), own in zip(runs, times, strict=True):
            with context():
                if seconds:  # for the caches, and for the other library's threads to stop spinning
                    stop = time.perf_counter() + seconds
                    while time.perf_counter() < stop:
                        run()
                calls, stop = [], time.perf_counter() + seconds
                while not calls or time.perf_counter() < stop:
                    start = time.perf_counter()
                    run()
                    calls.append(time.perf_counter() - start)
            own.append(1e6 * median(calls))
    return times


def in_proportion(first, *others):
    """A time for each run, from its ratios to the first within a round, so that a slow spell cancels."""
    return [round(float(np.median(first) * np.median(np.divide(times, first))), 1) for times in (first, *others)]


def step(model, x, name):
    def infer():
        with torch.no_grad():
            return model(x)

    source, dy = x.detach().requires_grad_(), torch.randn_like(infer())
    wanted = [source, *model.parameters()]
    return infer if name == "inference" else lambda: torch.autograd.grad(model(source), wanted, dy)[0]


@contextmanager
def enabled_after(run):
    """A process enables once, so the run in which ndpool learns what to hand back is not timed."""
    with ndpool.torch.enable():
        run()
        yield


def compared(model, x, name, rounds, seconds):
    """PyTorch runs twice, which shows the noise."""
    steps = []
    for each in (model, model, ndpool.torch.replace_pools(copy.deepcopy(model)), model):
        torch.manual_seed(0)
        steps.append(step(each, x, name))
    runs = list(zip(steps, (nullcontext, partial(enabled_after, steps[1]), nullcontext, nullcontext), strict=True))
    # In a whole network a last bit can flip a ReLU or a maximum. So errors are held to what one does in PyTorch.
    torch.manual_seed(0)
    expected, nudged = steps[0](), step(model, x.nextafter(x * 2), name)()
    for run, context in runs[1:3]:
        with context():
            assert (run() - expected).norm() <= 4 * (nudged - expected).norm() + 1e-5 * expected.norm()
    with ndpool.torch.enable() as enabled:
        steps[0]()
    own, *others, again = np.array(taking_turns(runs, rounds, seconds))
    noise = float(np.median(abs(again - own)))
    counts = {"served": enabled.served, "handed_back": enabled.handed_back}
    return {
        "pass": name,
        "us": dict(zip(MODES, in_proportion(own, *others), strict=True)),
        "noise_us": round(noise, 1),
        **counts,
    }


def module_for(layer):
    kind = getattr(nn, f"{layer.op.title().replace('_', '')}Pool{layer.rank}d")
    if "output" in layer.window:
        return kind(layer.window["output"])
    if all(low == high for low, high in layer.pads):
        return kind(layer.window["kernel"], layer.window["stride"], layer.window["padding"])
    padding = nn.ConstantPad2d([width for pair in reversed(layer.pads) for width in pair], -torch.inf)
    return nn.Sequential(padding, kind(layer.window["kernel"], layer.window["stride"]))


def layer_rows(rounds=9):
    for layer in tqdm(dict.fromkeys(layers("cpu", ["float32"]) + layers("cpu", ["float32"], batch=1)), "layers"):
        x = torch.from_numpy(layer.create(Cpu().random, layer.shape))
        for name in PASSES:
            facts = {"case": layer.name, "batch": len(x), "layout": layer.layout}
            yield facts | compared(module_for(layer), x, name, rounds, 0.012)


def pooling_share(run):
    with torch.profiler.profile() as profile:
        run()
    events = [event for event in profile.events() if event.cpu_parent is None]
    pooling = sum(event.cpu_time_total for event in events if "pool" in event.name.lower())
    return round(pooling / sum(event.cpu_time_total for event in events), 3)


def model_rows(rounds=9):
    for case, layout in tqdm([(case, layout) for case in NETWORKS for layout in LAYOUTS], "models"):
        build, shape = NETWORKS[case]
        last = torch.channels_last if len(shape) == 4 else torch.channels_last_3d
        order = {"memory_format": last if layout == "channels_last" else torch.contiguous_format}
        for name in PASSES:
            model, x = build().train(name == "training").to(**order), torch.randn(shape).to(**order)
            row = {"case": case, "batch": len(x), "layout": layout} | compared(model, x, name, rounds, 0)
            yield row | {"pooling_share": pooling_share(step(model, x, name))}


def call_rows():
    for shape in [(1, 3, 8, 8), (1, 3, 32, 32), (1, 8, 32, 32), (1, 3, 64, 64)]:
        for name in ("max_pool2d", "avg_pool2d"):
            x, ours, theirs = torch.randn(shape), getattr(ndpool, name), getattr(F, name)
            torch.testing.assert_close(ours(x, 2), theirs(x, 2))
            runs = {
                "array": partial(ours, x.numpy(), 2),
                "tensor": partial(ours, x, 2),
                "torch_training": step(Calling(theirs), x, "training"),
                "training": step(Calling(ours), x, "training"),
            }
            times = taking_turns([(run, nullcontext) for run in runs.values()], 25, 0.005)
            us = [*in_proportion(*times[:2]), *in_proportion(*times[2:])]
            yield {"case": name, "shape": shape, "us": dict(zip(runs, us, strict=True))}


@contextmanager
def enabled_without_compiler():
    with mock.patch.object(gate, "library", lambda: None), ndpool.torch.enable():
        yield


def handed_back_rows():
    for (module, shape), name in product(HANDED_BACK, PASSES):
        x = torch.randn(shape).to(memory_format=torch.channels_last)
        own, swapped = (step(each, x, name) for each in (module, ndpool.torch.replace_pools(copy.deepcopy(module))))
        runs = (own, nullcontext), (own, ndpool.torch.enable), (swapped, nullcontext), (own, enabled_without_compiler)
        us = in_proportion(*taking_turns(runs, 41, 0.008))
        keys = *MODES, "no_compiler"
        yield {"case": type(module).__name__, "shape": shape, "pass": name, "us": dict(zip(keys, us, strict=True))}


class Calling:
    def __init__(self, function):
        self.function, self.parameters = function, tuple

    def __call__(self, x):
        return self.function(x, 2)


def jax_rows():
    import jax

    def own(x):
        return jax.lax.reduce_window(
            x, -np.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), ((0, 0), (1, 1), (1, 1), (0, 0))
        )

    x, pools = (
        jax.random.normal(jax.random.key(0), (8, 112, 112, 64)),
        (own, lambda x: ndpool.max_pool2d(x, 3, 2, 1, axes=(1, 2))),
    )
    for name, transform in {"inference": lambda f: f, "training": lambda f: jax.grad(lambda x: f(x).sum())}.items():
        runs = [lambda run=jax.jit(transform(pool)): run(x).block_until_ready() for pool in pools]  # noqa: B008
        np.testing.assert_array_equal(*(run() for run in runs))
        theirs, ours = map(median, taking_turns([(run, nullcontext) for run in runs], 9, 0.05))
        yield {"case": "resnet-stem", "pass": name, "us": {"jax": round(theirs, 1), "ndpool": round(ours, 1)}}


def excess(row, mode):
    return row["us"][mode] - row["us"]["torch"]


def tables(result):
    def speedup(row, mode):
        return row["us"]["torch"] / row["us"][mode]

    def of_layers(layout, name, own_batch):
        rows = [
            r for r in result["layers"] if (r["layout"], r["pass"]) == (layout, name) and (own_batch or r["batch"] == 1)
        ]
        rows = list({r["case"]: r for r in reversed(rows)}.values())  # a layer's own batch comes first
        means = [f"{geometric_mean(speedup(row, mode) for row in rows):.1f}x" for mode in MODES[1:]]
        slower = sum(excess(row, mode) > max(ALLOWED_US, 2 * row["noise_us"]) for row in rows for mode in MODES[1:])
        served = sum(row["served"] > 0 for row in rows)
        return [
            f"{name}, {layout.replace('_', ' ')}",
            "its own" if own_batch else "1",
            f"{served} of {len(rows)}",
            *means,
            str(slower),
        ]

    by_layer = [of_layers(*group) for group in product(LAYOUTS, PASSES, (True, False)) if result["layers"]]
    by_model = [
        [
            f"{row['case']}, {row['layout'].replace('_', ' ')}",
            row["pass"],
            f"{row['pooling_share']:.1%}",
            *(f"{speedup(row, mode):.2f}x" for mode in MODES[1:]),
            f"{row['noise_us'] / row['us']['torch']:.0%}",
        ]
        for row in result["models"]
    ]
    by_call = [
        [
            f"{row['case']} of {tuple(row['shape'])}",
            f"{us['array']:.0f} µs",
            f"{us['tensor'] / us['array']:.1f}x",
            f"{us['training'] / us['torch_training']:.1f}x",
        ]
        for row in result["calls"]
        for us in [row["us"]]
    ]
    handed_back = [
        [
            f"{row['case']} of {tuple(row['shape'])}",
            row["pass"],
            f"{row['us']['torch']:.0f}",
            *(f"{excess(row, mode):+.0f}" for mode in (*MODES[1:], "no_compiler")),
        ]
        for row in result["handed_back"]
    ]
    by_jax = [[row["pass"], f"{row['us']['jax'] / row['us']['ndpool']:.1f}x"] for row in result["jax"]]
    return [
        record.markdown(["layers", "batch", "served", "`enable`", "`replace_pools`", "slower"], by_layer),
        record.markdown(["model", "pass", "pooling's share", "`enable`", "`replace_pools`", "noise"], by_model),
        record.markdown(["call", "on an array", "on a tensor, over that", "training, over PyTorch's"], by_call),
        record.markdown(["under `jit`", "against `reduce_window`"], by_jax),
        record.markdown(["µs", "pass", "PyTorch", "`enable`", "`replace_pools`", "`enable`, no compiler"], handed_back),
    ]


SECTIONS = {
    "calls": call_rows,
    "handed_back": handed_back_rows,
    "layers": layer_rows,
    "models": model_rows,
    "jax": jax_rows,
}


def keep_pages():
    """Whether a large result gets fresh pages depends on what was freed before, and changes a time tenfold."""
    for setting in (M_TRIM_THRESHOLD, -1), (M_MMAP_MAX, 0):
        ctypes.CDLL(None).mallopt(*setting)
    # An aligned block often does not fit where its like was freed, so the heap grows. It grows into these.
    torch.ones(HEAP_BYTES, dtype=torch.uint8)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sections", nargs="*", help=f"of {', '.join(SECTIONS)}, to replace in the record (default: all)"
    )
    parser.add_argument("--out", type=Path, default=RESULTS, help="the folder for the record")
    options, machine = parser.parse_args(), Cpu()
    torch.set_num_threads(machine.threads)
    if platform.libc_ver()[0] == "glibc":
        keep_pages()
    path = record.path_for(options.out, f"drop-in {machine.name()}")
    result = json.loads(path.read_text()) if options.sections and path.exists() else dict.fromkeys(SECTIONS, ())
    result |= {
        "kind": "drop-in",
        "device": machine.name(),
        "commit": head_commit(),
        "versions": versions("numba", "torch", "jax"),
    }
    for name in options.sections or SECTIONS:
        result[name] = list(SECTIONS[name]())
        record.save(result, path)
    print(*tables(result), sep="\n\n")


if __name__ == "__main__":
    main()
