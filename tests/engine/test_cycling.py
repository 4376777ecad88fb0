"""Dilated windows that go round an axis many times, in the order of its cycles."""

from itertools import product
from unittest import mock

import ml_dtypes
import numpy as np
import pytest

import ndpool as nd
from benchmarks.cliffs import extra_bytes
from ndpool.engine import cutting, cycling, dispatch, portions, variances
from ndpool.engine.cuda.backend import CudaBackend
from ndpool.engine.numba.plan import Planner
from ndpool.engine.numba.tuning import Tuning
from ndpool.engine.numpy import reordering
from ndpool.model.borders import Border
from ndpool.model.cycles import Cycles
from ndpool.model.geometry import Axis
from tests.engine.test_followed_modes import assert_within_three_times
from tests.support.emulator import emulated_cuda
from tests.support.guarded import guarded_kernels
from tests.support.mirror import CPU, TUNED_CUDA, Target, assert_close, host
from tests.support.statistics import Statistic, draw

PERIODIC = "wrap", "reflect", "symmetric"
CYCLING = [pytest.param(*own.values, id=own.id, marks=[*own.marks, pytest.mark.linux]) for own in CPU + TUNED_CUDA]


@pytest.fixture(params=CYCLING)
def eager(request, always, monkeypatch):
    """A backend that must go by cycles, however small the array, and in several pieces."""
    monkeypatch.setattr(cutting, "LEAST_ALLOWANCE", 0)
    monkeypatch.setattr(CudaBackend, "unspared_bytes", 0)
    monkeypatch.setattr(portions, "DEEP_GROWTH", 0)
    monkeypatch.setattr(reordering, "BLOCK_ELEMENTS", 20)
    planner = Planner(tuning=Tuning(unit_bytes=64)) if request.param.backend == "numba" else None
    with request.param.active(planner) as target, guarded_kernels():
        backend = dispatch.load(target.backend)
        with mock.patch.multiple(backend, reordering_cost=-(10**6), reorder=mock.Mock(wraps=backend.reorder)):
            yield target
            assert backend.reorder.called


@pytest.mark.parametrize("mode", PERIODIC)
def test_windows_hold_the_same_cells_in_the_same_order(mode):
    for size, dilation, stride in product(range(1, 14), range(1, 27), (1, 4)):
        axis = Axis(size, 9, stride, 10 * dilation + 1, dilation=dilation, pad_lo=17, pad_hi=400, mode=mode)
        cycles, held = Cycles(axis), Border.of(axis).cells
        cells = cycles.cells().places(np.arange(size))
        assert sorted(cells) == [*range(size)]
        for window in range(axis.count):
            own = cycles.windows_at(range(start := cycles.windows(range(1)).places(window), start + 1))
            in_order = cells[Border.of(own).cells(np.array(own.padded.cells(0)))]
            np.testing.assert_array_equal(in_order, held(np.array(axis.padded.cells(window))))


def going_round(seed, kind):
    """One axis of one or two, whose period is no multiple of the dilation."""
    rng, mode = np.random.default_rng(seed), PERIODIC[seed % 3]
    while True:
        case = draw(rng, kind, rank=1 + seed % 2, size=12, longest=3)
        dim, dilation = int(rng.integers(case.x.ndim - 2)), int(rng.integers(2, 30))
        size, kernel, modes = case.x.shape[2 + dim], [*case.options["kernel_size"]], [None] * (case.x.ndim - 2)
        kernel[dim], modes[dim] = int(rng.integers(5, 60)), mode
        options = {"kernel_size": kernel, "dilation": [dilation if own else 1 for own in modes], "padding_mode": modes}
        options |= {"stride": int(rng.choice([1, 1, 2, 3])), "padding": "same", "ceil_mode": False}
        if size > 4 and Border(0, mode, size, 0, 0).period % dilation:
            return case._replace(options=case.options | options)


@pytest.mark.parametrize(
    ("kind", "seed"),
    [
        pytest.param(kind, 3 * i + j, marks=[pytest.mark.slow] * (j != i % 3))
        for i, kind in enumerate(["max", "avg", "var", "sum"])
        for j in range(3)
    ],
)
def test_they_agree_with_the_mirror(eager, kind, seed):
    going_round(seed, kind).check_all(eager)


