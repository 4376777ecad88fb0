"""Dask arrays in any chunks give what arrays in memory do, lazily."""

import numpy as np
import pytest

import ndpool as nd
from ndpool.engine import dispatch
from ndpool.engine.dispatch import use_reference
from ndpool.model.call import Call
from ndpool.model.geometry import adaptive_axis
from ndpool.model.reductions import Extreme, Mean
from ndpool.model.windows import Explicit
from tests.support.mirror import Case, assert_close, assert_identical, awkward_values
from tests.support.random_cases import torch_case, wider_case
from tests.support.statistics import KINDS, draw

dask, da = pytest.importorskip("dask"), pytest.importorskip("dask.array")


@pytest.fixture(autouse=True)
def _in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def random_chunks(rng, shape):
    """Uneven, and sometimes empty."""
    return tuple(tuple(np.diff([0, *sorted(rng.integers(0, n + 1, rng.integers(3))), n]).tolist()) for n in shape)


def check(case, chunks, rng, **options):
    x = awkward_values(rng, case.shape, case.dtype, case.average)
    kwargs = case.kwargs | ({} if case.average or "darknet" in case.function.__module__ else {"return_indices": True})
    lazy, expected = (case.function(a, *case.args, **kwargs) for a in (da.from_array(x, chunks), x))
    for result, wanted in [(lazy, expected)] if case.average else zip(lazy, expected, strict=True):
        assert (type(result), result.shape, result.dtype) == (da.Array, wanted.shape, wanted.dtype)
        if case.average:
            assert_close(result.compute(**options), wanted, np.abs(x[np.isfinite(x)].astype(float)).max())
        else:
            assert_identical(result.compute(**options), wanted)


@pytest.mark.parametrize("seed", range(60))
def test_random_windows_and_chunks(seed):
    rng = np.random.default_rng(seed)
    case = (torch_case if seed % 3 else wider_case)(rng, np.float32)
    check(case, random_chunks(rng, case.shape), rng)


