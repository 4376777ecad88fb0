"""Times ndpool beside its peers and the memory floor: python -m benchmarks.run cpu|gpu."""

import importlib
import re
import sys
from functools import partial

import numpy as np

import ndpool
from ndpool.engine.dispatch import use_reference

from . import record, staged
from .facts import versions
from .workloads import layers, passes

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


def checked_reference(machine, layer, x, dy):
    with ndpool.use_backend(machine.reference):
        expected = ndpool_pass(layer, x, dy)()
    with use_reference():
        mirrored = ndpool_pass(layer, *(a if a is None else machine.to_host(a[CORNER]) for a in (x, dy)))()
    if not is_close(machine.to_host(expected[CORNER]), mirrored, layer.is_max and dy is None):
        raise AssertionError(f"{layer} differs from the NumPy mirror on {machine.reference}")
    return expected


def checked_peers(peers, agrees):
    """Those that run, and notes for the record. One that rounds more or breaks ties differently still competes."""
    runs, notes = {}, {}
    for name, build in peers:
        try:
            if (run := build()) is None:
                continue
            if not agrees(run):
                notes.setdefault("peers_that_differ", []).append(name)
            runs[name] = run
        except (RuntimeError, OSError) as error:
            notes.setdefault("peers_that_failed", {})[name] = str(error)[:200]
    return runs, notes


def measure(peers, with_ndpool, machine, item):
    layer, training = item
    x, dy = item.arrays(machine.random)
    expected = checked_reference(machine, layer, x, dy) if with_ndpool else ndpool_pass(layer, x, dy)()

    def agrees(run):
        return is_close(machine.adopt(run()), expected, layer.is_max and not training)

    def checked(**options):
        run = ndpool_pass(layer, x, dy, **options)
        if not agrees(run):
            raise AssertionError(f"{layer} differs from the {machine.reference} backend")
        return run

    runs, row = checked_peers(((peer, partial(machine.peer, peer, layer, x, dy)) for peer in peers), agrees)
    if with_ndpool:
        runs = {"ndpool": checked()} | runs
        row["strategy"] = strategy(layer, x, training)
        row |= machine.details(layer, lambda **options: round(machine.microseconds(checked(**options)), 1), training)
    measured, bandwidth = machine.side_by_side(list(runs.values()))
    times = {name: round(us, 1) for name, us in zip(runs, measured, strict=True)}
    if with_ndpool:
        row |= {"us": times.pop("ndpool"), "floor_us": round(layer.least_bytes(training) / bandwidth, 1)}
    return row | {"peers_us": times}


def describe(machine):
    facts = {"versions": versions(*machine.packages)} | machine.overheads()
    return facts | {"bandwidth_gb_s": round(machine.bandwidth() / 1e3, 1)}


def suite(machine, chosen):
    stages = {name: partial(measure, peers, not i) for i, (name, peers) in enumerate(machine.stages.items())}
    return staged.Suite(machine.kind, machine, passes(chosen), stages, describe)


def main(argv=None):
    parser = staged.parser_for(__doc__)
    parser.add_argument("kind", choices=["cpu", "gpu"])
    options = parser.parse_args(argv)
    staged.require("cuda" if options.kind == "gpu" else "numba")
    machine = getattr(importlib.import_module(f"benchmarks.{options.kind}"), options.kind.title())
    chosen = layers(machine.kind, machine.dtypes, options.cases, options.batch)
    return staged.run(suite(machine, chosen), options, lambda result: (record.table(result), record.summary(result)))


if __name__ == "__main__":
    sys.exit(main())
