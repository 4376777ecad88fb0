"""DataArrays and Datasets, against xarray's own coarsen and rolling."""

import numpy as np
import pytest

import ndpool as nd
from tests.support.processes import script

xr, pd, dask = map(pytest.importorskip, ("xarray", "pandas", "dask"))


@pytest.fixture(autouse=True)
def _in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def field():
    rng = np.random.default_rng(0)
    values = np.where(rng.random((6, 8, 12)) < 0.2, np.nan, rng.normal(288, 5, (6, 8, 12)))
    coords = {
        "time": pd.date_range("2020-01-01", periods=6, unit="ns"),
        "lat": ("lat", np.linspace(-70, 70, 8, dtype="f4"), {"units": "degrees_north"}),
        "lon": np.arange(0, 360, 30),
        "height": (("lon", "lat"), rng.random((12, 8))),
        "member": 3,
    }
    return xr.DataArray(values, coords, ("time", "lat", "lon"), "t", {"units": "K"})


@pytest.fixture(params=[None, {"time": 1, "lat": 3, "lon": 5}], ids=["memory", "short-chunks"])
def t(request):
    return field().chunk(request.param) if request.param else field()


def assert_same(actual, expected, like):
    xr.testing.assert_allclose(actual, expected, rtol=1e-6)
    assert (actual.attrs, getattr(actual, "name", None)) == (like.attrs, getattr(like, "name", None))
    assert bool(actual.chunks) == bool(like.chunks)
    assert actual.lat.attrs == like.lat.attrs


FUNCTIONS = {"mean": nd.avg_pool, "max": nd.max_pool, "sum": nd.sum_pool, "std": nd.std_pool, "median": nd.median_pool}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("blocks", [{"lat": 4, "lon": 4}, {"lon": 3, "time": 2}])
def test_blocks_are_coarsens(t, name, blocks):
    assert_same(FUNCTIONS[name](t, blocks, nan="omit"), getattr(t.compute().coarsen(blocks), name)(), t)


def test_ragged_edges_are_coarsens_too(t):
    blocks = {"time": 4, "lon": 5}
    for ceil_mode, boundary in (False, "trim"), (True, "pad"):
        expected = t.compute().coarsen(blocks, boundary=boundary).mean()
        assert_same(nd.avg_pool(t, blocks, ceil_mode=ceil_mode, nan="omit"), expected, t)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_moving_windows_are_rollings(t, name):
    trailing = FUNCTIONS[name](t, {"time": 4}, 1, {"time": (3, 0)}, nan="omit", min_count=2)
    assert_same(trailing, getattr(t.compute().rolling(time=4, min_periods=2), name)(), t)
    centred = FUNCTIONS[name](t, {"lat": 3, "lon": 4}, 1, "same_lower", nan="omit", min_count=9)
    assert_same(centred, getattr(t.compute().rolling(lat=3, lon=4, center=True, min_periods=9), name)(), t)


def test_weights_and_where_broadcast_by_name(t):
    weights, sea = np.cos(np.deg2rad(t.lat)), t.height < 0.7
    sums = [
        own.where(sea & t.notnull()).coarsen(lat=4, lon=4).sum() for own in (t * weights, xr.ones_like(t) * weights)
    ]
    assert_same(nd.avg_pool(t, {"lat": 4, "lon": 4}, nan="omit", weights=weights, where=sea), sums[0] / sums[1], t)
    whole = nd.adaptive_avg_pool(t, 1, axes=["lon", "lat"], nan="omit", weights=weights)
    np.testing.assert_allclose(whole.squeeze(), t.weighted(weights.astype("f8")).mean(["lat", "lon"]))


def test_ways_to_say_the_dimensions():
    t = field()
    expected = nd.max_pool(t, {"lat": 2, "lon": 3})
    for result in [
        nd.max_pool(t, (3, 2), axes=("lon", "lat")),
        nd.max_pool(t, (2, 3)),
        nd.max_pool(t, np.array([2, 3]), axes=[1, -1], padding="valid"),
        nd.max_pool2d(t, {"lon": 3, "lat": 2}, {"lat": 2}, {"lon": 0}, padding_mode={"lon": "wrap"}),
        nd.adaptive_max_pool(t, {"lat": 4, "lon": 4}),
        nd.max_pool(t.transpose(..., "lat", transpose_coords=False), {"lat": 2, "lon": 3}).transpose(
            *t.dims, transpose_coords=False
        ),
    ]:
        xr.testing.assert_identical(result, expected)


def test_a_periodic_dimension_keeps_its_coordinate(t):
    y = nd.avg_pool(t, {"lat": 2, "lon": 3}, {"lon": 1}, {"lon": "same"}, padding_mode={"lon": "wrap"})
    expected = ((t.roll(lon=1) + t + t.roll(lon=-1)) / 3).coarsen(lat=2).reduce(np.mean)
    xr.testing.assert_allclose(y.drop_vars("height"), expected.drop_vars("height", errors="ignore"))
    wide = nd.max_pool(t, {"lon": 2}, padding={"lon": 2}, padding_mode="wrap")
    assert wide.lon.values.tolist() == [0, 15, 75, 135, 195, 255, 315, 330]


