"""Every backend against the NumPy mirror: values, indices and gradients."""

import numpy as np
import pytest

import ndpool as nd
from benchmarks.workloads import layers
from ndpool.engine.numpy import plan
from tests.support.mirror import FLOATS, Case, Mirrored, Target
from tests.support.random_cases import torch_case, wider_case


def shrunk(layer):
    """A benchmark layer with fewer and smaller planes."""
    function, arguments = layer.call
    sizes = [size if size <= 64 else {112: 48, 224: 32, 223: 47}.get(size, 800) for size in layer.shape[2:]]
    sizes = sizes if layer.rank < 3 else [6, 10, 24]
    return Case(function, (1, 8, *sizes), tuple(arguments), {}, np.float32, layer.channels_last)


@pytest.mark.slow
@pytest.mark.parametrize("case", [shrunk(layer) for layer in layers("cpu", ["float32"])], ids=str)
def test_layers_of_real_networks(backend, case):
    Mirrored(case).check_all(backend)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("function", [nd.max_pool2d, nd.avg_pool2d])
def test_dtypes(backend, function, dtype):
    Mirrored(Case(function, (3, 5, 12, 16), (3, 2, 1), dtype=dtype)).check_all(backend)


@pytest.mark.parametrize("seed", range(12))
def test_random_geometry(backend, seed):
    Mirrored(torch_case(np.random.default_rng(seed), np.float32), seed).check_all(backend)


@pytest.mark.parametrize("seed", range(16))
def test_random_axes_padding_and_dilation(backend, seed):
    Mirrored(wider_case(np.random.default_rng(seed), np.float32), seed).check_all(backend)


@pytest.mark.parametrize("function", [nd.max_pool, nd.avg_pool])
def test_six_axes(backend, function):
    Mirrored(Case(function, (2, 3, 4, 3, 2, 3, 4), ((2,) * 6, 1))).check_all(backend)


@pytest.mark.parametrize("function", [nd.max_pool2d, nd.avg_pool2d])
def test_planes_larger_than_any_tile(backend, function):
    Mirrored(Case(function, (1, 2, 301, 277), (3, 2, 1))).check_all(backend)


@pytest.mark.parametrize("last", [False, True])
def test_a_stride_near_the_limit_of_int32(backend, last):
    Mirrored(Case(nd.max_pool2d, (1, 8, 9, 9), (3, (2**29, 2)), last=last)).check_all(backend)


@pytest.mark.parametrize("seed", range(60))
def test_numpys_folds_on_every_reduction(seed):
    """Without its strategy for tiny arrays, which would take most of these."""
    rng = np.random.default_rng(seed)
    case = wider_case(rng, rng.choice([*FLOATS, np.uint8, np.int64]))
    kwargs = {name: value for name, value in case.kwargs.items() if name != "count_include_pad"}
    norm = case._replace(
        function=nd.lp_pool,
        args=(rng.choice([0.5, 1, 3, np.inf]), *case.args[:2]),
        kwargs=kwargs | {"padding": case.args[2]},
    )
    omitting = case._replace(kwargs=case.kwargs | {"nan": "omit"})
    folds = plan.Planner(tuple(strategy for strategy in plan.REGISTRY if strategy.suits != "tiny arrays"))
    with Target("numpy").active(folds) as numpy:
        for each in (case, omitting, norm):
            Mirrored(each, seed).check_all(numpy)