CASES = [
    Case(nd.min_pool2d, (2, 30, 23), (7, 2, "same"), {"nan": "omit"}),
    Case(nd.avg_pool2d, (2, 30, 23), (7, 3, 3, True), {}, np.uint8),
    Case(nd.lp_pool, (2, 30, 23), (3, (2, 2), 9)),
    Case(nd.adaptive_max_pool2d, (2, 30, 23), ((7, 50),)),
    Case(nd.adaptive_avg_pool2d, (2, 30, 23), ((1, 6),), {"nan": "omit"}),
    Case(nd.darknet.maxpool_forward, (2, 3, 9, 10), (2, 2, 5)),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_chunks_smaller_than_a_window(case):
    check(case, (*(1,) * (len(case.shape) - 2), 2, 4), np.random.default_rng(0))


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_statistics_with_missing_cells_and_any_padding(kind):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        case = draw(rng, kind, size=9)
        x = da.from_array(case.x, random_chunks(rng, case.x.shape))
        more = {"return_indices": True} if "max" in kind or "min" in kind else {}
        options = {
            name: da.from_array(value, random_chunks(rng, value.shape)) if name == "where" else value
            for name, value in case.options.items()
        }
        results = case.function(x, **options, **more), case.run(**more)
        for lazy, expected in zip(*results, strict=True) if more else [results]:
            assert (lazy.dtype, lazy.shape) == (expected.dtype, expected.shape)
            rounding = 0 if expected.dtype.kind in "biu" else 1e-2 if expected.itemsize == 2 else 1e-6
            np.testing.assert_allclose(lazy.compute().astype("f8"), expected.astype("f8"), rounding, err_msg=str(case))


def test_a_periodic_axis_keeps_its_chunks():
    y = nd.avg_pool1d(da.from_array(np.array([3.0, 0, 0, 0, 0, 6]), 2), 3, 1, "same", padding_mode="wrap")
    assert (y.chunks, y.compute().tolist()) == (((2, 2, 2),), [3, 1, 0, 0, 2, 3])


def test_on_a_cluster():
    from distributed import Client, LocalCluster

    cluster = LocalCluster(n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster, set_as_default=False) as client:
        for case in [*CASES[::3], Case(nd.max_pool3d, (40, 90, 100), (3, 2, 1))]:
            check(case, tuple(-(-n // 3) for n in case.shape), np.random.default_rng(0), scheduler=client)


@pytest.mark.parametrize("reduction", [Extreme(), Mean()], ids=["max", "mean"])
@pytest.mark.parametrize("channels", [1, 8])
def test_every_backend_pools_a_part_of_an_adaptive_axis(backend, reduction, channels):
    """Such a part starts within a period of the windows' pattern."""
    x = np.random.default_rng(0).normal(size=(223, 100, channels)).astype(np.float32)
    (rows, height), (columns, width) = adaptive_axis(223, 7).part(range(2, 6)), adaptive_axis(100, 9).part(range(4, 9))
    part = backend.put(x[rows.start : rows.stop, columns.start : columns.stop].copy())
    y = dispatch.run(Call(Explicit((0, 1), (height, width)), reduction), part)
    with use_reference():
        whole = (nd.adaptive_avg_pool if reduction == Mean() else nd.adaptive_max_pool)(x, (7, 9), axes=(0, 1))
    assert_close(y, whole[2:6, 4:9], reduction == Mean())


def test_nothing_is_read_until_asked_for_and_then_only_what_is_needed():
    read = []

    def source(block, block_id):
        read.append(block_id)
        return block

    x = da.ones((40, 40), chunks=10).map_blocks(source, meta=np.ones((0, 0)))
    y = nd.max_pool2d(x, 3, 2)
    assert (read, y.chunks) == ([], ((5, 5, 5, 4),) * 2)
    y.blocks[1, 3].compute()
    assert sorted(read) == [(1, 3), (2, 3)]


@pytest.mark.parametrize(
    ("call", "chunks"),
    [
        (lambda x: nd.max_pool1d(x, 3, 1, 1), (256, 256, 256, 256)),
        (lambda x: nd.avg_pool1d(x, 7, 2, 3), (128, 128, 128, 128)),
        (lambda x: nd.avg_pool1d(x, 5, 3), (86, 86, 86, 82)),
        (lambda x: nd.max_pool1d(x, 9, 1, 8), (256, 256, 256, 256, 8)),
        (lambda x: nd.adaptive_max_pool1d(x, 250), (63, 63, 63, 61)),
        (lambda x: nd.adaptive_avg_pool1d(x, 1100), (256, 256, 256, 256, 76)),
    ],
)
@pytest.mark.filterwarnings("error")
def test_even_chunks_stay_even_so_that_zarr_stores_them(call, chunks, tmp_path):
    x = np.random.default_rng(0).integers(99, size=1024).astype(float)
    lazy = call(da.from_array(x, 256))
    assert lazy.chunks == (chunks,)
    lazy.to_zarr(tmp_path / "pooled")
    assert_identical(da.from_zarr(tmp_path / "pooled").compute(), call(x))


def test_unpool():
    x = np.random.default_rng(0).normal(size=(3, 12, 14))
    y, indices = nd.max_pool2d(da.from_array(x, (2, 5, 3)), 3, 2, return_indices=True)
    expected = nd.max_unpool2d(y.compute(), indices.compute(), 3, 2, output_size=x.shape)
    for given in (indices, indices.compute()):
        assert_identical(nd.max_unpool2d(y, given, 3, 2, output_size=x.shape).compute(), expected)


def test_empty_results():
    assert nd.max_pool1d(da.ones((0, 8)), 2, return_indices=True)[1].compute().shape == (0, 4)
    assert nd.adaptive_avg_pool1d(da.ones((3, 8)), 0).compute().shape == (3, 0)


@pytest.mark.gpu
def test_chunks_on_a_gpu():
    if reason := nd.backends()["cuda"]:
        pytest.skip(reason)
    import cupy

    x = np.random.default_rng(0).normal(size=(3, 50, 60))
    lazy = nd.adaptive_max_pool2d(da.from_array(cupy.asarray(x), 20), 7, return_indices=True)
    for result, expected in zip(dask.compute(*lazy), nd.adaptive_max_pool2d(x, 7, return_indices=True), strict=True):
        assert isinstance(result, cupy.ndarray)
        assert_identical(result, expected)


@pytest.mark.parametrize(
    ("call", "kind", "text"),
    [
        (lambda x: nd.vjp(nd.max_pool1d, x, 2), TypeError, "input is a Dask array, which only pooling functions take"),
        (lambda x: nd.avg_pool_backward(x, (16,), (2,)), TypeError, "grad_output is a Dask array"),
        (lambda x: nd.max_pool1d(x, 9), ValueError, "does not fit"),
        (lambda x: nd.max_pool1d(x[x > 0], 2), ValueError, "compute_chunk_sizes"),
        (lambda x: nd.avg_pool1d(x, 2, where=np.ones(1234, bool)), ValueError, "does not broadcast"),
        (lambda x: nd.avg_pool1d(x.astype("u1"), 2, nodata=-1), ValueError, "nodata=-1 does not fit"),
        (lambda x: nd.max_pool1d(x, 2, out=np.ones(4)), TypeError, "out cannot be used"),
    ],
)
def test_refusals(call, kind, text):
    with pytest.raises(kind, match=text):
        call(da.ones(8, chunks=3))
