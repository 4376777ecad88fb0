"""Padding modes that the CPU backends follow themselves, with no padded copy."""

from functools import partial
from unittest import mock

import ml_dtypes
import numpy as np
import pytest

import ndpool as nd
from benchmarks.cliffs import extra_bytes
from ndpool.engine import cutting, operands, variances
from ndpool.engine.dispatch import use_reference
from ndpool.engine.jobs import bordered
from ndpool.engine.numba.plan import Planner
from ndpool.engine.numba.rewrites import folding, summaries
from ndpool.engine.numba.task import Task, launches_of
from ndpool.engine.numba.tuning import Tuning
from ndpool.engine.numpy import boxes, chunks, doubling, passes
from ndpool.engine.weighting import Factored
from ndpool.model.borders import MODES, Border
from ndpool.model.geometry import Axis
from ndpool.model.problem import Problem
from ndpool.model.reductions import Extreme, Mean
from tests.support.guarded import guarded_kernels
from tests.support.mirror import CPU, Target, assert_identical
from tests.support.rewrites import must_go, rewrites_taken
from tests.support.statistics import Statistic, draw

KINDS = "max", "min", "avg", "sum", "var", "std", "median"
NARROW_BANDS = Tuning(band_bytes=600, suffix_bytes=64, stage_bytes=64, sweep_rims=1, reordered_cells=0)
LONG_LINES = Tuning(
    long_bordered_cells=1, few_bordered_lines=10**6, scan_taps=1, scan_positions=4, segmented_elements=8, sweep_lines=64
)


def assert_within_three_times(cpu, function, x, options):
    with cpu.active():
        y, pullback = nd.vjp(function, x, **options)
        kept = x.nbytes * (function is nd.var_pool or "nan" in options)  # which its gradient reads too
        for run, more in (lambda: function(x, **options), 0), (lambda: pullback(y), kept):
            run()
            assert extra_bytes(run) < 3 * (x.nbytes + y.nbytes + more)


def with_modes(seed, kind, rank=None):
    """The padding may be several times as long as its axis."""
    rng = np.random.default_rng(seed)
    while True:
        case = draw(rng, kind, rank=rank, size=20, longest=7 if kind == "median" else 24)
        kernel, deepest = case.options["kernel_size"], rng.choice([1, 1, 3])
        options = {
            "padding": [tuple(rng.integers(0, deepest * taps + 1, 2).tolist()) for taps in kernel],
            "padding_mode": [[*MODES, None][rng.integers(5)] for _ in kernel],
        }
        case = case._replace(options=case.options | options)
        try:
            if isinstance(case.job, bordered.Bordered):
                return case
        except ValueError:  # plain padding left a window empty
            continue


@pytest.mark.parametrize("mode", MODES)
def test_images_are_the_positions_that_hold_those_cells(mode):
    for size, low, high in np.ndindex(5, 15, 15):
        border = Border(0, mode, size + 1, low - 3, high - 3)
        held = np.pad(np.arange(size + 1), (low, high), mode)[3:-3]
        for cells in (range(start, stop) for stop in range(size + 2) for start in range(stop)):
            runs = border.images(cells)
            assert [at for run in runs for at in run] == np.flatnonzero(np.isin(held, cells)).tolist()
            assert all(len([*border.stretches(run)]) == 1 for run in runs)


@pytest.mark.parametrize("mode", MODES)
def test_stretches_give_the_cells_at_any_range_of_positions(mode):
    for size, low, high, start, step in np.ndindex(5, 12, 12, 3, 4):
        border, held = Border(0, mode, size + 1, low, high), np.pad(np.arange(size + 1), (low, high), mode)
        positions = range(start, border.padded, step + 1)
        found = [np.broadcast_to(cells, len(positions[own])) for own, cells in border.stretches(positions)]
        assert [cell for own in found for cell in own] == held[positions].tolist()


