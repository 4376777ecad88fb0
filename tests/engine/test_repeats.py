"""Windows many times as long as an axis with a padding mode, whose repetitions are counted and not gone through."""

from collections import Counter

import numpy as np
import pytest

import ndpool as nd
from ndpool.engine.cuda.backend import CudaBackend
from ndpool.engine.numba.plan import Planner
from ndpool.engine.numpy import passes
from ndpool.model.borders import MODES, Border
from ndpool.model.geometry import sliding_axis
from ndpool.model.repeats import counted, repeats_of, shortened
from tests.engine.test_followed_modes import KINDS, LONG_LINES, NARROW_BANDS
from tests.support.guarded import guarded_kernels
from tests.support.mirror import CPU, TUNED_CUDA, Target
from tests.support.statistics import draw


def deep_axes(mode):
    rng = np.random.default_rng(0)
    while True:
        size, stride, dilation = rng.integers(1, (6, 4, 4)).tolist()
        pads = tuple(rng.integers(0, 120, 2).tolist())
        kernel = max((size + sum(pads) - int(rng.integers(30))) // dilation, 1)
        axis = sliding_axis(size + sum(pads), kernel, stride, (0, 0), dilation, rng.random() < 0.3)
        if axis.count > 0:
            yield Border(0, mode, size, *pads).unpadded(axis)


def with_repeats(seed, kind):
    rng = np.random.default_rng(seed)
    while True:
        case = draw(rng, kind, rank=1 + seed % 2, size=5, longest=3)
        kernel = tuple(int(rng.choice([rng.integers(1, 4), rng.integers(20, 90)])) for _ in case.options["kernel_size"])
        modes = [MODES[(seed + dim) % 4] if taps > 3 else None for dim, taps in enumerate(kernel)]
        case = case._replace(options=case.options | {"kernel_size": kernel, "padding": "same", "padding_mode": modes})
        try:
            if any(map(repeats_of, getattr(case.job, "unpadded", case.job.problem).axes)):
                return case
        except ValueError:  # plain padding left a window empty
            continue


@pytest.mark.parametrize("mode", MODES)
def test_windows_hold_the_same_cells_as_often(mode):
    for axis, _ in zip(deep_axes(mode), range(300), strict=False):
        (short, repeats), cells = shortened(axis), Border.of(axis).cells(np.arange(axis.padded.size))
        short_cells = Border.of(short).cells(np.arange(short.padded.size))
        times = {at: times for run, times in counted(axis, [range(axis.padded.size)]) for at in run}
        for o in range(axis.count):
            forward, backward = Counter(), Counter()
            for at in short.padded.cells(o):
                forward[short_cells[at]] += next((own.times for own in repeats if at in own.positions), 1)
            for at in times.keys() & axis.padded.cells(o):
                backward[cells[at]] += times[at]
            assert forward == backward == Counter(cells[axis.padded.cells(o)])


@pytest.mark.parametrize("mode", MODES)
def test_what_is_left_does_not_grow_with_the_window(mode):
    axis = sliding_axis(10, 10**9 + 1, 1, (10**9 // 2,) * 2, 1, False)._replace(mode=mode)
    assert shortened(axis)[0].padded.size < 7 * axis.size


@pytest.mark.usefixtures("always")
@pytest.mark.parametrize("kind", KINDS[:-1])
def test_numpy_agrees_with_the_mirror(kind, monkeypatch):
    for seed in range(16):
        monkeypatch.setattr(passes, "LONG_AXIS", 1 if seed % 3 else 1000)
        with Target("numpy").active() as target:
            with_repeats(seed, kind).check_all(target)


def some_cases(quick):
    """Each kind with each mode."""
    return [
        pytest.param(kind, 4 * i + j, marks=[pytest.mark.slow] * ((kind, j) not in quick))
        for i, kind in enumerate(["max", "avg", "sum", "var"])
        for j in range(4)
    ]


@pytest.mark.linux
@pytest.mark.usefixtures("always")
@pytest.mark.parametrize(("kind", "seed"), some_cases({("max", 2), ("avg", 1), ("var", 0), ("var", 3)}))
def test_numba_agrees_with_the_mirror(kind, seed):
    tuning = [None, NARROW_BANDS, LONG_LINES][seed % 3]
    with Target("numba").active(Planner(tuning=tuning)) as target, guarded_kernels():
        with_repeats(seed, kind).check_all(target)


@pytest.mark.parametrize("cuda", TUNED_CUDA)
@pytest.mark.parametrize(("kind", "seed"), some_cases({("max", 2), ("avg", 1)}))
def test_cuda_agrees_with_the_mirror(cuda, kind, seed, monkeypatch):
    monkeypatch.setattr(CudaBackend, "unspared_bytes", 0)
    with cuda.active() as target:
        with_repeats(seed, kind).check_all(target)


@pytest.mark.parametrize("cpu", CPU)
def test_a_window_of_two_billion_cells(cpu):
    x, options = np.arange(400.0).reshape(4, 100), {"stride": 1, "padding": "same", "padding_mode": "wrap", "axes": 0}
    with cpu.active():
        y, pullback = nd.vjp(nd.avg_pool, x, 2 * 10**9, **options)
        np.testing.assert_allclose(y, np.broadcast_to(x.mean(0), x.shape), 1e-14)
        np.testing.assert_allclose(pullback(x), y, 1e-14)
        assert (nd.max_pool(x, 2 * 10**9, **options, return_indices=True)[1] == 3).all()
