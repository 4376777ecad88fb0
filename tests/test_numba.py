"""The compiled path's threads and disk cache."""

import shutil
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ndpool as nd
from benchmarks import ROOT

from .processes import script
from .support import Case, Mirrored, Target

NUMBA = Target("numba")


@pytest.mark.parametrize("threads", ["1", "7"])
@pytest.mark.parametrize(
    "case",
    [
        Case(nd.max_pool2d, (1, 3, 601, 700), (3, 2, 1)),
        Case(nd.avg_pool2d, (9, 8, 100, 101), (3, 1, 1), last=True),
        Case(nd.adaptive_max_pool2d, (2, 5, 300, 400), (7,)),
        Case(nd.max_pool3d, (2, 2, 40, 80, 90), (3, 2, 1)),
    ],
    ids=str,
)
def test_work_split_over_threads(case, threads, monkeypatch):
    monkeypatch.setenv("NDPOOL_NUM_THREADS", threads)
    with NUMBA.active():
        assert f"on {threads} thread" in nd.explain(case.function, np.empty(case.shape), *case.args)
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

    helpers = tmp_path / "ndpool/backends/numba/windows.py"
    helpers.write_text(helpers.read_text().replace("later > best", "later  < best"))
    assert script(code, **options).endswith("[1. 3.]\n")


def test_a_bad_thread_count(monkeypatch):
    monkeypatch.setenv("NDPOOL_NUM_THREADS", "many")
    with NUMBA.active(), pytest.raises(ValueError, match="NDPOOL_NUM_THREADS='many'"):
        nd.max_pool1d([1.0, 2.0], 2)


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


def test_signals_of_many_lengths_leave_little_behind():
    def pool(length):
        nd.avg_pool1d(np.ones(length, np.float32), 3, 1)

    pool(100_000)
    tracemalloc.start()
    for extra in range(1, 11):
        pool(100_000 + extra)
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 2 * 24 * 100_000  # one window table
