"""Unpooling and its gradient. PyTorch's own samples are in test_opinfo.py."""

import ml_dtypes
import numpy as np
import pytest

import ndpool as nd
from tests.support.mirror import assert_identical, channels_last, host


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.int8])
def test_the_last_duplicate_wins_and_each_gets_the_gradient(target, dtype):
    x, indices = target.put(np.array([1, 2, 3, 4], dtype)), target.put(np.array([5, -1, 5, 0], np.int32))
    y, pullback = nd.vjp(nd.max_unpool1d, x, indices, 2, output_size=6)
    indices[...] = 0
    assert_identical(y, np.array([4, 0, 0, 0, 0, 3], dtype))
    dy = target.put(np.arange(10.0, 16))
    dx = pullback(dy)
    assert host(dx).tolist() == [15, 0, 15, 10]
    assert pullback(dy, out=dx, accumulate=True) is dx
    assert host(dx).tolist() == [30, 0, 30, 20]


def test_many_duplicates(target):
    y = nd.max_unpool1d(target.put(np.arange(3000.0)), target.put(np.arange(3000) % 3), 1, output_size=3)
    assert host(y).tolist() == [2997, 2998, 2999]


@pytest.mark.parametrize("arrange", [np.asarray, channels_last])
def test_it_undoes_pooling_in_either_layout(target, arrange):
    x = np.random.default_rng(0).permutation(2 * 3 * 6 * 8).reshape(2, 3, 6, 8).astype(np.float32)
    y, indices = nd.max_pool2d(target.put(arrange(x)), 2, return_indices=True)
    restored = nd.max_unpool2d(y, indices.copy("C"), 2)
    assert_identical(restored, np.where(x == host(y).repeat(2, 2).repeat(2, 3), x, 0))
    assert restored.strides == arrange(x).strides


@pytest.mark.parametrize(
    ("arguments", "shape"),
    [
        ({"stride": 2, "padding": 1}, (2, 5, 7)),
        ({"padding": [(0, 1), (2, 0)]}, (2, 8, 10)),
        ({"output_size": (2, 40, 3)}, (2, 40, 3)),
        ({"output_size": 6, "padding": "same"}, (2, 6, 6)),
        ({"axes": (0, 2)}, (6, 3, 12)),
    ],
)
def test_output_size(arguments, shape):
    assert nd.max_unpool2d(np.ones((2, 3, 4)), np.zeros((2, 3, 4), int), 3, **arguments).shape == shape


@pytest.mark.parametrize("index", [4, -2, 2**32 + 1])
def test_indices_out_of_range_write_nothing(target, index):
    arguments = nd.max_unpool1d, target.put(np.ones((2, 2))), target.put(np.full((2, 2), index)), 2
    if target.backend.startswith("cuda"):
        y, pullback = nd.vjp(*arguments)
        assert not host(y).any()
        assert not host(pullback(y + 1)).any()
    else:
        with pytest.raises(ValueError, match=f"indices hold {index}, but must be from -1 to 3"):
            nd.vjp(*arguments)


def test_an_empty_batch(target):
    y, pullback = nd.vjp(nd.max_unpool1d, target.put(np.ones((0, 2))), target.put(np.ones((0, 2), int)), 2)
    assert (y.shape, pullback(y).shape) == ((0, 4), (0, 2))


@pytest.mark.parametrize(
    ("arguments", "kind", "text"),
    [
        ({"padding": "same"}, ValueError, "output_size is needed"),
        ({"padding": 9}, ValueError, "leaves no output"),
        ({"output_size": (5, 6, 8)}, ValueError, "changes an axis that is not pooled"),
        ({"output_size": 10**12}, ValueError, "output_size="),
        ({"output_size": 2**31 - 1}, ValueError, "too large"),
        ({"indices": np.zeros((2, 3, 4))}, TypeError, "indices has dtype float64"),
        ({"indices": np.zeros((3, 4), int)}, ValueError, "indices has shape"),
    ],
)
def test_bad_arguments(arguments, kind, text):
    with pytest.raises(kind, match=text):
        nd.max_unpool2d(np.ones((2, 3, 4)), **{"indices": np.zeros((2, 3, 4), int), "kernel_size": 2} | arguments)
