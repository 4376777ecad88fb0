"""Results worked out by hand, on every backend."""

import ml_dtypes
import numpy as np
import pytest

import ndpool as nd
from tests.support.mirror import CPU, FLOATS, assert_identical, host

NAN, INF = np.nan, np.inf


def floats(values):
    return np.array(values, np.float32)


@pytest.mark.parametrize(
    ("function", "x", "args", "kwargs", "expected"),
    [
        (nd.max_pool1d, [0, 1, 2, 3, 4], (2, 2, 1), {"ceil_mode": True}, [0, 2, 4]),
        (nd.max_pool1d, [1, 2], (3, 2), {"ceil_mode": True}, [2]),
        (nd.max_pool1d, [1, 2, 3, 4, 5], (2, 2, "same"), {}, [2, 4, 5]),
        (nd.max_pool1d, [1, 2, 3, 4, 5], (2, 2, "same_lower"), {}, [1, 3, 5]),
        (nd.max_pool1d, [1, 2, 3, 4, 5], (2, 2, "valid"), {}, [2, 4]),
        (nd.max_pool1d, [-3, -1, -2], (3, 1, [(2, 0)]), {}, [-3, -1, -1]),
        (nd.max_pool1d, [5, 1, 2, 9, 3], (2, 1), {"dilation": 2}, [5, 9, 3]),
        (nd.avg_pool1d, [1, 2, 3], (2, 1, "same"), {"count_include_pad": False}, [1.5, 2.5, 3]),
        (nd.avg_pool1d, [1, 2, 3, 4, 5, 6], (3, 2, 1, True), {}, [1, 3, 5, 3]),
        (nd.avg_pool1d, [1, 2, 3, 4, 5, 6], (3, 2, 1, True, False), {}, [1.5, 3, 5, 6]),
        (nd.avg_pool1d, [1, 2, 3, 4], (2,), {"divisor_override": -1}, [-3, -7]),
        (nd.avg_pool1d, [1, 2, 3, 4], (2, 1, 1), {"dilation": 2, "count_include_pad": False}, [2, 2, 3, 3]),
        (nd.avg_pool1d, [1, INF, 3, 5, NAN, 7, 9], (2, 1), {}, [INF, INF, 4, NAN, NAN, 8]),
        (nd.adaptive_avg_pool1d, [1, 2, 3, 4, 5], (3,), {}, [1.5, 3, 4.5]),
        (nd.adaptive_avg_pool1d, [1, 2, 3], (5,), {}, [1, 1.5, 2, 2.5, 3]),
        (nd.adaptive_max_pool2d, [[1, 4], [3, 2]], ((None, 1),), {}, [[4], [3]]),
    ],
)
def test_values(target, function, x, args, kwargs, expected):
    assert_identical(function(target.put(floats(x)), *args, **kwargs), floats(expected))


@pytest.mark.parametrize(
    ("x", "values", "indices"),
    [
        ([1, NAN, 3, 2], [NAN, 3], [1, 2]),
        ([NAN, NAN, 7, 7], [NAN, 7], [1, 2]),
        ([-INF, -INF, -0.0, 0.0], [-INF, -0.0], [0, 2]),
        ([1e-45, 3e-45, -3e-45, -1e-45], [3e-45, -1e-45], [1, 3]),
    ],
    ids=["nan", "last-nan-first-tie", "minus-infinity-and-zeros", "subnormals"],
)
def test_which_maximum_wins(target, x, values, indices):
    y, where = nd.max_pool1d(target.put(floats(x)), 2, return_indices=True)
    assert_identical(y, floats(values))
    assert_identical(where, np.array(indices))


def test_padding_never_wins(target):
    _, where = nd.max_pool2d(target.put(np.full((4, 4), -INF, np.float32)), 3, 2, 1, return_indices=True)
    assert host(where).tolist() == [[0, 1], [4, 5]]


def test_averages_keep_subnormals(target):
    assert_identical(nd.avg_pool1d(target.put(floats([2**-148, 3 * 2**-148])), 2), floats([2**-147]))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("shape", "size"), [((32, 32, 32), (2, 2, 2)), ((3, 41), (1,)), ((3, 7, 7), (1, 1))])
def test_the_mean_of_ones_is_one(target, dtype, shape, size):
    y = host(nd.adaptive_avg_pool(target.put(np.ones(shape, dtype)), size))
    assert_identical(y, np.ones(y.shape, dtype))


def test_a_long_sum_does_not_drift(target):
    assert_identical(nd.adaptive_avg_pool1d(target.put(np.full(1_100_000, 0.1, np.float32)), 1), floats([0.1]))


