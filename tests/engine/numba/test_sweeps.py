"""Going axis by axis, between guard pages, against the mirror; and what that costs, by the plan."""

from math import prod
from unittest import mock

import numpy as np
import pytest

import ndpool as nd
from benchmarks.cliffs import extra_bytes
from benchmarks.random_calls import RandomCall, random_calls
from ndpool.engine.cutting import footprint
from ndpool.engine.numba import costs, plan
from ndpool.engine.numba.strategies import lanes, pass_kernels
from ndpool.engine.numba.task import Steps, Task, launches_of
from ndpool.engine.numba.tuning import Tuning
from ndpool.model.reductions import Norm
from tests.support.forcing import must_launch
from tests.support.guarded import guarded_kernels
from tests.support.mirror import Case, Mirrored, assert_close
from tests.support.random_cases import OVERLAPPING, overlapping_cases
from tests.support.statistics import Statistic

from .test_strategies import CRAMPED, GENERAL, NUMBA, without_rewrites

SWEEPS = [strategy._replace(defers=None) for strategy in plan.REGISTRY if "sweeps" in strategy.name]
DEFAULT, SCANNING = Tuning(), CRAMPED._replace(scan_taps=1, scan_positions=4)


def check(case, seed=0, tunings=(DEFAULT, CRAMPED)):
    mirrored = Mirrored(case, seed)
    for tuning in tunings:
        with NUMBA.active(plan.Planner((*SWEEPS, *GENERAL), tuning)), guarded_kernels(), without_rewrites():
            try:
                mirrored.check_all(NUMBA)
            except AssertionError as error:
                error.add_note(f"{case} with {tuning}")
                raise


@pytest.mark.linux
@pytest.mark.slow
@pytest.mark.parametrize("kind", OVERLAPPING)
def test_random_windows_match_the_mirror(kind):
    for seed, case in enumerate(overlapping_cases(kind, 4)):
        check(case, seed, (DEFAULT, CRAMPED, SCANNING)[: 2 + seed % 2])


@pytest.mark.linux
@pytest.mark.parametrize(
    "case",
    [
        Case(nd.avg_pool1d, (1, 2, 3000), (21, 1, 10), {"count_include_pad": False}),
        Case(nd.avg_pool1d, (1, 1, 3000), (9, 1, "same"), {"dilation": 301, "count_include_pad": False}),
        Case(nd.max_pool3d, (1, 2, 21, 9, 40), ((5, 3, 11), 1, "same")),
        Case(nd.max_pool1d, (1, 3, 700), (101, 1, 30), last=True),
        Case(nd.avg_pool1d, (1, 8, 300), (21, 2, 10), {"count_include_pad": False}, last=True),
    ],
    ids=["segments", "strands", "bands", "scans", "channels"],
)
def test_each_way_to_fill_the_lanes(case):
    check(case)


@pytest.mark.linux
@pytest.mark.parametrize(
    "case",
    [
        Case(nd.max_pool, (2, 17, 5, 6, 9), ((6, 2, 3, 2), 1, "same")),
        Case(nd.avg_pool, (2, 17, 5, 6, 9), ((6, 2, 3, 2), 1, "same"), {"count_include_pad": False}),
        Case(nd.avg_pool, (1, 19, 9, 5, 4, 9), ((4, 3, 2, 2, 3), (2, 3, 1, 1, 3))),
    ],
    ids=["before", "after", "on both sides"],
)
def test_passes_take_a_band_in_slices(case):
    check(case, tunings=[CRAMPED, CRAMPED._replace(band_bytes=5000)])


@pytest.mark.linux
@pytest.mark.parametrize(
    "case",
    [
        Case(nd.max_pool1d, (1, 1, 1500), (400, 3, "same")),
        Case(nd.avg_pool1d, (1, 3, 1500), (200, 2, "same"), {"dilation": 3, "count_include_pad": False}, last=True),
        Case(nd.avg_pool1d, (1, 1, 2500), (900, 70)),
        Case(nd.adaptive_avg_pool1d, (1, 1, 3000), (41,)),
    ],
    ids=["strided", "dilated", "long strides", "adaptive"],
)
def test_a_long_line_is_scanned_at_any_stride_and_dilation(case):
    check(case)


