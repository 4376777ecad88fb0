"""The compiled path's threads, compiles and disk cache."""

import shutil
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ndpool as nd
from benchmarks import ROOT
from benchmarks.workloads import job_of
from ndpool.engine.numba import plan
from ndpool.engine.numba.task import Task
from tests.support.mirror import Case, Mirrored, Target
from tests.support.processes import script

NUMBA = Target("numba")


@pytest.mark.parametrize("threads", ["1", "7"])
@pytest.mark.parametrize(
    "case",
    [
        Case(nd.max_pool2d, (1, 1, 1001, 700), (3, 2, 1)),
        Case(nd.avg_pool2d, (9, 8, 100, 101), (3, 1, 1), last=True),
        Case(nd.adaptive_max_pool2d, (2, 5, 300, 400), (7,)),
        Case(nd.max_pool3d, (2, 2, 40, 80, 90), (3, 2, 1)),
        Case(nd.max_pool2d, (1, 1, 1800, 350), ((7, 5), 1, 2)),
        Case(nd.avg_pool1d, (1, 1, 2_000_003), (5, 4)),
        Case(nd.adaptive_max_pool2d, (1, 1, 1001, 1000), (1,)),
        Case(nd.adaptive_max_pool2d, (1, 8, 401, 400), (1,), {"nan": "omit"}, last=True),
        Case(nd.adaptive_avg_pool2d, (1, 3, 601, 600), (1,), last=True),
    ],
    ids=str,
)
def test_work_split_over_threads(case, threads, monkeypatch):
    monkeypatch.setenv("NDPOOL_NUM_THREADS", threads)
    with NUMBA.active():
        x = case.arrange(np.empty(case.shape))
        assert nd.explain(case.function, x, *case.args).count(f"on {threads} thread") == 2
        Mirrored(case).check_all(NUMBA)


def test_calls_from_several_threads():
    def check(seed):
        with nd.use_backend("numba"):
            Mirrored(Case(nd.max_pool2d, (2, 4, 200, 200), (3, 2, 1)), seed).check_all(NUMBA)

    with ThreadPoolExecutor(4) as pool:
        assert len(list(pool.map(check, range(8)))) == 8


def test_forked_workers_after_the_parent_has_pooled():
    code = """
        import multiprocessing, ndpool, numpy
        def pooled(value):
            return float(ndpool.max_pool2d(numpy.full((8, 400, 400), value, "f4"), 3, 2, 1).min())
        pooled(0)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(pool.map_async(pooled, [1, 2, 3]).get(60))
    """
    assert script(code, NDPOOL_NUM_THREADS=2) == "[1.0, 2.0, 3.0]\n"


def test_the_disk_cache_is_used_until_any_kernel_source_changes(tmp_path):
    shutil.copytree(ROOT / "src/ndpool", tmp_path / "ndpool", ignore=shutil.ignore_patterns("__pycache__"))
    code = "import ndpool; print(ndpool.max_pool1d([1.0, 5.0, 4.0, 3.0], 2))"
    options = {"cwd": tmp_path, "PYTHONPATH": tmp_path, "NDPOOL_BACKEND": "numba", "NUMBA_DEBUG_CACHE": 1}
    assert "data saved" in script(code, **options)
    again = script(code, **options)
    assert "data loaded" in again
    assert "data saved" not in again

    helpers = tmp_path / "ndpool/engine/numba/reducers.py"
    helpers.write_text(helpers.read_text().replace("self.rule.minimum", "True").replace("rule.minimum", "True"))
    assert script(code, **options).endswith("[1. 3.]\n")


def test_no_folder_can_be_written(tmp_path):
    shutil.copytree(ROOT / "src/ndpool", tmp_path / "ndpool", ignore=shutil.ignore_patterns("__pycache__"))
    blocked = tmp_path / "ndpool/engine/numba/__pycache__"
    blocked.touch()  # a file in the way stops root too, which permissions do not
    code = "import ndpool; print(ndpool.max_pool1d([1.0, 5.0, 4.0, 3.0], 2))"
    options = {"PYTHONPATH": tmp_path, "NDPOOL_BACKEND": "numba", "HOME": blocked, "XDG_CACHE_HOME": blocked}
    assert script(code, cwd=tmp_path, NUMBA_CACHE_DIR="", **options) == "[5. 4.]\n"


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
        kernels.add(planner.plan(Task(problem, ("float32", "float32"))).launch.kernel)
    assert len(kernels) <= 8


def test_more_than_2_to_the_31_elements():
    x = np.zeros(2**31 + 1024, np.uint8)  # pages that are only read take no memory
    x[-3] = 5
    y, indices = nd.max_pool1d(x, 2**10, return_indices=True)
    assert (y[-2:].tolist(), indices[-2:].tolist()) == ([0, 5], [x.size - 2048, x.size - 3])
    assert nd.max_pool2d(x.reshape(-1, 1024), (1, 4), (1024, 4))[-1, -1] == 5


def test_a_bad_thread_count(monkeypatch):
    monkeypatch.setenv("NDPOOL_NUM_THREADS", "many")
    with NUMBA.active(), pytest.raises(ValueError, match="NDPOOL_NUM_THREADS='many'"):
        nd.max_pool1d(np.ones(2**20), 2)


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


def test_a_thread_that_outlives_the_main_one():
    code = """
        import threading, ndpool, numpy
        def pooled():
            threading.main_thread().join()
            print(ndpool.max_pool2d(x, 3, 2, 1).min())
        x = numpy.ones((8, 400, 400), "f4")
        ndpool.max_pool2d(x, 3, 2, 1)
        threading.Thread(target=pooled).start()
    """
    assert script(code, NDPOOL_NUM_THREADS=2) == "1.0\n"


@pytest.mark.parametrize("backend", ["numba", "numpy"])
@pytest.mark.parametrize(
    "call",
    [(nd.max_pool2d, 299, 1, 149), (nd.max_pool2d, 10**5, 1, "same"), (nd.adaptive_avg_pool2d, (1, 50_000))],
    ids=["as-large-as-the-plane", "far-larger", "one-axis-grows"],
)
def test_memory_does_not_grow_with_the_window(backend, call):
    x = np.ones((8, 300, 300) if call[1] != 10**5 else (256, 12, 12), np.float32)
    with nd.use_backend(backend):
        y = call[0](x, *call[1:])
        tracemalloc.start()
        call[0](x, *call[1:])
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < 6 * (x.nbytes + y.nbytes)