def test_a_nan_under_no_window_that_was_asked_for_takes_no_part(eager):
    x = np.arange(60, dtype="f2").reshape(30, 2) % 7
    x[4] = np.nan
    options = {"kernel_size": 3, "stride": 9, "dilation": 7, "padding": "same", "padding_mode": "reflect", "axes": 0}
    for function in nd.avg_pool, nd.var_pool:
        assert np.isfinite(function(x, **options)).all()
        Statistic(function, x, options).check_all(eager)


def test_an_earlier_axis_may_have_more_windows_than_cells(eager):
    x = np.random.default_rng(0).random((4, 11, 2), "f4")
    options = {"kernel_size": (6, 31), "stride": 1, "dilation": (1, 3), "padding": (5, 45), "axes": (0, 1)}
    Statistic(nd.avg_pool, x, options | {"padding_mode": "symmetric"}).check_all(eager)


def test_planes_go_in_groups_with_their_part_of_each_operand(eager):
    rng = np.random.default_rng(0)
    x, where, weights = rng.random((3, 9, 11), "f4"), rng.random((9, 11)) < 0.8, rng.random((3, 9, 1), "f4")
    options = {"kernel_size": 31, "stride": 2, "dilation": 3, "padding": "same", "padding_mode": "reflect", "axes": 2}
    Statistic(nd.avg_pool, x, options | {"where": where, "weights": weights}).check_all(eager)
    Statistic(nd.std_pool, x, options | {"where": where}).check_all(eager)


@pytest.mark.parametrize(("dtype", "nan"), [("f2", "propagate"), ("f4", "omit")])
def test_a_gradient_of_two_such_axes_adds_into_a_given_one(eager, dtype, nan):
    x = np.random.default_rng(0).integers(1, 9, (7, 11)).astype(dtype)
    options = {"dilation": (5, 3), "padding_mode": ("reflect", "wrap"), "nan": nan}
    with dispatch.use_reference():
        y, pullback = nd.vjp(nd.avg_pool, x, (9, 31), 1, "same", **options)
        expected = pullback(y, out=x.copy(), accumulate=True)
    pullback = nd.vjp(nd.avg_pool, eager.put(x), (9, 31), 1, "same", **options)[1]
    assert_close(host(pullback(eager.put(y), out=eager.put(x.copy()), accumulate=True)), expected, expected)


@pytest.mark.parametrize("accumulate", [False, True])
@pytest.mark.parametrize(
    ("taps", "rim", "mode", "rule"),
    [
        (1, 0, None, {}),
        (1, 2, "edge", {"nan": "omit"}),
        (3, 2, "wrap", {"nan": "omit"}),
        (3, 2, "wrap", {"divisor_override": 5}),
        (3, 1, None, {"count_include_pad": False}),
    ],
)
def test_the_gradient_of_one_plane_goes_in_portions(eager, monkeypatch, taps, rim, mode, rule, accumulate):
    monkeypatch.setattr(portions, "DEEP_GROWTH", 4)
    monkeypatch.setattr(cycling, "BUFFERS_SHARE", 0)  # no room beside all shares
    x = np.random.default_rng(0).integers(1, 9, (11, 70)).astype("f2")
    options = {"dilation": (3, 1), "padding": (45, rim), "padding_mode": ("reflect", mode), **rule}
    with dispatch.use_reference():
        y, pullback = nd.vjp(nd.avg_pool, x, (31, taps), (7, 1), **options)
        expected = pullback(y, out=x.copy(), accumulate=accumulate)
    pullback = nd.vjp(nd.avg_pool, eager.put(x), (31, taps), (7, 1), **options)[1]
    with mock.patch.object(portions, "backward_in_cycles", wraps=portions.backward_in_cycles) as portion:
        dx = pullback(eager.put(y), out=eager.put(x.copy()), accumulate=accumulate)
    assert portion.call_count > 1
    assert_close(host(dx), expected, expected)


