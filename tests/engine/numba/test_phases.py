"""The gradient of a line with a stride and a dilation, with a lane for each stride."""

import numpy as np
import pytest

import ndpool as nd
from ndpool.engine.numba import plan
from tests.support.forcing import forced, must_launch
from tests.support.guarded import guarded_kernels
from tests.support.mirror import Case, Mirrored
from tests.support.statistics import Statistic

from .test_strategies import CRAMPED, GENERAL, NUMBA

pytestmark = pytest.mark.linux

PHASES = next(strategy for strategy in plan.REGISTRY if strategy.name == "gather-phases")


@pytest.fixture
def phases():
    with forced(NUMBA, plan.Planner, PHASES, GENERAL, CRAMPED), guarded_kernels():
        yield


@pytest.mark.parametrize(
    "case",
    [
        Case(nd.avg_pool1d, (2, 1, 301), (4, 6, "same"), {"dilation": 64, "count_include_pad": False}, np.float16),
        Case(nd.avg_pool1d, (1, 3, 200), (7, 2, 3, True), {"dilation": 9, "nan": "omit"}, last=True),
        Case(nd.lp_pool, (1, 2, 157), (np.inf, (3,), 3), {"dilation": 41, "padding": "same"}),
        Case(nd.lp_pool, (1, 2, 157), (3, (2,), 50), {"dilation": 3}, np.float64),
    ],
    ids=["a common factor", "channels", "ties", "under a vector"],
)
def test_gradients_match_the_mirror(phases, case):
    Mirrored(case).check_gradient(NUMBA)


def test_a_variance_matches_the_mirror(phases):
    x = np.random.default_rng(0).standard_normal((2, 203)).astype(np.float32)
    options = {"kernel_size": (5,), "stride": 4, "dilation": 11, "padding": "same"}
    Statistic(nd.var_pool, x, options).check_gradient(NUMBA)


def test_strands_of_a_few_cells_are_not_swept():
    with NUMBA.active(), must_launch("gather_phases"):
        y, pullback = nd.vjp(nd.avg_pool1d, np.zeros(400_003, np.float32), 4, 10, dilation=96_137)
        dx = pullback(np.full_like(y, 4))
    cells = np.arange(len(y))[:, None] * 10 + np.arange(4) * 96_137
    np.testing.assert_array_equal(dx, np.bincount(cells.ravel(), minlength=len(dx)))