@pytest.mark.usefixtures("always")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("is_cut", [False, True], ids=["whole", "boxes"])
def test_numpy_agrees_with_the_mirror(kind, is_cut, monkeypatch):
    if is_cut:
        monkeypatch.setattr(cutting, "LEAST_ALLOWANCE", 0)
        monkeypatch.setattr(doubling, "LEAST_OVERLAP", 1)
        monkeypatch.setattr(boxes, "BLOCK_ELEMENTS", 300)
        monkeypatch.setattr(operands, "BLOCK_ELEMENTS", 200)
    for seed in range(8):
        monkeypatch.setattr(passes, "LONG_AXIS", 1 if seed % 2 else 1000)
        with Target("numpy").active() as target:
            with_modes(seed + 1000 * is_cut, kind).check_all(target)


@pytest.mark.linux
@pytest.mark.usefixtures("always")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (2, 3))])
def test_numba_agrees_with_the_mirror(kind, seed):
    with Target("numba").active(Planner(tuning=NARROW_BANDS if seed % 2 else None)) as target, guarded_kernels():
        with_modes(seed, kind).check_all(target)


@pytest.mark.linux
@pytest.mark.usefixtures("always")
@pytest.mark.parametrize("kind", KINDS[:-1])
@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (2, 3))])
def test_numba_agrees_with_the_mirror_where_all_lines_count_as_long(kind, seed):
    with Target("numba").active(Planner(tuning=LONG_LINES)) as target, guarded_kernels():
        with_modes(seed, kind, rank=1 if seed % 2 else None).check_all(target)


@pytest.mark.linux
@pytest.mark.usefixtures("always")
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("dilation", "pads", "route"),
    [
        (1, (450, 50), None),
        (7, (30, 41), "strand by strand"),
        (7, (45, 9000), None),
        (170, (30, 21), "on a padded copy"),
    ],
)
def test_a_line_is_copied_only_if_it_is_dilated_and_its_padding_short(mode, dilation, pads, route):
    x = np.random.default_rng(0).integers(0, 99, (2000, 3)).astype("f2")
    options = {"kernel_size": 2 + 140 // dilation, "stride": 1 if route else 9, "dilation": dilation, "axes": 0}
    case = Statistic(nd.max_pool, x, options | {"padding": [pads], "padding_mode": mode})
    with Target("numba").active(Planner(tuning=LONG_LINES)) as target, rewrites_taken() as taken:
        case.check_all(target)
    assert {*taken} == ({route} if route else set())


@pytest.mark.linux
@pytest.mark.usefixtures("always")
@pytest.mark.parametrize("mode", [*MODES, None])
@pytest.mark.parametrize(("function", "dtype"), [(nd.avg_pool, "f2"), (nd.std_pool, "f4")])
def test_a_gradient_that_reads_the_input_goes_strand_by_strand(function, dtype, mode):
    x = np.random.default_rng(0).integers(0, 99, (2, 200, 3)).astype(dtype)
    x[x < 9] = np.nan
    options = {"kernel_size": 45, "stride": 2, "dilation": 7, "axes": 1, "nan": "omit", "ceil_mode": True}
    case = Statistic(function, x, options | {"padding": [(130, 250)]} | ({"padding_mode": mode} if mode else {}))
    with (
        Target("numba").active(Planner(tuning=LONG_LINES._replace(scan_taps=8))) as target,
        guarded_kernels(),
        mock.patch.object(summaries, "by_strands", wraps=summaries.by_strands) as asked,
    ):
        case.check_gradient(target)
    taken = [(len(call.args[0].dtypes), summaries.by_strands(*call.args).words) for call in asked.call_args_list]
    assert taken == [(3, "in bundles of 1 strand(s)" if mode else "strand by strand")]


@pytest.mark.slow
@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize(
    ("function", "dtype", "options"),
    [
        (nd.avg_pool, "f2", {"kernel_size": 3_000_001, "stride": 50, "padding_mode": "edge"}),
        (nd.avg_pool, "f2", {"kernel_size": 78_000, "stride": 50, "padding_mode": "symmetric"}),
        (nd.var_pool, "f2", {"kernel_size": 1500, "stride": 2, "dilation": 500, "padding_mode": "reflect"}),
        (nd.max_pool, "f4", {"kernel_size": 4_000_000, "stride": 9, "padding_mode": "wrap"}),
        (nd.var_pool, "f2", {"kernel_size": 10079, "stride": 2, "dilation": 77, "padding_mode": "reflect"}),
        (nd.avg_pool, "f2", {"kernel_size": 200_000, "stride": 1, "dilation": 5, "nan": "omit"}),
    ],
)
def test_windows_about_as_long_as_a_line_take_at_most_three_times_its_memory(cpu, function, dtype, options):
    x = np.random.default_rng(0).random((2**20, 3), np.float32).astype(dtype)
    assert_within_three_times(cpu, function, x, options | {"axes": 0, "padding": "same"})


@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((12, 116508, 3), {"kernel_size": 104, "axes": 1, "padding_mode": "symmetric"}),
        ((116508, 36), {"kernel_size": 5, "dilation": 14, "axes": 0, "padding_mode": "wrap"}),
        ((25, 55, 30, 34, 3), {"kernel_size": 3, "dilation": 2, "axes": (0, 1, 2, 3)}),
        (
            (35, 51, 27, 29, 3),
            {"kernel_size": 6, "axes": (0, 1, 2, 3), "padding_mode": "reflect", "where": np.eye(29, 3) == 0},
        ),
    ],
)
def test_the_gradient_of_a_float16_variance_takes_at_most_three_times_the_memory_of_views(cpu, shape, options):
    x = np.random.default_rng(0).random((*shape[:-1], 2 * shape[-1]), np.float32).astype("f2")[..., ::2]
    with cpu.active():
        pullback = nd.vjp(nd.var_pool, x, stride=1, padding="same", **options)[1]
        pullback(x)
        assert extra_bytes(lambda: pullback(x)) < 3 * 3 * x.nbytes


