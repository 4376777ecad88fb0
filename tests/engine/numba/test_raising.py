"""Norms whose fractional powers are taken first, block by block."""

from unittest import mock

import numpy as np
import pytest

import ndpool as nd
from ndpool.engine import numba
from ndpool.engine.numba import plan
from ndpool.engine.numba.tuning import Tuning
from tests.support.guarded import guarded_kernels
from tests.support.mirror import Case, Mirrored, Target

NUMBA = Target("numba")


@pytest.fixture
def raising():
    with (
        NUMBA.active(plan.Planner(tuning=Tuning(raised_elements=600, unit_bytes=512))),
        mock.patch.object(numba, "pool_raised", wraps=numba.pool_raised) as raised,
    ):
        yield
    assert raised.called


@pytest.mark.linux
@pytest.mark.parametrize(
    ("shape", "window", "dtype"), [((2, 3, 150), (9,), np.int16), ((2, 3, 70, 90), (3, 3), np.float32)]
)
def test_blocks_match_the_mirror(raising, shape, window, dtype):
    mirrored = Mirrored(Case(nd.lp_pool, shape, (2.5, window, 2), {"padding": "same"}, dtype))
    with guarded_kernels():
        mirrored.check_all(NUMBA)


@pytest.mark.parametrize("p", [0.125, 0.7, 2, 2.5, 3, 6])
def test_norms_of_any_magnitude_keep_their_digits(p):
    """Each window has ten cells of one size, and a far smaller one."""
    sizes = np.ldexp(1.37, np.arange(-1060, 990))
    x = np.c_[np.tile(sizes[:, None], 10), sizes * 2.0**-600]
    with NUMBA.active():
        y = nd.lp_pool(np.tile(x, (8, 1)), p, (11,))[: len(x), 0]
    np.testing.assert_allclose(y, sizes * 10 ** (1 / p), 4e-15, 5e-324)


@pytest.mark.parametrize("p", [2, 2.5, 3])
def test_a_few_tiny_or_large_cells_need_no_second_run(p, monkeypatch):
    x = np.tile([1e-200, 3, 0, 4, 1e80, 0, 0, 0], 4000)
    monkeypatch.setattr(numba.BACKEND, "_mend", None)
    with NUMBA.active():
        np.testing.assert_allclose(nd.lp_pool(x, p, (4,))[:2], [(3**p + 4**p) ** (1 / p), 1e80], 1e-15)


def test_powers_beyond_float64_are_mended(raising):
    x = np.repeat([1e300, 1, 1e-300], 500)
    np.testing.assert_allclose(nd.lp_pool(x, 1.5, (8,), 1)[[0, 600, -1]], [4e300, 4, 4e-300], 1e-14)


@pytest.mark.parametrize("padding", [0, 1, 2, (4, 5)])
def test_cells_that_no_window_reads_are_not_raised(raising, padding):
    x, results = np.random.default_rng(0).random((40, 61)), []
    x[(1 - np.ravel(padding)[0]) % 3 :: 3] = np.nan
    for backend in ("numpy", "numba"):
        with nd.use_backend(backend):
            results.append(nd.lp_pool(x, 2.5, (4, 5), (3, 4), padding=[padding] * 2, dilation=(3, 2)))
    assert np.isfinite(results[0]).all()
    np.testing.assert_allclose(*results, 1e-14)


@pytest.mark.parametrize(("stride", "dilation"), [(20, 1), (21, 3)])
def test_nor_are_those_beyond_the_last_window(raising, stride, dilation):
    case = Case(nd.lp_pool, (2, 1, 60, 36), (2.5, (6, 18 // dilation), (2, stride)), {"dilation": (1, dilation)})
    with guarded_kernels(), mock.patch.object(numba, "raises_first", return_value=True):
        Mirrored(case).check_values(NUMBA)
