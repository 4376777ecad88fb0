"""Calls on a GPU that go a part at a time, since their states or their padded copy would be too large."""

from functools import partial
from unittest import mock

import numpy as np
import pytest

import ndpool as nd
from benchmarks.cliffs import extra_bytes
from ndpool.engine import cutting
from ndpool.engine.cuda.backend import CudaBackend
from ndpool.engine.jobs import bordered
from tests.engine.test_followed_modes import with_modes
from tests.support.emulator.backend import EmulatedBackend
from tests.support.mirror import DIRECT_CUDA, TUNED_CUDA, Target
from tests.support.statistics import Statistic, draw


@pytest.mark.parametrize("cuda", TUNED_CUDA)
@pytest.mark.parametrize(
    ("kind", "seed"),
    [
        pytest.param(kind, seed, marks=[pytest.mark.slow] * (kind not in ("var", "max")))
        for seed, kind in enumerate(["var", "avg", "adaptive_avg", "max", "adaptive_max", "sum", "std"])
    ],
)
def test_portions_match_the_mirror(cuda, kind, seed, monkeypatch):
    monkeypatch.setattr(CudaBackend, "portions", lambda *_: 11)
    case = draw(np.random.default_rng(seed), kind, rank=2) if "adaptive" in kind else with_modes(seed, kind, 2)
    with cuda.active() as target:
        case.check_values(target)
        case.check_indices(target)


@pytest.mark.parametrize("cuda", TUNED_CUDA + DIRECT_CUDA)
@pytest.mark.parametrize("function", [nd.max_pool, nd.median_pool])
def test_padded_blocks_match_the_mirror(cuda, function, monkeypatch):
    monkeypatch.setattr(cutting, "LEAST_ALLOWANCE", 0)
    monkeypatch.setattr(CudaBackend, "unspared_bytes", 0)
    x = np.random.default_rng(0).integers(0, 99, (35, 3, 3)).astype("f4")
    case = Statistic(function, x, {"kernel_size": (5, 5), "stride": 2, "padding": 3, "padding_mode": "wrap"})
    with cuda.active() as target, mock.patch.object(bordered, "padded_blocks", wraps=bordered.padded_blocks) as blocks:
        case.check_all(target)
    assert any(call.args[0].name == cuda.backend for call in blocks.call_args_list)


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("function", "shape", "kernel", "options"),
    [
        (nd.var_pool, (40, 40, 40), 39, {}),
        (nd.var_pool, (3, 150, 150), 31, {"axes": (1, 2), "padding_mode": "reflect"}),
        (nd.var_pool, (40, 40, 40), 8, {"stride": 2, "order": "F"}),
        (nd.max_pool, (40, 40, 40), 39, {"padding_mode": "wrap"}),
        (nd.median_pool, (8000, 2, 2, 2), 3, {"padding_mode": "edge"}),
    ],
)
def test_they_take_at_most_three_times_the_memory(function, shape, kernel, options, monkeypatch):
    monkeypatch.setattr(cutting, "LEAST_ALLOWANCE", 0)
    monkeypatch.setattr(CudaBackend, "unspared_bytes", 0)
    monkeypatch.setattr(EmulatedBackend, "_take_fresh", lambda *_: False)  # which takes memory of its own
    x, rank = np.random.default_rng(0).random(shape, "f4"), len(options.get("axes", "123"))
    options = {"stride": 1, "padding": "same", "order": "C"} | options
    run = partial(function, np.asarray(x, order=options.pop("order")), (kernel,) * rank, **options)
    with Target("cuda").active():
        y = run()
        assert extra_bytes(run) < 3 * (x.nbytes + y.nbytes)
