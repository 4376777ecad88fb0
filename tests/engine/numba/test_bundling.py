"""Dilated lines, pooled in bundles of strands: each strand must keep its cells, its padding and its taps."""

import numpy as np
import pytest

import ndpool as nd
from benchmarks.cliffs import extra_bytes
from ndpool.engine.jobs import bordered
from ndpool.engine.numba.rewrites import bundling, lines
from ndpool.engine.sweeping import Direction
from ndpool.model.borders import MODES
from ndpool.model.geometry import sliding_axis
from tests.support.mirror import Case, Mirrored
from tests.support.rewrites import must_go, random_lines
from tests.support.statistics import Statistic

from .test_strategies import NUMBA

pytestmark = pytest.mark.linux


@pytest.fixture
def bundled(monkeypatch):
    """Five strands at a time, wherever that can be done."""

    def width(task, tuning):
        (axis, *others), scatters = task.problem.axes, task.backward and task.keeps_taps
        return 0 if others or axis.dilation == 1 or axis.has_empty_window() or scatters else 5

    for name in "is_unwoven", "is_unstrided", "is_padded", "is_folded":
        monkeypatch.setattr(lines, name, lambda *_: False)
    monkeypatch.setattr(lines, "bundle_width", width)
    for name in "has_much_overlap", "leaves_lanes_idle":
        monkeypatch.setattr(lines, name, lambda *_: True)
    monkeypatch.setattr(lines, "_long_bordered_axis", lambda *_: 0)
    monkeypatch.setattr(bordered.Bordered, "_followed", lambda self, is_spread: self.borders)
    with must_go("in bundles"):
        yield


def small_axes():
    rng = np.random.default_rng(0)
    while True:
        size, taps, step, dilation, low, high = map(int, rng.integers([1, 1, 1, 2, 0, 0], [60, 6, 9, 20, 70, 70]))
        axis = sliding_axis(size, taps, step, (low, high), dilation, bool(rng.integers(2)))
        if axis.count > 0:
            yield axis._replace(mode=[*MODES, None][rng.integers(5)])


def test_bundles_hold_each_window_once_with_its_own_cells():
    for axis, _ in zip((axis for axis in small_axes() if not axis.has_empty_window()), range(1500), strict=False):
        cells, period, seen = np.arange(axis.size), Direction(axis, False).strands[1], []
        padded = np.pad(cells, (axis.pad_lo, axis.pad_hi), axis.mode) if axis.mode else cells
        for bundle in bundling._bundles(axis.padded, 6):
            columns = np.full((1, bundle.axis.size, 6, 1), -1)
            for source, target in bundling._cell_twins(axis, bundle, cells.reshape(1, -1, 1), columns):
                assert (target == -1).all()
                target[...] = source
            for row, column in np.ndindex(bundle.axis.count, len(bundle.numbers)):
                seen.append(window := bundle.numbers[column] + row * period)
                assert [*columns[0, bundle.axis.cells(row), column, 0]] == [*padded[axis.padded.cells(window)]]
        assert sorted(seen) == [*range(axis.count)]


@pytest.mark.parametrize(
    "case",
    [
        Case(nd.max_pool1d, (2, 1, 400), (4, 7, 2, 23, True)),
        Case(nd.avg_pool1d, (1, 2, 301), (6, 4, 3, True), {"dilation": 26}),
        Case(nd.avg_pool1d, (1, 1, 297), (9, 2, "same"), {"dilation": 25, "count_include_pad": False}),
        pytest.param(Case(nd.lp_pool, (2, 90, 3), (2, (3,), 4), {"dilation": 13, "axes": 1}), marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_layers_match_the_mirror(case, bundled):
    with NUMBA.active():
        Mirrored(case).check_all(NUMBA)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("function", "dtype"), [(nd.avg_pool, "f2"), (nd.std_pool, "f4"), (nd.max_pool, "u1")])
def test_padding_that_repeats_cells_matches_the_mirror(function, dtype, mode, bundled):
    x = np.random.default_rng(0).integers(0, 99, (2, 200, 3)).astype(dtype)
    options = {"kernel_size": 9, "stride": 3, "dilation": 31, "axes": 1, "padding": [(130, 450)], "ceil_mode": True}
    with NUMBA.active():
        Statistic(function, x, options | {"padding_mode": mode}).check_all(NUMBA)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["max", "avg", "sum", "var", "std"])
def test_random_statistics_match_the_mirror(kind, bundled):
    for case in random_lines(kind, lambda axis: axis.dilation > 1):
        with NUMBA.active():
            case.check_all(NUMBA)


def test_a_variances_gradient_holds_the_summaries_of_one_bundle():
    x, gradients = np.random.default_rng(0).random(2**21, np.float32), []
    for backend in "numpy", "numba":
        with nd.use_backend(backend):
            y, pullback = nd.vjp(nd.var_pool, x, (800,), 3, "same", dilation=2000, padding_mode="reflect")
            gradients.append(pullback(y))
    np.testing.assert_allclose(*gradients, 1e-5, 1e-7)
    with NUMBA.active(), must_go("in bundles"):
        assert extra_bytes(lambda: pullback(y)) < 2 * x.nbytes + y.nbytes


@pytest.mark.parametrize(("dilation", "width"), [(23, 8), (59, 16)])
def test_a_strided_gradient_folds_bundles_of_narrow_dilations(dilation, width):
    x, gradients = np.random.default_rng(0).random(2**20, np.float32), []
    for backend in "numpy", "numba":
        with nd.use_backend(backend):
            y, pullback = nd.vjp(nd.avg_pool, x, (9000,), 2, "same", dilation=dilation, padding_mode="reflect")
            gradients.append(pullback(x[: y.size]))
    np.testing.assert_allclose(*gradients, 1e-5)
    with NUMBA.active(), must_go(f"in bundles of {width} "):
        pullback(y)


def test_explain_names_the_bundles():
    with NUMBA.active():
        text = nd.explain(nd.max_pool, np.zeros((15, 139805, 2), "u1"), 107, 4, "same", 1115, axes=1)
    assert "forward: long lines, in bundles of" in text
