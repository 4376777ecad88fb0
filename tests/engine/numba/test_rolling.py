"""Windows of stride 1 over long rows, whose rows pass through a ring."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import ndpool as nd
from ndpool.engine.numba import BACKEND, plan
from ndpool.engine.numba.strategies.rolling import cost_of, passes_for
from ndpool.engine.numba.tuning import Tuning
from tests.support.forcing import forced
from tests.support.guarded import guarded_kernels
from tests.support.mirror import Case, Mirrored, Target

NUMBA = Target("numba")
ROLLING = next(strategy for strategy in plan.REGISTRY if strategy.name == "rolling")
CRAMPED = Tuning(rolling_vectors=1, rolling_line_bytes=64, rolling_rims=1, unit_bytes=96)


def test_the_passes_take_each_tap_once_in_few_steps():
    for taps in range(1, 3000):
        reach = 1
        for runs, cells in passes_for(taps):
            reach = reach * runs + cells
        assert reach == taps
        assert cost_of(passes_for(taps)) <= 5 * taps.bit_length()


@pytest.mark.linux
@pytest.mark.parametrize(
    ("function", "dtype", "options"),
    [(nd.max_pool2d, np.float32, {}), (nd.avg_pool2d, np.float64, {"count_include_pad": False})],
)
@pytest.mark.parametrize("seed", range(12))
def test_random_windows_match_the_mirror(function, dtype, options, seed):
    rng = np.random.default_rng(seed)
    window, channels = rng.integers(2, (9, 40)).tolist(), int(rng.choice([1, 5]))
    padding = [rng.integers(0, taps, 2).tolist() for taps in window]
    shape, dilation = (2, channels, *rng.integers((9, 100), (30, 150)).tolist()), (1, 1 + (channels > 1))
    options = options | ({"dilation": dilation} if function is nd.max_pool2d else {})
    mirrored = Mirrored(Case(function, shape, (window, 1, padding), options, dtype, True), seed)
    with forced(NUMBA, plan.Planner, ROLLING, plan.REGISTRY, CRAMPED), guarded_kernels():
        mirrored.check_values(NUMBA)


@pytest.mark.linux
def test_the_gradient_of_a_mean_padded_on_one_side():
    mirrored = Mirrored(Case(nd.avg_pool2d, (1, 2, 20, 90), ((5, 9), 1, ((4, 0), (0, 8)))))
    with forced(NUMBA, plan.Planner, ROLLING, plan.REGISTRY, CRAMPED), guarded_kernels():
        mirrored.check_gradient(NUMBA)


def test_threads_that_start_anywhere_give_the_same_bits(monkeypatch):
    x, results = np.random.default_rng(0).normal(size=(2, 700, 2100)), set()
    for threads in "137":
        monkeypatch.setenv("NDPOOL_NUM_THREADS", threads)
        with NUMBA.active():
            assert "forward: rolling" in nd.explain(nd.avg_pool2d, x, (13, 21), 1, "same")
            results.add(nd.avg_pool2d(x, (13, 21), 1, "same").tobytes())
    assert len(results) == 1


@pytest.mark.parametrize("width", [11, 77])
def test_a_huge_cell_leaves_nothing_behind_and_close_cells_keep_their_variance(width):
    rng = np.random.default_rng(0)
    x = (np.float32(4096).view("i4") + rng.integers(-1, 2, (60, 200), "i4")).view("f4")
    x[:20, :90], x[3, 5] = 0, 1e30
    windows = sliding_window_view(x.astype("f8"), (9, width))
    with forced(NUMBA, plan.Planner, ROLLING, (), Tuning()):
        means, variances = nd.avg_pool(x, (9, width), 1), nd.var_pool(x, (9, width), 1)
    assert not means[4:12, : 91 - width].any() and not means[:12, 6 : 91 - width].any()
    np.testing.assert_allclose(variances[4:], (windows - windows[..., :1, :1])[4:].var((2, 3)), 1e-7)


@pytest.mark.parametrize("options", [{}, {"nan": "omit"}, {"nodata": 7}])
def test_a_row_whose_float32_sum_overflows_has_its_mean(options):
    x = np.ones((40, 150), np.float32)
    x[5, 20:90], x[30:, 100:120], x[30:, 120:] = -3.4e38, 3e38, -3e38
    with forced(NUMBA, plan.Planner, ROLLING, (), Tuning()):
        means = nd.avg_pool(x, (17, 19), 1, **options)
    windows = sliding_window_view(x.astype("f8"), (17, 19))
    assert (np.abs(means - windows.mean((2, 3))) <= 2**-22 * np.abs(windows).mean((2, 3))).all()


def test_an_infinity_in_the_data_is_not_taken_for_an_overflow(monkeypatch):
    x = np.ones((40, 150), np.float32)
    x[5, 5], x[6, 9] = np.inf, -np.inf
    monkeypatch.setattr(BACKEND, "_mend", None)
    with forced(NUMBA, plan.Planner, ROLLING, (), Tuning()):
        np.testing.assert_array_equal(nd.avg_pool(x, (17, 19), 1)[0, [0, 6, 10]], [np.nan, -np.inf, 1])


@pytest.mark.parametrize(("dtype", "width"), [("uint8", 128), ("uint8", 258), ("int16", 256), ("uint16", 257)])
def test_rows_of_the_largest_integers_add_up_exactly(dtype, width):
    x = np.iinfo(dtype).max - (np.random.default_rng(0).random((140, 400)) < 0.01).astype(dtype)
    sums = sliding_window_view(sliding_window_view(x, width, 1).sum(2, "i8"), 131, 0).sum(2)
    with forced(NUMBA, plan.Planner, ROLLING, (), Tuning()):
        np.testing.assert_array_equal(nd.sum_pool(x, (131, width), 1), sums)
        np.testing.assert_array_equal(nd.avg_pool(x, (131, width), 1), (sums / (131 * width)).astype("f4"))


@pytest.mark.parametrize(("width", "strategy"), [(31, "rolling"), (2048, "sweeps")])
def test_rows_that_would_leave_the_cache_are_swept(width, strategy):
    with nd.use_backend("numba"):
        assert f"forward: {strategy}," in nd.explain(nd.avg_pool, np.zeros((400, 10_000), "f4"), (9, width), 1)
