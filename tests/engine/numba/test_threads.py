"""The compiled path's threads and memory."""

import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ndpool as nd
from benchmarks.cliffs import extra_bytes
from ndpool.engine.numba import threads as threading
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


@pytest.mark.linux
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


@pytest.mark.parametrize(
    ("function", "shape", "window", "mode"),
    [
        (nd.var_pool, (1, 20971, 200), (10502, 50, 89), "reflect"),
        (nd.var_pool, (1, 20971, 200), (1106, 1, 462), "symmetric"),
        (nd.var_pool, (1, 131072, 32), (7233, 2, 84), "symmetric"),
        (nd.sum_pool, (1, 524288, 8), (144429, 1, 8), "wrap"),
        (nd.max_pool, (4, 2**20, 1), (2**18, 7, 1), "edge"),
        (nd.var_pool, (50, 83886, 1), (13592, 2, 3), "symmetric"),
    ],
)
def test_many_threads_share_the_memory_of_a_gradient(function, shape, window, mode, monkeypatch):
    x, (taps, stride, dilation) = np.random.default_rng(0).random(shape, "f4").astype("f2"), window
    y, pullback = nd.vjp(function, x, taps, stride, "same", dilation=dilation, padding_mode=mode, axes=1)
    monkeypatch.setenv("NDPOOL_NUM_THREADS", "1")
    alone = pullback(dy := np.ones_like(y) / 1024)
    monkeypatch.setenv("NDPOOL_NUM_THREADS", "32")
    np.testing.assert_array_equal(pullback(dy), alone)
    assert extra_bytes(lambda: pullback(dy)) < 3 * (dy.nbytes + x.nbytes * (1 + (function is nd.var_pool)))


@pytest.mark.parametrize("function", [nd.max_pool, nd.avg_pool, nd.median_pool])
@pytest.mark.parametrize("window", [3, 31])
def test_a_late_helper_neither_holds_nor_touches_its_scratch(function, window, monkeypatch):
    late, lent, memory = [], [], np.empty(2**24, np.uint8)

    def scratch_for(threads, size):
        lent.append(weakref.ref(scratch := np.frombuffer(memory.data, np.uint8, threads * size)))
        return scratch.reshape(threads, size)

    monkeypatch.setenv("NDPOOL_NUM_THREADS", "2")
    monkeypatch.setattr(threading.HELPERS, "submit", lambda job, _: late.append(job))
    monkeypatch.setattr(threading, "scratch_for", scratch_for)
    with NUMBA.active():
        function(np.ones((1, 600, 600), "f4"), (window, window), 1, 1)
    assert late
    assert not any(scratch() is not None for scratch in lent)
    memory.fill(0x7B)
    for job in late:
        job()
    assert (memory == 0x7B).all()


def test_many_threads_share_the_memory_of_ranks(monkeypatch):
    monkeypatch.setenv("NDPOOL_NUM_THREADS", "32")
    x = np.random.default_rng(0).random((1000, 1000), "f4")
    assert extra_bytes(lambda: nd.median_pool(x, 201, 1, "same", axes=(0, 1))) < 3 * 2 * x.nbytes


def test_the_wide_sums_of_a_maximum_are_shared_evenly_by_two_threads(monkeypatch):
    monkeypatch.setenv("NDPOOL_NUM_THREADS", "2")
    text = nd.explain(nd.max_pool, np.zeros((1080, 1920), "f2"), (101, 101), 1, "same")
    assert text.splitlines()[-1].endswith("2 units of work on 2 thread(s)")


def test_large_buffers_take_no_threads_from_passes_with_little_scratch(monkeypatch):
    counts, x = [], np.ones((64, 128, 256), "f2")
    y, pullback = nd.vjp(nd.var_pool, x, 31, 1, "same", axes=(0, 1, 2))
    monkeypatch.setenv("NDPOOL_NUM_THREADS", "2")
    monkeypatch.setattr(threading, "run", lambda kernel, count, *_: counts.append(count))
    pullback(y)
    assert set(counts) == {2}


def test_helpers_take_the_callers_floating_point_mode():
    code = """
        import ndpool, numpy as np, torch
        x = np.full((64, 512, 512), 1e-40, "f4")
        torch.set_flush_denormal(True)
        ndpool.avg_pool2d(x, 2)
        torch.set_flush_denormal(False)
        print(all((ndpool.avg_pool2d(x, 2) == x[0, 0, 0]).all() for _ in range(20)))
    """
    assert script(code, NDPOOL_NUM_THREADS=2) == "True\n"


@pytest.mark.linux
@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_long_calls_and_leaves_nothing_running(threads):
    """Window by window, each would take many minutes, which the process is not given."""
    code = """
        import os, signal, threading, time, ndpool as nd, numpy as np
        from ndpool.engine.numba import BACKEND, plan, threads
        BACKEND.planner = plan.Planner(tuple(s for s in plan.REGISTRY if "sweeps" not in s.name))
        x, run = np.ones(2**24, "f4"), threads.run
        def interrupted(*arguments):
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            return run(*arguments)
        for call in [
            lambda out: nd.avg_pool1d(x, 2**23 + 1, 1, out=out[: 2**23]),
            lambda out: nd.lp_pool(x, 3, (2**17 + 1,), 1, out=out[: -(2**17)]),
            lambda out: nd.max_pool1d(x, 2**21 + 1, 1, dilation=2, out=out[: -(2**22)]),
            lambda out: nd.avg_pool_backward(x[: 2**23], x.shape, (2**23 + 1,), 1, out=out),
        ]:
            threads.run, out = interrupted, np.zeros_like(x)
            try:
                call(out)
            except KeyboardInterrupt:
                threads.run, before = run, out.copy()
                assert nd.avg_pool1d(x, 4).min() == 1 and np.array_equal(out, before)
                print("stopped")
    """
    assert script(code, NDPOOL_NUM_THREADS=threads) == "stopped\n" * 4


@pytest.mark.linux
def test_ctrl_c_at_any_moment_leaves_the_threads_usable():
    code = """
        import faulthandler, random, signal, ndpool, numpy
        x = numpy.random.default_rng(0).random((8, 400, 400), "f4")
        expected = ndpool.max_pool2d(x, 2)
        faulthandler.dump_traceback_later(60, exit=True)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for delay in map(random.Random(0).uniform, [1e-5] * 3000, [1e-3] * 3000):
            try:
                signal.setitimer(signal.ITIMER_REAL, delay)
                for _ in range(100):
                    ndpool.max_pool2d(x, 2)
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt:
                pass
        print(numpy.array_equal(ndpool.max_pool2d(x, 2), expected))
    """
    assert script(code, NDPOOL_NUM_THREADS=8) == "True\n"
