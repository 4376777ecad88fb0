"""Forces each strategy that takes statistics on calls that it accepts, and checks it against the mirror."""

from functools import partial
from itertools import count, islice

import ml_dtypes
import numpy as np
import pytest

import ndpool
from benchmarks.cliffs import extra_bytes
from benchmarks.workloads import job_of
from ndpool.engine.cuda import plan as cuda_plan
from ndpool.engine.cuda import task as cuda_task
from ndpool.engine.cuda.tuning import Tuning as CudaTuning
from ndpool.engine.dispatch import use_reference
from ndpool.engine.jobs import bordered
from ndpool.engine.numba import BACKEND, plan, task
from ndpool.engine.numba.strategies import slides
from ndpool.engine.numba.tuning import Tuning
from ndpool.model.reductions import operands_of
from tests.support.emulator.backend import TINY_DEVICE
from tests.support.forcing import forced, must_launch
from tests.support.guarded import guarded_kernels
from tests.support.mirror import TUNED_CUDA, Target
from tests.support.statistics import Statistic, draw

F32, F64 = np.float32, np.float64
# Between them these reach every kind of state.
MERGING = [
    ("max", F32, ["where", "nan"]),
    ("avg", F32, ["where", "weights"]),
    ("var", F64, ["nodata"]),
    ("avg", np.uint8, ["dtype"]),
    ("avg", np.int64, ["dtype", "nodata"]),
    ("sum", np.int16, ["where", "min_count"]),
    ("std", np.float16, []),
    ("var", np.int16, ["min_count"]),
    ("min", np.uint8, ["nodata"]),
]
SUMMING = [("var", F32, ["nan"]), *MERGING[1:2], *MERGING[4:8], ("avg", F32, ["nan"])]
RANKING = [("quantile", F32, ["where"]), ("mode", np.uint8, ["nodata"]), ("median", F64, ["nan"]), ("mode", F32, [])]
BINNED = [
    ("mode", np.int16, ["nodata", "min_count"]),
    ("mode", np.uint8, ["where"]),
    ("mode", np.float16, []),
    ("mode", ml_dtypes.bfloat16, ["nan"]),
    ("mode", np.int8, []),
    ("mode", np.bool_, []),
]
NARROW = [("quantile", np.uint8, ["where"]), *BINNED, ("median", np.float16, []), ("quantile", np.int16, ["nodata"])]
HASHED = [
    ("mode", F32, ["where"]),
    ("mode", np.int64, ["nodata", "min_count"]),
    ("mode", F64, ["nan"]),
    ("mode", np.uint32, []),
]
WHOLE = [("median", F32, []), ("quantile", np.uint8, []), ("quantile", np.float16, []), ("median", np.int64, [])]


def groups(quick, *rows):
    return [
        pytest.param(
            name, own, sizes, id=f"{name}-{own[0]}-{np.dtype(own[1])}", marks=[pytest.mark.slow] * (n >= quick)
        )
        for name, kinds, sizes in rows
        for n, own in enumerate(kinds)
    ]


def accepted(own, sizes, accepts, cases):
    drawn = (draw(np.random.default_rng(seed), *own, **sizes) for seed in count())
    return islice((case for case in drawn if accepts(case.job.squeezed) and case.job.keeps.name != "NOTHING"), cases)


SMALL, LARGE = {"rank": 2, "size": 40, "longest": 4}, {"rank": 2, "size": 40, "longest": 14}
CRAMPED = Tuning(unit_bytes=256, band_bytes=4096, sliding_cells=64, plane_group=8, burst_bytes=256, register_bytes=64)


def launch_for(strategy, problem):
    beside = ("bool",) * len(operands_of(problem.reduction))
    own = task.Task(problem, (problem.dtype, problem.result_dtype, *beside), operands=len(beside))
    return strategy.launch(own, CRAMPED)


@pytest.mark.linux
@pytest.mark.parametrize(
    ("name", "own", "sizes"),
    groups(
        1,
        *((name, MERGING, SMALL) for name in ("rows", "channels")),
        *((name, MERGING[:3], LARGE) for name in ("planes", "runs", "channel-bursts")),
        ("columns", MERGING[1:], LARGE | {"size": 150}),
        ("sweeps", MERGING, LARGE),
        ("rolling", MERGING, {"rank": 2, "size": 150, "longest": 14}),
        ("network", RANKING, SMALL),
        ("network", RANKING[:2], LARGE),
        ("counting", RANKING[::2] + WHOLE[1::2], LARGE),
        ("histogram", BINNED, LARGE),
        ("histogram", HASHED, LARGE),
        ("histogram", BINNED[1:2], {"rank": 3, "size": 30, "longest": 9}),
        ("sliding-bins", NARROW, LARGE),
        ("sliding-bins", NARROW[:2], {"rank": 3, "size": 30, "longest": 9}),
        ("sliding-ranks", RANKING, LARGE),
        ("sliding-ranks", RANKING[:1], {"rank": 3, "size": 30, "longest": 9}),
        ("shared-network", WHOLE, {"rank": 2, "size": 90, "longest": 5}),
        ("shared-network", WHOLE, {"rank": 2, "size": 70, "longest": 14}),
    ),
)
def test_numba(name, own, sizes):
    strategy, target = next(s for s in plan.REGISTRY if s.name == name), Target("numba")
    for case in accepted(own, sizes, partial(launch_for, strategy), 1 if own in MERGING else 3):
        with forced(target, plan.Planner, strategy, plan.REGISTRY, CRAMPED), guarded_kernels():
            case.check_all(target)


