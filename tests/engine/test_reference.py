"""The NumPy mirror against what it does not share code with: PyTorch, plain loops and finite differences."""

from itertools import product

import numpy as np
import pytest

import ndpool as nd
from benchmarks.workloads import job_of
from ndpool.engine.dispatch import use_reference
from tests.support.mirror import Mirrored, assert_close, assert_identical, host
from tests.support.random_cases import torch_case, wider_case


@pytest.fixture(autouse=True)
def _mirror():
    with use_reference():
        yield


@pytest.mark.parametrize("seeds", np.arange(600).reshape(6, -1).tolist(), ids=lambda seeds: seeds[0])
def test_matches_pytorch_in_float64(seeds):
    import torch

    for seed in seeds:
        case = torch_case(np.random.default_rng(seed))
        ours = Mirrored(case, seed, huge=False)  # PyTorch's sums overflow
        x = torch.from_numpy(ours.x.copy()).requires_grad_()
        function = getattr(torch.nn.functional, case.function.__name__)
        if case.average:
            y = function(x, *case.args, **case.kwargs)
            assert_close(ours.y, y.detach().numpy(), ours.y_magnitude)
        else:
            y, indices = function(x, *case.args, **case.kwargs, return_indices=True)
            assert_identical(ours.y, y.detach().numpy())
            assert_identical(ours.indices, indices.numpy())
        y.backward(torch.from_numpy(ours.dy.copy()))
        assert_close(ours.pullback(ours.dy), x.grad.numpy(), ours.dx_magnitude)


@pytest.mark.parametrize("seed", range(80))
def test_matches_a_loop_over_windows(seed):
    rng = np.random.default_rng(seed)
    case = wider_case(rng, np.float64)
    x, dims = rng.normal(size=case.shape), case.kwargs["axes"]
    y, _ = case.vjp(x)
    axes = job_of(case.function, x, case.args, case.kwargs).problem.axes
    kernel, stride, dilation = *case.args[:2], case.kwargs["dilation"]
    for window in product(*(range(y.shape[dim]) for dim in dims)):
        block, divisor = x, 1
        for dim, o, k, s, d, axis in zip(dims, window, kernel, stride, dilation, axes, strict=True):
            taps = [o * s - axis.pad_lo + i * d for i in range(k)]
            real = [tap for tap in taps if 0 <= tap < axis.size]
            padded = [tap for tap in taps if tap < axis.size + axis.pad_hi]
            block = block.take(real, dim)
            divisor *= len(padded if case.kwargs.get("count_include_pad") else real)
        expected = block.sum(dims) / divisor if case.average else block.max(dims)
        np.testing.assert_allclose(np.moveaxis(y, dims, range(len(dims)))[window], expected, rtol=0, atol=1e-13)


@pytest.mark.parametrize("seed", range(8))
def test_gradients_match_finite_differences(target, seed):
    rng = np.random.default_rng(seed)
    case = (torch_case if seed % 2 else wider_case)(rng, np.float64)
    # Distinct integers, so that no step changes a winner.
    x = case.arrange(rng.permutation(np.prod(case.shape)).reshape(case.shape).astype(float))
    y, pullback = case.vjp(target.put(x))
    dy, direction = rng.normal(size=y.shape), rng.uniform(-0.25, 0.25, x.shape)
    above, below = (host(case.vjp(target.put(x + sign * direction))[0]) for sign in (1, -1))
    slope = np.vdot(host(pullback(target.put(dy))), direction)
    assert slope == pytest.approx(np.vdot(dy, above - below) / 2, abs=1e-9)


@pytest.mark.parametrize("seed", range(16))
def test_backward_functions_match_the_pullback(backend, seed):
    case = torch_case(np.random.default_rng(seed), np.float32)
    expected, axes = Mirrored(case, seed), range(2, len(case.shape))
    dy = backend.put(expected.dy)
    if not case.average:
        dx = nd.max_pool_backward(dy, backend.put(expected.indices), case.shape, axes=axes)
    elif "adaptive" in case.function.__name__:
        dx = nd.adaptive_avg_pool_backward(dy, case.shape, axes=axes)
    else:
        dx = nd.avg_pool_backward(dy, case.shape, *case.args, **case.kwargs)
    assert_close(dx, expected.pullback(expected.dy), expected.dx_magnitude)