def test_a_dataset_pools_each_variable_along_the_dimensions_that_it_has(t):
    ds = xr.Dataset(
        {"t": t, "zonal": t.drop_vars("height").isel(lon=0, drop=True), "co2": ("time", np.arange(6))},
        attrs={"title": "run"},
    )
    y = nd.avg_pool(ds, {"lat": 4, "lon": 4}, nan="omit")
    assert_same(y, ds.compute().coarsen(lat=4, lon=4).mean(), ds)
    assert (list(y), y.t.attrs, y.co2.dtype) == (list(ds), t.attrs, ds.co2.dtype)
    y, indices = nd.max_pool(ds, {"lat": 4}, return_indices=True)
    xr.testing.assert_identical(indices.zonal, nd.max_pool(ds.zonal, {"lat": 4}, return_indices=True)[1])


def test_times_have_means_and_other_labels_their_first():
    coords = {
        "name": ("x", list("abcd")),
        "day": ("x", xr.date_range("2000-02-29", periods=4, calendar="360_day").values),
        "exact": ("x", np.array([2**60 + 1, 2**60 + 3, "NaT", 5], "M8[ns]")),
        "lead": ("x", np.array([0, 2, 4, 8], "m8[s]")),
    }
    y = nd.sum_pool(xr.Dataset({"v": ("x", [1, 2, 3, 4])}, coords), {"x": 2})
    assert (y.v.values.tolist(), y["name"].values.tolist()) == ([3, 7], ["a", "c"])
    assert [str(day) for day in y.day.values] == ["2000-02-29 12:00:00", "2000-03-01 12:00:00"]
    assert (y.exact.values.view("i8").tolist(), y.lead.values.view("i8").tolist()) == ([2**60 + 2, 5], [1, 6])
    stacked = nd.max_pool(field().stack(cell=["lat", "lon"]), {"cell": 6})
    assert stacked.indexes["cell"][:2].tolist() == [(-70, 0), (-70, 180)]


def test_pandas_own_types_are_pooled_as_numbers():
    numbers = "t", pd.array([1, 3, None, 9], dtype="Int64")
    ds = xr.Dataset({"n": numbers}, {"c": numbers})
    y = nd.max_pool(ds, {"t": 2}, nan="omit")
    assert (y.n.values.tolist(), y.c.values.tolist()) == ([3, 9], [2, 9])
    assert nd.avg_pool(ds, {"t": 2}, nan="omit", weights=ds.c).n.values.tolist() == [2.5, 9]


def test_a_variable_broadcasts_by_name_too():
    t = field()[:, :, :8]
    xr.testing.assert_identical(*(nd.avg_pool(t, {"lat": 2}, weights=own) for own in (t.lat, t.lat.variable)))


def test_unpooling():
    t = field().fillna(0)
    y, indices = nd.max_pool(t, {"lon": 3}, return_indices=True)
    restored = nd.max_unpool(y, indices, {"lon": 3})
    assert (restored.sizes, "lon" in restored.coords) == (t.sizes, False)
    np.testing.assert_array_equal(restored.max("lon"), t.max("lon"))


def test_a_chunked_operand_makes_the_result_lazy():
    t = field()
    assert nd.avg_pool(t, {"lon": 2}, where=(t.height > 0.5).chunk()).chunks


@pytest.mark.parametrize(
    ("call", "kind", "text"),
    [
        (lambda t: nd.avg_pool(t, {"latitude": 2}), ValueError, "'latitude'.*dimensions are {'time': 6, 'lat': 8"),
        (lambda t: nd.avg_pool(t, 2, axes="x"), ValueError, "axes='x' must name dimensions.*'lon': 12"),
        (lambda t: nd.avg_pool(t, {"lat": 2}, {"lon": 2}), ValueError, "stride=.* does not fit the pooled dimensions"),
        (lambda t: nd.avg_pool(t.to_dataset(), (2, 2)), ValueError, "must name dimensions"),
        (lambda t: nd.max_pool(xr.Dataset({"d": t.time - t.time[0]}), {"time": 2}), TypeError, "'d' has dtype time"),
        (lambda t: nd.avg_pool2d(t, {"lat": 2}), ValueError, "must name 2 dimensions"),
        (lambda t: nd.avg_pool(t, {"lat": 0}), ValueError, "kernel_size"),
        (lambda t: nd.avg_pool(t, {"lat": 2}, weights=t.lat[::-1]), ValueError, "weights must have the input's"),
        (lambda t: nd.avg_pool(t[0], {"lat": 2}, where=t > 0), ValueError, "where has the dimensions"),
        (lambda t: nd.avg_pool(t, {"lat": 2}, out=t.data), TypeError, "out cannot be used"),
        (lambda t: nd.vjp(nd.avg_pool2d, t, 2), TypeError, "xarray DataArray.*pass its .data"),
    ],
)
def test_mistakes(call, kind, text):
    with pytest.raises(kind, match=text):
        call(field())


def test_no_library_is_imported_until_its_array_turns_up():
    code = """
        import sys, ndpool
        ndpool.median_pool([1, 2], (2,))
        print([name for name in ("xarray", "pandas", "dask", "ndpool.adapters.masked") if name in sys.modules])
    """
    assert script(code) == "[]\n"


@pytest.mark.gpu
def test_data_on_a_gpu_stays_there():
    if reason := nd.backends()["cuda"]:
        pytest.skip(reason)
    import cupy

    t, options = field(), {"kernel_size": {"lat": 4}, "weights": np.cos(np.deg2rad(field().lat)), "nan": "omit"}
    y = nd.avg_pool(t.copy(data=cupy.asarray(t.data)), **options)
    xr.testing.assert_allclose(y.copy(data=y.data.get()), nd.avg_pool(t, **options))