@pytest.mark.linux
@pytest.mark.parametrize(
    ("function", "dtype", "options"),
    [
        (nd.var_pool, np.float64, {"kernel_size": (3, 7, 6), "stride": 1, "padding": "same", "correction": 1}),
        (nd.std_pool, np.float32, {"kernel_size": (1, 6, 9), "stride": (1, 2, 1), "padding": "same", "min_count": 40}),
        (nd.var_pool, np.float32, {"kernel_size": (2, 5, 8), "stride": 1}),
        (nd.std_pool, np.float64, {"kernel_size": (3, 5, 8), "stride": 1, "padding": "same"}),
    ],
)
def test_variances_with_no_cell_missing_carry_no_count(function, dtype, options):
    x = (1e4 + np.random.default_rng(0).standard_normal((4, 12, 37))).astype(dtype)
    with (
        NUMBA.active(plan.Planner((*SWEEPS, *GENERAL), SCANNING if "min_count" in options else DEFAULT)),
        guarded_kernels(),
    ):
        Statistic(function, x, options).check_all(NUMBA)


@pytest.mark.linux
@pytest.mark.parametrize(
    "case",
    [
        Case(nd.adaptive_avg_pool1d, (1, 1, 2503), (2477,)),
        Case(nd.adaptive_avg_pool1d, (1, 3, 211), (1009,), {"nan": "omit"}, last=True),
        Case(nd.adaptive_max_pool1d, (1, 2, 3001), (503,)),
        Case(nd.adaptive_avg_pool2d, (1, 1, 5, 307), ((3, 11 * 9),)),
        Case(nd.adaptive_max_pool1d, (1, 1, 11), (7,)),
    ],
    ids=["nearly as many", "more", "fewer", "second pass", "under a vector"],
)
def test_short_uneven_windows_on_few_lines_have_a_lane_each(case):
    with must_launch("pick"):
        check(case)


@pytest.mark.parametrize("shape", [(200_003, 3), (200_003, 4), (200_022, 2)], ids=["3", "4", "2, in six periods"])
def test_the_gradient_of_short_uneven_windows_on_a_line_of_pixels_is_picked(shape):
    x = np.ones(shape, "f4")
    dy = np.random.default_rng(0).random((54_000, shape[1]), "f4")
    with nd.use_backend("numpy"):
        expected = nd.vjp(nd.adaptive_avg_pool, x, (len(dy),), axes=0)[1](dy)
    with NUMBA.active():
        pullback = nd.vjp(nd.adaptive_avg_pool, x, (len(dy),), axes=0)[1]
        with must_launch("pick"):
            dx = pullback(dy)
    np.testing.assert_allclose(dx, expected, 4 * np.finfo("f4").eps)


@pytest.mark.parametrize(("size", "count"), [(300_007, 299_993), (300_007, 44_001), (70_001, 300_007)])
def test_uneven_windows_end_where_they_should_far_along_a_line(size, count):
    starts, stops = np.arange(count) * size // count, -(-np.arange(1, count + 1) * size // count)
    with NUMBA.active(plan.Planner((*SWEEPS, *GENERAL))):
        _, firsts = nd.adaptive_max_pool(np.zeros(size, np.uint8), (count,), return_indices=True)
        means = nd.adaptive_avg_pool(np.arange(float(size)), (count,))
    np.testing.assert_array_equal(firsts, starts)
    np.testing.assert_array_equal(means, (starts + stops - 1) / 2)


BURSTING = DEFAULT._replace(burst_bytes=256, slab_bytes=512)


