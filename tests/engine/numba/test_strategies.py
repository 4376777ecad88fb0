"""Forces every CPU strategy on every problem here that it accepts, between guard pages, against the mirror."""

from collections import Counter
from itertools import product
from unittest import mock

import ml_dtypes
import numpy as np
import pytest

import ndpool as nd
from benchmarks.workloads import job_of
from ndpool.engine.host import HostAllocator
from ndpool.engine.numba import BACKEND, plan, rewrites
from ndpool.engine.numba.strategies.copying import ascending, copying, picking
from ndpool.engine.numba.task import Task
from ndpool.engine.numba.tuning import Tuning
from ndpool.engine.planning import RANKINGS
from ndpool.model.geometry import Axis
from ndpool.model.problem import Problem
from ndpool.model.reductions import Extreme
from tests.support.forcing import forced
from tests.support.guarded import beside_a_guard, guarded_kernels
from tests.support.mirror import Case, Mirrored, Target
from tests.support.statistics import Statistic

NUMBA = Target("numba")
GENERAL = [strategy for strategy in plan.REGISTRY if strategy.name in ("channels", "gather-channels")]
# Units and tiles this small put their boundaries inside test-sized planes.
CRAMPED = Tuning(
    separable_long_row=2,
    unit_bytes=96,
    burst_bytes=64,
    slab_bytes=256,
    column_bytes=32,
    column_line=20,
    separable_tile_bytes=64,
    separable_line_bytes=64,
    separable_group_bytes=256,
    scatter_bytes=64,
    scatter_rims=1,
    global_part=64,
    sweep_rims=1,
    shrinking_by_tap=0,
    rolling_vectors=1,
    rolling_line_bytes=64,
    rolling_rims=1,
    running_bytes=16,
    running_line_bytes=64,
    stage_bytes=256,
    suffix_bytes=512,
    band_bytes=512,
    scan_table_bytes=256,
    segmented_elements=32,
    woven_taps=2,
    woven_visit=3,
)

# Widths on both sides of one, two and three vectors of outputs, at strides 1 and 2.
PLANES = [(7, 16), (8, 17), (5, 23), (9, 24), (14, 31), (6, 32), (15, 33), (47, 67)]
NARROW, WIDE = [(7, 3), (6, 7), (9, 9)], [(9, 64), (12, 65), (7, 131)]
VOLUMES, LINES = [(3, 7, 16), (6, 9, 19)], [(64,), (67,), (1200,)]
F16, F32, F64, BF16, U8 = np.float16, np.float32, np.float64, ml_dtypes.bfloat16, np.uint8
OMIT = {"nan": "omit"}

