"""Sums, quantiles, modes and variances; missing cells, weights and padding modes."""

import tracemalloc
import warnings
from contextlib import nullcontext
from fractions import Fraction
from itertools import product

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import ndpool as nd
from benchmarks.cliffs import extra_bytes
from ndpool.engine import operands
from ndpool.engine.dispatch import use_reference
from ndpool.engine.jobs import bordered
from ndpool.model.borders import MODES
from ndpool.model.dtypes import integer_range
from tests.support.mirror import CPU, FLOATS, INTEGERS, assert_identical, awkward_values, host
from tests.support.statistics import FEATURES, KINDS, Statistic, draw

NAN = np.nan


def on(target, function, x, *args, **kwargs):
    kwargs = {name: target.put(value) if isinstance(value, np.ndarray) else value for name, value in kwargs.items()}
    result = function(target.put(x), *args, **kwargs)
    return tuple(map(host, result)) if isinstance(result, tuple) else host(result)


def array(values, dtype="f8"):
    return np.array(values, dtype)


EXTREMES = array([2**63 - 1, 2**63 - 2, 2**63 - 2, -(2**63), -(2**63), 1 - 2**63], "i8")
KNOWN = [
    (nd.median_pool, array([1, 9, 2, 5, 5, 7]), ((3,),), {}, array([2, 5])),
    (nd.median_pool, array([1, 2, 4, 8], "u1"), ((4,),), {}, array([3], "f4")),
    (nd.median_pool, array([1, 2, 4, 8], "u1"), ((4,),), {"method": "lower"}, array([2], "u1")),
    (nd.median_pool, array([1, 2, 4, 8], "u1"), ((4,),), {"method": "higher"}, array([4], "u1")),
    (nd.median_pool, array([1, NAN, 2, np.inf, np.inf, 1]), ((3,),), {}, array([NAN, np.inf])),
    (nd.median_pool, array([1e308, 1.5e308]), ((2,),), {}, array([1.25e308])),
    (nd.mode_pool, array([255, 255, 255, 3, 5, 3, 3, 5], "u1"), ((4,),), {}, array([255, 3], "u1")),
    (nd.mode_pool, array([0, -0.0, -1, 1, 1, NAN]), ((3,),), {}, array([0, NAN])),
    (nd.sum_pool, np.full((31, 31), 59999, "u2"), ((31, 31),), {}, array([[57659039]], "u8")),
    (nd.sum_pool, array([NAN, NAN, 1, NAN]), ((2,),), {"nan": "omit"}, array([0, 1])),
    (nd.sum_pool, array([NAN, NAN, 1, NAN]), ((2,),), {"nan": "omit", "min_count": 1}, array([NAN, 1])),
    (nd.var_pool, array([255, 255, 255, 0, 255, 254], "u1"), ((2,),), {}, array([0, 16256.25, 0.25], "f4")),
    (nd.std_pool, array([65535, 65533] * 20000, "u2"), ((40000,),), {}, array([1], "f4")),
    (nd.avg_pool2d, array([[65535, 65535], [65535, 65534]], "u2"), (2,), {"dtype": "uint16"}, array([[65535]], "u2")),
    (nd.avg_pool1d, array([0, 1, 1, 2, -1, -2, -3, -2], "i1"), (2,), {"dtype": np.int8}, array([0, 2, -2, -2], "i1")),
    (nd.avg_pool1d, EXTREMES, (3,), {"dtype": "i8"}, array([2**63 - 2, -(2**63)], "i8")),
    (nd.avg_pool1d, array([2, -9999, 4, 6, -9999, -9999], "i2"), (2,), {"nodata": -9999}, array([2, 5, -9999], "f4")),
    (nd.avg_pool1d, array([1e20, 3], "f4"), (2,), {"nodata": 1e20}, array([3], "f4")),
    (nd.avg_pool1d, array([3, 0, 0, 0]), (3, 1, "same"), {"padding_mode": "wrap"}, array([1, 1, 0, 1])),
    (nd.avg_pool1d, array([1, 3, 5, 7]), (2,), {"weights": array([3, 1, 0, 0])}, array([1.5, NAN])),
]


