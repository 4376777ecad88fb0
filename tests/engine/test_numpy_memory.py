"""The NumPy backend bounds its memory by cutting boxes thin and lines into chunks, which must not change a result."""

import gc
import weakref
from functools import partial
from math import prod

import numpy as np
import pytest

import ndpool as nd
from benchmarks.cliffs import extra_bytes
from ndpool.engine import dispatch
from ndpool.engine.numpy import boxes, lone_window, sorting, tiny
from tests.support.mirror import CPU, FLOATS, INTEGERS, Case, Mirrored, Target
from tests.support.random_cases import OVERLAPPING, overlapping_cases
from tests.support.statistics import KINDS, draw

NUMPY = Target("numpy")


@pytest.fixture
def cramped(monkeypatch):
    """Gives a function that sets how many elements a problem may hold, and pass at once."""
    monkeypatch.setattr(tiny, "MOST_CELLS", 0)

    def limit(held, room):
        def limits(problem, *_):
            return held(elements := prod(problem.input_shape)), room(elements), room(elements)

        monkeypatch.setattr(boxes, "_limits", limits)

    with NUMPY.active(type(dispatch.NUMPY.planner)()):
        yield limit


@pytest.mark.parametrize("kind", OVERLAPPING)
def test_thin_boxes_of_overlapping_windows_match_the_mirror(cramped, kind):
    cramped(lambda elements: elements // 5, lambda elements: elements // 9 + 1)
    for seed, case in enumerate(overlapping_cases(kind, 2)):
        Mirrored(case, seed).check_all(NUMPY)


@pytest.mark.parametrize("kind", KINDS)
def test_thin_boxes_of_statistics_match_the_mirror(cramped, kind):
    cramped(lambda elements: elements // 3, lambda elements: elements // 9 + 1)
    for seed in range(12):
        draw(np.random.default_rng(seed), kind, size=16).check_all(NUMPY)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in ("median", "quantile", "mode")])
def test_statistics_of_lines_in_chunks_match_the_mirror(cramped, kind):
    cramped(lambda elements: elements, lambda elements: 6)
    for seed in range(6):
        draw(np.random.default_rng(seed), kind, rank=1, size=60, longest=40).check_all(NUMPY)


@pytest.mark.parametrize("room", [2, 40])
@pytest.mark.parametrize(
    ("function", "first"), [(nd.max_pool, ()), (nd.avg_pool, ()), (nd.lp_pool, (3,)), (nd.lp_pool, (0.5,))]
)
@pytest.mark.parametrize(
    ("kernel", "stride", "dilation"), [(40, 1, 1), (300, 3, 1), (45, 50, 1), (27, 2, 3), (25, 6, 4), (3, 2, 31)]
)
def test_lines_in_chunks_match_the_mirror(cramped, room, function, first, kernel, stride, dilation):
    cramped(lambda elements: 50, lambda elements: room)
    options = {"stride": stride, "dilation": dilation, "padding": "same"}
    Mirrored(Case(function, (1, 2, 101), (*first, (kernel,)), options)).check_all(NUMPY)


@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (3, 2), (30, 1)])
def test_wide_columns_of_dilated_windows_are_read_row_by_row(cramped, kernel, stride):
    x, options = np.random.default_rng(0).integers(0, 99, 120_000), (kernel, stride, "same", 3001)
    expected = nd.max_pool1d(x, *options, return_indices=True)
    cramped(lambda elements: 9000, lambda elements: 4000 if kernel == 3 else 40_000)
    np.testing.assert_array_equal(nd.max_pool1d(x, *options, return_indices=True), expected)


@pytest.mark.parametrize("function", [nd.adaptive_max_pool1d, nd.adaptive_avg_pool1d])
@pytest.mark.parametrize(("size", "count"), [(101, 3), (3, 101)])
def test_adaptive_windows_in_chunks_match_the_mirror(cramped, function, size, count):
    cramped(lambda elements: 50, lambda elements: 4)
    Mirrored(Case(function, (1, 2, size), (count,))).check_all(NUMPY)


@pytest.mark.parametrize(
    ("function", "options"),
    [(nd.var_pool, {}), (nd.avg_pool, {}), (nd.lp_pool, {"norm_type": 2}), (nd.max_pool, {"return_indices": True})],
)
@pytest.mark.parametrize(
    ("shape", "window"),
    [((150, 150, 150), (75, 75, 75)), ((2**21,), (2**20,)), ((2, 2**20), (2, 2**19))],
    ids=["volume", "line", "two-lines"],
)
def test_windows_over_half_the_array_take_at_most_three_times_its_memory(function, options, shape, window):
    x = np.ones(shape, np.uint16)

    def run():
        return function(x, kernel_size=window, stride=1, **options)

    with nd.use_backend("numpy"):
        assert extra_bytes(run) < 3 * (x.nbytes + np.asarray(run()).nbytes)


@pytest.mark.parametrize("function", [nd.max_pool, nd.avg_pool])
def test_so_do_their_gradients(function):
    x = np.ones((1500, 1500), np.float16)
    with nd.use_backend("numpy"):
        y, pullback = nd.vjp(function, x, (750, 750), 2, "same")
        assert extra_bytes(lambda: pullback(y)) < 3 * (x.nbytes + y.nbytes)


