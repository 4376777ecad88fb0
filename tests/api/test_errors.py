"""Bad input names the argument, its value and the input's shape, and changes nothing."""

import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import ndpool as nd
from ndpool import darknet
from ndpool.model.geometry import Axis
from tests.support.mirror import channels_last

SHAPE = (1, 2, 6, 6)
X, DY, INDICES = np.ones(SHAPE, np.float32), np.ones((1, 2, 3, 3), np.float32), np.zeros((1, 2, 3, 3), np.int64)


def raises(kind, text):
    return pytest.raises(kind, match=f"(?=.*{re.escape(text)})(?=.*{re.escape(str(SHAPE))})")


@pytest.mark.parametrize(
    ("function", "arguments", "kind", "text"),
    [
        (nd.max_pool2d, {"kernel_size": 0}, ValueError, "kernel_size=0"),
        (nd.max_pool2d, {"kernel_size": (2, -1)}, ValueError, "kernel_size=(2, -1)"),
        (nd.max_pool2d, {"kernel_size": 2.0}, TypeError, "kernel_size=2.0"),
        (nd.max_pool2d, {"kernel_size": "2"}, TypeError, "kernel_size='2'"),
        (nd.max_pool2d, {"kernel_size": None}, TypeError, "kernel_size=None"),
        (nd.max_pool2d, {"kernel_size": 10**12}, ValueError, f"kernel_size={10**12}"),
        (nd.max_pool2d, {"kernel_size": (2, 2, 2)}, ValueError, "each of the 2 pooled axes"),
        (nd.max_pool2d, {"kernel_size": 7}, ValueError, "does not fit"),
        (nd.max_pool, {"kernel_size": 2}, ValueError, "write kernel_size=(2, 2)"),
        (nd.max_pool, {"kernel_size": (1,) * 5}, ValueError, "would pool 5 axes"),
        (nd.max_pool2d, {"kernel_size": 2, "stride": 0}, ValueError, "stride=0"),
        (nd.max_pool2d, {"kernel_size": 2, "stride": True}, TypeError, "stride=True"),
        (nd.max_pool2d, {"kernel_size": 2, "dilation": 0}, ValueError, "dilation=0"),
        (nd.max_pool2d, {"kernel_size": 2, "padding": -1}, ValueError, "padding=-1"),
        (nd.max_pool2d, {"kernel_size": 2, "padding": 2}, ValueError, "holds no input"),
        (nd.max_pool2d, {"kernel_size": 2, "padding": 1, "dilation": 7}, ValueError, "holds no input"),
        (nd.max_pool2d, {"kernel_size": 2, "padding": "full"}, ValueError, "padding='full'"),
        (nd.max_pool2d, {"kernel_size": 2, "padding": [(0, 0, 0), 0]}, ValueError, "(low, high) pairs"),
        (nd.max_pool2d, {"kernel_size": 2, "ceil_mode": "no"}, TypeError, "ceil_mode='no'"),
        (nd.max_pool2d, {"kernel_size": 2, "axes": (3, 2)}, ValueError, "axes=(3, 2)"),
        (nd.max_pool2d, {"kernel_size": 2, "axes": (3, -1)}, ValueError, "axes=(3, -1)"),
        (nd.max_pool2d, {"kernel_size": 2, "axes": (3, 4)}, ValueError, "axes=(3, 4)"),
        (nd.max_pool2d, {"kernel_size": 2, "axes": 3}, ValueError, "axes=3 must name 2"),
        (nd.avg_pool2d, {"kernel_size": 2, "divisor_override": 0}, ValueError, "divisor_override=0"),
        (nd.min_pool2d, {"kernel_size": 2, "padding": 10**12}, ValueError, f"padding={10**12}"),
        (nd.avg_pool2d, {"kernel_size": 2, "nan": "skip"}, ValueError, "nan='skip'"),
        (nd.lp_pool, {"norm_type": 0, "kernel_size": (2, 2)}, ValueError, "norm_type=0"),
        (nd.lp_pool, {"norm_type": np.nan, "kernel_size": (2, 2)}, ValueError, "norm_type=nan"),
        (nd.lp_pool, {"norm_type": "fro", "kernel_size": (2, 2)}, TypeError, "norm_type='fro'"),
        (nd.adaptive_avg_pool2d, {"output_size": -1}, ValueError, "output_size=-1"),
        (nd.adaptive_avg_pool2d, {"output_size": None}, TypeError, "output_size=None"),
        (nd.adaptive_max_pool2d, {"output_size": 10**12}, ValueError, f"output_size={10**12}"),
        (nd.adaptive_max_pool2d, {"output_size": 2**31 - 1}, ValueError, "too large"),
    ],
)
def test_bad_arguments(function, arguments, kind, text):
    out = np.full_like(DY, 7)
    with raises(kind, text):
        function(X, **arguments, out=out)
    assert (out == 7).all()


