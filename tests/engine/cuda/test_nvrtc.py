"""Every kernel through CuPy's own compiler, and what must hold of the machine code."""

import re
from functools import cache
from itertools import product

import pytest

from benchmarks.cubin import H100, compile_kernel
from benchmarks.workloads import layers
from ndpool.engine.cuda import plan, source
from ndpool.engine.cuda.strategies import direct, regions
from ndpool.engine.cuda.task import Task
from ndpool.engine.cuda.tuning import Tuning
from ndpool.model.cycles import Cycles
from ndpool.model.geometry import Axis, sliding_axis
from ndpool.model.missing import Missing
from ndpool.model.problem import Problem
from ndpool.model.reductions import Extreme, Keeps, Mean, Mode, Norm, Quantile, Sum, Tally, Variance
from ndpool.model.regions import Align, Regions

pytestmark = pytest.mark.nvrtc

LAYERS = layers("gpu", ("float32", "float16"))
# Accesses of 16 bytes in PTX, which is several times quicker to get than a disassembly.
WIDE_LOAD = r"ld\.global\S*\.(v4\..32|v2\..64)|cp\.async\S*global.*, 16"
WIDE_STORE = r"st\.global\S*\.(v4\..32|v2\..64)"


def ptx_of(kernel):
    return compile_kernel(kernel, 90, "ptx").code.decode()


@cache
def one_of_each(dtype):
    """Each kernel file, for maxima and for averages where it does both; the direct ones with 64-bit indices too."""
    launches = []
    for layer in layers("gpu", [dtype]):
        for task in layer.cuda_tasks.values():
            launches += [strategy.launch(task, H100, Tuning()) for strategy in plan.REGISTRY]
    problem = layers("gpu", [dtype])[0].pooling.problem._replace(outer=2**22)
    flat = problem._replace(axes=(Axis(problem.cells, problem.windows),))
    launches += [
        direct.taps_to_indices(problem, "int64", False),
        direct.round_sums(problem, True),
        direct.unpool_fill(flat),
        direct.reorder(Cycles(Axis(99, 99, dilation=7, mode="reflect")).cells(), (4, 99, 3), 99, "uint32", False),
    ]
    launches += [direct.indexed(name, flat, "int64") for name in ("index_scatter", "index_pick", "unpool_claim")]
    small = problem._replace(outer=4)
    others = [small._replace(reduction=r) for r in (Norm(3.0), Mean(omit_nan=True))]
    launches += [plan.Planner().plan(Task(p, backward), H100).launch for p in others for backward in (False, True)]
    integers = {"float16": "bool", "bfloat16": "int16", "float32": "int8", "float64": "uint64"}[dtype]
    others = [small._replace(reduction=Extreme(minimum=True, omit_nan=omit)) for omit in (False, True)]
    launches += [plan.Planner().plan(Task(p), H100).launch for p in [*others, small._replace(dtype=integers)]]
    launches += [
        plan.Planner().plan(task._replace(problem=problem), H100).launch for task in LAYERS[0].cuda_tasks.values()
    ]
    launches += [
        plan.Planner(plan.DIRECT).plan(Task(p), H100).launch for p in [*others, small._replace(dtype=integers)]
    ]
    kernels = {}
    for kernel in (launch.kernel for launch in launches if launch):
        constants = dict(kernel.constants)
        kernels.setdefault((kernel.name, constants["AVERAGE"], constants["MINIMUM"], constants["Index"]), kernel)
    return [*kernels.values(), *of_any_reduction(dtype, integers), *of_statistics(dtype, integers), *of_regions(dtype)]


def of_regions(dtype):
    flat = Regions(2, 256, (200, 304), (7, 7), False, Align(1000), dtype)
    volume = flat._replace(sizes=(40, 50, 60), bins=(3, 3, 3), channels_last=True)
    for own, backward, is_direct in (flat, False, False), (volume, True, False), (flat, True, True):
        yield regions.by_outputs(own, backward, is_direct, H100, Tuning()).kernel
    yield regions.by_tiles(flat, False, H100, Tuning()).kernel


def of_statistics(dtype, integers):
    """Each kind of state and each way to rank, in one of the kernels that take it."""
    large, small, apart = (
        Problem(4, (sliding_axis(999, k, stride, (1, 1), 1, False),) * 2, 1, None, dtype)
        for k, stride in [(99, 1), (5, 1), (99, 99)]
    )
    some, tuned, plain = Missing(True, 1, 2), plan.Planner(), plan.Planner(plan.DIRECT)
    for planner, problem, reduction, own in [
        (tuned, small, Extreme(missing=some), dtype),
        (tuned, large, Mean(missing=some, weighted=True), dtype),
        (tuned, small, Mean(dtype=integers), integers),
        (tuned, large, Sum(missing=some), integers),
        (plain, small, Variance(1.0, True, True, some), dtype),
        (tuned, small, Tally(q=0.3, missing=some), dtype),
        (tuned, small, Quantile(0.5, "lower", True, some), dtype),
        (tuned, small, Mode(), integers),
        (tuned, apart, Quantile(), dtype),
        (plain, small, Mode(missing=some), dtype),
    ]:
        task = Task(problem._replace(reduction=reduction, dtype=own), keep_taps=reduction.keeps is Keeps.TAPS)
        yield planner.plan(task, H100).launch.launches[0].kernel


