"""Padding modes on arrays large enough for the compiled copies and for tiles."""

import numpy as np
import pytest

import ndpool as nd
from benchmarks.cliffs import extra_bytes
from ndpool.engine import dispatch
from ndpool.model.borders import MODES
from tests.support.mirror import CPU

SHAPE, PADS = (300, 310, 3), ((50, 60), (70, 45))
LAYOUTS = {"C": np.asarray, "F": np.asfortranarray, "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1]}


def padded(array, mode):
    return np.pad(array, (*PADS, (0, 0)), mode)


@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("mode", MODES)
def test_results_indices_and_gradients_are_those_of_a_padded_copy(cpu, layout, mode):
    rng, window = np.random.default_rng(0), {"kernel_size": (5, 4), "stride": (2, 3), "axes": (0, 1)}
    x, bordered = LAYOUTS[layout](rng.random(SHAPE)), window | {"padding": PADS, "padding_mode": mode}
    cells = padded(np.arange(x.size).reshape(SHAPE), mode)
    with cpu.active():
        (y, indices), expected = nd.max_pool(x, **bordered, return_indices=True), nd.max_pool(padded(x, mode), **window)
        np.testing.assert_array_equal(y, expected)
        np.testing.assert_array_equal(x.reshape(-1, 3)[indices, range(3)], expected)
        dy = rng.random(y.shape)
        for function in nd.avg_pool, nd.var_pool:
            shares = nd.vjp(function, padded(x, mode), **window)[1](dy)
            total = np.ones(SHAPE)
            nd.vjp(function, x, **bordered)[1](dy, out=total, accumulate=True)
            np.testing.assert_allclose(total.ravel() - 1, np.bincount(cells.ravel(), shares.ravel()), 0, 1e-11)


@pytest.mark.parametrize("cpu", CPU)
def test_indices_and_a_variances_gradient_take_at_most_three_times_the_memory(cpu):
    x = np.random.default_rng(0).integers(0, 9, (1500, 2000)).astype("f2")
    options = {"kernel_size": (9, 19), "padding": "same", "padding_mode": "symmetric"}
    with cpu.active():
        y, pullback = nd.vjp(nd.var_pool, x, stride=(3, 3), **options)
        for run, size in (
            (lambda: pullback(y), 2 * x.nbytes + y.nbytes),
            (lambda: nd.max_pool(x, stride=1, return_indices=True, **options), 12 * x.size),
        ):
            run()
            assert extra_bytes(run) < 3 * size


@pytest.mark.parametrize("cpu", CPU)
def test_a_copy_within_one_array_holds_no_third(cpu):
    lines = np.arange(6 * 3_000_000, dtype="u4").reshape(6, -1)
    source, target = lines[:, :1_000_000], lines[:, 1_500_000:2_500_000]
    backend = dispatch.require(cpu.backend)
    assert extra_bytes(lambda: backend.copy(source, target)) < source.nbytes // 8
    np.testing.assert_array_equal(target, source)
