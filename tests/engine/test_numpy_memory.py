"""The NumPy backend bounds its memory by cutting blocks into slices, which must not change a result."""

import numpy as np
import pytest

import ndpool as nd
from benchmarks.cliffs import extra_bytes
from ndpool.engine import dispatch
from ndpool.engine.numpy import blocks, slices, tiny
from tests.support.mirror import Mirrored, Target
from tests.support.random_cases import OVERLAPPING, overlapping_cases
from tests.support.statistics import KINDS, draw


@pytest.fixture
def sliced(monkeypatch):
    monkeypatch.setattr(slices, "_state_bytes", lambda problem, wants_taps: 2**40)
    monkeypatch.setattr(slices, "MOST_SLICES", 3)
    monkeypatch.setattr(tiny, "MOST_CELLS", 0)
    with Target("numpy").active(type(dispatch.NUMPY.planner)()) as target:
        yield target


@pytest.mark.parametrize("kind", OVERLAPPING)
def test_slices_of_overlapping_windows_match_the_mirror(sliced, kind):
    for seed, case in enumerate(overlapping_cases(kind, 2)):
        Mirrored(case, seed).check_all(sliced)


@pytest.mark.parametrize("kind", KINDS)
def test_slices_and_bands_of_statistics_match_the_mirror(sliced, kind, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_ELEMENTS", 4)
    for seed in range(12):
        draw(np.random.default_rng(seed), kind, size=16).check_all(sliced)


@pytest.mark.parametrize(
    ("function", "options"),
    [(nd.var_pool, {}), (nd.avg_pool, {}), (nd.lp_pool, {"norm_type": 2}), (nd.max_pool, {"return_indices": True})],
)
def test_windows_over_half_the_array_take_at_most_three_times_its_memory(function, options):
    x = np.ones((150, 150, 150), np.uint16)

    def run():
        return function(x, kernel_size=(75, 75, 75), stride=1, **options)

    with nd.use_backend("numpy"):
        assert extra_bytes(run) < 3 * (x.nbytes + np.asarray(run()).nbytes)


def test_the_gradient_of_a_variance_makes_no_whole_arrays_of_float64():
    x = np.ones((2000, 2000), np.float32)
    with nd.use_backend("numpy"):
        y, pullback = nd.vjp(nd.std_pool, x, (4, 4))
        assert extra_bytes(lambda: pullback(y)) < 2 * x.nbytes