def of_any_reduction(dtype, integers):
    """Each kind of state: in a strip, and in the first and the last launch of a dilated sweep."""
    large, small = (
        Problem(4, (sliding_axis(999, k, 1, (9, 9), d, False),) * 2, 1, None, dtype) for k, d in [(99, 2), (3, 1)]
    )
    kinds = [
        (Extreme(omit_nan=True), dtype),
        (Mean(omit_nan=True), dtype),
        (Norm(3.0), dtype),
        (Extreme(), integers),
        (Mean(), integers),
    ]
    for reduction, own in kinds:
        tasks = [
            Task(p._replace(reduction=reduction, dtype=own), keep_taps=isinstance(reduction, Extreme))
            for p in (large, small)
        ]
        tasks.append(Task(large._replace(reduction=reduction), backward=True, deterministic=True))
        if reduction.keeps is Keeps.INPUT and not isinstance(reduction, Norm):
            tasks += [Task(small._replace(reduction=reduction), **{step: True}) for step in ("summarise", "backward")]
        for task in tasks:
            launches = plan.Planner().plan(task, H100).launch.launches
            yield from {launches[0].kernel: 0, launches[-1].kernel: 0}
    deep = sliding_axis(99, 9999, 1, (4999, 4999), 1, False)
    for axis, mode in product((large.axes[0], deep), ("edge", "reflect")):
        bordered = large._replace(axes=(axis._replace(mode=mode),), reduction=Mean())
        yield plan.Planner().plan(Task(bordered), H100).launch.launches[0].kernel
    for reduction in Mean(), Extreme():
        yield plan.Planner().plan(Task(bordered._replace(reduction=reduction), backward=True), H100).launch.kernel


def test_every_kernel_file_is_compiled_here():
    assert {kernel.name for kernel in one_of_each("float32")} == {path.stem for path in source.KERNELS.rglob("*.cu")}


def test_every_constant_is_explained():
    explained = set(re.findall(r"`(\w+)`", (source.KERNELS / "README.md").read_text()))
    assert {name for kernel in one_of_each("float32") for name, _ in kernel.constants} <= explained


def assert_compiles_cleanly(kernels, arch):
    for kernel in kernels:
        compiled = compile_kernel(kernel, arch)
        assert compiled.code.startswith(b"\x7fELF")
        # Constants that a kernel does not use (177), or that switch a loop off (128), are by design.
        assert set(re.findall(r"warning (\S+)", compiled.log)) <= {"#177-D:", "#128-D:"}, kernel


# With the next two tests, each side of every test of the architecture in scalars.cuh.
@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "arch"), [("bfloat16", 75), ("bfloat16", 80), ("bfloat16", 90), ("float32", 120)])
def test_compiles_without_a_warning(dtype, arch):
    kernels = one_of_each(dtype)
    assert_compiles_cleanly({k.name: k for k in kernels}.values() if arch < 90 else kernels, arch)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_compiles_for_the_oldest_gpu_that_this_cuda_knows(dtype):
    from cupy.cuda import nvrtc

    assert_compiles_cleanly(one_of_each(dtype), max(60, min(nvrtc.getSupportedArchs())))


def test_no_value_is_flushed_to_zero():
    """CuPy forces flush-to-zero. What is left with it here: tests for NaN, and arithmetic on divisors."""
    for kernel in one_of_each("float32"):
        flushing = set(re.findall(r"\S*\.ftz\S*", ptx_of(kernel)))
        # pow looks at a double's exponent as if it were a float.
        if kernel.name.startswith("summary") or dict(kernel.constants).get("NORM"):
            flushing -= {"abs.ftz.f32", "setp.lt.ftz.f32", "setp.geu.ftz.f32", "rcp.approx.ftz.f64"}
        assert flushing <= {"setp.nan.ftz.f32", "setp.num.ftz.f32", "rcp.rn.ftz.f32", "neg.ftz.f32"}, kernel


@pytest.mark.slow
def test_kernels_beyond_the_layers_use_no_local_memory():
    for kernel in *of_any_reduction("float32", "uint8"), *of_statistics("float32", "uint8"), *of_regions("float32"):
        assert compile_kernel(kernel, 90).local_bytes == 0, kernel


@pytest.mark.slow
@pytest.mark.parametrize("layer", LAYERS, ids=str)
def test_benchmark_layers_use_vectors_and_no_local_memory(layer):
    for step, task in layer.cuda_tasks.items():
        kernel = plan.Planner().plan(task, H100).launch.kernel
        assert compile_kernel(kernel, 90).local_bytes == 0, step
        # The input's side is the larger. Adaptive windows over unaligned rows load singly.
        if kernel.name != "reduce_columns" or layer.shape[-1] % 8 == 0:
            assert re.search(WIDE_STORE if task.backward else WIDE_LOAD, ptx_of(kernel)), step