def test_gradient_leaves_the_ceil_overhang_out_of_the_divisor(target):
    dx = nd.avg_pool_backward(target.put(floats([6, 6, 6])), (6,), (3,), 2, ceil_mode=True)
    assert_identical(dx, floats([2, 2, 4, 2, 5, 3]))


def test_gradient_with_padding_and_channels_last(target):
    dy = target.put(np.ones((1, 5, 5, 2), np.float32))
    dx = nd.avg_pool_backward(dy, (1, 4, 4, 2), 2, 1, 1, axes=(1, 2))
    assert_identical(dx, np.ones((1, 4, 4, 2), np.float32))


@pytest.mark.parametrize("deterministic", [False, True])
def test_gradients_are_rounded_once(target, deterministic):
    x = np.zeros((51, 51), ml_dtypes.bfloat16)
    x[25, 25] = 1
    _, pullback = nd.vjp(nd.max_pool2d, target.put(x), 51, 1, 25)
    assert_identical(pullback(target.put(np.ones_like(x)), deterministic=deterministic), x * x.dtype.type(2608))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("index_dtype", [np.int64, np.int32, np.int8])
def test_backward_from_indices_adds_repeats_and_skips_minus_one(target, dtype, index_dtype):
    dy, indices = target.put(np.array([1, 2, 4, 8], dtype)), target.put(np.array([2, -1, 2, 0], index_dtype))
    dx = nd.max_pool_backward(dy, indices, (3,), axes=0)
    assert_identical(dx, np.array([8, 0, 5], dtype))
    assert nd.max_pool_backward(dy, indices, (3,), axes=0, out=dx, accumulate=True) is dx
    assert_identical(dx, np.array([16, 0, 10], dtype))


@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("scale", [1, 2**-22])
def test_a_large_gradient_in_16_bits_is_added_with_one_rounding(cpu, dtype, scale):
    rng = np.random.default_rng(0)
    x, before = (floats(rng.integers(0, 256, (3, 300, 400)) * scale) for _ in range(2))
    dy, indices = nd.max_pool2d(x, 4, 1, return_indices=True)
    for spread in (
        lambda dy, **options: nd.avg_pool_backward(dy, x.shape, (4, 4), 1, **options),
        lambda dy, **options: nd.vjp(nd.max_pool2d, x.astype(dy.dtype), 4, 1)[1](dy, **options),
        lambda dy, **options: nd.max_pool_backward(dy, indices, x.shape, axes=(1, 2), **options),
    ):
        with cpu.active():
            added = spread(dy.astype(dtype), out=before.astype(dtype), accumulate=True)
            assert_identical(added, (before + spread(dy)).astype(dtype))


@pytest.mark.parametrize("index", [3, -2, 2**32 + 1])
def test_indices_out_of_range_write_nothing(target, index):
    out = target.put(np.zeros((2, 3), np.float32))
    arguments = target.put(floats([[1], [1]])), target.put(np.array([[index], [index]])), (2, 3)
    if target.backend.startswith("cuda"):
        nd.max_pool_backward(*arguments, axes=1, out=out, accumulate=True)
    else:
        with pytest.raises(ValueError, match=f"indices hold {index}, but must be from -1 to 2"):
            nd.max_pool_backward(*arguments, axes=1, out=out, accumulate=True)
    assert not host(out).any()


def test_empty_batches_and_outputs(target):
    (y, indices), pullback = nd.vjp(nd.max_pool2d, target.put(np.ones((0, 3, 4, 4))), 2, return_indices=True)
    assert (y.shape, indices.shape, pullback(y).shape) == ((0, 3, 2, 2), (0, 3, 2, 2), (0, 3, 4, 4))
    y, pullback = nd.vjp(nd.adaptive_avg_pool1d, target.put(np.ones((2, 3))), 0)
    assert_identical(pullback(y), np.zeros((2, 3)))


def test_a_long_sum_over_depth_does_not_drift(target):
    x = target.put(np.full((3000, 1, 8), 0.1, np.float32))
    assert_identical(nd.adaptive_avg_pool3d(x, (1, 1, 2)), floats([[[0.1, 0.1]]]))


def test_a_gradient_from_very_many_windows_does_not_drift(target):
    dy = target.put(np.full((1, 100_000), 0.1, np.float32))
    assert_identical(nd.adaptive_avg_pool_backward(dy, (1, 1), axes=1, deterministic=True), floats([[10_000]]))


LOWEST = float(np.finfo(np.float32).min)