@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize(
    ("function", "options"),
    [
        (nd.sum_pool, {"kernel_size": (7, 1), "stride": (3, 2)}),
        (nd.avg_pool, {"kernel_size": (1, 3), "stride": 1, "nan": "omit"}),
    ],
)
def test_small_windows_on_float16_take_at_most_three_times_its_memory(cpu, function, options):
    x = np.random.default_rng(0).random((2000, 29, 71), np.float32).astype("f2")
    assert_within_three_times(cpu, function, x, options | {"padding": "same", "padding_mode": "reflect"})


def test_a_tall_float16_image_with_a_stride_takes_at_most_three_times_its_memory():
    options = {"kernel_size": (5, 31), "stride": (2, 1), "padding": "same", "padding_mode": "reflect"}
    assert_within_three_times(Target("numba"), nd.avg_pool, np.ones((40_000, 68), "f2"), options)


@pytest.mark.parametrize(
    ("backend", "shape", "dtype", "kernel", "stride", "dilation"),
    [
        ("numba", (11, 124097, 3), "f2", (13, 34015), (1, 7), 1),
        ("numpy", (11, 124097, 3), "f2", (13, 34015), (1, 7), 1),
        ("numba", (7, 187809, 3), "f4", (3, 13199), (1, 50), 1),
        ("numba", (26500, 52, 3), "f2", (2706, 3), 1, (68, 1)),
        ("numba", (161765, 8, 3), "f2", (536425, 9), (1, 2), (7, 1)),
        ("numba", (103, 40569, 1), "f2", (2, 61111), (2, 1), (1, 18)),
        ("numpy", (26500, 52, 3), "f2", (2706, 3), 1, (68, 1)),
    ],
)
def test_weights_widen_a_gradient_within_three_times_the_memory(backend, shape, dtype, kernel, stride, dilation):
    options = {"kernel_size": kernel, "stride": stride, "dilation": dilation, "padding": "same", "axes": (0, 1)}
    options |= {"padding_mode": "reflect", "weights": np.linspace(1, 2, shape[1], dtype="f4")[:, None]}
    assert_within_three_times(Target(backend), nd.avg_pool, np.ones(shape, dtype), options)


