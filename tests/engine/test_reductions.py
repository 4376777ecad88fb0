"""Minima, norms, omitted NaN and integers: by hand, against loops over windows, and on every backend."""

import warnings
from decimal import Decimal
from itertools import product

import numpy as np
import pytest

import ndpool as nd
from benchmarks.workloads import job_of
from ndpool.engine.dispatch import use_reference
from tests.support.mirror import CPU, INTEGERS, Case, Mirrored, assert_close, assert_identical, awkward_values, host
from tests.support.random_cases import torch_case, wider_case

NAN, INF = np.nan, np.inf
OMIT = {"nan": "omit"}


@pytest.mark.parametrize(
    ("function", "x", "args", "kwargs", "y", "dx"),
    [
        (nd.min_pool1d, [2, 1, 0.0, -0.0, 5, NAN], (2,), {}, [1, 0.0, NAN], [0, 1, 1, 0, 0, 1]),
        (nd.min_pool1d, [INF, INF, 3e-45, 1e-45], (3, 2, 1), {}, [INF, 1e-45], [1, 0, 0, 1]),
        (nd.max_pool1d, [NAN, -INF, NAN, NAN, 1, NAN], (2,), OMIT, [-INF, NAN, 1], [0, 1, 0, 0, 1, 0]),
        (nd.avg_pool1d, [1, NAN, NAN, NAN, 2, 4], (2,), OMIT, [1, NAN, 3], [1, 0, 0, 0, 0.5, 0.5]),
        (nd.avg_pool1d, [NAN, NAN, 6], (3, 2, 1), OMIT, [NAN, 3], [0, 0, 0.5]),
        (nd.avg_pool1d, [8, NAN], (2,), OMIT | {"divisor_override": 4}, [2], [0.25, 0]),
        (nd.lp_pool, [-1, -2, 3], (1, (2,)), {"ceil_mode": True}, [3, 3], [-1, -1, 1]),
        (nd.lp_pool, [3, -4, 0, 0], (2, (2,)), {}, [5, 0], [0.6, -0.8, 0, 0]),
        (nd.lp_pool, [1, -7, 2, -2], (INF, (2,)), {}, [7, 2], [0, -1, 0.5, -0.5]),
        (nd.lp_pool, [2.0**100, 1, 2.0**-100, 0], (40, (2,)), {}, [2.0**100, 2.0**-100], [1, 0, 1, 0]),
        (nd.lp_pool, [[-2, 5], [0, NAN]], (3, (2, 1), 2), {}, [[2]], [[-1, 0], [0, 0]]),
        (nd.lp_pool, [1, 4, 0, 9], (0.5, (2,)), {}, [9, 9], [3, 1.5, 0, 1]),
    ],
)
def test_values_and_gradients_by_hand(target, function, x, args, kwargs, y, dx):
    x, y, dx = (np.array(values, np.float32) for values in (x, y, dx))
    assert_identical(function(target.put(x), *args, **kwargs), y)
    _, pullback = nd.vjp(function, target.put(x), *args, **kwargs)
    np.testing.assert_array_equal(host(pullback(target.put(np.ones_like(y)))), dx)


def test_a_window_of_only_nan_has_index_minus_one(target):
    x = target.put(np.array([NAN, NAN, 2, NAN]))
    assert host(nd.adaptive_max_pool1d(x, 2, True, **OMIT)[1]).tolist() == [-1, 2]


@pytest.mark.parametrize("size", [1, 40])
def test_a_norms_gradient_beside_an_infinity_inside_a_window_or_under_none(target, size):
    for cells, slopes in [
        ([3, -4, INF, 0, 0, NAN], [0.6, -0.8, 0, 0, 0, 0]),
        ([3, -4, 1, -INF, 2, 1], [0.6, -0.8, 0, -1, 0, 0]),
    ]:
        y, pullback = nd.vjp(nd.lp_pool, target.put(np.float32(cells * size)), 2, (2,), 3)
        assert_close(pullback(target.put(np.ones(y.shape, np.float32))), np.float32(slopes * size), 0)


def test_signalling_nan_is_omitted_too(target):
    x = np.array([0x7F800001, 0x3F800000] * 16, np.uint32).view(np.float32)
    assert host(nd.max_pool1d(target.put(x), 2, **OMIT)).tolist() == [1] * 16