POOLS = [
    (nd.max_pool2d, (3, 2, 1), {}, NARROW + PLANES, F32),
    (nd.avg_pool2d, (2, 2), {"ceil_mode": True}, [(1, 3), (3, 4), *NARROW], BF16),
    (nd.min_pool2d, (2, 1, "same"), {}, PLANES, BF16),
    (nd.max_pool2d, ((3, 5), (4, 3), ((2, 0), (4, 1))), {"ceil_mode": True, "dilation": (2, 1)}, PLANES[5:], F64),
    (nd.max_pool2d, (3, (1, 2), 3), {"dilation": 3} | OMIT, PLANES, F32),
    (nd.max_pool2d, (2, 2), {}, WIDE, U8),
    (nd.min_pool2d, (7, 8, 2), {}, WIDE, U8),
    (nd.avg_pool2d, ((3, 6), (2, 6), 1), {"count_include_pad": False}, WIDE, U8),
    (nd.avg_pool2d, ((4, 6), 1, (1, 3)), {"count_include_pad": False}, PLANES[4:], U8),
    (nd.max_pool2d, (5, 1, 2), {}, PLANES, F16),
    (nd.min_pool2d, ((7, 13), (2, 1), ((6, 3), (12, 0))), {}, PLANES, F32),
    (nd.max_pool2d, ((9, 27), 1, "same"), {}, WIDE, np.int8),
    (nd.darknet.maxpool_forward, (5, 1), {"rule": "total"}, PLANES[3:], F32),
    (nd.darknet.maxpool_forward, (2, 2, 5), {}, PLANES[3:], F16),
    (nd.avg_pool2d, (3, 1, 1), {}, PLANES, F16),
    (nd.avg_pool2d, (3, 1, 1), {}, PLANES[2:], F64),
    (nd.avg_pool2d, (3, 2, 1), {"count_include_pad": False, "ceil_mode": True}, PLANES, F32),
    (nd.avg_pool2d, (2, 3), {"divisor_override": -3}, PLANES[3:], F64),
    (nd.avg_pool2d, ((5, 7), 1, (2, 3)), {"count_include_pad": False}, PLANES, F32),
    (nd.avg_pool2d, ((2, 5), (2, 4), (1, 2)), OMIT, WIDE, F32),
    (nd.lp_pool, (3, (2, 4), 2), {"padding": "same"}, PLANES[4:], F32),
    (nd.adaptive_max_pool2d, (1,), {}, [(3, 4), *PLANES[4:]], F32),
    (nd.adaptive_avg_pool2d, (1,), {}, PLANES[4:], F32),
    (nd.adaptive_max_pool2d, ((3, 5),), {}, WIDE, F16),
    (nd.adaptive_avg_pool2d, ((11, 3),), {}, WIDE, F32),
    (nd.max_pool3d, (3, 2, 1), {}, VOLUMES, F32),
    (nd.adaptive_avg_pool3d, ((2, 4, 3),), {}, VOLUMES[1:], F32),
    (nd.avg_pool1d, (5, 4), {}, LINES, F32),
    (nd.avg_pool1d, (6, 11, 2), {}, LINES, F32),
    (nd.max_pool1d, (24, 8, 20), {}, LINES, F32),
    (nd.avg_pool1d, (5, 3, 4), {"dilation": 7, "count_include_pad": False}, LINES, F32),
    (nd.min_pool1d, (19, 17, 9), {"dilation": 3}, LINES, F32),
]
# (channels last, batch, channels): few channels, and more than a block of them.
BATCHES = {"first": [(False, 1, 1), (False, 3, 7)], "last": [(True, 2, 3), (True, 2, 37)]}


def cases(pool, layout):
    function, args, kwargs, sizes, dtype = pool
    for size, (last, batch, channels) in product(sizes if layout == "first" else sizes[-2:], BATCHES[layout]):
        yield Case(function, (batch, channels, *size), args, kwargs, dtype, last)


def accepted(case):
    """Each strategy that takes the case, with each tuning."""
    pooling = job_of(case.function, case.arrange(np.empty(case.shape, case.dtype)), case.args, case.kwargs)
    for strategy, tuning in product(plan.REGISTRY, (Tuning(), CRAMPED)):
        problem = pooling.gradient_problem if strategy.backward else pooling.squeezed
        always_keeps_taps = case.function is nd.darknet.maxpool_forward and not strategy.backward
        dtypes = problem.dtype, problem.result_dtype, *["uint8"] * always_keeps_taps
        if strategy.launch(Task(problem, dtypes, strategy.backward), tuning):
            yield strategy, tuning


# Between them these reach every strategy. The others are slow tests.
QUICK = {
    "max_pool2d(3,2,1)-float32",
    "max_pool2d(5,1,2)-float16",
    "avg_pool2d((4,6),1,(1,3))-uint8",
    "avg_pool1d(5,3,4)-float32",
    "min_pool1d(19,17,9)-float32",
    "adaptive_avg_pool2d(1,)-float32",
    "adaptive_max_pool2d((3,5),)-float16",
    "adaptive_avg_pool2d((11,3),)-float32",
}


def group(pool, layout):
    name = f"{pool[0].__name__}{pool[1]}-{np.dtype(pool[-1])}".replace(" ", "")
    return pytest.param(pool, layout, id=f"{name}-{layout}", marks=() if name in QUICK else pytest.mark.slow)


GROUPS = [
    group(pool, layout)
    for pool, layout in product(POOLS, BATCHES)
    if layout == "first" or pool[0] is not nd.darknet.maxpool_forward
]


def without_rewrites():
    return mock.patch.multiple(rewrites, transposed=lambda *_: None, global_parts=lambda *_: None)


