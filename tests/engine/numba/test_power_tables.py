"""Fractional powers from tables, against exact arithmetic."""

import gc
from decimal import Decimal

import numpy as np
import pytest

import ndpool as nd
from ndpool.engine.numba.power_tables import power_table
from tests.support.mirror import Target

NUMBA = Target("numba")


def exactly(pair, p):
    """The norm, and its slope at the first cell."""
    first, second, p = Decimal(float(pair[0])), Decimal(float(pair[1])), Decimal(p)
    norm = (first**p + second**p) ** (1 / p)
    return float(norm), float((first / norm) ** (p - 1))


@pytest.mark.parametrize("p", [1 / 8, 0.3, 1.01, 2.5, 4, 6])
@pytest.mark.parametrize(("dtype", "roundings"), [(np.float32, 0.51), (np.float64, 4)])
def test_norms_and_slopes_are_right_to_the_last_places(dtype, roundings, p):
    rng = np.random.default_rng(0)
    x = np.exp2(rng.uniform(-110, 110, (200, 1)) + rng.uniform(-4, 4, (200, 2))).astype(dtype)
    x[:2] = [[1, np.nextafter(dtype(1), 0)], [np.nextafter(dtype(1 + 2**-8), 0), 1 + 2**-8]]  # at the ends of entries
    norms, slopes = np.transpose([exactly(pair, p) for pair in x])
    with NUMBA.active():
        y, pullback = nd.vjp(nd.lp_pool, x, p, (2,))
        dx = pullback(np.ones_like(y))
    error = roundings * np.finfo(dtype).eps / (min(p, 1) if dtype == np.float64 else 1)
    np.testing.assert_allclose(y[:, 0], norms, error)
    np.testing.assert_allclose(dx[:, 0], slopes, error)


def test_a_plan_keeps_its_table():
    x = np.full(64, 4.0)
    with NUMBA.active():
        nd.lp_pool(x, 1.5, (8,))
        power_table.cache_clear()
        gc.collect()
        others = [np.full(size, np.nan) for size in range(2304, 2320)]  # which would take the place of a freed one
        np.testing.assert_allclose(nd.lp_pool(x, 1.5, (8,)), 16, 1e-15)
    del others
