"""Long dilated windows that take turns on each stretch of a line."""

import numpy as np
import pytest

import ndpool as nd
from ndpool.engine.numba import plan
from tests.support.forcing import forced
from tests.support.guarded import guarded_kernels
from tests.support.statistics import Statistic

from .test_strategies import CRAMPED, GENERAL, NUMBA

pytestmark = pytest.mark.linux

WOVEN = next(strategy for strategy in plan.REGISTRY if strategy.name == "woven")
RNG = np.random.default_rng(0)


@pytest.fixture
def woven():
    with forced(NUMBA, plan.Planner, WOVEN, GENERAL, CRAMPED), guarded_kernels():
        yield


@pytest.mark.parametrize(("dilation", "channels"), [(2, 1), (2, 2), (7, 1), (5, 3)])
@pytest.mark.parametrize(
    ("function", "dtype", "options"),
    [
        (nd.avg_pool, "float16", {"padding": "same", "count_include_pad": False}),
        (nd.min_pool, "uint8", {"nodata": 7, "where": RNG.random((1, 1201, 1)) < 0.02}),
        (nd.var_pool, "float64", {"ceil_mode": True, "correction": 1}),
    ],
    ids=["mean", "minimum", "variance"],
)
def test_windows_match_the_mirror(woven, function, dtype, options, dilation, channels):
    x = np.random.default_rng(0).integers(0, 200, (2, 1201, channels)).astype(dtype)
    windows = {"kernel_size": (49,), "stride": 43, "dilation": dilation, "axes": (1,)}
    Statistic(function, x, windows | options).check_values(NUMBA)


@pytest.mark.parametrize("taps", [16, 17, 32, 33])
def test_the_last_tap_may_be_the_last_cell(woven, taps):
    x = np.arange(4 * (taps - 1) + 1, dtype=np.int32)
    assert nd.max_pool1d(x, taps, taps, dilation=4).tolist() == [x[-1]]


@pytest.mark.parametrize(
    "missing", [{}, {"nan": "omit"}, {"where": RNG.random(5000) < 0.5}], ids=["all", "nan", "where"]
)
def test_the_first_zero_wins(woven, missing):
    x = np.random.default_rng(0).choice(np.float32([-1, 0.0, -0.0]), 5000, p=[0.9, 0.05, 0.05])
    Statistic(nd.max_pool, x, {"kernel_size": (101,), "stride": 101, "dilation": 3} | missing).check_values(NUMBA)


def test_a_long_line_is_not_copied_apart_for_them():
    x = np.random.default_rng(0).integers(0, 2**30, 400_000, np.int32)
    with NUMBA.active():
        assert "forward: woven" in nd.explain(nd.max_pool1d, x, 9001, dilation=13)
        y = nd.max_pool1d(x, 9001, dilation=13)
    np.testing.assert_array_equal(y, [x[o * 9001 :: 13][:9001].max() for o in range(len(y))])
