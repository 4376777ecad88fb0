"""Quantiles and modes under windows that hold much of the array, for which memory is short."""

from functools import partial
from unittest import mock

import numpy as np
import pytest

import ndpool as nd
from benchmarks.cliffs import extra_bytes
from ndpool.engine.jobs import bordered
from ndpool.engine.numba import plan, rewrites
from ndpool.engine.numba.tuning import Tuning
from ndpool.model.borders import MODES
from tests.support.guarded import guarded_kernels
from tests.support.mirror import Target
from tests.support.statistics import Statistic, draw

SLIDES = tuple(own._replace(defers=None) for own in plan.REGISTRY if own.name.startswith("sliding"))
OTHERS = tuple(own for own in plan.REGISTRY if not own.takes <= plan.RANKINGS)
NO_ROOM = Tuning(suffix_bytes=0, sliding_cells=16)


def huge_windows(seed, kind, dtype):
    rng = np.random.default_rng(seed)
    while True:
        case = draw(rng, kind, dtype, rank=1 + seed % 3, size=9, longest=20)
        modes = [[*MODES, None][(seed + dim) % 5] for dim in range(1 + seed % 3)]
        case = case._replace(options=case.options | {"padding": "same", "padding_mode": modes})
        try:
            if case.job.problem.taps > case.job.problem.cells / 4 > 2:
                return case
        except ValueError:  # plain padding left a window empty
            continue


@pytest.mark.linux
@pytest.mark.parametrize(
    ("seed", "kind", "dtype"),
    [
        pytest.param(seed, ["median", "mode", "quantile"][seed // 2 % 3], dtype, marks=[pytest.mark.slow] * (seed > 3))
        for seed, dtype in enumerate([np.float32, np.float64, np.int32, np.uint8, np.float16] * 3)
    ],
)
def test_sliding_windows_agree_with_the_mirror(seed, kind, dtype, monkeypatch):
    monkeypatch.setattr(rewrites, "allowance_for", lambda problem: 0)
    case, planner = huge_windows(seed, kind, dtype), plan.Planner((*OTHERS, *SLIDES), NO_ROOM)
    with Target("numba").active(planner) as target, guarded_kernels():
        case.check_all(target)
        with mock.patch.object(bordered, "pad") as pad:
            case.run()
    assert not pad.called


@pytest.mark.linux
@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_ties_keep_their_order_when_halves_are_merged(dtype):
    x = np.random.default_rng(0).integers(0, 4, (21, 19)).astype(dtype)
    with Target("numba").active(plan.Planner((*OTHERS, *SLIDES), NO_ROOM)) as target, guarded_kernels():
        Statistic(nd.median_pool, x, {"kernel_size": (15, 16), "stride": 1}).check_all(target)


@pytest.mark.parametrize(
    ("function", "shape", "options"),
    [
        (nd.median_pool, (10**6,), {"kernel_size": (900_001,), "stride": 1}),
        (nd.median_pool, (10**6,), {"kernel_size": (2_500_001,), "padding_mode": "reflect", "stride": 3}),
        (nd.median_pool, (1100, 1100), {"kernel_size": (999, 999), "padding_mode": "edge", "stride": (200, 1)}),
        (nd.mode_pool, (1100, 1100), {"kernel_size": (901, 901), "padding_mode": "symmetric", "stride": (100, 16)}),
        (nd.median_pool, (99, 99, 99), {"kernel_size": (9, 9, 9), "dilation": 12, "padding_mode": "wrap", "stride": 1}),
    ],
)
def test_they_take_at_most_three_times_the_memory(function, shape, options, monkeypatch):
    monkeypatch.setenv("NDPOOL_NUM_THREADS", "1")
    x = np.random.default_rng(0).integers(0, 999, shape).astype("f4")
    run = partial(function, x, **options, padding="same" if "padding_mode" in options else 0)
    with nd.use_backend("numba"):
        y = run()
        assert extra_bytes(run) < 3 * (x.nbytes + y.nbytes)