@pytest.mark.parametrize("function", [nd.avg_pool, nd.sum_pool])
def test_so_do_sums_of_a_float16_view_with_missing_cells(function):
    x = np.ones(8_000_000, np.float16)[::2]
    with nd.use_backend("numpy"):
        assert extra_bytes(lambda: function(x, (900_000,), 300_000, nodata=7)) < 3 * x.nbytes


def test_so_do_the_divisors_of_a_long_dilated_line():
    x = np.ones(2**22, np.float32)
    with nd.use_backend("numpy"):
        run = partial(nd.avg_pool, x, (16,), 1, "same", dilation=100_000, count_include_pad=False)
        assert extra_bytes(run) < 3 * 2 * x.nbytes
        assert (run() == 1).all()


@pytest.mark.parametrize("stride", [2, 26])
def test_so_do_the_positions_of_a_strided_and_dilated_line_of_bytes(stride):
    x = np.random.default_rng(0).integers(0, 256, 2**22, np.uint8)
    with nd.use_backend("numpy"):
        run = partial(nd.max_pool1d, x, 200, stride, dilation=8001)
        y = run()
        assert extra_bytes(run) < 3 * (x.nbytes + y.nbytes)
    np.testing.assert_array_equal(y[::997], [x[o * stride :: 8001][:200].max() for o in range(0, len(y), 997)])


def test_the_indices_of_large_windows_over_four_axes_take_at_most_twice():
    x = np.ones((44, 64, 28, 18, 3), np.float32).swapaxes(0, 1)
    with nd.use_backend("numpy"):
        run = partial(
            nd.min_pool, x, (29, 31, 17, 4), (1, 1, 1, 3), "same", (1, 1, 1, 2), axes=(0, 1, 2, 3), return_indices=True
        )
        assert extra_bytes(run) < 2 * (x.nbytes + sum(own.nbytes for own in run()))


def test_chunks_leave_no_cycle_that_holds_the_input():
    x = np.ones(2**21, np.uint8)
    reference = weakref.ref(x)
    gc.disable()
    try:
        with nd.use_backend("numpy"):
            nd.avg_pool1d(x, 2**20, 2**10)
        del x
        assert reference() is None
    finally:
        gc.enable()


def test_the_gradient_of_a_variance_makes_no_whole_arrays_of_float64():
    x = np.ones((2000, 2000), np.float32)
    with nd.use_backend("numpy"):
        y, pullback = nd.vjp(nd.std_pool, x, (4, 4))
        assert extra_bytes(lambda: pullback(y)) < 2 * x.nbytes


def test_that_of_float16_at_stride_1_takes_at_most_three_times_its_arrays():
    x = (1000 + np.random.default_rng(0).integers(0, 2, (1500, 1500))).astype(np.float16)
    with nd.use_backend("numpy"):
        (y, pullback), (_, exact) = (nd.vjp(nd.std_pool, own, (7, 7), 1, "same") for own in (x, x.astype(float)))
        assert extra_bytes(lambda: pullback(y)) < 3 * (2 * x.nbytes + y.nbytes)
        np.testing.assert_allclose(pullback(y), exact(y.astype(float)), 2**-10, 2**-24)


def test_so_does_that_of_a_norm_of_float16_views():
    x = np.ones((1500, 3000), np.float16)[:, ::2]
    with nd.use_backend("numpy"):
        pullback = nd.vjp(nd.lp_pool, x, 2, (300, 300), 1, padding="same")[1]
        assert extra_bytes(lambda: pullback(x)) < 3 * 3 * x.nbytes


def test_so_does_the_gradient_of_a_line_whose_windows_all_pass_an_end():
    x = np.ones(2**22, np.float16)
    with nd.use_backend("numpy"):
        y, pullback = nd.vjp(nd.avg_pool, x, (2_600_001,), 3, "same", nodata=7)
        assert extra_bytes(lambda: pullback(y)) < 3 * (2 * x.nbytes + y.nbytes)


@pytest.mark.parametrize("kind", ["median", "quantile", "mode"])
def test_windows_that_are_ranked_alone_match_the_mirror(kind, monkeypatch):
    monkeypatch.setattr(sorting, "BLOCK_ELEMENTS", 4)
    monkeypatch.setattr(sorting, "LONE_TAPS", 1)
    monkeypatch.setattr(lone_window, "TILE_ELEMENTS", 5)
    for seed, dtype in enumerate([*FLOATS, *INTEGERS] * 2):
        draw(np.random.default_rng(seed), kind, dtype, size=9, longest=6).check_all(NUMPY)


@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32])
@pytest.mark.parametrize(("function", "expected"), [(nd.median_pool, 4), (nd.mode_pool, 9)])
def test_a_global_ranking_takes_at_most_three_times_the_memory(cpu, dtype, function, expected):
    x = np.tile(np.array([9, 7, 1, 9, 2, 7, 4, 7], dtype), (2000, 250))
    with cpu.active():
        assert function(x, x.shape, nodata=7).item() == expected
        assert extra_bytes(lambda: function(x, x.shape, nodata=7)) < 3 * x.nbytes


@pytest.mark.parametrize("cpu", CPU)
def test_so_does_finding_the_cell_that_gets_its_gradient(cpu):
    x = np.tile(np.array([9, 1, 4, 4, 9], np.uint8), (2000, 400))
    run = partial(nd.vjp, nd.median_pool, x, x.shape, method="higher")
    with cpu.active():
        assert np.argwhere(run()[1](np.ones((1, 1), "f4"))).tolist() == [[1500, 2]]
        assert extra_bytes(run) < 3 * x.nbytes