def check_strategies(case, seed):
    mirrored = Mirrored(case, seed)
    problem = job_of(case.function, mirrored.x, case.args, case.kwargs).squeezed
    if rewrites.transposed(problem) or rewrites.global_parts(problem, CRAMPED):
        with NUMBA.active(plan.Planner(tuning=CRAMPED)), guarded_kernels():
            mirrored.check_all(NUMBA)
    for strategy, tuning in accepted(case):
        with forced(NUMBA, plan.Planner, strategy, GENERAL, tuning), guarded_kernels(), without_rewrites():
            try:
                if strategy.backward:
                    mirrored.check_gradient(NUMBA)
                else:
                    mirrored.check_values(NUMBA)
                    mirrored.check_indices(NUMBA)
            except Exception as error:
                error.add_note(f"{strategy.name}, {'cramped' if tuning == CRAMPED else 'default'} tuning, {case}")
                raise


@pytest.mark.linux
@pytest.mark.parametrize(("pool", "layout"), GROUPS)
def test_every_strategy_matches_the_mirror(pool, layout):
    for seed, case in enumerate(cases(pool, layout)):
        check_strategies(case, seed)


@pytest.mark.linux
@pytest.mark.parametrize("shape", [(259, 131), (9, 5, 21, 37), (300, 43, 3), (8, 4100)])
@pytest.mark.parametrize("at_end", [False, True])
def test_tiles_of_any_size_cover_a_transposed_array_and_no_more(shape, at_end):
    source = beside_a_guard(np.arange(np.prod(shape), dtype=F32).reshape(shape[::-1]), at_end).T
    target = beside_a_guard(np.full(shape, -1, F32), at_end)
    BACKEND.copy(source, target)
    np.testing.assert_array_equal(target, source)


@pytest.mark.linux
@pytest.mark.parametrize(("channels", "dtype"), [(2, "u8"), (3, "u1"), (4, "f4"), (7, "u2")])
def test_a_few_channels_are_copied_apart_and_together(channels, dtype):
    pixels = np.random.default_rng(0).integers(0, 256, (2, 9001, channels)).astype(dtype)
    for array, name in (pixels, "copy_apart"), (pixels.swapaxes(1, 2).copy(), "copy_together"):
        source = beside_a_guard(array, at_end=True).swapaxes(1, 2)
        target = beside_a_guard(np.zeros(source.shape, dtype), at_end=True)
        launch, _ = copying(source.shape, (source.strides, target.strides), source.itemsize, Tuning())
        assert launch.kernel.write.__name__ == name
        BACKEND.copy(source, target)
        np.testing.assert_array_equal(target, source)


@pytest.mark.linux
@pytest.mark.parametrize(("channels", "dtype"), [(1, "f4"), (2, "f4"), (2, "u1"), (4, "f2")])
@pytest.mark.parametrize("flipped", [(), (0,), (1,), (0, 1)])
def test_flipped_arrays_and_small_pixels_are_turned_in_vectors(channels, dtype, flipped):
    pixels = np.random.default_rng(0).integers(0, 256, (301, 203, channels)).astype(dtype)
    source = np.flip(beside_a_guard(pixels, at_end=not flipped), flipped).swapaxes(0, 1)
    target = beside_a_guard(np.zeros(source.shape, dtype), at_end=True)
    strides = tuple(view.strides for view in ascending(source, target))
    assert copying(source.shape, strides, source.itemsize, Tuning())[0].kernel.settings.side == 8
    BACKEND.copy(source, target)
    np.testing.assert_array_equal(target, source)


@pytest.mark.parametrize("step", [2, -1])
def test_a_row_with_gaps_is_copied_in_its_own_order(step):
    source = np.ones((1000, 600), F32)[:, ::step][:, :54]
    assert copying(source.shape, (source.strides, source.copy().strides), source.itemsize, Tuning()) is None


