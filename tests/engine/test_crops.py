"""Views with gaps between their rows."""

from contextlib import contextmanager
from functools import partial
from unittest import mock

import ml_dtypes
import numpy as np
import pytest

import ndpool as nd
from benchmarks.cliffs import extra_bytes
from ndpool.engine import crops
from ndpool.engine.host import HostAllocator
from tests.support.mirror import CPU


@contextmanager
def copies():
    """Gives a list, which then gets the bytes of each."""
    sizes = []
    with mock.patch.object(HostAllocator, "dense", autospec=True, side_effect=HostAllocator.dense) as dense:
        yield sizes
    sizes += [call.args[1].nbytes for call in dense.mock_calls if not call.args[1].flags.c_contiguous]


def crop_among(gaps, dtype, cut):
    whole = np.full((2, 300, 140), gaps, dtype)
    whole[cut] = np.random.default_rng(0).integers(0, 9, whole[cut].shape)
    return whole[cut]


@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize(("gaps", "dtype"), [(np.nan, "f4"), (3e38, ml_dtypes.bfloat16), (-0.0, "f8")])
@pytest.mark.parametrize(
    ("function", "options"),
    [
        (nd.max_pool2d, {"kernel_size": 3, "stride": 2, "padding": ((1, 0), (2, 0)), "return_indices": True}),
        (nd.min_pool2d, {"kernel_size": (40, 3), "stride": (20, 1)}),
        (nd.avg_pool2d, {"kernel_size": 16, "stride": 1}),
        (nd.adaptive_max_pool2d, {"output_size": (47, 7)}),
        (nd.adaptive_max_pool2d, {"output_size": 1, "return_indices": True}),
        (nd.median_pool, {"kernel_size": (3, 3), "stride": 1}),
    ],
)
def test_a_crop_is_pooled_where_it_lies(cpu, gaps, dtype, function, options):
    x = crop_among(gaps, dtype, np.s_[:, :-9, :-11])
    with cpu.active():
        with copies() as sizes:
            y = function(x, **options)
        assert not sizes and "after a copy" not in nd.explain(function, x, **options)
        np.testing.assert_array_equal(y, function(x.copy(), **options))


@pytest.mark.parametrize(
    ("cut", "options"),
    [
        (np.s_[:, :, 9:], {}),  # the last row's gap would be beyond the array
        (np.s_[:, :, :-9], {"padding": 1}),
        (np.s_[:, :, :-10], {"ceil_mode": True}),
        (np.s_[:, :, :70], {}),
        (np.s_[:, ::-1, :-9], {}),
    ],
)
def test_other_crops_are_copied(cut, options):
    x = crop_among(np.nan, "f4", cut)
    with copies() as sizes:
        y = nd.max_pool2d(x, 3, 2, **options)
    assert sizes == [x.nbytes]
    np.testing.assert_array_equal(y, nd.max_pool2d(x.copy(), 3, 2, **options))


@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize(
    ("function", "options"),
    [
        (nd.max_pool2d, {"kernel_size": 3, "stride": 2, "padding": 1, "return_indices": True}),
        (nd.avg_pool2d, {"kernel_size": 4, "stride": 3, "padding": 2, "ceil_mode": True}),
        (nd.adaptive_max_pool2d, {"output_size": (47, 7)}),
        (nd.median_pool, {"kernel_size": (3, 3), "stride": 2}),
    ],
)
def test_a_large_crop_is_never_copied_whole(cpu, function, options, monkeypatch):
    monkeypatch.setattr(crops, "COPIED_BYTES", 2**14)
    x = np.random.default_rng(0).integers(0, 9, (2, 300, 140)).astype("f4")[:, ::-1, 9:-9]
    with cpu.active(), copies() as sizes:
        np.testing.assert_array_equal(function(x, **options), function(x.copy(), **options))
    assert 0 < max(sizes) < 2**15


@pytest.mark.parametrize("cpu", CPU)
def test_a_crop_beside_wide_weights_takes_at_most_three_times_its_memory(cpu):
    x, weights = np.ones((800, 1700, 4), "f4")[..., :3], np.random.default_rng(0).random((800, 1, 3))
    run = partial(nd.avg_pool, x, 73, 1, dilation=9, axes=(0, 1), nan="omit", weights=weights)
    with cpu.active():
        y = run()
        assert extra_bytes(run) < 3 * (x.nbytes + y.nbytes)
    assert (y == 1).all()
