"""Compiles, their disk cache, and what may happen in the middle of one."""

import ast
import shutil

import numpy as np
import pytest

import ndpool as nd
from benchmarks import ROOT
from benchmarks.workloads import job_of
from ndpool.engine.numba import caching, compiling, plan
from ndpool.engine.numba.task import Task, launches_of
from tests.support.processes import script

SMALL_CALL = "import ndpool; print(ndpool.max_pool1d([1.0, 5.0, 4.0, 3.0], 2))"
COMPILED = "FUNCTION OPTIMIZED DUMP"  # printed for each compile, under NUMBA_DUMP_FUNC_OPT


def test_the_disk_cache_is_used_until_any_kernel_source_changes(tmp_path):
    shutil.copytree(ROOT / "src/ndpool", tmp_path / "ndpool", ignore=shutil.ignore_patterns("__pycache__"))
    options = {"cwd": tmp_path, "PYTHONPATH": tmp_path, "NDPOOL_BACKEND": "numba", "NUMBA_DUMP_FUNC_OPT": 1}
    assert COMPILED in script(SMALL_CALL, **options)
    with (tmp_path / "ndpool/api/pooling.py").open("a") as elsewhere:
        elsewhere.write("# an edit that no kernel can see\n")
    assert script(SMALL_CALL, **options) == "[5. 4.]\n"

    helpers = tmp_path / "ndpool/engine/numba/reducers/extremes.py"
    helpers.write_text(helpers.read_text().replace("self.rule.minimum", "True").replace("rule.minimum", "True"))
    assert script(SMALL_CALL, **options).endswith("[1. 3.]\n")


def test_no_folder_can_be_written(tmp_path):
    shutil.copytree(ROOT / "src/ndpool", tmp_path / "ndpool", ignore=shutil.ignore_patterns("__pycache__"))
    blocked = tmp_path / "ndpool/engine/numba/__pycache__"
    blocked.touch()  # a file in the way stops root too, which permissions do not
    options = {"PYTHONPATH": tmp_path, "NDPOOL_BACKEND": "numba", "HOME": blocked, "XDG_CACHE_HOME": blocked}
    assert script(SMALL_CALL, cwd=tmp_path, NUMBA_CACHE_DIR="", **options) == "[5. 4.]\n"


@pytest.mark.parametrize("axes", [(2, 3), (1, 2)], ids=["first", "last"])
@pytest.mark.parametrize(
    "call",
    [
        (nd.max_pool2d, 3, 2, 1),
        (nd.max_pool2d, 9, 1, 4),
        (nd.avg_pool2d, 3, 2, "same"),
        (nd.adaptive_avg_pool2d, 7),
        (nd.adaptive_max_pool2d, 1),
    ],
    ids=lambda call: f"{call[0].__name__}{call[1:]}",
)
def test_200_image_sizes_need_at_most_8_compiles(call, axes):
    kernels, planner = set(), plan.Planner()
    for size in np.random.default_rng(0).integers(24, 1000, (200, 2)).tolist():
        x = np.broadcast_to(np.float32(0), (1, 3, *size) if axes == (2, 3) else (1, *size, 3))
        problem = job_of(call[0], x, call[1:], {"axes": axes}).problem
        kernels |= {launch.kernel for launch in launches_of(planner.plan(Task(problem, ("float32",) * 2)).launch)}
    assert len(kernels) <= 8


def test_a_kernel_that_is_planned_again_starts_no_thread_to_compile(monkeypatch):
    x, boxes = np.ones((1, 8, 9, 9), "f4"), np.tile([0, 1, 1, 5, 5], (3, 1))
    with nd.use_backend("numba"):
        nd.roi_align(x, boxes[:2], 2)
        monkeypatch.setattr(compiling, "to_the_end", None)
        assert (nd.roi_align(x, boxes, 2) == 1).all()


def test_float16_on_a_cpu_without_instructions_for_it():
    code = """
        import ndpool, numpy as np
        every = np.arange(2**16, dtype="u2").view("f2")
        neighbours = ndpool.avg_pool1d(every, 2, 1), ndpool.avg_pool1d(every, 2, 1, divisor_override=1)
        with np.errstate(all="ignore"):
            sums = every[:-1].astype("f4") + every[1:]
            np.testing.assert_array_equal(neighbours, np.array([sums / 2, sums]).astype("f2"))
        print("equal")
    """
    assert script(code, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="") == "equal\n"


