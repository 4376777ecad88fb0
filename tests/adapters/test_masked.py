"""NumPy's masked arrays, in memory and as the chunks of Dask arrays."""

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import ndpool as nd

da = pytest.importorskip("dask.array")
RASTER = np.ma.masked_equal(np.array([2, -9999, 4, 6, -9999, -9999], np.int16), -9999)


@pytest.fixture(params=["memory", "dask"])
def pool(request):
    def chunked(function, x, *args, **kwargs):
        result = function(da.from_array(x, 3, asarray=False), *args, **kwargs)
        return da.compute(result, scheduler="synchronous")[0]

    return chunked if request.param == "dask" else lambda function, x, *args, **kwargs: function(x, *args, **kwargs)


def test_the_result_is_masked_where_nothing_is_left(pool):
    y = pool(nd.avg_pool1d, RASTER, 2)
    assert (y.tolist(), y.dtype, y.filled().tolist()) == ([2, 5, None], np.float32, [2, 5, -9999])
    y, indices = pool(nd.min_pool1d, RASTER, 2, return_indices=True)
    assert (y.tolist(), y.dtype, type(indices), indices.tolist()) == ([2, 4, None], np.int16, np.ndarray, [0, 2, -1])
    assert pool(nd.max_unpool1d, y, indices, 2).tolist() == [2, 0, 4, 0, 0, 0]
    assert pool(nd.mode_pool, RASTER, (2,), min_count=2).tolist() == [None, 4, None]
    assert pool(nd.sum_pool, RASTER, (2,)).tolist() == [2, 10, 0]
    assert pool(nd.lp_pool, RASTER, 1, (2,)).tolist() == [2, 10, None]
    assert pool(nd.avg_pool1d, RASTER, 3, 1, "same", padding_mode="wrap").tolist() == [2, 3, 5, 5, 6, 2]


@pytest.mark.parametrize(
    ("function", "name"),
    [(nd.max_pool, "max"), (nd.avg_pool, "mean"), (nd.var_pool, "var"), (nd.median_pool, "median")],
)
def test_it_agrees_with_numpy_whatever_the_mask_hides(pool, function, name):
    rng = np.random.default_rng(0)
    mask = rng.random((9, 8)) < 0.6
    x = np.ma.masked_array(np.where(mask, np.nan, rng.normal(size=mask.shape)), mask)
    windows = np.ma.masked_array(*(sliding_window_view(a, (2, 2)).reshape(8, 7, 4) for a in (x.filled(0), mask)))
    y, expected = pool(function, x, (2, 2), 1), getattr(np.ma, name)(windows, axis=-1)
    np.testing.assert_array_equal(y.mask, expected.mask)
    np.testing.assert_allclose(y.filled(0), expected.filled(0))


def test_padding_is_no_data_even_if_nothing_is_masked(pool):
    x = np.ma.masked_array([3.0, 3, 3])
    assert pool(nd.avg_pool1d, x, 3, 1, 1).tolist() == [3, 3, 3]
    with pytest.raises(ValueError, match="padding is no data"):
        pool(nd.avg_pool1d, x, 3, 1, 1, count_include_pad=True)


def test_other_ways_to_be_missing_add_to_the_mask(pool):
    x = np.ma.masked_array([1, 9, np.nan, 9, 5, 7.0], [0, 1, 0, 1, 0, 0])
    assert str(pool(nd.avg_pool1d, x, 2).tolist()) == "[1.0, nan, 6.0]"
    assert pool(nd.avg_pool1d, x, 2, nan="omit", nodata=7).tolist() == [1, None, 5]
    assert pool(nd.avg_pool1d, x, 2, where=x > 2).tolist() == [None, None, 6]
    weights = np.ma.masked_array([0, 1, 1, 1, 1, 1], [0, 0, 1, 0, 1, 0])
    assert pool(nd.avg_pool1d, x, 2, weights=weights).tolist() == [None, None, 7]


@pytest.mark.parametrize("shape", [(9, 11), (190, 211)])
@pytest.mark.parametrize(
    "window",
    [
        {"kernel_size": 3, "stride": 2, "padding": 1},
        {"kernel_size": 2, "stride": 1, "padding": "same", "dilation": 5},
        {"kernel_size": 5, "stride": 4, "padding": 2, "ceil_mode": True},
        {"kernel_size": 4, "stride": 1, "padding": "same", "padding_mode": "wrap"},
    ],
    ids=["padded", "dilated", "ceil", "wrapped"],
)
@pytest.mark.parametrize("is_where", [False, True])
def test_each_reduction_is_masked_where_no_cell_is_counted(shape, window, is_where):
    rng, options = np.random.default_rng(0), window | {"axes": (0, 1)}
    present = np.broadcast_to(rng.random(shape[is_where:]) < 0.1, shape)
    expected = nd.sum_pool(present, **options) == 0
    x = np.ma.masked_array(np.where(present, 2, np.nan), False if is_where else ~present)
    where = {"where": -2 * present[0].astype("i4")} if is_where else {}
    for function in nd.avg_pool, nd.min_pool, nd.var_pool:
        y = function(x, **options, **where)
        np.testing.assert_array_equal(y.mask, expected)
        np.testing.assert_array_equal(y.compressed(), 0 if function is nd.var_pool else 2)


def test_a_fill_value_that_the_dtype_cannot_hold_is_dropped():
    assert nd.max_pool1d(np.ma.masked_array(np.array([1, 2], "u1"), [0, 1]), 1).filled(0).tolist() == [1, 0]


def test_a_mask_is_never_dropped():
    with pytest.raises(TypeError, match="where=~mask"):
        nd.vjp(nd.avg_pool1d, RASTER, 2)
    for x, weights in (np.ones(6), RASTER), (da.ones(6), RASTER), (da.ones(6), da.from_array(RASTER, asarray=False)):
        with pytest.raises(TypeError, match=r"weights .* masked array"):
            nd.avg_pool1d(x, 2, weights=weights)
    with pytest.raises(TypeError, match="masked array"):
        nd.avg_pool1d(da.from_array(RASTER, asarray=False, meta=np.zeros(0, "i2")), 2).compute()


@pytest.mark.parametrize(("function", "first"), [(nd.avg_pool, 3), (nd.max_pool, 4), (nd.mode_pool, 2)])
def test_bfloat16_needs_no_fill_value(function, first):
    y = function(np.ma.array(np.array([2, 4, 6, 8], ml_dtypes.bfloat16), mask=[0, 0, 1, 1]), (2,))
    assert (y.dtype, y.data[0], y.mask.tolist()) == (ml_dtypes.bfloat16, first, [False, True])