def test_the_norm_of_huge_and_tiny_doubles(target):
    y = nd.lp_pool(target.put(np.ldexp([3.0, 4, 3, 4], [1000, 1000, -1000, -1000])), 2, (2,))
    assert_identical(y, np.ldexp(5.0, [1000, -1000]))


@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize("p", [2, 3, 5.5])
def test_double_norms_and_their_slopes_are_right_at_every_scale(cpu, p):
    """Within and beyond the range where plain powers do, side by side."""

    def check(exponents, dy_exponent):
        cells = np.ldexp(np.random.default_rng(0).uniform(1, 2, (len(exponents), 4)), np.array(exponents)[:, None])
        norms = [sum(Decimal(cell) ** Decimal(p) for cell in row) ** (1 / Decimal(p)) for row in cells]
        slopes = [
            [(Decimal(cell) / norm) ** Decimal(p - 1) for cell in row] for row, norm in zip(cells, norms, strict=True)
        ]
        with cpu.active():
            y, pullback = nd.vjp(nd.lp_pool, cells.ravel(), p, (4,))
            dx = pullback(np.full_like(y, 2.0**dy_exponent))
        np.testing.assert_allclose(y, np.float64(norms), 2**-51)
        np.testing.assert_allclose(dx, np.ldexp(np.float64(slopes).ravel(), dy_exponent), p * 2**-51)

    moderate = [*range(-149, 127, 11)]
    for dy_exponent in (0, -900, 900):
        check(moderate, dy_exponent)
    check([*moderate, *range(-1000, 1000, 97)], 0)


def windows_of(case, x):
    """Each output position along the pooled axes, with its cells as (..., flat window) and their indices."""
    dims, axes = case.kwargs["axes"], job_of(case.function, x, case.args, case.kwargs).problem.axes
    moved = np.moveaxis(x, dims, range(-len(dims), 0))
    for window in product(*(range(axis.count) for axis in axes)):
        cells = np.ix_(*(axis.cells(o) for axis, o in zip(axes, window, strict=True)))
        indices = np.ravel_multi_index(cells, [axis.size for axis in axes]).ravel()
        yield window, moved.reshape(*moved.shape[: -len(dims)], -1)[..., indices], indices


def like(case, function, *first, **more):
    """The same windows for another function."""
    kernel, stride, padding = case.args
    kwargs = {name: value for name, value in case.kwargs.items() if name != "count_include_pad"}
    return case._replace(function=function, args=(*first, kernel, stride), kwargs=kwargs | {"padding": padding} | more)


@pytest.mark.parametrize("seed", range(40))
def test_the_mirror_matches_a_loop_over_windows(seed):
    rng = np.random.default_rng(seed)
    base = wider_case(rng, np.float64)
    x, dims, p = awkward_values(rng, base.shape, np.float64, False), base.kwargs["axes"], rng.choice([1, 2, 3.5, INF])
    x[np.abs(x) < 1e-300] *= 0  # whose powers NumPy's own norm loses

    def pooled(*args, **kwargs):
        with use_reference():
            result = like(base, *args, **kwargs).vjp(x)[0]
        return np.moveaxis(result, [dim - x.ndim for dim in dims], range(len(dims)))

    least, most = pooled(nd.min_pool, return_indices=True), pooled(nd.max_pool, return_indices=True, **OMIT)
    means, norms = pooled(nd.avg_pool, count_include_pad=False, **OMIT), pooled(nd.lp_pool, p)
    with warnings.catch_warnings(action="ignore"):  # of windows that hold only NaN
        for window, cells, indices in windows_of(base, x):
            nans, top = np.isnan(cells), np.nanmax(cells, -1, keepdims=True)
            lowest = np.where(nans.any(-1), indices[::-1][nans[..., ::-1].argmax(-1)], indices[cells.argmin(-1)])
            highest = np.where(nans.all(-1), -1, indices[(cells == top).argmax(-1)])
            np.testing.assert_array_equal(least[window], [cells.min(-1), lowest])
            np.testing.assert_array_equal(most[window], [top[..., 0], highest])
            np.testing.assert_allclose(means[window], np.nanmean(cells, -1), 1e-14)
            np.testing.assert_allclose(norms[window], np.linalg.norm(cells, p, -1), 1e-14)