@pytest.mark.linux
@pytest.mark.parametrize("dtype", ["uint8", "float16", "int32"])
@pytest.mark.parametrize(
    ("shape", "index"),
    [
        ((2**16 + 3,), np.s_[::2]),
        ((301, 113), np.s_[:, ::-1]),
        ((301, 331), np.s_[::-1, ::-3]),
        ((131, 257, 3), np.s_[..., 0]),
        ((131, 257, 4), np.s_[..., 3]),
        ((131, 87, 3), np.s_[..., ::-1]),
        ((131, 87, 3), np.s_[:, ::-1]),
        ((2, 131, 87, 4), np.s_[:, 1:, :, 2::-1]),
        ((131, 257, 4), np.s_[..., ::3]),
    ],
)
def test_pixels_with_small_gaps_are_picked_from_vectors(dtype, shape, index):
    whole = np.random.default_rng(0).integers(0, 256, shape).astype(dtype)
    for at_end in False, True:
        source = beside_a_guard(whole, at_end)[index]
        target = beside_a_guard(np.zeros(source.shape, dtype), at_end)
        assert picking(source.shape, tuple(v.strides for v in ascending(source, target)), source.itemsize, Tuning())
        BACKEND.copy(source, target)
        np.testing.assert_array_equal(target, source)


def test_the_field_of_a_packed_record_is_copied_whole():
    records = np.zeros((200, 300), [("flag", "u1"), ("value", "u2")])
    records["value"] = values = np.arange(records.size, dtype="u2").reshape(records.shape)
    np.testing.assert_array_equal(BACKEND.dense(records["value"]), values)


