"""Quantiles and modes on a padded copy that is made one block at a time."""

from functools import partial
from unittest import mock

import numpy as np
import pytest

import ndpool as nd
from benchmarks.cliffs import extra_bytes
from ndpool.engine import padded_blocks, padding
from ndpool.engine.jobs import bordered
from ndpool.engine.numpy import BACKEND as NUMPY
from ndpool.model.borders import MODES, Border
from tests.support.mirror import CPU
from tests.support.statistics import Statistic

from .test_followed_modes import with_modes


@pytest.fixture
def in_small_blocks(monkeypatch):
    counted, blocks = [], padded_blocks.blocks_of
    monkeypatch.setattr(bordered, "allowance_for", lambda _: 100)
    monkeypatch.setattr(padded_blocks, "blocks_of", lambda *own: (counted.append(b) or b for b in blocks(*own)))
    yield
    assert len(counted) > 1


@pytest.mark.parametrize("mode", MODES)
def test_any_part_is_that_of_the_whole_padded_array(mode):
    rng = np.random.default_rng(0)
    for _ in range(300):
        x, pads = rng.random(rng.integers(1, 6, 3)), rng.integers(0, 12, (3, 2)) * [[1], [0], [1]]
        whole, borders = np.pad(x, pads, mode), [Border(dim, mode, x.shape[dim], *pads[dim].tolist()) for dim in (0, 2)]
        part = [
            slice(*sorted(rng.choice(n + 1, 2, False).tolist()) if rng.integers(3) else (0, n)) for n in whole.shape
        ]
        expected = whole[*part]
        np.testing.assert_array_equal(padding.pad(NUMPY, x, np.empty_like(expected), borders, part), expected)


@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2, 3))])
def test_random_medians_agree_with_the_mirror(cpu, seed, in_small_blocks):
    with cpu.active() as target:
        with_modes(seed, "median", rank=2 + seed % 2).check_all(target)


@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize("mask", [(3, 1, 9), (14, 1), (1,)], ids=str)
def test_a_mask_that_broadcasts_is_cut_alike_in_another_memory_order(cpu, mask, in_small_blocks):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 9, (14, 9, 3)).astype("u1").transpose(2, 0, 1)
    options = {"kernel_size": (7, 8), "stride": (2, 1), "padding": "same", "padding_mode": ["wrap", "edge"]}
    with cpu.active() as target:
        Statistic(nd.mode_pool, x, options | {"where": rng.random(mask) < 0.8, "nodata": 4}).check_values(target)


@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize(
    ("shape", "dtype", "kernel", "stride"), [((4000, 8, 8, 8), "f4", 9, 8), ((160, 160, 160), "u1", 150, 80)]
)
def test_padding_as_long_as_three_axes_takes_at_most_three_times_the_memory(cpu, shape, dtype, kernel, stride):
    x = np.random.default_rng(0).integers(0, 250, shape).astype(dtype)
    run = partial(nd.median_pool, x, (kernel,) * 3, stride, kernel // 2, padding_mode="reflect")
    with cpu.active():
        y = run()
        assert extra_bytes(run) < 3 * (x.nbytes + y.nbytes)


@pytest.mark.parametrize(("shape", "dilation"), [((128, 128, 128), 90), ((32, 32, 32, 32), 15)])
def test_dilated_windows_copy_only_their_taps(shape, dilation):
    x = np.zeros(shape, "f4")
    with nd.use_backend("numba"), mock.patch.object(padded_blocks, "pad", wraps=padding.pad) as pad:
        y = nd.median_pool(x, (3,) * x.ndim, 2, "same", dilation, padding_mode="reflect")
    assert sum(call.args[2].size for call in pad.call_args_list) == y.size * 3**x.ndim


@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("ceil_mode", [False, True])
def test_gathered_blocks_agree_with_the_mirror(cpu, mode, ceil_mode, in_small_blocks):
    rng = np.random.default_rng(0)
    options = {"kernel_size": (3, 2, 4), "stride": (2, 1, 3), "dilation": (9, 13, 1), "ceil_mode": ceil_mode}
    options |= {"padding": [(9, 10), (0, 13), (2, 2)], "padding_mode": mode, "axes": (0, 1, 2)}
    case = Statistic(nd.median_pool, rng.random((12, 9, 7, 2), "f4"), options | {"where": rng.random((9, 1, 2)) < 0.8})
    with cpu.active() as target:
        case.check_all(target)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("shape", "pad"), [((4, 5, 3), 12), ((2, 40, 3), 900)])
def test_adding_a_part_is_the_transpose_of_padding_it(mode, shape, pad):
    rng = np.random.default_rng(0)
    for _ in range(40):
        pads = rng.integers(0, pad, (3, 2)) * [[0], [1], [pad < 99]]
        cells = np.pad(np.arange(np.prod(shape)).reshape(shape), pads, mode)
        borders = [Border(dim, mode, shape[dim], *pads[dim].tolist()) for dim in (1, 2)]
        part = [
            slice(*sorted(rng.choice(n + 1, 2, False).tolist()) if rng.integers(2) else (0, n)) for n in cells.shape
        ]
        sums, totals = rng.integers(9, size=cells[*part].shape).astype("f4"), np.zeros(shape, "f4")
        expected = np.bincount(cells[*part].ravel(), sums.ravel(), totals.size)
        padding.add_part(NUMPY, sums, totals, borders, part)
        np.testing.assert_array_equal(totals.ravel(), expected)
