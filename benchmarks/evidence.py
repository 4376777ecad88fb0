"""What can be known about the kernels' speed without a GPU: python -m benchmarks.evidence.

For each step of each layer, the chosen kernel and after the slash the direct one:
  registers     on sm_80 and sm_90
  local         bytes of stack and spills, the worse of the two
  load, store   the widest global access in bytes
  instructions  the sm_90 listing's length times threads per output; "+" marks loops, counted once
  traffic       32-byte sectors in the emulator over the minimum, as if each block cached perfectly
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from math import prod

import numpy as np
from tqdm import tqdm

from ndpool.engine.cuda import plan
from tests.support.emulator.backend import TINY_DEVICE, EmulatedBackend, allocate

from .cubin import H100, compile_kernel, widest
from .record import markdown
from .workloads import layers

COLUMNS = ("kernel", "registers", "local", "load", "store", "instructions", "traffic")
compile_once = cache(compile_kernel)


def machine_code(task, planner):
    launch = planner.plan(task, H100).launch
    builds = [compile_once(launch.kernel, arch) for arch in (80, 90)]
    instructions = builds[1].instructions()
    per_output = len(instructions) * launch.blocks * launch.threads / prod(task.problem.output_shape)
    return (
        launch.kernel.name,
        ",".join(str(build.registers) for build in builds),
        max(build.local_bytes for build in builds),
        widest(instructions, "LDG|LDGSTS"),
        widest(instructions, "STG|RED|REDG|ATOMG"),
        f"{per_output:.0f}{'+' * builds[1].has_loop()}",
    )


def traffic(layer, step, planner):
    """On one image with fewer channels, which leaves the tiles as they are."""
    channels = min(layer.shape[1], 128 if layer.channels_last else 64)
    if prod(layer.shape[2:]) > 5000:
        channels = min(channels, 64 if layer.channels_last else 4)
    layer = layer._replace(shape=(1, channels, *layer.shape[2:]))
    task, backend = layer.cuda_tasks[step], EmulatedBackend("cuda", planner, TINY_DEVICE)
    problem = task.problem
    x, y = allocate(problem.input_shape, layer.dtype), allocate(problem.output_shape, layer.dtype)
    x[...], y[...] = np.random.default_rng(0).standard_normal(x.shape, np.float32), 1
    taps = allocate(y.shape, f"u{problem.tap_bytes}") if layer.is_max and (task.backward or task.keep_taps) else None
    if not task.backward:
        backend.forward(problem, x, y, taps)
    else:
        if layer.is_max:
            EmulatedBackend("cuda", plan.Planner(), TINY_DEVICE).forward(problem, x, y, taps)
        backend.backward(problem, y, taps, x, False, task.deterministic)
    return f"{32 * backend.sectors / layer.least_step_bytes(step):.2f}"


def lines(layer):
    found = []
    for step, task in layer.cuda_tasks.items():
        planners = plan.Planner(), plan.Planner(plan.DIRECT)
        both = [(*machine_code(task, planner), traffic(layer, step, planner)) for planner in planners]
        found.append([str(layer), step, *(f"{chosen} / {direct}" for chosen, direct in zip(*both, strict=True))])
    return found


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", nargs="+", default=(), help="names from workloads.json (default: all)")
    chosen = layers("gpu", ("float32", "float16"), parser.parse_args(argv).cases)
    with ProcessPoolExecutor() as pool:
        found = [
            line for of_layer in tqdm(pool.map(lines, chosen), total=len(chosen), disable=None) for line in of_layer
        ]
    print(markdown(["layer", "step", *COLUMNS], found))


if __name__ == "__main__":
    main()