@pytest.mark.parametrize(
    ("value", "dtype"), [(LOWEST, np.float32), (9.97e36, np.float32), (1e308, np.float64), (3e38, ml_dtypes.bfloat16)]
)
@pytest.mark.parametrize(
    "call",
    [
        lambda x: nd.avg_pool2d(x, 2),
        lambda x: nd.avg_pool2d(x, 8),
        lambda x: nd.avg_pool2d(x, 8, nan="omit"),
        lambda x: nd.adaptive_avg_pool2d(x, 1),
        lambda x: nd.avg_pool_backward(x, (130, 130), (3, 3), 1)[2:-2, 2:-2],
    ],
    ids=["2", "8", "omit", "global", "gradient"],
)
def test_the_mean_of_a_fill_value_is_that_value(target, call, value, dtype):
    y = host(call(target.put(np.full((128, 128), value, dtype))))
    # A float64 sum has no wider type to hide its roundings in, one for each term.
    roundings = 128**2 if dtype == np.float64 and y.size == 1 else 2
    rtol = roundings * float(np.finfo(np.result_type(dtype, np.float32)).eps)
    np.testing.assert_allclose(y.astype(np.float64), float(dtype(value)), rtol)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("copies", [1, 2**17], ids=["short", "long"])
def test_overflow_spoils_neither_tiny_means_nor_true_infinities(target, dtype, copies):
    most, tiny = 2.0 ** (np.finfo(dtype).maxexp - 1), np.finfo(dtype).smallest_subnormal
    rows = [[most, most, -most, -most], [tiny] * 4, [most, most, 1, -INF], [most, most, NAN, 1], [most] * 4]
    y = nd.adaptive_avg_pool1d(target.put(np.tile(np.array(rows, dtype), copies)), 1)
    assert_identical(y, np.array([[0], [tiny], [-INF], [NAN], [most]], dtype))


@pytest.mark.parametrize("row", range(8, 13))
def test_one_sum_that_overflows_is_mended_in_any_row_of_a_strip(target, row):
    x = np.zeros((30, 70), np.float32)
    x[row : row + 2, 20], x[0, 50] = 2.0**127, NAN
    y = host(nd.avg_pool2d(target.put(x), 2, 1))
    assert_identical(y[row - 1 : row + 2, 20], np.float32([2.0**125, 2.0**126, 2.0**125]))


@pytest.mark.parametrize("window", [7, 31])
def test_an_infinite_norm_shares_its_gradient_evenly_among_ties(target, window):
    x = np.full((window + 40, window + 40), -3, np.float32)
    y, pullback = nd.vjp(nd.lp_pool, target.put(x), INF, (window, window), 1)
    windows_over = np.convolve(np.ones(41), np.ones(window))
    expected = np.outer(windows_over, windows_over) / -(window**2)
    np.testing.assert_allclose(host(pullback(target.put(np.ones(y.shape, np.float32)))), expected, 2**-20)


@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize(("shares", "total"), [([3e38, 3e38, -3e38], 3e38), ([1e8, 1, -1e8], 1)])
def test_the_shares_of_an_infinite_norm_add_up_in_float64(cpu, shares, total):
    with cpu.active():
        pullback = nd.vjp(nd.lp_pool, np.float32([0, 0, 1, 0, 0]), INF, (3,), 1)[1]
        assert pullback(np.float32(shares))[2] == np.float32(total)


@pytest.mark.parametrize("last", [False, True])
def test_a_true_that_is_not_stored_as_one(target, last):
    """As in Pillow's 1-bit images."""
    stored = np.resize(np.array([255, 1, 2], np.uint8), (128, 128, 8 if last else 1))
    x, axes = target.put(stored).view(bool), {"axes": (0, 1)}
    assert (host(nd.avg_pool2d(x, 2, **axes)) == 1).all()
    assert (host(nd.lp_pool(x, 2, 2, **axes)) == 2).all()
    for function in (nd.max_pool2d, nd.min_pool2d):
        y, indices = map(host, function(x, 3, 2, 1, return_indices=True, **axes))
        corners = np.maximum(np.arange(-1, 127, 2), 0)
        assert y.all()
        assert (indices == (corners[:, None] * 128 + corners)[..., None]).all()
    dx = nd.vjp(nd.avg_pool2d, x, 1, **axes)[1](x)
    assert (host(dx) == 1).all()


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_float64_sum_is_rounded_to_16_bits_once(target, dtype):
    """Both means are so near the middle of their cells that float32 would make a tie of them."""
    step = float(ml_dtypes.finfo(dtype).eps)
    x = np.array([1, 1 + step, -1 - step, -1 - 2 * step], dtype)
    weights = np.array([1, 1 + 2**-20, 1 + 2**-20, 1], np.float32)
    assert_identical(nd.avg_pool(target.put(x), (2,), weights=target.put(weights)), x[1:3])