@pytest.mark.linux
@pytest.mark.parametrize("width", [9, 15, 17, 37])
def test_counting_rows_that_are_not_whole_vectors(width):
    strategy, rng = next(s for s in plan.REGISTRY if s.name == "counting"), np.random.default_rng(width)
    x = np.where(rng.random((9, 80)) < 0.2, np.nan, rng.random((9, 80))).astype("f4")
    options = {"kernel_size": (3, width), "stride": (2, 5), "padding": "same", "nan": "omit"}
    with forced(target := Target("numba"), plan.Planner, strategy, (), CRAMPED), guarded_kernels():
        Statistic(ndpool.median_pool, x, options).check_values(target)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float16])
@pytest.mark.parametrize("spacing", [1, 1500], ids=["close", "apart"])
def test_a_large_mode_breaks_ties_and_takes_little_memory(dtype, spacing):
    values = (np.array([9, 3, 5, 20]) * spacing).astype(np.int16).astype(dtype)
    x = np.tile(np.random.default_rng(0).permutation(values.repeat([500, 500, 499, 101])).reshape(40, 40), (50, 50))
    with ndpool.use_backend("numba"):
        for window in (40, 40), x.shape:
            np.testing.assert_array_equal(ndpool.mode_pool(x, window), values[:2].min())
        assert extra_bytes(lambda: ndpool.mode_pool(x, x.shape)) < x.nbytes


@pytest.mark.linux
@pytest.mark.parametrize("dtype", [F32, np.int64])
def test_a_wide_mode_tells_apart_keys_that_collide(dtype):
    """Nearly all cells differ, so the few that repeat tie."""
    x = np.random.default_rng(0).integers(-40000, 40000, (45 * 9, 45 * 9)).astype(dtype)
    x[50, 50] = np.nan if dtype is F32 else 0
    with (target := Target("numba")).active(), guarded_kernels(), must_launch("hashing"):
        Statistic(ndpool.mode_pool, x, {"kernel_size": (45, 45)}).check_values(target)


@pytest.mark.linux
@pytest.mark.parametrize("window", [(1, 5), (3, 7), (2, 8), (5, 9), (4, 20)])
@pytest.mark.parametrize(("function", "dtype"), [(ndpool.median_pool, F64), (ndpool.mode_pool, np.uint8)])
def test_networks_transpose_rows_and_merge_groups(function, dtype, window):
    strategy, rng = next(s for s in plan.REGISTRY if s.name == "network"), np.random.default_rng(0)
    x = rng.integers(0, 9, (16 * window[0], 6 * window[1])).astype(dtype)
    with forced(target := Target("numba"), plan.Planner, strategy, (), CRAMPED), guarded_kernels():
        Statistic(function, x, {"kernel_size": window, "nodata": 3}).check_values(target)


@pytest.mark.linux
@pytest.mark.parametrize("nan", ["omit", "propagate"])
@pytest.mark.parametrize("q", [0, 0.3, 0.5, 1])
def test_counting_float64_that_is_special(nan, q):
    strategy, rng = next(s for s in plan.REGISTRY if s.name == "counting"), np.random.default_rng(0)
    values = np.array([np.nan, -np.inf, -1e308, -1, -5e-324, -0.0, 0, 5e-324, 1, 1 + 2**-52, 1e308, np.inf])
    x = values[rng.integers(0, len(values), (200, 3))[:, rng.integers(0, 3, 19)]]
    options = {"kernel_size": (1, 19), "q": q, "method": "higher", "nan": nan, "where": rng.random(x.shape) < 0.8}
    with forced(target := Target("numba"), plan.Planner, strategy, (), CRAMPED), guarded_kernels():
        Statistic(ndpool.quantile_pool, x, options).check_values(target)