@pytest.mark.parametrize(("function", "x", "args", "options", "expected"), KNOWN)
def test_known_values(target, function, x, args, options, expected):
    assert_identical(on(target, function, x, *args, **options), expected)


@pytest.mark.parametrize("name", ["where", "weights"])
def test_a_uniform_field_stays_uniform_in_its_corners(target, name):
    beside = np.eye(20, 30) == 0 if name == "where" else np.cos(np.linspace(-1.5, 1.5, 20))[:, None]
    y = on(target, nd.avg_pool2d, np.full((20, 30), 288, "f4"), 9, 1, "same", **{name: beside})
    assert_identical(y, np.full((20, 30), 288, "f4"))


@pytest.mark.parametrize(("dtype", "offset", "window"), [("f4", 1e4, 5), ("f4", 1e4, 60), ("f8", 1e13, 60)])
def test_a_variance_is_right_to_rounding_on_a_large_offset(target, dtype, offset, window):
    x = (offset + np.random.default_rng(0).normal(0, 0.01, 300)).astype(dtype)
    x[100:200] = x[100]
    y = on(target, nd.var_pool, x, (window,), 1)
    np.testing.assert_allclose(
        y, sliding_window_view(x.astype("f8") - offset, window).var(-1), 4 * np.finfo(dtype).eps, 1e-30
    )
    assert (y >= 0).all() and not y[100 : 201 - window].any()


def test_numpy_adds_a_long_window_in_parts():
    """Each small term is lost in a sum that holds the large one."""
    x = np.full((1000, 1000), 2.0**-53)
    x[:, 0] = 1
    with nd.use_backend("numpy"):
        sums = nd.sum_pool(x.ravel(), (1000,))
    np.testing.assert_allclose(sums, 1 + 999 * 2.0**-53, 16 * 2.0**-52)


def exact_variance(cells):
    cells = [Fraction(float(cell)) for cell in cells]
    return float((len(cells) * sum(cell * cell for cell in cells) - sum(cells) ** 2) / len(cells) ** 2)


@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize("dtype", FLOATS[:3])
@pytest.mark.parametrize("window", [(5, 6), (8, 8), (31, 1), (3, 1999)])
def test_cells_a_few_last_places_apart_keep_their_variance(cpu, dtype, window):
    """Beside a power of two, where squares are longest, and with one cell far from the others."""
    rng, cells, bits = np.random.default_rng(0), np.prod(window), f"u{np.dtype(dtype).itemsize}"
    centres = np.array([4096, -4096, 4095.7, 1000.3, 3e4], dtype).view(bits).astype(np.int64)
    steps = [rng.integers(-reach, reach + 1, cells) for reach in (0, 1, 9)] + [np.arange(cells) == 1]
    blocks = np.array([centre + step for centre in centres for step in steps]).astype(bits).view(dtype)
    blocks[-2, 0], blocks[-3, 1] = 29e3, 2e4
    x = np.hstack([block.reshape(window) for block in blocks])
    with cpu.active():
        y = nd.std_pool(x, window)[0].astype("f8")
    np.testing.assert_allclose(y, np.sqrt([*map(exact_variance, blocks)]), 0.6 * float(ml_dtypes.finfo(dtype).eps))


@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize("dtype", ["int32", "uint32"])
@pytest.mark.parametrize("window", [(2, 1), (5, 6), (3, 1999)])
def test_wide_integers_that_are_close_keep_their_variance(cpu, dtype, window):
    """At both ends of the type, and where their squares pass 32 and 53 bits."""
    rng, cells, (low, high) = np.random.default_rng(0), np.prod(window), integer_range(dtype)
    centres = low + 9, high - 9, 46341, 65536, 94906266, 1234567891
    steps = [rng.integers(-reach, reach + 1, cells) for reach in (0, 1, 9)] + [np.arange(cells) == 1]
    blocks = np.array([centre + step for centre in centres for step in steps], dtype)
    blocks[-2, 0], blocks[-3, 1] = low, high
    with cpu.active():
        y = nd.var_pool(np.hstack([block.reshape(window) for block in blocks]), window)[0]
    np.testing.assert_allclose(y, [*map(exact_variance, blocks)], 1e-14)