@pytest.mark.parametrize("seed", range(20))
def test_weighted_gradients_match_finite_differences(seed):
    rng = np.random.default_rng(seed)
    base = wider_case(rng, np.float64)
    case = like(base, nd.lp_pool, rng.choice([0.7, 1, 2, 5])) if seed % 2 else like(base, nd.avg_pool, **OMIT)
    x = rng.uniform(0.5, 2, base.shape) * rng.choice([-1, 1, 1 if seed % 2 else NAN], base.shape)
    with use_reference():
        y, pullback = case.vjp(x)
        dy, step = rng.normal(size=y.shape), 1e-6 * rng.normal(size=x.shape)
        change = np.nansum(dy * (case.vjp(x + step)[0] - case.vjp(x - step)[0])) / 2
    assert np.vdot(pullback(dy), step) == pytest.approx(change, rel=1e-6)


@pytest.mark.parametrize(
    "case",
    [
        Case(nd.min_pool2d, (3, 5, 9, 18), (3, 2, 1), OMIT),
        Case(nd.adaptive_max_pool2d, (3, 9, 21, 19), ((2, 3),), OMIT, np.float16, last=True),
        Case(nd.avg_pool2d, (3, 5, 9, 18), (3, 2, 1), OMIT),
        Case(nd.adaptive_avg_pool1d, (3, 5, 700), (2,), OMIT, np.float16),
        Case(nd.lp_pool, (3, 5, 9, 18), (2, (3, 3), 2), {"padding": 1}),
        Case(nd.lp_pool, (3, 9, 9, 8), (3, (2, 3), 1), {"dilation": 2}, np.float16, last=True),
        Case(nd.lp_pool, (3, 5, 40), (1, (12,), 5), {}, np.float64),
        Case(nd.lp_pool, (3, 5, 40), (2, (4,), 3), {}, np.int16),
    ],
    ids=str,
)
def test_backends_match_the_mirror(backend, case):
    Mirrored(case).check_all(backend)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_keep_their_type_and_their_last_bit(backend, dtype):
    function = nd.min_pool2d if np.dtype(dtype).kind == "i" else nd.max_pool2d
    mirrored = Mirrored(Case(function, (2, 3, 7, 70), (3, 2, 1), dtype=dtype))
    mirrored.check_values(backend)
    mirrored.check_indices(backend)
    x = np.pad(mirrored.x, [(0, 0), (0, 0), (1, 1), (1, 1)], "edge")
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))[:, :, ::2, ::2]
    assert_identical(mirrored.y, (np.min if function is nd.min_pool2d else np.max)(windows, (4, 5)))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_an_integer_average_is_a_float_and_does_not_wrap(target, dtype):
    x = awkward_values(np.random.default_rng(0), (3, 8, 16), dtype, True)
    blocks = x.reshape(3, 4, 2, 8, 2).astype(np.float64)
    expected = blocks.mean((2, 4)).astype(np.result_type(dtype, np.float32))
    assert_close(nd.avg_pool2d(target.put(x), 2), expected, np.abs(blocks).mean((2, 4)))


def test_integers_get_float_gradients(target):
    _, pullback = nd.vjp(nd.max_pool1d, target.put(np.array([1, 3, 2], np.uint8)), 2, 1)
    assert_identical(pullback(target.put(np.array([0.5, 300]))), np.array([0, 300.5, 0], np.float32))


def test_the_pullback_of_a_norm_outlives_its_input(target):
    x = target.put(np.array([3.0, 4.0]))
    _, pullback = nd.vjp(nd.lp_pool, x, 1, (2,))
    x[...] = -1
    assert host(pullback(target.put(np.ones(1)))).tolist() == [1, 1]


@pytest.mark.parametrize("seed", range(100))
def test_tiny_arrays_match_the_mirror(seed):
    """NumPy gathers them, where it folds larger ones."""
    rng = np.random.default_rng(seed)
    case = (torch_case if seed % 2 else wider_case)(rng, rng.choice([np.float16, np.float32, np.int8, np.bool_]))
    mirrored = Mirrored(case, seed)
    mirrored.x = mirrored.x + mirrored.x.dtype.type(0)  # a negative zero would send it to the folds
    y = case.function(mirrored.x, *case.args, **case.kwargs)
    assert_close(y, mirrored.y, mirrored.y_magnitude) if case.average else np.testing.assert_array_equal(y, mirrored.y)
