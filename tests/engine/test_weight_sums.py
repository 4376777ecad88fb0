"""The divisors of a weighted mean's gradient, worked out on the weights' own shape."""

from unittest import mock

import numpy as np
import pytest

import ndpool as nd
from ndpool.engine import pullback
from ndpool.engine.cuda.backend import CudaBackend
from tests.engine.test_followed_modes import assert_within_three_times
from tests.support.mirror import CPU, FLOATS, Target, assert_close
from tests.support.statistics import draw


@pytest.fixture
def sums(monkeypatch):
    """Small arrays go that way too."""
    monkeypatch.setattr(pullback, "LEAST_FACTORED", 0)
    with mock.patch.object(pullback, "weight_sums", wraps=pullback.weight_sums) as spy:
        yield spy


@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize("kind", ["avg", "adaptive_avg"])
def test_random_gradients_match_those_of_whole_weights(cpu, kind, sums):
    rng = np.random.default_rng(0)
    for dtype in FLOATS * 10:
        case = draw(rng, kind, dtype, ["weights"], size=12)
        whole = np.broadcast_to(case.options["weights"], case.x.shape).copy()
        dy = rng.integers(1, 5, case.job.output_shape).astype(dtype)
        with cpu.active():
            expected = case._replace(options=case.options | {"weights": whole}).pullback()(dy)
            assert_close(case.pullback()(dy), expected, expected)
    assert sums.call_count >= 10


@pytest.mark.parametrize("cpu", CPU)
def test_windows_share_by_their_cells_and_one_without_weight_gives_nothing(cpu, sums):
    x, weights = np.ones((4, 3)), np.array([[1], [3], [0], [0]])
    with cpu.active():
        dx = nd.vjp(nd.avg_pool, x, (2, 2), ceil_mode=True, weights=weights)[1](np.full((2, 2), 8.0))
    assert dx.tolist() == [[1, 1, 2], [3, 3, 6], [0, 0, 0], [0, 0, 0]]
    assert sums.call_count == 1


@pytest.mark.parametrize("cpu", CPU)
def test_the_sums_along_one_float16_line_are_held_once(cpu):
    options = {"kernel_size": 98708, "stride": 1, "dilation": 3, "padding": "same", "axes": 0, "weights": np.ones(1)}
    assert_within_three_times(cpu, nd.avg_pool, np.ones(2**22, "f2"), options)


def test_weights_that_cancel_leave_the_same_windows_empty_both_ways():
    with nd.use_backend("numpy"):
        y, pull = nd.vjp(nd.avg_pool, np.ones((600, 243)), (5, 3), weights=np.tile([0.1, 0.2, -0.3], 81))
        assert np.isnan(y).all()
        assert not pull(np.ones_like(y)).any()


@pytest.mark.linux
def test_the_portions_of_a_gpu_sum_their_own_weights(sums, monkeypatch):
    monkeypatch.setattr(CudaBackend, "unspared_bytes", 0)
    with Target("cuda").active():
        y, pull = nd.vjp(nd.avg_pool, np.ones((8, 4, 2), "f4"), (2, 2), weights=np.array([1.0, 3]))
        assert (pull(np.full_like(y, 8)) == [1, 3]).all()
