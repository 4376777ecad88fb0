"""Sweeps that take the cores of their windows from digests, between guard pages, against the mirror."""

import numpy as np
import pytest

import ndpool as nd
from benchmarks.random_calls import RandomCall
from ndpool.engine.numba import plan
from ndpool.engine.numba.task import Task, launches_of
from ndpool.engine.numba.tuning import Tuning
from ndpool.model.borders import MODES
from tests.support.forcing import must_launch
from tests.support.guarded import guarded_kernels
from tests.support.mirror import Case
from tests.support.statistics import draw

from .test_strategies import NUMBA
from .test_sweeps import SWEEPS, check

DIGESTING = Tuning(digested_sources=4, rereadings=0, digests_per_block=1, near_suffix_bytes=1, sweep_lines=2)
IN_BANDS = DIGESTING._replace(band_bytes=600, stage_bytes=64)


def with_tall_windows(seed, kind):
    """Every third has a padding mode, as a rule under windows longer than the axis."""
    rng = np.random.default_rng(seed)
    while True:
        case = draw(rng, kind, rank=2, size=40)
        (height, width), mode = case.x.shape[2:], MODES[seed % 4] if seed % 3 == 0 else None
        kernel = int(rng.integers(12, 5 * height + 13 if mode else 40)), int(rng.integers(1, 4))
        dilation, stride = ((int(rng.choice([1, 1, 2, 3])), 1) for _ in range(2))
        windows = {"kernel_size": kernel, "stride": stride, "dilation": dilation, "padding": "same"}
        case = case._replace(options=case.options | windows | {"padding_mode": [mode, None]})
        if height >= 30 and width >= 5 and case.x.size < 4000 and case.x.flags.c_contiguous:
            return case


@pytest.mark.linux
@pytest.mark.usefixtures("always")
@pytest.mark.parametrize(
    ("kind", "seed"),
    [
        pytest.param(kind, 3 * i + j, marks=[pytest.mark.slow] * (j != i % 3))
        for i, kind in enumerate(["avg", "max", "var", "sum", "min", "std"])
        for j in range(3)
    ],
)
def test_they_agree_with_the_mirror(kind, seed):
    planner = plan.Planner((*SWEEPS, *plan.REGISTRY), [DIGESTING, IN_BANDS][seed % 2])
    folds = seed % 3 == 0 and kind not in ("max", "min")
    with NUMBA.active(planner), guarded_kernels(), must_launch("fold_digested" if folds else "sweep_digested"):
        with_tall_windows(seed, kind).check_all(NUMBA)


@pytest.mark.linux
@pytest.mark.parametrize(
    "case",
    [
        Case(nd.adaptive_avg_pool2d, (2, 1, 150, 21), ((7, 19),)),
        Case(nd.lp_pool, (1, 2, 90, 19), (2, (40, 3), 1)),
        Case(nd.avg_pool2d, (1, 2, 90, 19), ((40, 3), (2, 1), "same"), {"count_include_pad": False}),
    ],
    ids=["adaptive", "norm", "uneven divisors"],
)
def test_other_windows_and_reductions(case):
    with must_launch("digest_channels"):
        check(case, tunings=[IN_BANDS._replace(burst_taps=0, burst_strides=0)])


def kernels_of_a_variance(shape, window):
    call = RandomCall("var_pool", shape, "float16", "C", "forward", dict(kernel_size=window, stride=1, padding="same"))
    chosen = plan.Planner(SWEEPS).plan(Task(call.job().squeezed, ("float16", "float16")))
    return [launch.kernel.write.__name__ for launch in launches_of(chosen.launch)]


def test_thin_bands_share_one_set_of_digests():
    kernels = kernels_of_a_variance((2500, 1600), (2001, 501))
    assert kernels.count("digest_channels") == 1
    assert kernels.count("sweep_digested") > 3


def test_ordinary_windows_need_none_however_short_the_last_band():
    for height in range(2450, 2550, 5):
        assert "digest_channels" not in kernels_of_a_variance((height, 1600), (101, 101)), height