@pytest.mark.linux
@pytest.mark.parametrize(("name", "own", "sizes"), groups(2, ("rows", SUMMING, LARGE)))
def test_blocks_that_go_down_first(name, own, sizes):
    strategy, target = next(s for s in plan.REGISTRY if s.name == name), Target("numba")

    def accepts(problem):
        launch = launch_for(strategy, problem)
        return launch and launch.kernel.settings.down_first

    with forced(target, plan.Planner, strategy, plan.REGISTRY, CRAMPED), guarded_kernels():
        next(accepted(own, sizes, accepts, 1)).check_values(target)


@pytest.mark.linux
@pytest.mark.parametrize(("name", "own"), [("spread-sweeps", 2), ("gather-rows", 6), ("gather-channels", 7)])
def test_numbas_own_gradients_of_variances(name, own):
    strategy, target = next(s for s in plan.REGISTRY if s.name == name), Target("numba")

    def accepts(problem):
        floats = problem._replace(dtype="float32")
        return strategy.launch(task.Task(floats, ("float32",) * 5, backward=True), CRAMPED)

    case = next(case for case in accepted(MERGING[own], SMALL, accepts, 9) if "padding_mode" not in case.options)
    with forced(target, plan.Planner, strategy, plan.REGISTRY, CRAMPED), guarded_kernels():
        case.check_gradient(target)


@pytest.mark.linux
@pytest.mark.parametrize(
    ("shape", "axes", "modes"),
    [((2, 40, 51), (1, 2), ["reflect", "wrap"]), ((3, 90), (1,), "symmetric"), ((60, 70, 3), (0, 1), [None, "edge"])],
)
def test_median_filters_follow_their_borders_without_a_copy(shape, axes, modes, monkeypatch):
    x = np.random.default_rng(0).integers(0, 255, shape, np.uint8)
    options = {"kernel_size": (3, 4)[-len(axes) :], "stride": 1, "padding": [(2, 5)] * len(axes), "axes": axes}
    options |= {"padding_mode": modes, "method": "lower"} | ({"padding": [(1, 1), (2, 5)]} if None in [*modes] else {})
    with use_reference():
        expected = ndpool.median_pool(x, **options)
    monkeypatch.setattr(bordered, "pad", None)
    with Target("numba").active(), guarded_kernels():
        np.testing.assert_array_equal(ndpool.median_pool(x, **options), expected)


@pytest.mark.linux
@pytest.mark.parametrize(
    ("shape", "dtype", "modes", "options"),
    [
        ((9, 41, 1), F32, ["edge", "reflect"], {"kernel_size": 3, "padding": 1}),
        ((7, 23, 3), F32, ["wrap", "wrap"], {"kernel_size": (2, 3), "padding": [(5, 6), (22, 17)], "dilation": 2}),
        ((12, 17, 1), np.uint8, ["symmetric", "edge"], {"kernel_size": (3, 9), "padding": [(1, 0), (5, 5)]}),
        ((12, 9, 40), np.uint8, ["reflect", "edge"], {"kernel_size": 2, "padding": 1}),
        (
            (14, 37, 5),
            np.uint8,
            ["edge", "wrap"],
            {"kernel_size": 3, "stride": (4, 1), "padding": 1, "ceil_mode": True},
        ),
    ],
)
def test_shared_networks_reach_into_padding_that_repeats_cells(shape, dtype, modes, options):
    strategy, x = next(s for s in plan.REGISTRY if s.name == "shared-network"), np.random.default_rng(0).random(shape)
    x = (np.where(x < 0.02, np.nan, x) if dtype is F32 else 255 * x).astype(dtype)
    case = Statistic(ndpool.median_pool, x, {"stride": 1, "axes": (0, 1), "padding_mode": modes} | options)
    with forced(target := Target("numba"), plan.Planner, strategy, (), CRAMPED), guarded_kernels():
        case.check_values(target)


@pytest.mark.linux
@pytest.mark.parametrize(
    ("function", "shape", "window", "stride", "operands"),
    [
        (ndpool.avg_pool, (2, 9, 70, 1), (3, 3), 1, {"weights": (9, 1, 1)}),
        (ndpool.avg_pool, (2, 19, 70, 1), (5, 9), 1, {"weights": (19, 1, 1), "where": (2, 19, 70, 1)}),
        (ndpool.avg_pool, (3, 11, 47, 3), (4, 5), (4, 6), {"weights": (3, 1, 1, 1), "where": (3, 11, 47, 3)}),
        (ndpool.min_pool, (2, 5, 66, 1), (1, 2), (1, 2), {"where": (2, 5, 1, 1)}),
        pytest.param(ndpool.var_pool, (1, 13, 90, 1), (6, 6), 6, {"where": (13, 1, 1)}, marks=pytest.mark.slow),
    ],
)
def test_operands_with_an_element_for_each_row_are_not_spread(function, shape, window, stride, operands, monkeypatch):
    rng = np.random.default_rng(0)
    options = {name: rng.integers(0, 4, own) for name, own in operands.items()}
    options |= {"kernel_size": window, "stride": stride, "padding": "same", "axes": (1, 2)}
    case = Statistic(function, rng.integers(-99, 99, shape).astype(F32), options)
    monkeypatch.setattr(BACKEND, "forward", None)
    with Target("numba").active() as target, guarded_kernels():
        case.check_values(target)
        case.check_indices(target)