def test_the_mean_of_each_unpadded_sequence(target):
    x, lengths = np.random.default_rng(0).normal(size=(3, 7, 5)), np.array([7, 1, 4])
    where = (np.arange(7) < lengths[:, None])[..., None].astype(np.int64)
    y = on(target, nd.adaptive_avg_pool, np.where(where, x, NAN), 1, axes=1, where=where)
    np.testing.assert_allclose(y[:, 0], [own[:length].mean(0) for own, length in zip(x, lengths, strict=True)])


def test_an_empty_window_has_no_winner_and_a_missing_cell_never_wins(target):
    x, where = array([0, 0, 9, 9], "u1"), array([0, 1, 0, 0], bool)
    y, indices = on(target, nd.max_pool1d, x, 2, return_indices=True, where=where, nodata=7)
    assert (y.tolist(), indices.tolist()) == ([0, 7], [1, -1])


WHOLE_WINDOWS = [
    (nd.sum_pool, {}, np.nansum),
    (nd.var_pool, {"correction": 1}, lambda w, axis: np.nanvar(w, axis, ddof=1)),
    (nd.std_pool, {}, np.nanstd),
    (nd.median_pool, {}, np.nanmedian),
    (nd.avg_pool, {}, np.nanmean),
    (nd.min_pool, {}, np.nanmin),
    *(
        (nd.quantile_pool, {"q": q, "method": m}, lambda w, axis, q=q, m=m: np.nanquantile(w, q, axis, method=m))
        for q, m in product([0, 0.07, 0.5, 1], ["linear", "lower", "higher"])
    ),
]


@pytest.mark.parametrize("mode", [None, *MODES])
@pytest.mark.parametrize(("function", "options", "reduce"), WHOLE_WINDOWS)
def test_the_mirror_agrees_with_numpy_on_whole_windows(function, options, reduce, mode):
    rng, pads = np.random.default_rng(0), [(2, 1), (9, 14) if mode else (3, 0)]
    x, where = rng.normal(size=(7, 5)), rng.random((7, 5)) < 0.6
    padded = np.pad(np.where(where, x, NAN), pads, **{"mode": mode} if mode else {"constant_values": NAN})
    with use_reference(), warnings.catch_warnings(action="ignore"):
        y = function(x, kernel_size=(3, 4), stride=(2, 1), padding=pads, where=where, padding_mode=mode, **options)
        np.testing.assert_allclose(y, reduce(sliding_window_view(padded, (3, 4))[::2], (2, 3)), 1e-13)


@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize(("ours", "theirs"), [*zip(MODES, ["mirror", "reflect", "nearest", "wrap"], strict=True)])
def test_filters_agree_with_scipy(cpu, ours, theirs):
    ndimage, x = pytest.importorskip("scipy.ndimage"), np.random.default_rng(0).random((40, 90))
    window = {"kernel_size": (4, 5), "stride": 1, "padding": "same_lower", "padding_mode": ours}
    with cpu.active():
        assert_identical(nd.median_pool(x, method="higher", **window), ndimage.median_filter(x, (4, 5), mode=theirs))
        assert_identical(nd.max_pool(x, **window), ndimage.maximum_filter(x, (4, 5), mode=theirs))
        np.testing.assert_allclose(nd.avg_pool(x, **window), ndimage.uniform_filter(x, (4, 5), mode=theirs))


def test_modes_agree_with_scipy(target):
    x = np.random.default_rng(0).integers(-2, 3, (12, 8, 6), np.int16)
    blocks = sliding_window_view(x, (2, 2, 3))[::2, ::2, ::3].reshape(6, 4, 2, -1)
    assert_identical(on(target, nd.mode_pool, x, (2, 2, 3)), pytest.importorskip("scipy.stats").mode(blocks, -1).mode)