@pytest.mark.parametrize("accumulate", [False, True])
@pytest.mark.parametrize(("lines", "stride", "dtype"), [(70, 7, "f2"), (1, 7, "f2"), (3, 1, "f4")])
def test_a_mean_along_one_axis_is_spread_in_one_piece_on_the_cpu(eager, lines, stride, dtype, accumulate):
    x = np.random.default_rng(0).integers(1, 9, (41, lines)).astype(dtype)
    options = {"kernel_size": 91, "stride": stride, "dilation": 6, "padding": "same", "padding_mode": "reflect"}
    with dispatch.use_reference():
        y, pullback = nd.vjp(nd.avg_pool, x, **options, axes=0)
        expected = pullback(y, out=x.copy(), accumulate=accumulate)
    pullback = nd.vjp(nd.avg_pool, eager.put(x), **options, axes=0)[1]
    with mock.patch.object(cycling.Lines, "among_zeros", autospec=True, side_effect=cycling.Lines.among_zeros) as piece:
        dx = pullback(eager.put(y), out=eager.put(x.copy()), accumulate=accumulate)
    assert (piece.call_count == 1) == (eager.backend != "cuda")
    assert_close(host(dx), expected, expected)


@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize("divisor", [None, 10**7])
def test_a_gradient_in_portions_overflows_only_if_its_result_does(cpu, divisor):
    options = {"dilation": (1, 27), "padding_mode": ("reflect", "symmetric"), "divisor_override": divisor}
    with cpu.active():
        y, pullback = nd.vjp(nd.avg_pool, np.ones((20, 60_000), "f4"), (3, 305730), (1, 7), "same", **options)
        huge, expected = pullback(np.full_like(y, 3 * 2.0**126)), pullback(np.full_like(y, 3)) * 2.0**126
    assert np.isfinite(expected).all()
    assert_close(huge, expected, expected)


@pytest.mark.parametrize("cpu", CPU)
def test_an_infinite_share_reaches_its_cells_alone_and_takes_no_more_memory(cpu):
    x, options = np.ones((20, 206402), ml_dtypes.bfloat16), {"dilation": (1, 27), "padding_mode": "symmetric"}
    with cpu.active():
        y, pullback = nd.vjp(nd.avg_pool, x, (3, 305730), (1, 7), "same", **options)
        dy = np.zeros_like(y)
        dy[3, 3] = 1
        expected = np.where(pullback(dy) > 0, np.inf, 0)
        dy[3, 3] = np.inf
        np.testing.assert_array_equal(pullback(dy).astype(float), expected)
        assert extra_bytes(lambda: pullback(dy)) < 3 * (x.nbytes + y.nbytes)


@pytest.mark.emulated
@pytest.mark.parametrize("function", [nd.avg_pool, nd.var_pool])
def test_a_gpu_moves_no_more_for_longer_windows(function, monkeypatch):
    def sectors(taps):
        with emulated_cuda() as backend, nd.use_backend("cuda"):
            y, pullback = nd.vjp(function, x, taps, 1, "same", dilation=31, padding_mode="reflect", axes=1)
            pullback(y)
        return backend.sectors

    monkeypatch.setattr(CudaBackend, "unspared_bytes", 0)
    x = np.random.default_rng(0).random((4, 101), "f4")
    assert sectors(5001) < 1.2 * sectors(601)


@pytest.mark.emulated
def test_a_gpu_writes_out_no_deep_padding_for_a_few_taps():
    x = np.random.default_rng(0).random((4, 101), "f4")
    options = {"kernel_size": 3, "stride": 1, "dilation": 9001, "padding": "same", "padding_mode": "wrap", "axes": 1}
    with Target("cuda").active() as target:
        Statistic(nd.max_pool, x, options).check_indices(target)
        assert nd.explain(nd.max_pool, x, **options).splitlines()[0].endswith("seen as (4, 101, 1)")


@pytest.mark.emulated
@pytest.mark.parametrize(("function", "taps"), [(nd.max_pool, 2001), (nd.max_pool, 20001), (nd.avg_pool, 20001)])
def test_explain_names_the_kernel_of_the_gradient(function, taps):
    x = np.random.default_rng(0).random((8, 301), "f4")
    options = {"kernel_size": taps, "stride": 1, "dilation": 31, "padding": "same", "padding_mode": "reflect"}
    with emulated_cuda() as backend, nd.use_backend("cuda"):
        y, pullback = nd.vjp(function, x, **options, axes=1)
        backend.launched.clear()
        pullback(y)
        [line] = (own for own in nd.explain(function, x, **options, axes=1).splitlines() if own.startswith("backward"))
    launches = [launch for launch in backend.launched if launch.kernel.name != "reorder"]
    assert all(f"{launch.kernel.name}.cu" in line for launch in launches)
    assert f"{max(launch.blocks for launch in launches)} blocks" in line