def test_variances_on_a_cpu_that_rounds_each_product():
    code = """
        import ndpool, numpy as np
        x = (np.float32(4096).view("i4") + np.random.default_rng(0).integers(-1, 2, 30000, "i4")).view("f4")
        for window in 30, 3000:
            expected = (x.astype("f8") - 4096).reshape(-1, window).var(1)
            np.testing.assert_allclose(ndpool.var_pool(x, (window,)), expected, 1e-7)
            for centre in -(2**31) + 1, 65536, 1234567891:
                steps = x.view("i4") - np.float32(4096).view("i4")
                variances = ndpool.var_pool(steps + centre, (window,))
                np.testing.assert_allclose(variances, steps.reshape(-1, window).var(1), 1e-14)
        print("equal")
    """
    assert script(code, NDPOOL_BACKEND="numba", NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="") == "equal\n"


def test_the_key_covers_all_the_code_that_writes_kernels():
    """The strategies reach a kernel through its settings, which are in the key too."""
    choosers = {"__init__.py", "plan.py", "costs.py", "task.py", "threads.py", "compiling.py"}
    writers = [
        path
        for path in caching.SOURCES
        if "numba" in path.parts and {"strategies", "rewrites"}.isdisjoint(path.parts) and path.name not in choosers
    ]
    nodes = [
        node for path in writers for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)
    ]
    used = {node.module for node in nodes if (node.module or "").startswith("ndpool.model.")}
    assert used == {f"ndpool.model.{path.stem}" for path in caching.SOURCES if "model" in path.parts}


def test_another_cpu_has_files_of_its_own(tmp_path):
    for cpu in ({}, {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}):
        script(SMALL_CALL, NDPOOL_BACKEND="numba", NUMBA_CACHE_DIR=tmp_path, **cpu)
    assert len(list(tmp_path.rglob("*.kernel"))) == 2


DAMAGES = {
    "emptied": lambda data: b"",
    "cut": lambda data: data[: len(data) // 2],
    "zeroed": lambda data: data[:200] + bytes(len(data[200:1200])) + data[1200:],
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_file_is_compiled_again(tmp_path, damage):
    options = {"NDPOOL_BACKEND": "numba", "NUMBA_CACHE_DIR": tmp_path, "NUMBA_DUMP_FUNC_OPT": 1}
    script(SMALL_CALL, **options)
    (path,) = tmp_path.rglob("*.kernel")
    path.write_bytes(DAMAGES[damage](path.read_bytes()))
    for compiles in (True, False):
        printed = script(SMALL_CALL, **options)
        assert (COMPILED in printed) == compiles
        assert printed.endswith("[5. 4.]\n")


def test_numba_with_its_compiler_switched_off_is_not_used():
    code = "import ndpool, numpy; print(ndpool.max_pool1d(numpy.ones(2**15), 2).sum(), ndpool.backends()['numba'])"
    assert script(code, NUMBA_DISABLE_JIT=1) == "16384.0 NUMBA_DISABLE_JIT is set\n"


# Runs `meanwhile()` when the first call is in the middle of an import, or of a compile.
STAGES = {
    "import": """
        class Finder:
            def find_spec(self, name, *_):
                if name == "numba.core.types" and not seen:
                    seen.append(1), meanwhile()
        sys.meta_path.insert(0, Finder())
    """,
    "compile": """
        from ndpool.engine.numba import compiling
        def write(*arguments, real=compiling._write):
            if not seen:
                seen.append(1), meanwhile()
            return real(*arguments)
        compiling._write = write
    """,
}
PRELUDE = """
        import os, signal, sys, threading, time, ndpool, numpy
        seen, pooled = [], lambda: ndpool.max_pool1d(numpy.ones(2**15), 2).sum()
"""


@pytest.mark.linux
@pytest.mark.parametrize("stage", STAGES)
def test_ctrl_c_in_the_first_call(stage, tmp_path):
    code = """
        stopped = threading.Event()
        def meanwhile():
            os.kill(os.getpid(), signal.SIGINT)
            assert stopped.wait(60)
        try:
            pooled()
        except KeyboardInterrupt:
            stopped.set()
            print(pooled(), ndpool.backends()["numba"])
    """
    assert script(PRELUDE + STAGES[stage] + code, NUMBA_CACHE_DIR=tmp_path) == "16384.0 None\n"


@pytest.mark.linux
@pytest.mark.parametrize("stage", STAGES)
def test_a_fork_while_another_thread_is_in_the_first_call(stage, tmp_path):
    code = """
        started = threading.Event()
        meanwhile = lambda: (started.set(), time.sleep(0.3))
        threading.Thread(target=pooled).start()
        started.wait()
        if os.fork() == 0:
            signal.alarm(60)
            os._exit(int(pooled() != ndpool.avg_pool1d(numpy.ones(2**15), 2).sum()))
        print(os.wait()[1])
    """
    assert script(PRELUDE + STAGES[stage] + code, NUMBA_CACHE_DIR=tmp_path) == "0\n"
