"""The CUDA plan as arithmetic: limits, compile counts and the choice of gradient."""

import numpy as np
import pytest

import ndpool as nd
from benchmarks.cubin import H100
from benchmarks.workloads import job_of, layers
from ndpool.engine.cuda import plan, source
from ndpool.engine.cuda.structs import struct
from ndpool.engine.cuda.task import Task
from tests.support.emulator import emulated_cuda
from tests.support.mirror import Case, Mirrored, Target


def problem_of(function, shape, *args, dtype=np.float16, **kwargs):
    return job_of(function, np.broadcast_to(dtype(0), shape), args, kwargs).squeezed


def launch_of(problem, device=H100, **options):
    return plan.Planner().plan(Task(problem, **options), device).launch


@pytest.mark.parametrize("layer", layers("gpu", ("float32", "float16")), ids=str)
def test_benchmark_layers_are_tuned_and_large_overlapping_maxima_use_atomics(layer):
    for step, step_task in layer.cuda_tasks.items():
        chosen = plan.Planner().plan(step_task, H100)
        assert chosen.strategy not in plan.DIRECT
        has_atomics = "atomicAdd(" in source.read(source.FILES[chosen.launch.kernel.name])
        if step_task.problem.overlaps:
            is_small = layer.window.get("kernel", [4])[0] <= 3
            assert has_atomics == (layer.is_max and step == "backward" and not is_small)


@pytest.mark.parametrize("axes", [(2, 3), (1, 2)], ids=["first", "last"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(
    "call",
    [
        (nd.max_pool2d, 3, 2, 1),
        (nd.max_pool2d, 2),
        (nd.max_pool2d, 9, 1, 4),
        (nd.avg_pool2d, 3, 2, "same"),
        (nd.adaptive_avg_pool2d, 7),
        (nd.adaptive_max_pool2d, 1),
    ],
    ids=lambda call: f"{call[0].__name__}{call[1:]}",
)
def test_200_image_sizes_need_at_most_8_compiles(call, dtype, axes):
    kernels = set()
    for size in np.random.default_rng(0).integers(24, 1000, (200, 2)).tolist():
        shape = (1, 3, *size) if axes == (2, 3) else (1, *size, 3)
        kernels.add(launch_of(problem_of(call[0], shape, *call[1:], dtype=dtype, axes=axes)).kernel)
    assert len(kernels) <= 8


@pytest.mark.parametrize(
    ("function", "shape", "argument", "index"),
    [
        (nd.max_pool1d, (2**30, 1), 1, "int32"),
        (nd.max_pool1d, (2**31,), 2, "int64"),
        (nd.adaptive_max_pool1d, (2**20, 4), 2**12, "int64"),
        (nd.adaptive_avg_pool1d, (100_003,), 50_000, "int64"),  # window times size overflows, not the array
    ],
)
def test_index_width(function, shape, argument, index):
    for backward in (False, True):
        launch = launch_of(problem_of(function, shape, argument), backward=backward)
        assert dict(launch.kernel.constants)["Index"] == index
        assert 0 < launch.blocks < 2**31


def test_more_elements_than_a_grid_has_threads():
    with pytest.raises(ValueError, match="more than one CUDA grid"):
        launch_of(problem_of(nd.max_pool1d, (2**20, 2**21), 2))


@pytest.mark.emulated
@pytest.mark.parametrize("function", [nd.adaptive_max_pool1d, nd.adaptive_avg_pool1d])
def test_kernels_with_64_bit_indices(function):
    with emulated_cuda() as backend:
        Mirrored(Case(function, (1, 1, 100_003), (50_000,))).check_all(Target("cuda"))
    assert {dict(launch.kernel.constants)["Index"] for launch in backend.launched} == {"int64"}


@pytest.mark.parametrize(("taps", "size"), [(255, 1), (256, 2), (65535, 2), (65536, 4), (2**32, 8)])
def test_taps_take_the_narrowest_type(taps, size):
    problem = problem_of(nd.adaptive_max_pool1d, (taps,), 1)
    assert problem.tap_bytes == size


def test_tiles_follow_the_device():
    problem = problem_of(nd.max_pool2d, (4096, 13, 13), 2, 1)
    assert launch_of(problem, H100._replace(multiprocessors=8)).blocks < launch_of(problem).blocks
    assert launch_of(problem, H100._replace(shared_bytes_per_block=256)).shared_bytes == 0


def test_headers_are_part_of_the_source_that_cupy_hashes():
    text = launch_of(problem_of(nd.max_pool2d, (8, 8), 2)).kernel.source()
    assert "#include" not in text
    assert text.count("struct Divisor {") == 1


def test_a_struct_is_filled_by_name_in_the_order_of_its_declaration():
    assert struct("ColumnTiling", packs=1, output_rows=5).tolist() == [(5, (1, 1, 0))]
    for fields in ({"packs": 1}, {"packs": 1, "rows": 5}, {"packs": 1, "output_rows": 5, "rows": 5}):
        with pytest.raises(KeyError):
            struct("ColumnTiling", **fields)