@pytest.mark.parametrize("dtype", [np.bool_, np.uint8, np.int16, np.uint32, np.int64, np.uint64])
def test_integer_sums_and_means_are_exact(target, dtype):
    x = awkward_values(np.random.default_rng(0), (1, 240), dtype, False)[0]
    totals = [sum(map(int, window)) for window in x.reshape(-1, 6).tolist()]
    assert on(target, nd.avg_pool1d, x, 6, dtype=dtype).tolist() == [round(Fraction(total, 6)) for total in totals]
    assert on(target, nd.sum_pool, x, (6,)).view("u8").tolist() == [total % 2**64 for total in totals]


SLOPED = [
    (nd.sum_pool, {"min_count": 3}),
    (nd.avg_pool, {"weights": np.arange(1.0, 7.0), "padding_mode": "reflect"}),
    (nd.avg_pool, {"divisor_override": 3, "nodata": 0.5}),
    (nd.max_pool, {"padding_mode": ("wrap", "edge")}),
    (nd.var_pool, {"correction": 1, "nan": "omit"}),
    (nd.std_pool, {"padding_mode": "symmetric"}),
    (nd.quantile_pool, {"q": 0.3, "padding_mode": "wrap"}),
    (nd.median_pool, {"method": "higher"}),
]


@pytest.mark.parametrize(("function", "options"), SLOPED)
def test_gradients_agree_with_finite_differences(target, function, options):
    rng = np.random.default_rng(0)
    x, where = rng.normal(size=(5, 6)), rng.random((5, 6)) < 0.7
    x[~where], x[0, 0], where[0, 0] = np.inf, NAN if "nan" in options else options.get("nodata", 0), True
    options = options | {"kernel_size": (3, 2), "stride": (1, 2), "padding": 1, "where": where}
    dy = rng.normal(size=function(x, **options).shape)

    def loss(x):
        with use_reference():
            return np.nansum(function(x, **options) * dy)

    steps = np.eye(30).reshape(30, 5, 6) * 1e-6 * (x != options.get("nodata"))
    expected = np.reshape([(loss(x + step) - loss(x - step)) / 2e-6 for step in steps], x.shape)
    dx = on(target, lambda x, **own: nd.vjp(function, x, **own)[1](target.put(dy)), x, **options)
    np.testing.assert_allclose(dx, expected, atol=1e-7)


def test_gradients_at_ties_and_at_zero_spread(target):
    def gradient(function, x, *args):
        return host(nd.vjp(function, target.put(array(x)), *args)[1](target.put(array([1])))).tolist()

    assert gradient(nd.quantile_pool, [5, 1, 5, 5, 5], 0.3125, (5,)) == [0.75, 0, 0.25, 0, 0]
    assert gradient(nd.std_pool, [0.1, 0.1, 0.1], (3,)) == [0, 0, 0]


def test_an_infinity_spoils_the_gradient_of_its_own_variances_alone(target):
    _, pullback = nd.vjp(nd.var_pool, target.put(array([1, 3, np.inf, 2, np.inf, NAN])), (2,), 3)
    assert_identical(pullback(target.put(array([1, 1]))), array([-1, 1, 0, NAN, NAN, 0]))


@pytest.mark.parametrize("spoiler", [np.inf, NAN])
@pytest.mark.parametrize("window", [(3, 3), (12, 11)])
@pytest.mark.parametrize(
    ("function", "args"),
    [(function, ()) for function in (nd.max_pool, nd.avg_pool, nd.sum_pool, nd.var_pool, nd.std_pool, nd.median_pool)]
    + [(nd.lp_pool, (p,)) for p in (0.5, 1, 2.5, np.inf)],
)
def test_a_dy_that_is_not_finite_spoils_its_own_window_alone(target, function, args, window, spoiler):
    x = np.random.default_rng(0).normal(size=(24, 25))
    y, pullback = nd.vjp(function, target.put(x), *args, window, 1)
    dy, under = np.ones(y.shape), np.zeros(x.shape, bool)
    clean = host(pullback(target.put(dy)))
    dy[5, 6], under[5 : 5 + window[0], 6 : 6 + window[1]] = spoiler, True
    spoiled = host(pullback(target.put(dy)))
    assert not np.isfinite(spoiled[under]).all()
    np.testing.assert_allclose(spoiled[~under], clean[~under], rtol=1e-12, atol=1e-12, equal_nan=False)


