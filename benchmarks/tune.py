"""Races every strategy, and other values of the tuning table, on a GPU: python -m benchmarks.tune --out FILE."""

import argparse
import json
from itertools import product
from pathlib import Path

import cupy

from ndpool.engine.cuda import launch, plan
from ndpool.engine.cuda.tuning import Tuning

from .gpu import Gpu
from .workers import in_parallel
from .workloads import layers

# The values in each group are tried in every combination.
TRIALS = (
    {
        "threads": (64, 128, 256),
        "strips": ((1, 1, 2), (1, 2, 4), (2, 3, 7)),
        "gather_strips": ((1, 1, 2), (1, 1, 4), (2, 2, 7)),
    },
    {"slab_bytes": (128, 256, 2048), "line_strip": (2, 4, 8), "spread_rows": (8, 16)},
    {
        "threads": (64, 128, 256),
        "planes_strip": (4, 7),
        "max_planes_strip": (4, 7),
        "planes_tile_bytes": (16384, 32768, 49152),
        "plane_lanes": (2, 4),
    },
    {"threads": (64, 128, 256), "separable_tile_bytes": (16384, 32768, 49152), "plane_lanes": (2, 4)},
    {"tile_threads": (128, 256, 512), "separable_slab_bytes": (64, 128, 256)},
    {
        "tile_threads": (128, 256, 512),
        "scatter_tile_bytes": (16384, 32768, 49152),
        "staged_planes": (1, 8, 1000),
    },
    {
        "tile_threads": (128, 256, 512),
        "slab_tile_bytes": (16384, 32768, 49152),
        "scatter_channels": ((32, 16), (64, 32), (128, 64)),
    },
    {"scatter_strip": (4, 7, 10, 14), "tile_threads": (128, 256), "ordered_channels": (8, 16, 32)},
    {"ordered_strip": (2, 4, 7), "box_threads": (256, 512, 1024), "gathered_windows": (0, 9, 32)},
    {"threads": (64, 128, 256), "batch": (2, 4, 8), "max_batch": (2, 4), "team_visits": (64, 256)},
)


def contenders(task, device):
    """Each distinct launch as (strategy, changes to the table, launch), the current choice first."""
    chosen = plan.Planner().plan(task, device)
    found = {chosen.launch.identity: (chosen.strategy.name, {}, chosen.launch)}
    settings = [dict(zip(group, values, strict=True)) for group in TRIALS for values in product(*group.values())]
    changes = [{name: value for name, value in s.items() if value != getattr(Tuning(), name)} for s in settings]
    for strategy, change in product(plan.REGISTRY, [{}, *sorted(changes, key=len)]):
        if strategy in plan.DIRECT or "sweeps" in strategy.name:
            continue
        # Only the current choice and its near rivals are worth their compiles.
        rival = strategy != chosen.strategy and len(change) > 1
        if not rival and (candidate := strategy.launch(task, device, Tuning(**change))):
            found.setdefault(candidate.identity, (strategy.name, change, candidate))
    return list(found.values())


def list_races(layer):
    return [(layer, step, task, contenders(task, launch.TUNED.device())) for step, task in layer.cuda_tasks.items()]


def compile_kernel(kernel):
    launch.raw_kernel(kernel).compile()


def race(gpu, layer, task, entries):
    """Times the entries, each checked against the direct kernels over the whole array."""
    problem = task.problem
    x, dy = (gpu.random(shape, layer.dtype) for shape in (problem.input_shape, problem.output_shape))
    y, dx = cupy.empty_like(dy), cupy.empty_like(x)
    taps = cupy.empty(y.shape, f"u{problem.tap_bytes}") if layer.is_max else None
    launch.DIRECT.forward(problem, x, y, taps)
    if task.backward:
        launch.DIRECT.backward(problem, dy, taps, dx, False, False)
        expected, arrays = [dx.copy()], (dy, taps, dx)
        results = [dx]
    else:
        results = [cupy.empty_like(array) for array in ((y, taps) if task.keep_taps else (y,))]
        expected, arrays = [y, taps], (x, *results, None)[:3]
    tolerance = 2e-3 if layer.dtype == "float16" else 2e-5
    for name, change, entry in entries:
        for result in results:
            result.fill(77)
        us = gpu.microseconds(lambda entry=entry: launch.TUNED.run(entry, *arrays), rounds=1, most_calls=6)
        right = all(cupy.allclose(*pair, tolerance, tolerance) for pair in zip(results, expected, strict=False))
        yield {"strategy": name, "change": change, "us": round(us, 1), "right": right}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="a JSON file for all the times")
    parser.add_argument("--cases", nargs="+", default=(), help="names from workloads.json (default: all)")
    options = parser.parse_args()
    gpu = Gpu()
    races = [
        race
        for of_layer in in_parallel(list_races, layers("gpu", gpu.dtypes, options.cases), gpu.workers)
        for race in of_layer
    ]
    in_parallel(compile_kernel, {entry.kernel for *_, entries in races for *_, entry in entries}, gpu.workers)
    bandwidth, results = gpu.bandwidth(), []
    for layer, step, task, entries in races:
        floor = layer.least_step_bytes(step) / bandwidth
        times = list(race(gpu, layer, task, entries))
        best = min(times, key=lambda entry: entry["us"])
        wrong = "" if all(entry["right"] for entry in times) else " WRONG RESULTS"
        shares = f"{floor / times[0]['us']:.0%}; best {floor / best['us']:.0%}"
        print(f"{layer}, {step}: {shares} {best['strategy']} {best['change']}{wrong}")
        results.append({"layer": str(layer), "step": step, "floor_us": floor, "times": times})
        options.out.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