@pytest.mark.linux
@pytest.mark.parametrize("down", [None, 0, 1])
@pytest.mark.parametrize(
    ("function", "dtype", "options"),
    [
        (ndpool.median_pool, np.int8, {"stride": 1, "padding": "same", "nodata": 3, "min_count": 20}),
        (ndpool.mode_pool, np.uint8, {"stride": (2, 9), "padding": "same", "dilation": (3, 1)}),
        pytest.param(ndpool.median_pool, np.float16, {"stride": (7, 2), "dilation": (1, 2)}, marks=pytest.mark.slow),
    ],
)
def test_histograms_slide_by_cells_and_by_columns(function, dtype, options, down, monkeypatch):
    def tiles(own, tuning):
        view = own.problem
        return slides._by_cells(view, 1, tuning) if down is None else slides._by_columns(view, 1 - down, down, tuning)

    monkeypatch.setattr(slides, "_binned_tiles", tiles)
    strategy, rng = next(s for s in plan.REGISTRY if s.name == "sliding-bins"), np.random.default_rng(0)
    x = rng.integers(-128, 128, (2, 45, 61, 3)).astype(dtype)
    tuning = CRAMPED._replace(binned_rows=1, near_bytes=1, sweep_rims=2)
    with forced(target := Target("numba"), plan.Planner, strategy, (), tuning), guarded_kernels():
        Statistic(function, x, options | {"kernel_size": (6, 7), "axes": (1, 2)}).check_values(target)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
def test_windows_over_most_of_a_narrow_image_keep_no_ranks(dtype):
    x = np.random.default_rng(0).integers(0, 250, (1500, 1500)).astype(dtype)
    x[:300, :300] = 5  # more of one value than 16 bits can count
    run = partial(ndpool.quantile_pool, x, 0.07, (1200, 1200), 20, method="lower")
    with ndpool.use_backend("numba"):
        y = run()
        assert extra_bytes(run) < 3 * x.nbytes
    for at in 0, 1, 7, 15:
        assert y[at, at] == np.quantile(x[20 * at :, 20 * at :][:1200, :1200], 0.07, method="lower")


def test_tiles_of_ranks_shrink_where_memory_is_short():
    x = np.random.default_rng(0).random((1000, 1000), F32)
    own = task.Task(job_of(ndpool.median_pool, x, ((400, 400), 8), {}).squeezed, ("float32", "float32"))
    assert slides.sliding_ranks(own, Tuning()).scratch_bytes < 3 * x.nbytes


def test_the_pointer_leaps_between_two_distant_groups_of_ranks():
    x = np.tile(np.array([0, 1000], np.float32), 15000) + np.random.default_rng(0).random(30000, np.float32)
    with Target("numba").active():
        assert "sliding-ranks" in ndpool.explain(ndpool.median_pool, x, (9001,), 1)
        y = ndpool.median_pool(x, (9001,), 1)
    windows = np.lib.stride_tricks.sliding_window_view(x, 9001)
    np.testing.assert_array_equal(y[::49], np.median(windows[::49], 1))


@pytest.mark.parametrize("cuda", TUNED_CUDA)
@pytest.mark.parametrize(
    ("name", "own", "sizes"),
    groups(
        1,
        ("strips", MERGING, SMALL),
        ("sweeps", MERGING, LARGE),
        ("direct-statistic", MERGING[:3], SMALL),
        ("rank-registers", RANKING, SMALL),
        ("rank-teams", RANKING, {"rank": 2, "size": 6, "longest": 9}),
        ("direct-rank", RANKING, {"rank": 2, "size": 12, "longest": 5}),
    ),
)
def test_cuda(cuda, name, own, sizes):
    strategy, tuning = (
        next(s for s in cuda_plan.REGISTRY if s.name == name),
        CudaTuning(tile_threads=8, chunk=2, core_chunks=1),
    )
    for case in accepted(own, sizes, lambda problem: strategy.launch(cuda_task.Task(problem), TINY_DEVICE, tuning), 1):
        with forced(cuda, cuda_plan.Planner, strategy, cuda_plan.DIRECT, tuning):
            case.check_all(cuda)