@pytest.mark.linux
@pytest.mark.parametrize(
    "case",
    [
        Case(nd.max_pool1d, (2, 150, 70), (19, 17, 9), last=True),
        Case(nd.avg_pool1d, (1, 70, 90), (18, 18, "same"), {"dilation": 2, "count_include_pad": False}, last=True),
        Case(nd.adaptive_max_pool2d, (2, 1, 59, 150), ((3, 70),)),
        Case(nd.avg_pool3d, (1, 1, 40, 41, 50), ((20, 18, 3), (20, 18, 1), 1), {"nan": "omit"}),
    ],
    ids=["padded", "dilated", "adaptive", "twice"],
)
def test_tall_blocks_go_in_bursts(case):
    with mock.patch.object(pass_kernels, "_in_slabs", wraps=pass_kernels._in_slabs) as planning:
        check(case, tunings=[BURSTING])
    assert planning.called


def test_the_first_cell_of_a_tall_block_wins_a_tie_with_the_padding():
    with NUMBA.active(plan.Planner((*SWEEPS, *GENERAL), BURSTING)):
        _, indices = nd.max_pool(np.full((40, 50), -np.inf), (20,), 20, 5, axes=(0,), return_indices=True)
    np.testing.assert_array_equal(indices[:, 7], [0, 15])


@pytest.mark.parametrize("dtype", [np.uint16, np.int16])
@pytest.mark.parametrize("window", [(31, 31), (128, 256), (129, 256)])
def test_means_of_integers_are_exact_on_both_sides_of_32_bit_sums(dtype, window):
    for value in (np.iinfo(dtype).max, np.iinfo(dtype).min + 1):
        with NUMBA.active():
            assert (nd.avg_pool2d(np.full((140, 270), value, dtype), window, 1) == value).all()


@pytest.mark.parametrize("dilation", [1, 2])
@pytest.mark.parametrize("missing", [{}, {"nan": "omit"}, {"nodata": -3}], ids=str)
def test_the_first_zero_wins_in_the_long_stretches_that_a_scan_skims(dilation, missing):
    x = np.random.default_rng(0).choice(np.float32([-1, -2, -3, 0.0, -0.0]), 400_000, p=[0.33] * 3 + [0.005] * 2)
    x[::70_001] = 5
    with NUMBA.active(plan.Planner((*SWEEPS, *GENERAL))):
        y = nd.max_pool(x, (9000,), 5001, dilation=dilation, **missing)
    windows = [x[o * 5001 :: dilation][:9000] for o in range(len(y))]
    np.testing.assert_array_equal(y.view("u4"), np.array([own[own.argmax()] for own in windows]).view("u4"))


def planned(calls):
    """Their forward passes, and those of their gradients that do not read the input."""
    for call in calls:
        job = call.job()
        tasks = [Task(job.squeezed, (call.dtype, job.result_dtype.name))]
        if job.keeps.name in ("NOTHING", "TAPS"):
            taps = (job.tap_dtype.name,) * (job.keeps.name == "TAPS")
            tasks.append(Task(job.gradient_problem, (job.gradient_dtype.name,) * 2 + taps, backward=True))
        yield from ((call, task, plan.Planner().plan(task)) for task in tasks)


def test_no_plan_merges_more_than_a_few_times_for_each_element():
    for call, task, chosen in planned(random_calls(0, 150, 2**20)):
        numbers = prod(task.problem.input_shape) + prod(task.problem.output_shape)
        if chosen.strategy.name in costs.DIRECT and not isinstance(task.problem.reduction, Norm):
            assert costs.direct(task, chosen, Tuning()) < 16 * numbers, str(call)


@pytest.mark.parametrize(
    ("shape", "dtype", "window", "strategy"),
    [((2000, 2000), "u1", 31, "running"), ((900, 900), "f4", 31, "rolling"), ((10**6,), "f4", 101, "sweeps")],
)
def test_large_means_go_axis_by_axis(shape, dtype, window, strategy):
    explained = nd.explain(nd.avg_pool, np.empty(shape, dtype), (window,) * len(shape), 1)
    assert f"forward: {strategy}" in explained


def sweeps_of_a_moving_maximum(shape, window):
    call = RandomCall("max_pool", shape, "float32", "C", "forward", dict(kernel_size=(window,), stride=1, axes=(0,)))
    chosen = plan.Planner(tuple(SWEEPS)).plan(Task(call.job().squeezed, ("float32", "float32")))
    return [launch.kernel for launch in launches_of(chosen.launch)]


