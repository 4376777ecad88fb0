"""Looks for calls that cost more than their size explains: python -m benchmarks.cliffs [--seed N].

Each random call runs on one thread, beside a copy of as many float32 numbers as go in and out, and beside the NumPy
backend, whose result it must match. If one does not, the run goes on, and fails at its end.
"""

import argparse
import os
import sys
import tempfile
import time
import tracemalloc
from statistics import median
from unittest import mock

import numpy as np

import ndpool

from . import record
from .facts import RESULTS, head_commit, versions
from .random_calls import ELEMENTS, random_calls
from .staged import progress

MOST_COPIES, MOST_MEMORY, MOST_COMPILE = 15, 3, 2
ROUNDS, SCALED_EVERY = 3, 10
MANY_THREADS = 32  # each has scratch, whether or not it has a core
CLOSE = 4  # where NumPy takes less than this many times as long, it is timed in the same way and not just once


def seconds(run):
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def beside_a_copy(run, numbers):
    """The least times of both, taking turns."""
    source = np.ones(numbers, np.float32)
    return [min(own) for own in zip(*[(seconds(run), seconds(source.copy)) for _ in range(ROUNDS)], strict=True)]


def extra_bytes(run):
    tracemalloc.start()
    result = run()
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    del result
    return peak - held


def check(call, actual, expected, terms=1, cancels=False):
    """Narrower results are summed in float64. Its own sums drift with the root of their length."""
    for own, right in zip(*(r if isinstance(r, tuple) else (r,) for r in (actual, expected)), strict=True):
        eps = np.finfo(right.dtype).eps if right.dtype.kind == "f" else 0
        slack = {"float16": 1, "float64": max(16, terms**0.5)}.get(right.dtype.name, 16)
        floor = eps and np.finfo(right.dtype).tiny
        if cancels:
            floor += slack * eps * float(np.nanmax(np.abs(right), initial=0))
        np.testing.assert_allclose(own, right, slack * eps, floor, err_msg=str(call))


def _agrees(call, actual, expected):
    problem = call.job().problem
    try:
        check(call, actual, expected, max(problem.taps, problem.windows_per_cell), call.cancels)
    except AssertionError as difference:
        print(difference, file=sys.stderr)
        return False
    return True


def measure(call, is_scaled):
    with ndpool.use_backend("numpy"):
        plain_run, start = call.prepared()[0], time.perf_counter()
        expected, plain = plain_run(), time.perf_counter() - start
        plain_memory = extra_bytes(plain_run)
    with ndpool.use_backend("numba"):
        run, numbers, size = call.prepared()
        first = seconds(run)
        agrees = _agrees(call, run(), expected)
        own, copy = beside_a_copy(run, numbers)
        if plain < CLOSE * own:
            with ndpool.use_backend("numpy"):
                plain = beside_a_copy(plain_run, numbers)[0]
        row = {
            "ms": 1e3 * own,
            "copies": own / copy,
            "numpy": plain / own,
            "memory": extra_bytes(run) / size,
            "numpy_memory": plain_memory / size,
            "compile_s": max(first - own, 0),
        }
        with mock.patch.dict(os.environ, NDPOOL_NUM_THREADS=str(MANY_THREADS)):
            row["threaded_memory"] = extra_bytes(run) / size
        if is_scaled:
            longest = max(call.options["axes"], key=call.shape.__getitem__)
            shape = tuple(n * (10 if dim == longest else 1) for dim, n in enumerate(call.shape))
            grown = {
                name: tuple(size if own > 1 else 1 for own, size in zip(call.options[name], shape, strict=True))
                for name in call.options.keys() & {"where", "weights"}
            }
            larger, more, _ = call._replace(shape=shape, options=call.options | grown).prepared()
            larger()
            row["tenfold_copies"] = np.divide(*beside_a_copy(larger, more))
    return {"call": str(call), "agrees": agrees} | {key: round(float(value), 2) for key, value in row.items()}


def tables(result):
    rows = result["rows"]

    def line(what, values, limit, worst=max):
        beyond = sum(worst(value, limit) != limit for value in values)
        return [what, f"{median(values):.1f}", f"{worst(values):.1f}", f"{limit}", f"{beyond} of {len(values)}"]

    def column(key):
        return [row[key] for row in rows if key in row]

    scaled = [row["tenfold_copies"] for row in rows if "tenfold_copies" in row]
    lines = [
        line("time, in copies", column("copies"), MOST_COPIES),
        line("the same, for an array ten times as large", scaled, MOST_COPIES),
        line("the NumPy backend's time over it", column("numpy"), 1, min),
        line("memory beyond input and output, over them", column("memory"), MOST_MEMORY),
        line(f"the same on {MANY_THREADS} threads", column("threaded_memory"), MOST_MEMORY),
        line("the same on the NumPy backend", column("numpy_memory"), MOST_MEMORY),
        line("seconds that a first call compiles", column("compile_s"), MOST_COMPILE),
        ["results that differ from NumPy's", "", "", "0", f"{column('agrees').count(False)} of {len(rows)}"],
    ]
    worst = [[row["call"], f"{row['copies']:.1f}"] for row in sorted(rows, key=lambda row: -row["copies"])[:5]]
    return [
        record.markdown(["", "median", "worst", "aim", "beyond it"], lines),
        record.markdown(["the slowest calls", "copies"], worst),
    ]


def find(seed, count, elements=ELEMENTS, with_statistics=True):
    calls = random_calls(seed, count, elements, with_statistics)
    return [measure(call, number % SCALED_EVERY == 0) for number, call in enumerate(progress(calls))]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--calls", type=int, default=300)
    parser.add_argument("--classic", action="store_true", help="no sums, variances, missing cells or weights")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as empty_cache:
        os.environ |= {"NDPOOL_NUM_THREADS": "1", "NUMBA_CACHE_DIR": empty_cache}
        from .cpu import Cpu  # imports numba, which reads where its cache is

        ndpool.max_pool1d(np.zeros(2**16, np.int64), 2)  # so that no call pays for loading the compiler
        facts = {"kind": "cliffs", "device": Cpu().name(), "commit": head_commit(), "versions": versions("numba")}
        result = facts | {
            "seed": options.seed,
            "rows": find(options.seed, options.calls, ELEMENTS, not options.classic),
        }
    record.save(result, record.path_for(RESULTS, f"cliffs {result['device']}"))
    print(*tables(result), sep="\n\n")
    sys.exit(not all(row["agrees"] for row in result["rows"]))


if __name__ == "__main__":
    main()
