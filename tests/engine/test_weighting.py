"""Weighted means and their gradients, where float64 beside narrow cells would take too much memory."""

from functools import partial
from unittest import mock

import ml_dtypes
import numpy as np
import pytest

import ndpool as nd
from benchmarks.cliffs import extra_bytes
from ndpool.engine import cutting, weighting
from ndpool.engine.backend import Backend
from ndpool.engine.numba import NumbaBackend
from tests.support.mirror import CPU, FLOATS, assert_identical
from tests.support.statistics import FEATURES, Statistic, draw


@pytest.fixture
def factored(monkeypatch):
    """Sends every call that can go that way there, with few sums at a time. Lists the blocks."""
    blocks, pool_block, init = [], weighting.Factored._pool_block, weighting.Factored.__init__

    def with_little_room(self, *args):
        init(self, *args)
        self.allowance = 16 * 20

    def noted(self, backend, pool, part, *arrays):
        blocks.append(part)
        pool_block(self, backend, pool, part, *arrays)

    monkeypatch.setattr(weighting.Factored, "__init__", with_little_room)
    monkeypatch.setattr(weighting.Factored, "is_needed", lambda self: any(self.along) and self.x.itemsize < 8)
    monkeypatch.setattr(weighting.Factored, "_pool_block", noted)
    return blocks


@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize("kind", ["avg", "adaptive_avg"])
def test_random_calls_match_the_mirror(cpu, kind, factored):
    dtypes = [*(t for t in FLOATS if t is not np.float64), np.uint8, np.int32, np.bool_]
    for seed in range(60 if cpu.backend == "numpy" else 6):
        rng = np.random.default_rng(seed)
        features = ["weights", *(own for own in FEATURES if rng.random() < 0.5)]
        case = draw(rng, kind, dtypes[seed % len(dtypes)], features, 1 + seed % 3, size=16)
        weights = np.broadcast_to(case.options["weights"], case.x.shape)
        even = case.job.call.windows.dims[seed % len(case.job.call.windows.dims)]
        with cpu.active() as active:
            case._replace(options=case.options | {"weights": weights.take([0], even)}).check_all(active)
    assert len(factored) > 6


@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize(("stride", "blocks"), [((1, 9), False), ((9, 1), True)], ids=["weighted-first", "plain-first"])
@pytest.mark.parametrize(("dtype", "mode"), [("f2", None), ("i4", "reflect"), ("f4", None)])
def test_with_no_cell_missing_either_kind_of_axis_can_go_first(cpu, factored, stride, blocks, dtype, mode):
    rng = np.random.default_rng(0)
    x, weights = rng.integers(0, 99, (2, 30, 70)).astype(dtype), rng.integers(0, 9, 70).astype("f8")
    weights[20:45] = 0
    if dtype == "f4":
        x[0, 5, 46], x[1, 9, 44] = np.inf, np.nan
    options = {"kernel_size": (13, 17), "stride": stride, "padding": "same", "padding_mode": mode, "weights": weights}
    with cpu.active() as active:
        nd.avg_pool(x, **options)
        assert bool(factored) == blocks
        Statistic(nd.avg_pool, x, options).check_all(active)


@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize("masked", [(1, 1, 1, 1), (2, 9, 1, 1), (1, 1, 11, 3), (2, 9, 11, 1)])
def test_a_mask_that_broadcasts_is_counted_as_it_is(cpu, factored, masked):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 99, (2, 9, 11, 6)).astype("f4")[..., ::2]
    options = {"kernel_size": (7, 5), "stride": (2, 1), "padding": "same", "padding_mode": ["wrap", None]}
    options |= {"axes": (1, 2), "weights": rng.random((11, 3)), "where": rng.random(masked) < 0.7, "min_count": 9}
    with cpu.active() as active:
        Statistic(nd.avg_pool, x, options).check_all(active)
    assert factored


@pytest.mark.parametrize(("weighted", "is_factored"), [((1, 60, 70), True), ((50, 1, 70), False)])
def test_weights_are_spread_if_their_own_axis_shrinks_the_array_first(weighted, is_factored, monkeypatch):
    monkeypatch.setattr(cutting, "LEAST_ALLOWANCE", 0)
    monkeypatch.setattr(NumbaBackend, "forward_unspread", Backend.forward_unspread)
    x = np.zeros((50, 60, 70), "f4")
    with nd.use_backend("numba"), mock.patch.object(weighting.Factored, "pool") as pool:
        nd.avg_pool(x, (30, 30, 30), (12, 1, 1), "same", nan="omit", weights=np.ones(weighted))
    assert pool.called == is_factored


