"""Dilated lines, pooled strand by strand: each must keep its padding, its divisors and the numbers of its taps."""

import numpy as np
import pytest

import ndpool as nd
from benchmarks.cliffs import extra_bytes
from ndpool.engine.cutting import runs_of
from ndpool.engine.numba.rewrites import unweaving
from tests.support.mirror import Case, Mirrored
from tests.support.rewrites import must_go, random_lines
from tests.support.statistics import Statistic

from .test_strategies import NUMBA

pytestmark = pytest.mark.linux


@pytest.fixture
def unwoven():
    with must_go("strand by strand"):
        yield


@pytest.fixture
def whatever_it_costs(monkeypatch):
    monkeypatch.setattr(unweaving, "_pays", lambda *_: True)


def test_a_long_line_goes_strand_by_strand(unwoven):
    x, results = np.random.default_rng(0).integers(0, 9000, 200_003).astype(np.float32), []
    for backend in ("numpy", "numba"):
        with nd.use_backend(backend):
            results.append(nd.max_pool1d(x, 3001, 3, "same", 11, return_indices=True))
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize(
    "case",
    [
        Case(nd.max_pool1d, (2, 1, 100), (4, 7, 2, 3, True)),
        Case(nd.avg_pool1d, (1, 2, 101), (6, 4, 3, True), {"dilation": 6}),
        Case(nd.avg_pool1d, (1, 1, 97), (9, 2, "same"), {"dilation": 5, "count_include_pad": False}),
        Case(nd.avg_pool1d, (1, 1, 30), (5, 3), {"dilation": 6}),
        pytest.param(Case(nd.lp_pool, (2, 90, 3), (2, (3,), 4), {"dilation": 3, "axes": 1}), marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_layers_match_the_mirror(case, unwoven, whatever_it_costs):
    with NUMBA.active():
        Mirrored(case).check_all(NUMBA)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["max", "avg", "sum", "var", "std"])
def test_random_statistics_match_the_mirror(kind, unwoven, whatever_it_costs):
    for case in random_lines(kind, lambda axis: axis.dilation > 1):
        with NUMBA.active():
            case.check_all(NUMBA)


@pytest.mark.parametrize("mask", [(2, 1, 97), (2, 1, 1), (97,)], ids=str)
def test_a_variances_gradient_takes_its_mask_apart_too(mask, unwoven, whatever_it_costs):
    rng = np.random.default_rng(0)
    options = {"kernel_size": (9,), "stride": 2, "padding": "same", "dilation": 5, "where": rng.random(mask) < 0.6}
    with NUMBA.active():
        Statistic(nd.var_pool, rng.normal(size=(2, 1, 97)).astype("f2"), options).check_gradient(NUMBA)


def test_a_variances_gradient_holds_the_summaries_of_one_strand():
    x = np.random.default_rng(0).random(2**20).astype("f2")
    with NUMBA.active():
        y, pullback = nd.vjp(nd.var_pool, x, (50_000,), 1, "same", dilation=10)
        pullback(y)
        assert extra_bytes(lambda: pullback(y)) < 3 * (2 * x.nbytes + y.nbytes)


@pytest.mark.parametrize("function", [nd.max_pool, nd.avg_pool, nd.var_pool])
def test_the_windows_may_be_taken_apart_a_few_strands_at_a_time(function, unwoven, whatever_it_costs, monkeypatch):
    monkeypatch.setattr(unweaving, "_groups", lambda _, strands: runs_of(strands, 3))
    x = np.random.default_rng(0).normal(size=(2, 103, 3)).astype("f4")
    options = {"kernel_size": 9, "stride": 2, "padding": "same", "dilation": 7, "axes": 1}
    with NUMBA.active():
        Statistic(function, x, options).check_all(NUMBA)