@pytest.mark.parametrize(("channels", "window"), [(8, 100), (5, 20000), (12, 20000)])
def test_some_channels_are_not_worth_transposing(channels, window):
    kernels = sweeps_of_a_moving_maximum((600000, channels), window)
    assert {kernel.write.__name__ for kernel in kernels} == {"sweep_channels"}


@pytest.mark.parametrize("function", [nd.adaptive_max_pool, nd.adaptive_avg_pool])
def test_long_blocks_of_pixels_are_not_transposed(function):
    x = np.random.default_rng(0).integers(0, 60_000, (40, 9_001, 3), np.uint16)
    with NUMBA.active(), must_launch("scan"):
        y = function(x, (1,), axes=(1,))
    np.testing.assert_array_equal(y[:, 0], x.max(1) if y.dtype == x.dtype else x.mean(1).astype(y.dtype))


def test_prefetches_stay_near_under_a_long_window():
    (kernel,) = sweeps_of_a_moving_maximum((250000, 17), 125000)
    assert 0 < 4 * kernel.settings.ahead.value <= DEFAULT.farthest_prefetch


def call_over_all_axes(function, shape, window, stride, **options):
    options |= {"kernel_size": window, "stride": stride, "axes": tuple(range(len(shape)))}
    return RandomCall(function, shape, "float16", "C", "gradient", options)


GREEDY = [
    call_over_all_axes("max_pool", (400, 100, 100), (300, 1, 1), (1, 1, 1)),
    call_over_all_axes("max_pool", (1965, 2134), (1823, 2017), (3, 1), padding="same"),
    call_over_all_axes("avg_pool", (32, 48, 53, 52), (12, 20, 6, 2), (1, 1, 2, 2)),
    call_over_all_axes("avg_pool", (108, 47, 29, 28), (5, 5, 5, 5), (1, 1, 1, 1), dilation=3),
]


def test_no_plan_takes_more_than_three_times_the_memory_of_its_arrays():
    for call, task, chosen in planned([*random_calls(1, 150, 2**24), *GREEDY]):
        buffers = sum(chosen.launch.make()[0]) if isinstance(chosen.launch, Steps) else 0
        scratch = max(launch.scratch_bytes for launch in launches_of(chosen.launch))
        assert buffers + scratch <= 3 * footprint(task.problem), str(call)


