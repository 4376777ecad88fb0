"""Sums of integers under windows of stride 1, from which the rows that leave are subtracted."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import ndpool as nd
from ndpool.engine.numba import plan
from ndpool.engine.numba.tuning import Tuning
from tests.support.forcing import forced
from tests.support.guarded import guarded_kernels
from tests.support.mirror import Target
from tests.support.statistics import Statistic

NUMBA = Target("numba")
RUNNING = next(strategy for strategy in plan.REGISTRY if strategy.name == "running")
CRAMPED = Tuning(running_bytes=32, running_line_bytes=64, rolling_rims=1, unit_bytes=96)


@pytest.mark.linux
@pytest.mark.parametrize(
    ("function", "dtype", "channels", "options"),
    [
        (nd.avg_pool, "uint8", 3, {}),
        (nd.avg_pool, "bool", 2, {}),
        (nd.avg_pool, "int16", 1, {"dtype": "int16"}),
        (nd.avg_pool, "int32", 4, {"count_include_pad": False}),
        (nd.sum_pool, "uint32", 3, {}),
        (nd.var_pool, "int8", 1, {}),
        (nd.std_pool, "uint16", 3, {"correction": 0}),
    ],
)
def test_random_windows_match_the_mirror(function, dtype, channels, options):
    rng = np.random.default_rng(0)
    for _ in range(12):
        window, shape = rng.integers(2, (9, 40)).tolist(), (2, *rng.integers((9, 50), (30, 150)), channels)
        padding = [rng.integers(0, taps, 2).tolist() for taps in window]
        x = rng.integers(-(2**31), 2**31, shape)
        x = x > 0 if dtype == "bool" else x.astype(dtype)
        windows = {"kernel_size": window, "stride": 1, "padding": padding, "axes": (1, 2)}
        with forced(NUMBA, plan.Planner, RUNNING, (), CRAMPED), guarded_kernels():
            Statistic(function, x, windows | options).check_values(NUMBA)


@pytest.mark.parametrize(
    ("dtype", "window"), [("uint16", (128, 256)), ("uint16", (129, 256)), ("int16", (128, 256)), ("uint32", (9, 70))]
)
@pytest.mark.parametrize("end", ["min", "max"])
def test_the_largest_sums_are_exact_though_a_rows_prefixes_wrap_around(dtype, window, end):
    x = np.full((135, 40_000), getattr(np.iinfo(dtype), end), dtype)
    x ^= np.random.default_rng(0).random(x.shape, "f4") < 0.01
    prefixes = np.pad(x.astype("i8").cumsum(0).cumsum(1), (1, 0))
    corners = sliding_window_view(prefixes, np.add(window, 1))
    sums = corners[..., -1, -1] - corners[..., 0, -1] - corners[..., -1, 0] + corners[..., 0, 0]
    with forced(NUMBA, plan.Planner, RUNNING, (), Tuning(running_line_bytes=2**19)):
        np.testing.assert_array_equal(nd.sum_pool(x, window, 1), sums)
        np.testing.assert_array_equal(nd.avg_pool(x, window, 1, dtype="float64"), sums / np.prod(window))


@pytest.mark.parametrize(
    ("dtype", "options", "runs"),
    [("uint16", {}, True), ("float16", {}, False), ("int64", {}, False), ("uint16", {"nodata": 7}, False)],
)
def test_only_sums_that_are_exact_keep_running(dtype, options, runs):
    with NUMBA.active():
        assert ("forward: running" in nd.explain(nd.avg_pool2d, np.zeros((200, 300), dtype), 21, 1, **options)) == runs


def test_threads_that_start_anywhere_give_the_same_sums(monkeypatch):
    x, results = np.random.default_rng(0).integers(0, 256, (2, 700, 2100), "u1"), set()
    for threads in "137":
        monkeypatch.setenv("NDPOOL_NUM_THREADS", threads)
        with forced(NUMBA, plan.Planner, RUNNING, (), Tuning(running_line_bytes=4096)):
            results.add(nd.avg_pool2d(x, (13, 21), 1, "same").tobytes())
    assert len(results) == 1