@pytest.mark.parametrize(
    ("call", "kind", "text"),
    [
        (lambda: nd.max_pool2d(X.astype(complex), 2), TypeError, "complex128"),
        (lambda: nd.max_pool2d(X.astype(object), 2), TypeError, "object"),
        (lambda: nd.vjp(nd.max_pool2d, np.ma.masked_array(X), 2), TypeError, "masked"),
        (lambda: nd.max_pool2d([np.ma.masked_array(X[0])], 2), TypeError, "masked"),
        (lambda: nd.avg_pool2d(X.astype("u1"), 2, out=DY.astype("u1")), TypeError, "needs float32"),
        (lambda: nd.max_pool2d(X, 2, out=as_strided(DY.copy(), strides=(72, 36, 8, 4))), ValueError, "overlaps itself"),
        (lambda: darknet.maxpool_forward(X.astype(int), 2, 2), TypeError, "int64"),
        (lambda: nd.max_pool2d(X, 2, out=X.copy()), ValueError, "out has shape"),
        (lambda: nd.max_pool2d(X, 2, out=DY.astype(float)), TypeError, "out has dtype float64"),
        (lambda: nd.max_pool2d(X, 2, out=DY.tolist()), TypeError, "out must be"),
        (lambda: nd.max_pool2d(X, 2, out=X[..., :3, :3]), ValueError, "out overlaps"),
        (lambda: nd.max_pool2d(X, 2, out=np.broadcast_to(DY, DY.shape)), ValueError, "read-only"),
        (lambda: nd.vjp(nd.max_pool2d, X, 2)[1](X), ValueError, "dy has shape"),
        (lambda: nd.vjp(nd.max_pool2d, X, 2)[1](DY * 1j), TypeError, "dy has dtype"),
        (lambda: nd.vjp(nd.max_pool2d, X, 2)[1](DY, accumulate=True), ValueError, "needs out"),
        (lambda: nd.avg_pool_backward(DY, SHAPE, (3, 3)), ValueError, "grad_output has shape"),
        (lambda: nd.adaptive_avg_pool_backward(DY[0], SHAPE, axes=(2, 3)), ValueError, "as many axes"),
        (lambda: nd.adaptive_avg_pool_backward(DY, SHAPE, axes=3), ValueError, "grad_output has shape"),
        (lambda: nd.max_pool_backward(DY, DY, SHAPE, axes=(2, 3)), TypeError, "indices has dtype"),
        (lambda: nd.max_pool_backward(DY, INDICES[0], SHAPE, axes=(2, 3)), ValueError, "indices has shape"),
        (lambda: nd.max_pool_backward(DY, INDICES, SHAPE, axes=None), TypeError, "axes=None"),
        (lambda: nd.max_pool_backward(channels_last(DY), INDICES + 36, SHAPE, axes=(2, 3)), ValueError, "hold 36"),
        (lambda: darknet.maxpool_forward(X, 2, 2, rule="new"), ValueError, "rule='new'"),
        (lambda: darknet.maxpool_forward(X, 2, 7), ValueError, "gives no output"),
        (lambda: darknet.maxpool_forward(X, 2, 2, -1), ValueError, "padding=-1"),
        (lambda: darknet.maxpool_backward(DY, INDICES + 72, X.copy()), ValueError, "indices hold 72"),
        (lambda: darknet.avgpool_backward(DY, X.copy()), ValueError, "delta has shape"),
    ],
)
def test_bad_arrays(call, kind, text):
    with raises(kind, text):
        call()


@pytest.mark.parametrize(
    ("call", "kind", "text"),
    [
        (lambda: nd.max_pool1d("abc", 2), TypeError, "input must be an array or a nested list"),
        (lambda: nd.max_pool1d([[1.0], [1.0, 2.0]], 2), ValueError, "input is not a rectangular"),
        (lambda: nd.max_pool1d(np.ones((2, 0)), 2), ValueError, "empty axis"),
        (lambda: nd.max_pool2d(np.ones(4), 2), ValueError, "the input has 1"),
        (lambda: nd.avg_pool_backward(DY, 6, (2, 2)), TypeError, "input_shape=6"),
        (lambda: nd.vjp(lambda a: nd.max_pool2d(a + 1, 2), X), TypeError, "not a wrapper or a chain"),
        (lambda: nd.max_pool(np.array(1.0), 2, axes=0), ValueError, "no axis to pool"),
        (lambda: nd.vjp(np.sum, X), TypeError, "must be one of ndpool's pooling functions"),
        (lambda: darknet.avgpool_forward(X[0]), ValueError, "take (N, C, H, W)"),
    ],
)
def test_other_mistakes(call, kind, text):
    with pytest.raises(kind, match=re.escape(text)):
        call()