@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize(
    ("shape", "stride", "dilation"),
    [((9, 224090), 7, 71), ((14, 283377), 7, 2), ((1, 2**22), 7, 353), ((1, 2**22), 50, 186)],
)
def test_float16_lines_with_few_windows_take_at_most_three_times_the_memory(cpu, shape, stride, dilation):
    options = {"kernel_size": 2 * 10**6, "stride": stride, "dilation": dilation, "padding": "same", "axes": 1}
    assert_within_three_times(cpu, nd.avg_pool, np.ones(shape, "f2"), options | {"padding_mode": "symmetric"})


def test_the_unused_lanes_of_a_bundle_are_filled_without_a_temporary():
    options = {"kernel_size": 544193, "stride": 7, "dilation": 168, "padding": "same", "padding_mode": "symmetric"}
    assert_within_three_times(Target("numba"), nd.max_pool, np.ones((2**21, 2), "f2"), options | {"axes": 0})


@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((100349, 32), {"kernel_size": 143434, "stride": 1, "dilation": 15, "axes": 0, "nan": "omit"}),
        ((100349, 32), {"kernel_size": 143434, "stride": 50, "dilation": 15, "axes": 0}),
        ((20, 206402), {"kernel_size": (3, 305730), "stride": (1, 7), "dilation": (1, 27)}),
    ],
)
def test_one_float16_plane_takes_at_most_three_times_the_memory(cpu, shape, options):
    options = options | {"padding": "same", "padding_mode": "symmetric"}
    assert_within_three_times(cpu, nd.avg_pool, np.ones(shape, "f2"), options)


@pytest.mark.parametrize(
    ("function", "shape", "kernel", "stride", "dilation"),
    [
        (nd.var_pool, (131072, 32), (32404, 1), 1, (209, 1)),
        (nd.var_pool, (20, 202770), (5, 28246), (2, 50), (1, 533)),
        (nd.avg_pool, (19, 211414), (9, 206617), (1, 50), (1, 54)),
        (nd.avg_pool, (19, 210483), (9, 14332), 1, (1, 47)),
        (nd.avg_pool, (34, 121182), (5, 96721), 1, (1, 65)),
        (nd.var_pool, (3, 1298388), (9, 71587), 1, (1, 126)),
        (nd.var_pool, (3, 1298388), (9, 71587), 1, (1, 42)),
        (nd.var_pool, (14470, 289), (86290, 3), (7, 1), (7, 1)),
    ],
)
def test_the_summaries_of_a_float16_plane_fit_in_three_times_the_memory(function, shape, kernel, stride, dilation):
    options = {"kernel_size": kernel, "stride": stride, "dilation": dilation, "padding": "same", "padding_mode": "wrap"}
    assert_within_three_times(Target("numba"), function, np.ones(shape, "f2"), options | {"nan": "omit"})


@pytest.mark.parametrize(("kernel", "dilation", "mode"), [((1, 738901), 11, "wrap"), ((3, 254936), 79, "reflect")])
def test_a_few_strided_lines_are_summarised_in_their_cycles(kernel, dilation, mode):
    x = np.random.default_rng(0).random((2, 2**19), "f4")
    options = {"stride": (1, 7), "dilation": (1, dilation), "padding": "same", "padding_mode": mode}
    y, pullback = nd.vjp(nd.var_pool, x, kernel, **options)
    with mock.patch.object(variances, "_summarised_in_cycles", wraps=variances._summarised_in_cycles) as cycled:
        dx = pullback(y)
    assert cycled.called
    with mock.patch.object(dispatch.load("numba"), "reordering_cost", np.inf):
        expected = pullback(y)
    assert_close(dx, expected, np.abs(expected).max())


@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize("function", [nd.avg_pool, nd.var_pool])
def test_they_take_at_most_three_times_the_memory(cpu, function):
    options = {"kernel_size": 10**6, "stride": 1, "dilation": 353, "padding": "same", "padding_mode": "reflect"}
    x = np.ones(2**21, "f4")
    with cpu.active():
        assert "cycles" in nd.explain(function, x, **options, axes=0)
    assert_within_three_times(cpu, function, x, options | {"axes": 0})
