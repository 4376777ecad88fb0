"""Dilated windows that go round an axis many times, in the order of its cycles."""

from itertools import product

import numpy as np
import pytest

import ndpool as nd
from ndpool.engine.numba.plan import Planner
from ndpool.engine.numba.tuning import Tuning
from ndpool.model.borders import Border
from ndpool.model.cycles import Cycles
from ndpool.model.geometry import Axis
from tests.engine.test_followed_modes import assert_within_three_times
from tests.support.rewrites import must_go
from tests.support.statistics import Statistic, draw

from .test_strategies import NUMBA

PERIODIC = "wrap", "reflect", "symmetric"
EAGER = Tuning(cycled_move=-(10**6), unit_bytes=64)


@pytest.mark.parametrize("mode", PERIODIC)
def test_windows_hold_the_same_cells_in_the_same_order(mode):
    for size, dilation, stride in product(range(1, 14), range(1, 27), (1, 4)):
        axis = Axis(size, 9, stride, 10 * dilation + 1, dilation=dilation, pad_lo=17, pad_hi=400, mode=mode)
        cycles, held = Cycles(axis), Border.of(axis).cells
        cells = held(axis.pad_lo + cycles.positions(np.arange(size)))
        assert sorted(cells) == [*range(size)]
        for window in range(axis.count):
            own = cycles.windows_at(range(start := cycles.starts(window), start + 1))
            in_order = cells[Border.of(own).cells(np.array(own.padded.cells(0)))]
            np.testing.assert_array_equal(in_order, held(np.array(axis.padded.cells(window))))


def going_round(seed, kind):
    """One axis of one or two, whose period is no multiple of the dilation."""
    rng, mode = np.random.default_rng(seed), PERIODIC[seed % 3]
    while True:
        case = draw(rng, kind, rank=1 + seed % 2, size=12, longest=3)
        dim, dilation = int(rng.integers(case.x.ndim - 2)), int(rng.integers(2, 30))
        size, kernel, modes = case.x.shape[2 + dim], [*case.options["kernel_size"]], [None] * (case.x.ndim - 2)
        kernel[dim], modes[dim] = int(rng.integers(5, 60)), mode
        options = {"kernel_size": kernel, "dilation": [dilation if own else 1 for own in modes], "padding_mode": modes}
        options |= {"stride": int(rng.choice([1, 1, 2, 3])), "padding": "same", "ceil_mode": False}
        if size > 4 and Border(0, mode, size, 0, 0).period % dilation:
            return case._replace(options=case.options | options)


@pytest.mark.linux
@pytest.mark.usefixtures("always")
@pytest.mark.parametrize(
    ("kind", "seed"),
    [
        pytest.param(kind, 3 * i + j, marks=[pytest.mark.slow] * (j != i % 3))
        for i, kind in enumerate(["max", "avg", "var", "sum"])
        for j in range(3)
    ],
)
def test_they_agree_with_the_mirror(kind, seed):
    with NUMBA.active(Planner(tuning=EAGER)), must_go("cycles"):
        going_round(seed, kind).check_all(NUMBA)


@pytest.mark.linux
@pytest.mark.usefixtures("always")
def test_a_nan_under_no_window_that_was_asked_for_takes_no_part():
    x = np.arange(60, dtype="f2").reshape(30, 2) % 7
    x[4] = np.nan
    options = {"kernel_size": 3, "stride": 9, "dilation": 7, "padding": "same", "padding_mode": "reflect", "axes": 0}
    with NUMBA.active(Planner(tuning=EAGER)), must_go("cycles"):
        for function in nd.avg_pool, nd.var_pool:
            assert np.isfinite(function(x, **options)).all()
            Statistic(function, x, options).check_all(NUMBA)


@pytest.mark.linux
@pytest.mark.usefixtures("always")
def test_an_earlier_axis_may_have_more_windows_than_cells():
    x = np.random.default_rng(0).random((4, 11, 2), "f4")
    options = {"kernel_size": (6, 31), "stride": 1, "dilation": (1, 3), "padding": (5, 45), "axes": (0, 1)}
    with NUMBA.active(Planner(tuning=EAGER)), must_go("cycles"):
        Statistic(nd.avg_pool, x, options | {"padding_mode": "symmetric"}).check_all(NUMBA)


@pytest.mark.parametrize("function", [nd.avg_pool, nd.var_pool])
def test_they_take_at_most_three_times_the_memory(function):
    options = {"kernel_size": 10**6, "stride": 1, "dilation": 353, "padding": "same", "padding_mode": "reflect"}
    x = np.ones(2**21, "f4")
    assert "cycles" in nd.explain(function, x, **options, axes=0)
    assert_within_three_times(NUMBA, function, x, options | {"axes": 0})