@pytest.mark.parametrize(("good", "bad"), [(1, 1.0), (1, True), ((1, 1), (1, 1.0)), ((1, 1), (True, 1))])
def test_an_equal_value_that_was_accepted_excuses_nothing(good, bad):
    nd.max_pool2d(X, good)
    with raises(TypeError, f"kernel_size={bad}"):
        nd.max_pool2d(X, bad)


def holding_itself():
    endless = []
    endless += [endless, endless]
    return endless


ABSURD = {
    "long-range": range(10**10),
    "endless-range": range(10**30),
    "huge-integer": 10**5000,
    "long-list": [0] * 10**6,
    "long-text": "x" * 10**6,
    "holding-itself": holding_itself(),
    "large-array": np.zeros((1000, 1000)),
}
TAKERS = {
    **{
        name: lambda value, name=name: nd.max_pool(X, **{"kernel_size": (2, 2), name: value})
        for name in ("kernel_size", "stride", "dilation", "ceil_mode", "return_indices", "axes", "nan", "out")
    },
    "padding": lambda value: nd.max_pool2d(X, 2, padding=value),
    "pad-pair": lambda value: nd.max_pool2d(X, 2, padding=[value, 0]),
    "output_size": lambda value: nd.adaptive_avg_pool(X, value),
    "unpooled": lambda value: nd.max_unpool2d(DY, INDICES, 2, output_size=value),
    "indices": lambda value: nd.max_unpool2d(DY, value, 2),
    "norm_type": lambda value: nd.lp_pool(X, value, (2, 2)),
    "input": lambda value: nd.max_pool3d(value, 2),
    "input_shape": lambda value: nd.avg_pool_backward(DY, value, (2, 2)),
    "function": lambda value: nd.vjp(value, X),
    "backend": lambda value: nd.use_backend(value).__enter__(),
    "rule": lambda value: darknet.maxpool_forward(X, 2, 2, rule=value),
    "regular_pool": lambda value: nd.convert.regular_pool(value, 2),
    "ops": lambda value: nd.convert.Limits(value),
    "limits-padding": lambda value: nd.convert.Limits(padding=value),
}


@pytest.mark.parametrize("value", ABSURD)
@pytest.mark.parametrize("taker", TAKERS)
def test_absurd_values_get_a_short_message(taker, value):
    with pytest.raises((TypeError, ValueError)) as caught:
        TAKERS[taker](ABSURD[value])
    assert len(str(caught.value)) < 400


def test_a_dilation_beyond_the_axis_is_checked_without_a_walk_over_its_windows(monkeypatch):
    seen, cells = [], Axis.cells
    monkeypatch.setattr(Axis, "cells", lambda *arguments: seen.append(1) or cells(*arguments))
    x = np.arange(10**6).astype("u1")
    np.testing.assert_array_equal(nd.max_pool1d(x, 3, 1, x.size + 1, x.size + 1), x)
    assert len(seen) < 100


def masked_arrays():
    import pint
    from astropy.utils.masked import Masked

    masked = np.ma.masked_array(X, X > 0)
    return {"astropy": Masked(X, X > 0), "pint": pint.UnitRegistry().Quantity(masked, "m")}


@pytest.mark.parametrize("library", ["astropy", "pint"])
def test_no_mask_is_ignored(library):
    masked = masked_arrays()[library]
    for call in (
        lambda: nd.avg_pool2d(masked, 2),
        lambda: nd.avg_pool2d([masked[0]], 2),
        lambda: nd.vjp(nd.avg_pool2d, masked, 2),
        lambda: nd.vjp(nd.avg_pool2d, X, 1)[1](masked),
        lambda: nd.avg_pool_backward(masked, SHAPE, (1, 1)),
    ):
        with raises(TypeError, "masked array"):
            call()
    with raises(TypeError, "out must be"):
        nd.avg_pool2d(X.copy(), 1, out=masked)


def test_lists_are_read_anew_and_never_taken_for_an_equal_one():
    x, kernel, padding = np.zeros((1, 6, 6)), [2, 1], [[0, 1], [0, 0]]
    assert nd.max_pool2d(x, kernel, 1, padding).shape == (1, 6, 6)
    for equal in [2.0, 1], [2, True]:
        with pytest.raises(TypeError, match=re.escape(f"kernel_size={equal} must be made of integers")):
            nd.max_pool2d(x, equal, 1, padding)
    kernel[1], padding[0][1] = 3, 0
    assert nd.max_pool2d(x, kernel, 1, padding).shape == (1, 5, 4)
    with pytest.raises(ValueError, match=re.escape("kernel_size=[0, 1] must be")):
        nd.max_pool2d(x, kernel_size=[0, 1])