@pytest.mark.parametrize(
    ("shape", "kernel", "dilation"), [((2**21, 2), (30948384,), (4,)), ((467200, 8), (1997891, 5), (6, 1))]
)
def test_parts_that_are_held_twice_take_at_most_three_times_the_memory(shape, kernel, dilation):
    options = {"kernel_size": kernel, "stride": 1, "dilation": dilation, "padding": "same", "padding_mode": "wrap"}
    axes = (0, 1)[: len(kernel)]
    assert_within_three_times(Target("numba"), nd.avg_pool, np.ones(shape, "f2"), options | {"axes": axes})


@pytest.mark.parametrize(
    ("function", "shape", "options"),
    [
        (nd.avg_pool, (2**21, 2), {"kernel_size": 41879233, "stride": 1, "dilation": 4, "padding_mode": "symmetric"}),
        (nd.avg_pool, (1398101, 3), {"kernel_size": 1913379, "stride": 2, "dilation": 4, "padding_mode": "reflect"}),
        (nd.avg_pool, (2**22,), {"kernel_size": 10**6, "stride": 50, "dilation": 353, "padding_mode": "reflect"}),
        (nd.var_pool, (1527212,), {"kernel_size": 9028627, "stride": 1, "dilation": 4, "padding_mode": "wrap"}),
        (nd.var_pool, (2**21, 2), {"kernel_size": 352205, "stride": 1, "dilation": 16, "padding_mode": "wrap"}),
    ],
)
def test_summaries_of_long_float16_lines_fit_in_three_times_the_memory(function, shape, options):
    options = options | {"padding": "same", "axes": 0, "nan": "omit"}
    assert_within_three_times(Target("numba"), function, np.ones(shape, "f2"), options)


def test_the_digests_of_a_padded_axis_fit_in_three_times_the_memory():
    options = {"kernel_size": (2530, 5), "stride": (7, 2), "dilation": (13, 1), "padding": "same", "axes": (0, 1)}
    x = np.ones((802, 1743, 3), "f4")
    assert_within_three_times(Target("numba"), nd.var_pool, x, options | {"padding_mode": ("symmetric", None)})