@pytest.mark.parametrize(("deterministic", "method"), [(False, "lower"), (True, "lower"), (True, "linear")])
def test_the_gradient_of_overlapping_medians_follows_no_rule_of_maxima(backend, deterministic, method):
    x, gradients = np.random.default_rng(0).random((2, 20, 24), np.float32), []
    for context in use_reference(), nullcontext():
        with context:
            put = np.asarray if not gradients else backend.put
            y, pullback = nd.vjp(nd.median_pool, put(x), (5, 5), 1, 2, method=method)
            gradients.append(host(pullback(put(np.ones(y.shape, "f4")), deterministic=deterministic)))
    assert_identical(*gradients)


def test_a_pullback_outlives_its_arrays_and_can_accumulate(target):
    x, where, total = (target.put(array(own)) for own in ([1, 3, 8], [1, 1, 0], [10, 10, 10]))
    where = where != 0
    _, pullback = nd.vjp(nd.var_pool, x, (3,), where=where)
    x[...], where[...] = 0, True
    assert host(pullback(target.put(array([1])), out=total, accumulate=True)).tolist() == [9, 11, 10]


def check_drawn(backend, kind, seeds, **options):
    for seed in seeds:
        draw(np.random.default_rng([KINDS.index(kind), seed]), kind, **options).check_all(backend)


@pytest.mark.parametrize("kind", KINDS)
def test_random_calls_match_the_mirror(backend, kind):
    check_drawn(backend, kind, range(40 if backend.backend == "numpy" else 1), size=16)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS])
def test_every_dtype_and_rank_matches_the_mirror(backend, dtype):
    number = [*FLOATS, *INTEGERS].index(dtype)
    kinds = KINDS if backend.backend == "numpy" else ("max", "avg", "sum", "var", "quantile", "mode")[number % 2 :: 2]
    for turn, kind in enumerate(kinds):
        check_drawn(backend, kind, [100 + number], dtype=dtype, rank=1 + (number + turn) % 6, size=16)


