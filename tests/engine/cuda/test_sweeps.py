"""Going axis by axis against the mirror, and that no call is left slow: by the emulator's loads, and by the plan."""

import re
from functools import partial
from math import prod
from unittest import mock

import numpy as np
import pytest

import ndpool as nd
from benchmarks.cubin import H100
from benchmarks.random_calls import random_calls
from benchmarks.workloads import job_of
from ndpool.engine.cuda import plan
from ndpool.engine.cuda.task import Task
from ndpool.engine.cuda.tuning import Tuning
from ndpool.engine.jobs import bordered
from ndpool.model.borders import MODES
from tests.engine.test_followed_modes import with_modes
from tests.support.emulator import emulated_cuda
from tests.support.emulator.backend import allocate
from tests.support.mirror import TUNED_CUDA, Case, Mirrored, Target
from tests.support.random_cases import OVERLAPPING, overlapping_cases
from tests.support.statistics import Statistic

SWEEPS = [
    strategy._replace(defers=None) for strategy in plan.REGISTRY if re.search("sweeps|ordered-runs", strategy.name)
]
DEEP = Tuning(chunk=2, core_chunks=1)  # which gives test-sized windows several levels of chunks


@pytest.mark.parametrize("cuda", TUNED_CUDA)
@pytest.mark.parametrize(
    "kind",
    [kind if kind in ("max", "mean-dilated") else pytest.param(kind, marks=pytest.mark.slow) for kind in OVERLAPPING],
)
def test_random_windows_match_the_mirror(cuda, kind):
    for seed, case in enumerate(overlapping_cases(kind, 4)):
        with cuda.active(plan.Planner((*SWEEPS, *plan.DIRECT), DEEP)):
            Mirrored(case, seed).check_all(cuda)


@pytest.mark.parametrize("cuda", TUNED_CUDA)
@pytest.mark.parametrize(
    ("kind", "seed"),
    [
        pytest.param(kind, seed, marks=[pytest.mark.slow] * (seed > 1))
        for seed, kind in enumerate(["max", "var", "avg", "sum", "min", "std", "avg", "max"])
    ],
)
def test_sweeps_follow_padding_modes(cuda, kind, seed):
    planner = plan.Planner((*SWEEPS, *plan.DIRECT), DEEP)
    with cuda.active(planner) as target, mock.patch.object(bordered, "pad", wraps=bordered.pad) as pad:
        with_modes(seed, kind).check_values(target)
    assert {call.args[0].name for call in pad.call_args_list} == {"reference"}


@pytest.mark.parametrize("cuda", TUNED_CUDA)
@pytest.mark.parametrize("mode", MODES)
def test_indices_and_gradients_of_swept_modes_name_the_real_cells(cuda, mode):
    x = np.random.default_rng(0).integers(0, 200, (2, 13, 40)).astype("f4")
    options = {"kernel_size": (9, 70), "stride": (2, 3), "dilation": (4, 1), "padding": [(30, 5), (0, 90)]}
    options |= {"padding_mode": mode, "ceil_mode": True}
    with cuda.active() as target:
        assert "forward: sweeps" in (text := nd.explain(nd.max_pool, target.put(x), **options))
        assert "after a copy" not in text
        Statistic(nd.max_pool, x, options).check_all(target)


@pytest.mark.emulated
def test_sweeps_with_64_bit_indices():
    with emulated_cuda() as backend:
        Mirrored(Case(nd.adaptive_avg_pool1d, (1, 1, 100_003), (2003,), dtype=np.uint8)).check_values(Target("cuda"))
    assert {(launch.kernel.name, dict(launch.kernel.constants)["Index"]) for launch in backend.launched} == {
        ("sweep", "int64")
    }


def loads_per_element(call):
    with emulated_cuda() as backend:
        run, numbers, _ = call.prepared()
        backend.loads = 0
        run()
    return backend.loads / numbers