@pytest.mark.parametrize(("function", "dilation"), [(nd.var_pool, 4), (nd.avg_pool, 500)])
def test_strands_are_not_copied_through_padding_that_mostly_repeats(function, dilation):
    x = np.ones((4, 750_000), "f4")
    options = {"kernel_size": 10 * x.size // dilation, "stride": 1, "dilation": dilation, "padding": "same"}
    with rewrites_taken() as taken:
        assert_within_three_times(Target("numba"), function, x, options | {"padding_mode": "wrap", "axes": 1})
    assert not any("bundles" in route for route in taken)


@pytest.mark.linux
@pytest.mark.usefixtures("always")
@pytest.mark.parametrize("mode", MODES)
def test_parts_of_many_planes_go_together(mode):
    x = np.zeros((9, 50, 3), "f2")
    options = {"kernel_size": 41, "stride": 3, "axes": 1, "padding": [(70, 20)], "ceil_mode": True}
    with Target("numba").active(Planner(tuning=LONG_LINES)) as target, guarded_kernels():
        Statistic(nd.avg_pool, x, options | {"padding_mode": mode}).check_gradient(target)


@pytest.mark.linux
@pytest.mark.usefixtures("always")
@pytest.mark.parametrize("mode", MODES)
def test_parts_of_a_long_line_are_added_to_a_given_gradient(mode):
    x = np.random.default_rng(0).integers(1, 9, (2, 50, 3)).astype("f4")
    options = {"kernel_size": 41, "stride": 3, "axes": 1, "padding": [(270, 20)], "padding_mode": mode}
    with use_reference():
        y, pullback = nd.vjp(nd.sum_pool, x, **options)
        expected = x + pullback(y)
    with Target("numba").active(Planner(tuning=LONG_LINES)), must_go("by parts"):
        assert_identical(nd.vjp(nd.sum_pool, x, **options)[1](y, out=x.copy(), accumulate=True), expected)


@pytest.mark.linux
@pytest.mark.usefixtures("always")
@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize("seed", range(4))
def test_a_variance_is_spread_from_some_of_its_windows_at_a_time(cpu, seed, monkeypatch):
    monkeypatch.setattr(variances, "MOST_SUMMARIES", 0)
    monkeypatch.setattr(variances, "LEAST_ALLOWANCE", 0)
    monkeypatch.setattr(passes, "LONG_AXIS", 1 if seed % 2 else 1000)
    planner = Planner(tuning=LONG_LINES if seed % 2 else NARROW_BANDS) if cpu.backend == "numba" else None
    with cpu.active(planner) as target, guarded_kernels():
        with_modes(seed, "std" if seed % 3 else "var").check_gradient(target)


@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize(("mode", "padding"), [("edge", (0, 4000)), ("reflect", (2000, 2000)), (None, (1600, 1600))])
def test_a_variance_with_many_more_windows_than_cells_takes_at_most_three_times_the_memory(cpu, mode, padding):
    x = np.random.default_rng(0).random((1000, 1500), np.float32).astype("f2")
    options = {"kernel_size": 1601 if mode is None else 9, "stride": 1, "padding": [padding], "padding_mode": mode}
    assert_within_three_times(cpu, nd.var_pool, x, options | {"axes": 0})


@pytest.mark.parametrize("cpu", CPU)
def test_the_variance_of_one_bfloat16_image_takes_at_most_three_times_the_memory(cpu):
    x = np.random.default_rng(0).random((1, 1, 1500, 1500), np.float32).astype(ml_dtypes.bfloat16)
    assert_within_three_times(cpu, nd.var_pool, x, {"kernel_size": (5, 5), "stride": 1, "padding": "same"})


@pytest.mark.parametrize("cpu", CPU)
def test_a_long_axis_is_copied_beside_a_short_one_that_is_followed(cpu, monkeypatch):
    monkeypatch.setattr(bordered, "LEAST_SPARED", 0)
    x = np.random.default_rng(0).integers(0, 9, (5, 200)).astype("f2")
    options = {"kernel_size": (11, 10), "stride": (1, 3), "padding": "same", "padding_mode": ["reflect", "wrap"]}
    with cpu.active() as target, mock.patch.object(bordered, "pad", wraps=bordered.pad) as pad:
        for function in nd.max_pool, nd.avg_pool, nd.var_pool:
            Statistic(function, x, options).check_all(target)
    copied = [[border.dim for border in call.args[3]] for call in pad.call_args_list if call.args[0].follows_modes]
    assert copied
    assert all(dims == [1] for dims in copied)


@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize(("function", "mode"), [(nd.max_pool, "wrap"), (nd.avg_pool, "reflect"), (nd.var_pool, "edge")])
def test_windows_as_large_as_a_volume_take_at_most_three_times_its_memory(cpu, function, mode):
    x = np.random.default_rng(0).random((90, 100, 110), np.float32)
    options = {"kernel_size": (91, 99, 120), "stride": 1, "padding": "same", "padding_mode": mode}
    assert_within_three_times(cpu, function, x, options)


@pytest.mark.parametrize("cpu", CPU)
def test_the_first_maximum_wins_where_only_the_padding_makes_a_row_longer_than_its_taps_can_count(cpu):
    x = np.random.default_rng(0).integers(0, 256, (4000, 200), np.uint8)
    options = {"kernel_size": (2, 25), "stride": (2, 1), "padding": ((0, 0), (24, 24)), "padding_mode": "wrap"}
    with cpu.active() as target:
        Statistic(nd.max_pool, x, options).check_indices(target)


@pytest.mark.parametrize("mode", MODES)
def test_bands_do_not_each_visit_the_windows_of_deep_padding(mode):
    axis = Axis(13000, 13000 + 2 * 7000 - 2, 1, 3, pad_lo=7000, pad_hi=7000, mode=mode)
    task = Task(Problem(1, (axis,), 100, Extreme(), "float32"), ("float32", "float32", "uint8"), backward=True)
    assert Planner().plan(task).launch.units <= 2


def test_a_fold_does_not_read_the_windows_of_deep_padding_anew_for_each_few_cells():
    axis = Axis(100, 100 + 2**18 + 1, 1, 2**18, pad_lo=2**18, pad_hi=2**18, mode="wrap")
    task = Task(Problem(1, (axis,), 1, Mean(), "float32"), ("float32", "float32"), backward=True)
    (launch,) = launches_of(Planner().plan(task).launch)
    assert launch.kernel.settings.block.value >= axis.count // 8


def calls_of(owner, name, backend, x, *arguments, function=nd.avg_pool):
    """In a gradient."""
    with nd.use_backend(backend):
        y, pullback = nd.vjp(function, x, *arguments, padding_mode="reflect")
        with mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name)) as counted:
            pullback(y)
    return counted.call_count