def pairs_of_views(dtype):
    rng = np.random.default_rng(0)

    def view(shape):
        order, steps = rng.permutation(len(shape)), rng.choice([1, 1, 1, 1, 1, -1, 2], len(shape))
        whole = beside_a_guard(rng.integers(1, 256, (shape * abs(steps))[order]).astype(dtype), rng.random() < 0.5)
        return whole.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]

    for _ in range(60):
        shape = rng.choice([1, 2, 3, 3, 7, 9, 21], rng.integers(1, 4))
        shape = rng.permutation([*shape, 2**15 // shape.prod() + rng.integers(1, 9)])
        source, target = view(shape), view(shape)
        if rng.random() < 0.3:
            source = np.broadcast_to(source[tuple(slice(rng.choice([1, size])) for size in shape)], shape)
        yield source, target, f"{shape}, from {source.strides} to {target.strides}"


@pytest.mark.linux
@pytest.mark.parametrize("dtype", ["uint8", "float64"])
def test_tiles_copy_between_any_two_views(dtype):
    for source, target, case in pairs_of_views(dtype):
        BACKEND.copy(source, target)
        np.testing.assert_array_equal(target, source, case)


@pytest.mark.linux
@pytest.mark.parametrize("allocator", [BACKEND, HostAllocator()], ids=["numba", "numpy"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_each_element_of_a_view_is_added_to_another_once(allocator, dtype):
    for source, target, case in pairs_of_views(dtype):
        expected = source + target
        allocator.add(source, target)
        np.testing.assert_array_equal(target, expected, case)


@pytest.mark.linux
@pytest.mark.parametrize(("function", "channels", "dtype"), [(nd.avg_pool2d, 5, U8), (nd.max_pool2d, 31, F32)])
def test_channels_at_stride_one_are_pooled_along_the_row(function, channels, dtype):
    case = Case(function, (2, channels, 9, 14), ((3, 4), 1, "same"), {"dilation": (1, 2)}, dtype, True)
    mirrored = Mirrored(case, 0)
    with NUMBA.active(), guarded_kernels():
        assert "forward: rows" in nd.explain(function, mirrored.x, *case.args, **case.kwargs)
        mirrored.check_all(NUMBA)


@pytest.mark.linux
@pytest.mark.parametrize("function", [nd.avg_pool2d, nd.max_pool2d])
def test_channels_that_fill_double_blocks(function):
    with NUMBA.active(plan.Planner(tuple(GENERAL))), guarded_kernels():
        Mirrored(Case(function, (2, 128, 9, 8), (3, 2, 1), {}, F32, True), 0).check_all(NUMBA)


@pytest.mark.linux
@pytest.mark.parametrize("dilation", [1, 7, 61])
@pytest.mark.parametrize(
    ("function", "options"), [(nd.max_pool1d, {}), (nd.avg_pool1d, {}), (nd.avg_pool1d, {"count_include_pad": False})]
)
def test_windows_abreast_are_those_that_the_ends_cut_alike(function, options, dilation):
    case = Case(function, (1, 2, 311), (5, 3, 2 * dilation), options | {"dilation": dilation, "ceil_mode": True})
    problem, planner = job_of(function, np.zeros(case.shape, F32), *case[2:4]).squeezed, plan.Planner(tuple(GENERAL))
    assert planner.plan(Task(problem, ("float32", "float32"))).launch.kernel.write.__name__ == "abreast"
    with guarded_kernels(), NUMBA.active(planner):
        Mirrored(case).check_all(NUMBA)


@pytest.mark.parametrize(
    ("shape", "window", "strategy"),
    [
        ((40, 19, 6, 13, 18), (4, 4), "scatter-taps"),
        ((8, 300, 300), (7, 3), "scatter-taps"),
        ((8, 300, 300), (3, 2), "gather-rows"),
    ],
)
def test_the_gradient_of_few_winners_is_scattered(shape, window, strategy):
    with NUMBA.active():
        explained = nd.explain(nd.max_pool, np.empty(shape, F32), *window, axes=tuple(range(1, len(shape))))
    assert f"backward: {strategy}" in explained


@pytest.mark.parametrize(
    ("shape", "output", "strategy"),
    [
        ((64, 30, 29), (3, 2), "spread-rows"),
        ((64, 30, 29), (13, 11), "gather-planes"),
        ((64, 9, 9, 9), (2, 2, 2), "gather-planes"),
        ((900, 70, 70), (6, 6), "spread-rows"),
    ],
)
def test_the_gradient_of_a_few_large_means_goes_by_rows_unless_they_are_short(shape, output, strategy):
    with NUMBA.active():
        assert f"backward: {strategy}" in nd.explain(nd.adaptive_avg_pool, np.empty(shape, F32), output)


@pytest.mark.parametrize("dtype", ["f2", "f8"])
def test_so_does_that_of_a_few_long_lines_that_omit_nan(dtype):
    x = np.random.default_rng(0).integers(0, 9, (3, 40001)).astype(dtype)
    x[x < 2] = x[1, :9000] = np.nan
    with NUMBA.active() as target:
        assert "backward: spread-rows" in nd.explain(nd.adaptive_avg_pool, x, (7,), nan="omit")
        Statistic(nd.adaptive_avg_pool, x, {"output_size": (7,), "nan": "omit"}).check_gradient(target)


@pytest.mark.linux
@pytest.mark.parametrize("inner", [1, 3, 13])
@pytest.mark.parametrize(
    ("kernel", "dilation"),
    [((3, 5), 2), ((251, 261), 1), ((41, 37, 43), 1), ((2, 3, 5), 10**7), ((257, 256), 1)],
    ids=str,
)
def test_every_tap_is_turned_into_its_index(kernel, dilation, inner):
    taps = np.arange(-1, np.prod(kernel))
    counts = [2] * (len(kernel) - 1) + [taps.size // inner + 1]
    axes = tuple(
        Axis(count + 5, count, 2, (k - 1) * dilation + 1, 1, dilation, 1)
        for k, count in zip(kernel, counts, strict=True)
    )
    problem = Problem(1, axes, inner, Extreme(), "float32")
    taps, indices = np.resize(taps, problem.output_shape), np.empty(problem.output_shape, np.int64)
    with guarded_kernels():
        BACKEND.indices(problem, taps.astype(f"u{problem.tap_bytes}"), indices, False)
    expected, places = 0, np.unravel_index(np.maximum(taps, 0).ravel(), kernel)
    for axis, window, place in zip(axes, np.indices(taps.shape)[1:], places, strict=False):
        expected = expected * axis.size + 2 * window - 1 + place.reshape(taps.shape) * dilation
    np.testing.assert_array_equal(indices, np.where(taps < 0, -1, expected))


def test_the_quick_cases_reach_every_strategy():
    uses = Counter(
        strategy
        for group in GROUPS
        if not group.marks
        for case in cases(*group.values)
        for strategy, _ in accepted(case)
    )
    assert all(uses[strategy] >= 4 for strategy in plan.REGISTRY if not strategy.takes <= RANKINGS)
