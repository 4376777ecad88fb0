"""Arrays that speak DLPack come back as their own kind."""

import numpy as np
import pytest

import ndpool as nd
from tests.support.mirror import assert_identical

X = np.random.default_rng(0).integers(-9, 9, (2, 3, 40, 41)).astype(np.float32)


class Exporter:
    """No more than DLPack asks for."""

    def __init__(self, array, device=None):
        self.array, self.device_type = array, device

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return (self.device_type, 0) if self.device_type else self.array.__dlpack_device__()


class Standard(Exporter):
    """An array of the array API standard, which is its own namespace."""

    device = "somewhere"

    def __array_namespace__(self):
        return Standard

    @staticmethod
    def from_dlpack(array, device):
        assert device == "somewhere"
        return Standard(np.from_dlpack(array))


def test_an_array_of_a_library_that_ndpool_has_never_heard_of():
    y, indices = nd.max_pool2d(Standard(X), 2, return_indices=True)
    assert type(y) is type(indices) is Standard
    assert_identical(y.array, nd.max_pool2d(X, 2))
    out = np.empty_like(y.array)
    assert nd.max_pool2d(Standard(X), 2, out=out) is out


def test_with_no_way_back_the_result_is_numpys():
    assert_identical(nd.avg_pool2d(Exporter(X), 2), nd.avg_pool2d(X, 2))


def test_a_device_that_ndpool_cannot_use():
    with pytest.raises(TypeError, match="DLPack device type 8"):
        nd.max_pool2d(Exporter(X, device=8), 2)