@pytest.mark.emulated
@pytest.mark.slow
@pytest.mark.parametrize("call", random_calls(0, 24, 2**13), ids=str)
def test_no_call_loads_more_than_a_few_times_for_each_element_and_axis(call):
    fields = 4 if "nan" in call.options else 2  # of a state
    assert loads_per_element(call) <= 6 * fields * len(call.options["axes"])


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("shape", "kernels"), [((2**17,), (100, 1000, 10_000)), ((300, 300), (33, 65, 129)), ((64, 64, 64), (17, 33, 63))]
)
def test_loads_do_not_grow_with_the_window(shape, kernels):
    call = random_calls(0, 1)[0]._replace(function="max_pool", shape=shape, dtype="uint8", order="C", step="forward")
    options = {"stride": 1, "padding": "same", "axes": tuple(range(len(shape)))}
    first, *others = (loads_per_element(call._replace(options=options | {"kernel_size": k})) for k in kernels)
    assert max(others) < 1.35 * first < 5 * len(shape)


@pytest.mark.emulated
@pytest.mark.parametrize(("shape", "kernel"), [((2**15,), 5000), ((200, 200), 129), ((32, 32, 32), 31)])
def test_a_deterministic_gradient_of_large_maxima_loads_a_few_times_for_each_axis(shape, kernel):
    x = np.random.default_rng(0).random(shape, "f4")
    options = {"dilation": 2, "where": x < 0.5, "min_count": 2000} if x.ndim == 2 else {}
    pooled = partial(nd.vjp, nd.max_pool, x, (kernel,) * x.ndim, 1, "same", **options)
    y, pullback = pooled()
    expected = pullback(np.ones_like(y))
    with emulated_cuda() as backend:
        y, pullback = pooled()
        backend.loads = 0
        np.testing.assert_array_equal(pullback(np.ones_like(y), deterministic=True), expected)
    assert backend.loads < 5 * x.ndim * x.size


@pytest.mark.parametrize("seed", range(8))
def test_a_million_elements_fill_an_h100(seed):
    for call in random_calls(seed, 100, 2**20):
        job = call.job()
        tasks = Task(job.squeezed, keep_taps=call.step == "indices"), Task(job.gradient_problem, backward=True)
        for task in tasks:
            chosen = plan.Planner().plan(task, H100)
            # atomicAdd has a thread for each output, beside a clearing of dx.
            if prod(call.shape) >= 10**6 and not chosen.launch.adds_to_sums:
                most = max(launch.blocks for launch in chosen.launch.launches)
                assert most >= H100.multiprocessors, f"{chosen.strategy.name}: {call}"


@pytest.mark.parametrize(
    ("dtype", "options"),
    [(np.uint8, {}), (np.uint16, {}), (np.float32, {"nan": "omit"}), (np.float16, {"dilation": 2})],
)
@pytest.mark.parametrize("function", [nd.max_pool2d, nd.avg_pool2d])
@pytest.mark.parametrize("window", [(2, 2), (3, 1), (7, 1), (31, 1), (50, 50)])
def test_images_of_any_kind_have_tuned_kernels(function, window, dtype, options):
    job = job_of(function, np.empty((1000, 1000, 3), dtype), window, options | {"axes": (0, 1)})
    for aligned in (False, True):
        tasks = [Task(job.squeezed, aligned=aligned)]
        if window[0] <= 3 or window[1] == 1:  # a large block is read once as it is
            tasks.append(Task(job.gradient_problem, backward=True, deterministic=True, aligned=aligned))
        assert not {plan.Planner().plan(task, H100).strategy for task in tasks} & set(plan.DIRECT)


@pytest.mark.emulated
@pytest.mark.parametrize("name", ["cuda", "cuda-direct"])
def test_integers_are_read_as_they_are(name, monkeypatch):
    x = allocate((8, 8), np.uint8)
    x[...] = 255
    with emulated_cuda() as backend, nd.use_backend(name):
        monkeypatch.setattr(type(backend), "converted", None)
        assert (nd.avg_pool2d(x, 2) == 255).all()
        assert (nd.lp_pool(x, 2, (2, 2)) == 510).all()