@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize("kind", ["max", "adaptive_max", "avg", "median"])
def test_blocks_and_rims_give_the_same(cpu, kind, monkeypatch):
    """Large arrays are cut into blocks beside a broadcast operand, and padded only at their ends."""
    monkeypatch.setattr(operands, "BLOCK_ELEMENTS", 2000)
    monkeypatch.setattr("ndpool.engine.numpy.sorting.BLOCK_ELEMENTS", 40000)
    monkeypatch.setattr("ndpool.engine.numpy.boxes.BLOCK_ELEMENTS", 10000)
    monkeypatch.setattr("ndpool.engine.spreading.CACHED_ELEMENTS", 1500)
    monkeypatch.setattr(bordered, "LEAST_SPARED", 0)
    for seed in range(6 if cpu.backend == "numpy" else 1):
        rng = np.random.default_rng(seed)
        case = draw(rng, kind, np.float32, FEATURES[:1] + FEATURES[4:5], 2, longest=3)
        options = case.options | {"where": rng.random((301, 1)) < 0.8}
        options |= {"weights": rng.random(330)} if kind == "avg" else {}
        if "padding" in options:
            options |= {"kernel_size": (3, 4), "dilation": 1, "ceil_mode": False, "padding": ((2, 1), (1, 3))}
            options |= {"padding_mode": (MODES[seed % 4], MODES[seed // 2])}
        case = case._replace(x=rng.integers(0, 9, (301, 330)).astype("f4"), options=options)
        assert "padding" not in options or case.job.mends_rim
        with cpu.active() as active:
            case.check_all(active)


@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize(("days", "are_dense"), [(4, True), (96, False)])
def test_blocks_beside_a_mask_grow_to_be_dense_but_stay_small(cpu, days, are_dense, monkeypatch):
    monkeypatch.setattr(operands, "BLOCK_ELEMENTS", 500)
    rng, seen, spread = np.random.default_rng(0), [], operands.Spread.over
    x, land = rng.integers(0, 9, (96, 20, 30)).astype("f4"), rng.random((20, 30)) < 0.8

    def noted(self, cells, shape):
        seen.append(x[cells])
        return spread(self, cells, shape)

    monkeypatch.setattr(operands.Spread, "over", noted)
    with cpu.active():
        y = nd.max_pool(x, (days, 2, 2), where=land)
    blocks = np.where(land, x, np.nan).reshape(-1, days, 10, 2, 15, 2)
    np.testing.assert_array_equal(y, np.fmax.reduce(blocks, (1, 3, 5)))
    assert {block.flags.c_contiguous for block in seen} == {are_dense}
    assert max(block.size for block in seen) < x.size / 8


@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize(("dtype", "shape"), [(np.float16, (31, 1)), (np.int32, (33,))])
def test_weights_along_one_axis_follow_a_plain_mean_along_the_other(cpu, dtype, shape, monkeypatch):
    monkeypatch.setattr(operands, "BLOCK_ELEMENTS", 500)
    rng = np.random.default_rng(0)
    weights = rng.random(shape) * (np.arange(shape[0]).reshape(shape) > 6)
    options = {"kernel_size": (4, 5), "stride": (1, 2), "padding": "same", "weights": weights}
    with cpu.active() as active:
        Statistic(nd.avg_pool, rng.integers(-99, 99, (2, 31, 33)).astype(dtype), options).check_all(active)


@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize(
    ("function", "options"),
    [
        (nd.median_pool, {"kernel_size": (1, 41), "stride": 1}),
        (nd.avg_pool, {"kernel_size": (20, 20), "weights": np.ones(2000), "where": np.ones((4000, 1), bool)}),
    ],
)
def test_neither_windows_nor_operands_are_expanded(cpu, function, options):
    x = np.zeros((4000 if "where" in options else 250, 2000), np.float32)
    with cpu.active():
        y = function(x, **options)
        tracemalloc.start()
        function(x, **options, out=y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < x.nbytes * (0.5 if "where" in options else 3)


@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize(
    ("shape", "kernel", "weighted"),
    [
        ((240_000, 17), (150_000,), (240_000, 1)),
        ((1_400_000, 3), (900_000,), (1_400_000, 1)),
        ((38, 86, 31, 42), (26, 26, 26, 26), (31, 42)),
    ],
    ids=["channels", "pixels", "plain-axes"],
)
def test_wide_weights_under_huge_windows_take_at_most_three_times_the_memory(cpu, shape, kernel, weighted):
    rng = np.random.default_rng(0)
    x, weights, axes = rng.integers(0, 256, shape, np.uint8), rng.random(weighted), tuple(range(len(kernel)))
    with cpu.active():
        y = nd.avg_pool(x, kernel, 1, axes=axes, weights=weights)
        assert extra_bytes(lambda: nd.avg_pool(x, kernel, 1, axes=axes, weights=weights)) < 3 * (x.nbytes + y.nbytes)
    last = tuple(slice(-taps, None) for taps in kernel)
    expected = np.average(x[last], axes, np.broadcast_to(weights, shape)[last])
    np.testing.assert_allclose(y[(-1,) * len(kernel)], expected, 1e-6)


@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize("dtype", [np.uint8, bool])
@pytest.mark.parametrize("pixels", [np.uint8, np.uint16])
def test_so_do_weights_as_narrow_as_a_mask(cpu, dtype, pixels):
    rng = np.random.default_rng(0)
    x, weights = rng.integers(0, 256, (2000, 4000), pixels), rng.integers(0, 9, (2000, 1)).astype(dtype)
    with cpu.active():
        y = nd.avg_pool(x, (2000, 5), 1, weights=weights)
        assert extra_bytes(lambda: nd.avg_pool(x, (2000, 5), 1, weights=weights)) < 3 * (x.nbytes + y.nbytes)
    np.testing.assert_allclose(y[0, -1], np.average(x[:, -5:].mean(1), weights=weights[:, 0]), 1e-6)


@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize(("kernel", "stride"), [((700, 42), (3, 2)), ((700, 280), (3, 1))])
def test_so_does_a_mask_as_wide_as_its_view(cpu, kernel, stride):
    x, where = np.ones((1000, 1400, 6), np.uint8)[..., ::2], np.ones((1000, 1, 1), bool)
    options = {"axes": (0, 1), "where": where, "nodata": 7}
    with cpu.active():
        y = nd.std_pool(x, kernel, stride, **options)
        assert extra_bytes(lambda: nd.std_pool(x, kernel, stride, **options)) < 3 * (x.nbytes + y.nbytes)
    np.testing.assert_array_equal(y, 0)


@pytest.mark.parametrize("cpu", CPU)
def test_so_does_the_weighted_gradient_of_float16_pixels(cpu):
    weights = np.random.default_rng(0).random((1024, 1024, 1))
    with cpu.active():
        y, pullback = nd.vjp(nd.avg_pool, np.ones((1024, 1024, 3), "f2"), 8, axes=(0, 1), weights=weights)
        dx = pullback(y)
        assert extra_bytes(lambda: pullback(y)) < 3 * (2 * dx.nbytes + y.nbytes)
    blocks = weights.reshape(128, 8, 128, 8)
    np.testing.assert_allclose(dx[..., 2], (blocks / blocks.sum((1, 3), keepdims=True)).reshape(1024, -1), 1e-3, 1e-7)


@pytest.mark.parametrize("cpu", CPU)
def test_and_at_stride_1_when_a_view_is_pulled_back(cpu):
    x, weights = np.ones((2000, 2000), "f2"), np.random.default_rng(0).random((2000, 1))
    with cpu.active():
        y, pullback = nd.vjp(nd.avg_pool, x, (2, 2), 1, "same", weights=weights, nan="omit")
        view = y.repeat(2, 1)[:, ::2]
        np.testing.assert_array_equal(pullback(view), pullback(y))
        assert extra_bytes(lambda: pullback(view)) < 3 * (2 * x.nbytes + y.nbytes)


@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize("shape", [(0, 3, 8, 8), (2, 0, 8, 8)])
@pytest.mark.parametrize(
    "operand", [{"weights": np.eye(8)}, {"where": np.eye(8, dtype=bool)}], ids=["weights", "where"]
)
def test_an_empty_batch_beside_an_operand_has_an_empty_gradient(cpu, shape, operand):
    with cpu.active():
        y, pullback = nd.vjp(nd.avg_pool, np.ones(shape, "f4"), (2, 2), **operand)
        assert pullback(y).shape == shape


BYTES = np.zeros((4, 6), np.uint8)


@pytest.mark.parametrize(
    ("function", "options", "error", "words"),
    [
        (nd.quantile_pool, {"q": 1.01}, ValueError, "q=1.01 must be from 0 to 1"),
        (nd.quantile_pool, {"q": NAN}, ValueError, "q=nan"),
        (nd.quantile_pool, {"q": [0.1, 0.9]}, TypeError, "must be a real number"),
        (nd.median_pool, {"method": "nearest"}, ValueError, "method='nearest' must be one of"),
        (nd.avg_pool, {"where": np.ones(4, bool)}, ValueError, "where has shape .4,., which does not broadcast"),
        (nd.avg_pool, {"weights": np.ones((1, 4, 6))}, ValueError, "weights has shape"),
        (nd.avg_pool, {"where": np.ones(6)}, TypeError, "where has dtype float64"),
        (nd.avg_pool, {"weights": np.ones(6, complex)}, TypeError, "weights of shape"),
        (nd.avg_pool, {"nodata": -9999}, ValueError, "nodata=-9999 does not fit the input's uint8"),
        (nd.avg_pool, {"nodata": 0.5}, ValueError, "nodata=0.5 does not fit"),
        (nd.avg_pool, {"nodata": NAN}, ValueError, "nodata=nan does not fit"),
        (nd.avg_pool, {"nodata": 10**400}, ValueError, "does not fit any dtype"),
        (nd.avg_pool, {"nodata": "0"}, TypeError, "nodata='0' must be a real number"),
        (nd.avg_pool, {"padding_mode": "mirror"}, ValueError, "padding_mode='mirror' must be None or one of"),
        (nd.avg_pool, {"nodata": 0, "count_include_pad": True}, ValueError, "padding is no data"),
        (nd.avg_pool, {"dtype": "int8"}, TypeError, "must be a float type or the input's own"),
        (nd.avg_pool, {"dtype": "complex64"}, TypeError, "dtype='complex64'"),
        (nd.avg_pool, {"dtype": "u1", "divisor_override": 2}, ValueError, "divisor_override"),
        (nd.avg_pool, {"dtype": "u1", "weights": [1]}, ValueError, "pass nodata"),
        (nd.max_pool, {"where": True}, ValueError, "pass nodata"),
        (nd.mode_pool, {"min_count": 2, "padding": 1}, ValueError, "min_count=2 can leave a window empty"),
        (nd.sum_pool, {"min_count": -1}, ValueError, "min_count=-1"),
        (nd.var_pool, {"correction": -1}, ValueError, "correction=-1"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(function, options, error, words):
    out = np.full((2, 3), 7, np.float32)
    with pytest.raises(error, match=words + r".*\(4, 6\)" * ("weights of" not in words)):
        function(BYTES, kernel_size=(2, 2), out=out, **options)
    assert (out == 7).all()


def test_the_limits_of_ranking(target):
    with pytest.raises(ValueError, match="too large to rank"):
        nd.median_pool(np.broadcast_to(0, (2**16, 2**15)), (2**16, 2**15))
    with pytest.raises(TypeError, match="mode_pool has no gradient"):
        nd.vjp(nd.mode_pool, target.put(BYTES), (2,))
    if target.backend.startswith("cuda"):
        with pytest.raises(ValueError, match="at most 65536 cells"):
            on(target, nd.mode_pool, np.zeros(2**16 + 1), (2**16 + 1,))


@pytest.mark.parametrize("kind", KINDS)
def test_explain_takes_each(backend, kind):
    case = draw(np.random.default_rng(1), kind, np.float32, FEATURES)
    assert "forward: " in nd.explain(case.function, backend.put(case.x), **case.options)


@pytest.mark.parametrize("cpu", CPU)
def test_the_gradient_of_a_variance_takes_dy_in_any_order(cpu):
    x, dy = np.random.default_rng(0).random((2, 3, 40, 50))
    with cpu.active():
        pullback = nd.vjp(nd.var_pool, x, (3, 4), 1, "same")[1]
        for view in np.asfortranarray(dy), dy[:, ::-1], np.broadcast_to(dy[0, 0], dy.shape):
            np.testing.assert_array_equal(pullback(view), pullback(view.copy()))


@pytest.mark.parametrize("cpu", CPU)
def test_two_close_cells_share_the_gradient_of_their_deviation_equally(cpu):
    low, dy = np.random.default_rng(0).integers(2**20, 2**21, 5000), np.random.default_rng(1).random(5000)
    with cpu.active():
        dx = nd.vjp(nd.std_pool, np.stack([low, low + 3 / 1024], 1).ravel(), (2,))[1](dy)
    np.testing.assert_allclose(dx, np.outer(dy, [-0.5, 0.5]).ravel(), 4 * np.finfo(float).eps)