@pytest.mark.parametrize("p", [0.2, 0.5, 1.5, 2.5, 7, 1e6, 1e299])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_powers_hold_over_the_whole_range(dtype, p):
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    sizes = np.exp2(rng.uniform(info.minexp - info.nmant, info.maxexp - 12, (4000, 1)))
    x = (sizes * np.exp2(rng.uniform(-8, 0, (4000, 4)))).astype(dtype).ravel()
    x[:16] = [0] * 7 + [1, np.inf, 1, 2, 0, np.nan, 1, np.inf, 0]
    with nd.use_backend("numpy"):
        expected = nd.lp_pool(x, p, (4,))
    with NUMBA.active():
        assert_close(nd.lp_pool(x, p, (4,)), expected, expected / min(p, 1) if dtype == np.float64 else 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_cube_roots_are_right_to_the_last_place(dtype):
    x = np.exp2(np.random.default_rng(0).uniform(-149, 127.9, 20000)).astype(dtype)
    x[:5000] = np.arange(5000)
    x[-2:] = np.inf, np.nan
    with NUMBA.active():
        y, pullback = nd.vjp(nd.lp_pool, x[:-2], norm_type=3, kernel_size=(1,))
        np.testing.assert_array_equal(y[:5000], x[:5000])
        np.testing.assert_allclose(nd.lp_pool(x, 3, (1,)), x, np.finfo(dtype).eps)
        np.testing.assert_allclose(pullback(np.ones_like(y)), x[:-2] != 0, 4 * np.finfo(dtype).eps)


@pytest.mark.linux
def test_a_sparse_gradient_is_summed_in_float32_at_its_winners_alone():
    x, dy = np.zeros((2, 90, 70), np.float16), np.full((2, 3, 2), 1, np.float16)
    x[0, 45, 35], x[1, 89, 69], dy[0, 0, 0] = 1, 1, 2048  # to which float16 cannot add a one
    with NUMBA.active(), guarded_kernels():
        dx = nd.vjp(nd.max_pool2d, x, 50, 20)[1](dy)
    with nd.use_backend("numpy"):
        np.testing.assert_array_equal(dx, nd.vjp(nd.max_pool2d, x, 50, 20)[1](dy))
    assert dx[0, 45, 35] == np.float16(2053)


@pytest.mark.parametrize("window", [(255, 256), (2, 32767), (32767, 2), (37, 41, 43)])
def test_the_last_taps_of_sixteen_bits_find_their_cells(window):
    x = np.zeros((40, *window), np.float32)
    winners = x[0].size - 1 - np.arange(40) // 2 * window[-1] % x[0].size - np.arange(40) % 2 * (window[-1] - 1)
    x.reshape(40, -1)[np.arange(40), winners] = 1
    x = np.pad(x, [(0, 0)] + [(0, 1)] * len(window))  # so that the window is not global
    with NUMBA.active():
        y, pullback = nd.vjp(nd.max_pool, x, kernel_size=window, stride=2)
        indices = nd.max_pool(x, window, 2, return_indices=True)[1]
        np.testing.assert_array_equal(pullback(y), x)
    np.testing.assert_array_equal(indices.ravel(), x.reshape(40, -1).argmax(1))


@pytest.mark.parametrize(("function", "dtype"), [(nd.sum_pool, np.uint16), (nd.var_pool, np.uint8)])
@pytest.mark.parametrize("height", [2**15 - 1, 2**15 + 300])
def test_sums_between_passes_are_narrow_only_while_they_fit(function, dtype, height):
    x = np.full((height + 2, 18), np.iinfo(dtype).max, dtype)
    x[::1001, ::3] -= 1
    with nd.use_backend("numpy"):
        expected = function(x, (height, 3), 1)
    with NUMBA.active(plan.Planner((*SWEEPS, *GENERAL))):
        np.testing.assert_allclose(function(x, (height, 3), 1), expected, 2**-23 * (function is nd.var_pool))


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("missing", [{}, {"nodata": 1}])
def test_the_first_of_a_tie_wins_when_the_first_axis_is_swept_first(dtype, missing):
    x = np.random.default_rng(0).integers(0, 2, (60, 30, 40)).astype(dtype) * (np.arange(40) % 7 == 0)
    with nd.use_backend("numpy"):
        expected = nd.max_pool(x, (12, 5, 6), (6, 1, 1), "same", return_indices=True, **missing)
    with NUMBA.active(plan.Planner((*SWEEPS, *GENERAL))):
        np.testing.assert_equal(nd.max_pool(x, (12, 5, 6), (6, 1, 1), "same", return_indices=True, **missing), expected)


@pytest.mark.parametrize(
    "call",
    [
        call_over_all_axes("var_pool", (1400, 1500), (31, 31), (1, 1), padding="same", nan="omit"),
        call_over_all_axes("max_pool", (160, 160, 160), (150, 150, 150), (1, 1, 1))._replace(step="forward"),
    ],
    ids=["a variance's gradient", "maxima that span a volume"],
)
def test_float16_stays_within_that_memory_too(call):
    with NUMBA.active():
        run, _, size = call.prepared()
        run()
        assert extra_bytes(run) <= 3 * size


def test_few_strands_of_wide_states_half_fill_a_vector():
    x, results = np.random.default_rng(0).integers(0, 99, 90_001).astype("f8"), []
    for backend in "numba", "numpy":
        with nd.use_backend(backend), mock.patch.object(lanes, "_by_strands", wraps=lanes._by_strands) as planning:
            y, pullback = nd.vjp(nd.avg_pool, x, (700,), 1, dilation=47, nan="omit")
            results.append(np.concatenate([y, pullback(y)]))
        assert planning.called == (backend == "numba")
    np.testing.assert_allclose(*results, 1e-14)