def test_the_parts_of_a_line_grow_with_its_windows():
    assert 0 < calls_of(folding, "_spread", "numba", np.ones(5000, "f4"), (2**20,), 1, 2**20) < 8


def test_numpy_reads_deep_padding_in_proportion_to_its_depth():
    x = np.ones(2**18, "f4")
    few, many = (calls_of(chunks.Columns, "_read", "numpy", x, (2 * n * x.size,), 1, n * x.size) for n in (2, 8))
    assert 0 < many < 5 * few


def test_numpy_counts_the_repeats_of_a_view_in_three_times_the_memory():
    x = np.ones((31, 315, 858), "f4")[..., :429]
    options = {"kernel_size": (921, 921), "padding": "same", "padding_mode": "wrap"}
    assert_within_three_times(Target("numpy"), nd.avg_pool, x, options)


def test_numpy_folds_a_band_of_an_image_in_few_passes():
    assert 0 < calls_of(passes, "_pass", "numpy", np.ones((1024, 1024), "f2"), (3, 3), 1, 1, function=nd.var_pool) < 400


@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize(
    ("function", "dtype", "shape", "kernel", "stride", "weights"),
    [
        (nd.avg_pool, "f2", (4, 2**20), (7, 9), 1, None),
        (nd.sum_pool, "f2", (9, 58254, 8), (4, 6), (2, 1), None),
        (nd.avg_pool, "f2", (15, 93206, 3), (2, 8), (2, 3), np.ones((15, 1, 1), "f4")),
        (nd.var_pool, "f4", (5, 13070, 64), (5, 6), 1, None),
    ],
)
def test_small_windows_on_a_short_axis_take_at_most_three_times_the_memory(
    cpu, function, dtype, shape, kernel, stride, weights
):
    options = {"kernel_size": kernel, "stride": stride, "padding": "same", "padding_mode": "wrap", "axes": (0, 1)}
    options |= {} if weights is None else {"weights": weights}
    assert_within_three_times(cpu, function, np.ones(shape, dtype), options)


