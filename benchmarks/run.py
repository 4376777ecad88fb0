"""Times ndpool beside its peers and the memory floor: python -m benchmarks.run cpu|gpu."""

import argparse
import hashlib
import importlib
import platform
import re
import subprocess
import sys
import traceback
from functools import partial
from pathlib import Path

import numpy as np
from tqdm import tqdm

import ndpool
from ndpool.engine.dispatch import use_reference

from . import ROOT, record
from .workers import Workers
from .workloads import layers

RESULTS = ROOT / "benchmarks" / "results"

# Results are compared in full with a machine's reference backend, and that with the mirror in this
# corner: the mirror would take minutes over a GPU's batch.
CORNER = np.s_[-1:, -4:]


def is_close(actual, expected, exact):
    """One rounding to the dtype apart, and the few of a float32 sum in another order."""
    if exact:
        return bool((actual == expected).all())
    info, actual, expected = np.finfo(expected.dtype), actual.astype(np.float32), expected.astype(np.float32)
    slack = 4e-6 * float(abs(expected).max()) + float(info.smallest_subnormal)
    return bool((abs(actual - expected) <= float(info.eps) * abs(expected) + slack).all())


def ndpool_pass(layer, x, dy, **options):
    function, arguments = layer.call
    if dy is None:
        return lambda: function(x, *arguments)
    return lambda: ndpool.vjp(function, x, *arguments)[1](dy, **options)


def strategy(layer, x, training):
    function, arguments = layer.call
    steps = "forward|backward" if training else "forward"
    return " + ".join(re.findall(rf"^(?:{steps}): ([\w-]+)", ndpool.explain(function, x, *arguments), re.MULTILINE))


def measure(machine, layer, training, bandwidth, peers=True):
    x = layer.create(machine.random, layer.shape)
    dy = layer.create(machine.random, layer.pooling.output_shape) if training else None
    with ndpool.use_backend(machine.reference):
        expected = ndpool_pass(layer, x, dy)()
    with use_reference():
        mirrored = ndpool_pass(layer, *(a if a is None else machine.to_host(a[CORNER]) for a in (x, dy)))()
    exact = layer.is_max and not training
    if not is_close(machine.to_host(expected[CORNER]), mirrored, exact):
        raise AssertionError(f"{layer} differs from the NumPy mirror on {machine.reference}")

    def agrees(run):
        return is_close(machine.adopt(run()), expected, exact)

    def checked(**options):
        run = ndpool_pass(layer, x, dy, **options)
        if not agrees(run):
            raise AssertionError(f"{layer} differs from the {machine.reference} backend")
        return run

    def check_and_time(**options):
        return round(machine.microseconds(checked(**options)), 1)

    runs = {"ndpool": checked()}
    row = {
        "case": layer.name,
        "pass": "training" if training else "forward",
        "dtype": layer.dtype,
        "layout": layer.layout,
        "strategy": strategy(layer, x, training),
        **machine.details(layer, check_and_time, training),
    }
    for name, run in machine.peers(layer, x, dy) if peers else ():
        if run is None:
            continue
        try:
            differs = not agrees(run)
        except RuntimeError as error:
            row.setdefault("peers_that_failed", {})[name] = str(error)[:200]
            continue
        # A peer that rounds more or breaks ties differently is marked, and still competes.
        if differs:
            row.setdefault("peers_that_differ", []).append(name)
        runs[name] = run
    measured, bandwidth = machine.side_by_side(list(runs.values()), bandwidth)
    times = {name: round(us, 1) for name, us in zip(runs, measured, strict=True)}
    floor = round(layer.least_bytes(training) / bandwidth, 1)
    return row | {"us": times.pop("ndpool"), "floor_us": floor, "peers_us": times}


def source_digest():
    """Names the code that was measured, even where there is no repository to ask."""
    files = sorted([*ROOT.glob("kernels/*/*.cu*"), *ROOT.glob("src/**/*.py")])
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:16]


def head_commit():
    return subprocess.run(
        "git rev-parse --verify --quiet HEAD", shell=True, cwd=ROOT, capture_output=True, text=True
    ).stdout.strip()


def prepare(machine_type, layer):
    """Compiles all that `layer` needs: the peers at full size, and ndpool by a rehearsal on a small batch."""
    machine = machine_type()
    machine.warm_peers(layer)
    machine.release_memory()
    machine.microseconds, machine.side_by_side = lambda run: 1, lambda runs, _: ([1] * len(runs), 1)
    for training in (False, True):
        measure(machine, layer._replace(shape=(min(layer.shape[0], 16), *layer.shape[1:])), training, 1, peers=False)
    machine.release_memory()


def timed_row(machine_type, layer, training, bandwidth):
    machine = machine_type()
    try:
        return measure(machine, layer, training, bandwidth)
    finally:
        machine.release_memory()


def versions(*packages):
    found = {name: str(importlib.import_module(name).__version__) for name in ("numpy", *packages)}
    return {"python": platform.python_version(), **found}


def save_table(kind, device, header, rows, *packages):
    """For a benchmark whose result is one table."""
    facts = {"kind": kind, "device": device, "commit": head_commit(), "versions": versions(*packages)}
    record.save(facts | {"header": header, "rows": rows}, record.path_for(RESULTS, f"{kind} {device}"))


def describe(machine_type):
    machine = machine_type()
    facts = {"device": machine.name(), "versions": versions(*machine.packages)}
    return facts | machine.overheads() | {"bandwidth_gb_s": round(machine.bandwidth() / 1e3, 1)}


def progress(items, **options):
    return tqdm(items, mininterval=0.5 if sys.stderr.isatty() else 20, **options)


def run(machine_type, chosen, out, commit):
    """Returns the number of rows that failed."""
    with Workers(machine_type().workers) as workers:
        for _ in progress(workers.assign(partial(prepare, machine_type), chosen), total=len(chosen), desc="compiling"):
            pass
        result = {"kind": machine_type.kind, "commit": commit, "source": source_digest()}
        result |= workers.call(chosen[0], describe, machine_type) | {"rows": []}
        return time_rows(workers, machine_type, chosen, result, out)


def time_rows(workers, machine_type, chosen, result, out):
    """One at a time. Saves after every row, so that a run that is cut short leaves what it has."""
    bandwidth = result["bandwidth_gb_s"] * 1e3
    path = record.path_for(out, result["device"])

    passes = [(layer, training) for layer in chosen for training in (False, True)]
    for layer, training in progress(passes, desc="timing"):
        try:
            result["rows"].append(workers.call(layer, timed_row, machine_type, layer, training, bandwidth))
        except Exception:
            traceback.print_exc()
        record.save(result, path)
    if result["rows"]:
        print(record.table(result), record.summary(result), f"Saved {path}", sep="\n\n")
    return len(passes) - len(result["rows"])


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["cpu", "gpu"])
    parser.add_argument("--cases", nargs="+", default=(), help="names from workloads.json (default: all)")
    parser.add_argument("--batch", type=int, help="in place of each layer's own")
    parser.add_argument("--out", type=Path, default=RESULTS, help="the folder for the record")
    parser.add_argument("--commit", default=head_commit(), help="for a copy of the tree that has no repository")
    options = parser.parse_args(argv)
    if reason := ndpool.backends()["cuda" if options.kind == "gpu" else "numba"]:
        raise SystemExit(reason)
    machine = getattr(importlib.import_module(f"benchmarks.{options.kind}"), options.kind.title())
    return run(machine, layers(machine.kind, machine.dtypes, options.cases, options.batch), options.out, options.commit)


if __name__ == "__main__":
    sys.exit(main() > 0)
