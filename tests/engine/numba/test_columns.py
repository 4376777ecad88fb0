"""Windows that are reduced down their columns first, in narrower states."""

import numpy as np
import pytest

import ndpool as nd
from ndpool.engine.numba import plan
from tests.support.forcing import forced
from tests.support.guarded import guarded_kernels
from tests.support.mirror import Case, Mirrored

from .test_strategies import CRAMPED, GENERAL, NUMBA

COLUMNS = next(strategy for strategy in plan.REGISTRY if strategy.name == "columns")


@pytest.fixture
def columns():
    with forced(NUMBA, plan.Planner, COLUMNS, GENERAL, CRAMPED), guarded_kernels():
        yield


@pytest.mark.linux
@pytest.mark.parametrize(
    "case",
    [
        Case(nd.adaptive_avg_pool2d, (1, 2, 61, 101), ((3, 4),)),
        Case(nd.avg_pool2d, (1, 2, 40, 67), ((17, 19), (9, 5), "same"), {"count_include_pad": False}, np.uint8),
        Case(nd.adaptive_max_pool3d, (1, 1, 5, 9, 47), ((2, 2, 50),), {}, np.int16),
    ],
    ids=["float32 into float64", "uint16 into float32", "narrower than a vector"],
)
def test_columns_match_the_mirror(columns, case):
    Mirrored(case).check_values(NUMBA)


@pytest.mark.linux
def test_a_column_that_overflows_float32_is_mended(columns):
    x = np.full((20, 100), 3e38, np.float32)
    x[10:, 20:40] *= -1
    x[::2, 40:60] *= -1
    x[3, 65], x[4, 85] = np.inf, np.nan
    np.testing.assert_array_equal(nd.avg_pool2d(x, 20), np.float32([[3e38, 0, 0, np.inf, np.nan]]))
