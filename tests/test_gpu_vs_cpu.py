"""Every backend against the NumPy mirror: values, indices and gradients."""

import numpy as np
import pytest

import ndpool as nd
from benchmarks.workloads import layers

from .random_cases import torch_case, wider_case
from .support import FLOATS, Case, Mirrored


def shrunk(layer):
    """A benchmark layer with fewer and smaller planes."""
    function, arguments = layer.call
    sizes = [size if size <= 64 else {112: 48, 224: 32, 223: 47}.get(size, 800) for size in layer.shape[2:]]
    sizes = sizes if layer.rank < 3 else [6, 10, 24]
    return Case(function, (1, 8, *sizes), tuple(arguments), {}, np.float32, layer.channels_last)


@pytest.mark.parametrize("case", [shrunk(layer) for layer in layers("cpu", ["float32"])], ids=str)
def test_layers_of_real_networks(target, case):
    Mirrored(case).check_all(target)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("function", [nd.max_pool2d, nd.avg_pool2d])
def test_dtypes(target, function, dtype):
    Mirrored(Case(function, (3, 5, 12, 16), (3, 2, 1), dtype=dtype)).check_all(target)


@pytest.mark.parametrize("seed", range(12))
def test_random_geometry(target, seed):
    Mirrored(torch_case(np.random.default_rng(seed), np.float32), seed).check_all(target)


@pytest.mark.parametrize("seed", range(16))
def test_random_axes_padding_and_dilation(target, seed):
    Mirrored(wider_case(np.random.default_rng(seed), np.float32), seed).check_all(target)


@pytest.mark.parametrize("function", [nd.max_pool, nd.avg_pool])
def test_six_axes(target, function):
    Mirrored(Case(function, (2, 3, 4, 3, 2, 3, 4), ((2,) * 6, 1))).check_all(target)


@pytest.mark.parametrize("function", [nd.max_pool2d, nd.avg_pool2d])
def test_planes_larger_than_any_tile(target, function):
    Mirrored(Case(function, (1, 2, 301, 277), (3, 2, 1))).check_all(target)


@pytest.mark.parametrize("last", [False, True])
def test_a_stride_near_the_limit_of_int32(target, last):
    Mirrored(Case(nd.max_pool2d, (1, 8, 9, 9), (3, (2**29, 2)), last=last)).check_all(target)
