"""Sweeps that read `where` and `weights` as they broadcast, between guard pages, against the mirror."""

from itertools import product

import numpy as np
import pytest

import ndpool as nd
from benchmarks.cliffs import extra_bytes
from ndpool.engine.numba import plan
from ndpool.engine.numba.rewrites import broadcasting
from ndpool.engine.numba.tuning import Tuning
from tests.support.guarded import guarded_kernels
from tests.support.statistics import Statistic

from .test_digests import IN_BANDS
from .test_strategies import NUMBA
from .test_sweeps import SWEEPS

SHAPE = 3, 26, 7, 19


@pytest.fixture
def extents(monkeypatch):
    """Lists those of the operands of each such sweep."""
    found, for_sweep = [], broadcasting._for_sweep

    def noted(*arguments):
        if own := for_sweep(*arguments):
            found.append(own[0].extents)
        return own

    monkeypatch.setattr(broadcasting, "_for_sweep", noted)
    return found


def check(function, options, tuning=None, dtype="f4"):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 9, SHAPE).astype(dtype)
    masks = {name: rng.random(options[name]) for name in options.keys() & {"where", "weights"}}
    masks |= {"where": masks["where"] < 0.9} if "where" in masks else {}
    with NUMBA.active(plan.Planner((*SWEEPS, *plan.REGISTRY), tuning)), guarded_kernels():
        Statistic(function, x, {"stride": 1, "padding": "same", "axes": (1, 2), **options, **masks}).check_all(NUMBA)


@pytest.mark.linux
@pytest.mark.parametrize("varies", [*product([False, True], repeat=3)][:-1], ids=str)
def test_each_way_to_broadcast(extents, varies):
    shape = tuple(size if own else 1 for size, own in zip(SHAPE, (*varies, varies[-1]), strict=True))
    check(nd.avg_pool, {"kernel_size": (9, 3), "weights": shape, "where": SHAPE, "nodata": 7})
    assert extents[0] == ((3, 26, 133), (shape[0], shape[1], shape[2] * shape[3]))


@pytest.mark.linux
@pytest.mark.usefixtures("always")
@pytest.mark.parametrize(
    ("function", "options", "tuning"),
    [
        (
            nd.avg_pool,
            {"kernel_size": (40, 3), "weights": (7, 1), "where": (26, 1, 1), "padding_mode": "wrap"},
            IN_BANDS,
        ),
        (nd.var_pool, {"kernel_size": (2, 9), "stride": (1, 7), "where": (3, 26, 1, 1)}, Tuning(band_bytes=600)),
        (nd.max_pool, {"kernel_size": (3, 4), "dilation": 2, "where": (3, 1, 1, 19)}, None),
        (nd.sum_pool, {"kernel_size": (13, 1), "stride": (13, 1), "where": (26, 1, 1)}, None),
    ],
    ids=["digests", "second axis first", "indices", "bursts"],
)
def test_each_kind_of_first_pass(extents, function, options, tuning):
    check(function, options, tuning)
    assert extents


def test_weights_that_let_a_plain_mean_go_first_are_left_to_that(extents):
    with NUMBA.active(plan.Planner((*SWEEPS, *plan.REGISTRY))):
        for missing, count in ({}, 0), ({"nodata": 7}, 1):
            nd.avg_pool(np.ones(SHAPE), (9, 3), 1, axes=(1, 2), weights=np.ones((7, 19)), **missing)
            assert len(extents) == count


def test_a_view_with_gaps_and_a_mask_take_at_most_three_times_the_memory():
    x, where = np.full((1740, 4820), 3, np.uint8)[:, ::2], np.arange(1740)[:, None] % 9 > 0
    options = {"weights": np.ones((1, 1)), "where": where, "padding_mode": "symmetric"}
    with NUMBA.active():
        y = nd.avg_pool(x, (595, 376), (3, 9), "same", **options)
        assert extra_bytes(lambda: nd.avg_pool(x, (595, 376), (3, 9), "same", **options)) < 3 * (x.nbytes + y.nbytes)
    assert (y == 3).all()
