"""Whatever numpy.asarray reads."""

import numpy as np
import pytest

import ndpool as nd

X = np.arange(24, dtype=np.uint8).reshape(4, 6)


def in_hdf5(folder):
    return pytest.importorskip("h5py").File(folder / "x.h5", "w").create_dataset("x", data=X.astype(">u2"))


HOLDERS = {
    "pandas": lambda folder: pytest.importorskip("pandas").DataFrame(X),
    "pillow": lambda folder: pytest.importorskip("PIL.Image").fromarray(X),
    "hdf5": in_hdf5,
    "zarr": lambda folder: pytest.importorskip("zarr").create_array(folder / "x.zarr", data=X, chunks=(3, 3)),
}


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_it_gives_a_numpy_array(hold, tmp_path):
    held = hold(tmp_path)
    y, pullback = nd.vjp(nd.avg_pool2d, held, 1)
    results = nd.max_pool2d(held, 2), nd.sum_pool(X, (4, 6), where=held), y, pullback(held)
    for result, expected in zip(results, (X[1::2, 1::2], [[X.sum()]], X, X), strict=True):
        assert type(result) is np.ndarray
        np.testing.assert_array_equal(result, expected)


def test_it_can_stand_beside_any_kind_of_input():
    weights, da = pytest.importorskip("pandas").Series([3, 1]), pytest.importorskip("dask.array")
    for x in (
        np.ma.masked_array([1.0, 5]),
        da.from_array(np.array([1.0, 5])),
        pytest.importorskip("torch").tensor([1.0, 5]),
    ):
        assert float(nd.avg_pool1d(x, 2, weights=weights)[0]) == 2


def test_pandas_missing_values_and_text():
    pd = pytest.importorskip("pandas")
    assert nd.avg_pool1d(pd.Series([2, None, 4, 6], dtype="Int16"), 2, nan="omit").tolist() == [2, 5]
    with pytest.raises(TypeError, match="has dtype object"):
        nd.avg_pool(pd.DataFrame({"a": [1, 2], "b": ["x", "y"]}), 2, axes=0)


def test_a_variable_that_reads_as_a_masked_array_stays_masked():
    class Variable:
        def __array__(self, dtype=None, copy=None):
            return np.ma.masked_equal([2, -9999, 4, 6], -9999)

    assert nd.avg_pool1d(Variable(), 2).tolist() == [2, 5]
    with pytest.raises(TypeError, match="masked array"):
        nd.vjp(nd.avg_pool1d, Variable(), 2)
