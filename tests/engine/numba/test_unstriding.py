"""Lines with a stride and a dilation, pooled at stride 1: the windows in between must leave no trace."""

from functools import partial

import numpy as np
import pytest

import ndpool as nd
from benchmarks.cliffs import extra_bytes
from ndpool.engine.numba import plan
from ndpool.engine.numba.rewrites import unstriding
from tests.support.mirror import Case, Mirrored
from tests.support.rewrites import must_go, random_lines

from .test_strategies import GENERAL, NUMBA
from .test_sweeps import SWEEPS

pytestmark = pytest.mark.linux


def is_strided_and_dilated(axis):
    return axis.step > 1 and 1 < axis.dilation < axis.size


@pytest.fixture
def unstrided():
    with must_go("at stride 1"):
        yield


@pytest.fixture
def whatever_it_costs(monkeypatch):
    monkeypatch.setattr(unstriding, "_pays", lambda *_: True)


@pytest.mark.parametrize(
    "case",
    [
        Case(nd.max_pool1d, (1, 1, 6000), (9, 2, "same", 301)),
        Case(nd.avg_pool1d, (1, 1, 6000), (9, 3, "same"), {"dilation": 301, "count_include_pad": False}),
    ],
    ids=str,
)
def test_a_long_line_goes_at_stride_1(case, unstrided):
    with NUMBA.active():
        Mirrored(case).check_all(NUMBA)


def test_a_line_of_bytes_has_room_for_a_spread_mask():
    x, where = np.random.default_rng(0).integers(0, 255, 2**22, np.uint8), np.ones(1, bool)
    run = partial(nd.avg_pool, x, (196,), 26, dilation=8127, where=where)
    with nd.use_backend("numpy"):
        expected = run()
    with nd.use_backend("numba"):
        np.testing.assert_array_equal(run(), expected)
        assert extra_bytes(run) <= 3 * (x.nbytes + expected.nbytes)


@pytest.mark.parametrize("kind", ["max", "avg", "var"])
def test_halves_match_the_mirror(kind, unstrided, whatever_it_costs, monkeypatch):
    monkeypatch.setattr(unstriding, "_spare_bytes", lambda *_: 0)
    for case in random_lines(kind, is_strided_and_dilated, lambda job: job.problem.outer == 1 and job.call.operands):
        with NUMBA.active():
            case.check_all(NUMBA)


def test_a_gradient_whose_windows_stop_far_short_of_the_end(unstrided, whatever_it_costs):
    case = Case(nd.avg_pool1d, (1, 1, 60_000), (5, 25_000), {"dilation": 3})
    with NUMBA.active(plan.Planner((*SWEEPS, *GENERAL))):
        Mirrored(case).check_all(NUMBA)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["max", "avg", "sum", "var", "std"])
def test_random_statistics_match_the_mirror(kind, unstrided, whatever_it_costs):
    for case in random_lines(kind, is_strided_and_dilated):
        with NUMBA.active():
            case.check_all(NUMBA)


@pytest.mark.slow
@pytest.mark.parametrize("p", [1, 2, 2.5])
def test_norms_match_the_mirror(p, unstrided, whatever_it_costs):
    with NUMBA.active():
        Mirrored(Case(nd.lp_pool, (3, 9, 90), (p, (3,), 4), {"dilation": 2})).check_all(NUMBA)


@pytest.mark.parametrize("function", [nd.var_pool, nd.std_pool])
def test_a_nan_that_no_window_holds_stays_out_of_the_gradient(function, unstrided, whatever_it_costs):
    x = np.arange(41, dtype=np.float32) ** 2
    x[2::4], x[1::2] = np.nan, np.inf
    gradients = []
    for backend in ("numpy", "numba"):
        with nd.use_backend(backend):
            y, pullback = nd.vjp(function, x, (3,), 4, dilation=4)
            gradients.append(pullback(np.ones_like(y)))
    assert np.isfinite(gradients[0]).all()
    np.testing.assert_allclose(*gradients, 1e-5)