@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize(
    ("weights", "options", "expected"),
    [
        ([3, -1], {}, np.float32([2.5, 0.5, np.nan, 4])),
        ([1, -1], {}, np.float32([2.5, np.nan, np.nan, 4])),
        ([1, 3], {"min_count": 3}, np.float32([np.nan, 3, np.nan, np.nan])),
        ([1, 1], {"dtype": "u1", "nodata": 99}, np.uint8([2, 2, 99, 4])),
    ],
)
def test_signs_counts_and_ties(cpu, factored, weights, options, expected):
    x = np.uint8([[[2, 3], [9, 9]], [[1, 2], [3, 4]], [[9, 9], [9, 9]], [[9, 9], [4, 9]]])
    with cpu.active():
        y = nd.avg_pool(x, (2, 2), weights=np.array(weights)[:, None], where=x != 9, **options)
    assert factored
    assert_identical(y.ravel(), expected)


@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize(
    ("shape", "weighted", "kernel", "options"),
    [
        ((2000, 3000), (2000, 1), (2000, 3000), {"nodata": 7}),
        ((2000, 3000), (1, 3000), (1200, 1800), {"nodata": 7, "stride": (1, 5)}),
        ((2000, 3000), (2000, 1), (2000, 1801), {"stride": 1, "padding": (0, 900)}),
        ((2000, 3000), (1, 3000), (1200, 1800), {"stride": (1, 50), "padding": (0, 900)}),
        ((1400, 1500, 3), (3,), (1400, 1500), {"nodata": 7, "dtype": "u1"}),
    ],
    ids=["global", "overlapping", "nothing-missing", "weighted-first", "by-channel"],
)
def test_they_take_at_most_three_times_the_memory(cpu, shape, weighted, kernel, options):
    rng = np.random.default_rng(0)
    x, weights = rng.integers(0, 256, shape, np.uint8), rng.random(weighted)

    def call():
        return nd.avg_pool(x, kernel, axes=(0, 1), weights=weights, **options)

    with cpu.active():
        y = call()
        assert extra_bytes(call) < 3 * (x.nbytes + y.nbytes)
    corner = slice(kernel[0]), slice(kernel[1] - options.get("padding", (0, 0))[1])
    present = x[corner] != options.get("nodata")
    expected = np.average(x[corner], (0, 1), np.broadcast_to(weights, shape)[corner] * present)
    np.testing.assert_allclose(y[0, 0], np.rint(expected) if "dtype" in options else expected, 1e-6)


@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize("weight", [np.inf, np.nan, 1e305])
def test_a_wild_weight_on_missing_cells_takes_no_part(cpu, weight):
    x, weights = np.full((2000, 1000), 3, np.uint8), np.ones((2000, 1))
    x[5], weights[5] = 7, weight
    with cpu.active():
        assert nd.avg_pool(x, x.shape, weights=weights, nodata=7).item() == 3


@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize(
    ("scale", "dtype"), [(1, "f8"), (2.0**200, "f8"), (2.0**-200, "f8"), (2.0**-120, ml_dtypes.bfloat16), (-1, "i1")]
)
def test_a_float16_gradient_does_not_depend_on_the_scale_of_the_weights(cpu, scale, dtype):
    weights, rows = (np.array([1, 3, 0, 8]) * scale).astype(dtype), (2**18, 1)
    with cpu.active():
        pullback = nd.vjp(nd.avg_pool1d, np.tile(np.ones(4, "f2"), rows), 2, weights=weights)[1]
        dx = pullback(np.tile(np.array([60000, 2**-24], "f2"), rows))
    assert_identical(dx + 0, np.tile(np.array([15000, 45000, 0, 2**-24], "f2"), rows))


@pytest.mark.parametrize("cpu", CPU)
def test_a_small_one_keeps_its_digits_where_shares_cancel(cpu):
    with cpu.active():
        pullback = nd.vjp(nd.avg_pool1d, np.ones(3, "f2"), 2, 1, weights=np.array([0.5, 1, 0.5001]))[1]
        assert pullback(np.array([6e4, -6e4], "f2"))[1] == np.float16(6e4 / 1.5 - 6e4 / 1.5001)


@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize(("share", "weight"), [(1, 1), (2.0**120, 2.0**-30), (2.0**-120, 2.0**30)])
def test_a_bfloat16_gradient_keeps_its_whole_range(cpu, share, weight):
    x = np.ones((2**18, 4), ml_dtypes.bfloat16)
    with cpu.active():
        y, pullback = nd.vjp(nd.avg_pool1d, x, 2, weights=weight * np.array([1, 3, 0, 8]))
        dx = pullback(np.full_like(y, share))
    assert (dx.astype(float) == share * np.array([0.25, 0.75, 0, 1])).all()


@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_16_bit_gradient_of_huge_windows_takes_at_most_three_times_the_memory(cpu, dtype):
    x, weights = np.ones((1200, 2400), dtype), np.full((1, 2400), 0.1)
    with cpu.active():
        y, pullback = nd.vjp(nd.avg_pool, x, (400, 1600), 1, "same", weights=weights, nodata=7)
        dx = pullback(y)
        for options in {}, {"out": dx, "accumulate": True}:
            assert extra_bytes(partial(pullback, y, **options)) < 3 * (2 * x.nbytes + y.nbytes)
    assert dx.astype(float).mean() == pytest.approx(2, 1e-3)