@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize(
    ("function", "shape", "kernel", "stride", "modes"),
    [
        (nd.max_pool, (17, 30840, 8), (3, 7), (3, 1), ("wrap", None)),
        (nd.max_pool, (13, 107546, 3), (4, 7), (1, 2), (None, "reflect")),
        (nd.max_pool, (60787, 23, 3), (29762, 2), (15, 2), (None, "reflect")),
        (nd.avg_pool, (10, 52428, 8), (2, 9), (2, 1), (None, "reflect")),
        (nd.sum_pool, (5, 279620, 3), (2, 2), 2, "symmetric"),
    ],
)
def test_a_float16_gradient_beside_its_padded_sums_takes_at_most_three_times_the_memory(
    cpu, function, shape, kernel, stride, modes
):
    options = {"kernel_size": kernel, "stride": stride, "padding": "same", "padding_mode": modes, "axes": (0, 1)}
    assert_within_three_times(cpu, function, np.ones(shape, "f2"), options)


@pytest.mark.usefixtures("always")
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("taps", "stride", "dilation"), [(2, 3, 1), (9, 1, 1), (30, 7, 2), (130, 2, 1), (260, 5, 1)])
def test_numpy_cuts_the_gradient_of_a_maximum_along_an_axis_with_a_mode(mode, taps, stride, dilation, monkeypatch):
    monkeypatch.setattr(cutting, "LEAST_ALLOWANCE", 0)
    monkeypatch.setattr(boxes, "BLOCK_ELEMENTS", 100)
    x = np.random.default_rng(0).random((100, 90), "f4")
    options = {"dilation": dilation, "padding_mode": mode, "axes": (0, 1), "return_indices": True}
    with nd.use_backend("numpy"):
        (y, indices), pullback = nd.vjp(nd.max_pool, x, taps, stride, "same", **options)
        dy = np.arange(y.size, dtype="f4").reshape(y.shape) % 101
        assert_identical(pullback(dy), np.bincount(indices.ravel(), dy.ravel(), x.size).reshape(x.shape).astype("f4"))


@pytest.mark.parametrize(("kernel", "mode"), [(151, "reflect"), (1400, None)])
def test_numpy_settles_ties_of_zeros_in_three_times_the_memory(kernel, mode):
    x = np.where(np.random.default_rng(0).random((1500, 1500)) < 0.5, np.float32(0), np.float32(-0.0))
    run = partial(nd.max_pool, x, (kernel, kernel), 1, "same", padding_mode=mode)
    with nd.use_backend("numpy"):
        y, indices = run(return_indices=True)
        assert_identical(run(), x.ravel()[indices])
        assert extra_bytes(run) < 3 * (x.nbytes + y.nbytes)


@pytest.mark.parametrize(
    ("shape", "seen"), [((64, 100, 14, 14), "(6400, 14, 14, 1)"), ((1, 2, 14, 14), "(2, 16, 16, 1), after a copy")]
)
def test_explain_tells_whether_there_is_a_copy(shape, seen):
    with nd.use_backend("numba"):
        text = nd.explain(nd.max_pool, np.zeros(shape, "f4"), (3, 3), 1, 1, padding_mode="reflect")
    assert text.splitlines()[0].endswith(f"seen as {seen}")


@pytest.mark.usefixtures("always")
@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize("mode", MODES)
def test_factored_weights_cut_an_axis_with_a_mode(cpu, mode, monkeypatch):
    monkeypatch.setattr(cutting, "LEAST_ALLOWANCE", 0)
    rng = np.random.default_rng(0)
    x, weights = rng.integers(0, 9, (60, 70)).astype("f2"), rng.integers(0, 9, 70).astype("f8")
    options = {"kernel_size": (25, 80), "stride": (2, 3), "padding": "same", "padding_mode": mode, "nodata": 3}
    with cpu.active() as target, mock.patch.object(Factored, "pool", autospec=True, side_effect=Factored.pool) as pool:
        Statistic(nd.avg_pool, x, options | {"weights": weights}).check_all(target)
    assert any(call.args[0].problem.has_modes for call in pool.call_args_list)
