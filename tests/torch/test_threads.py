"""Calls on tensors run on PyTorch's own threads."""

import pytest

from tests.support.processes import script

pytestmark = pytest.mark.linux

START = """
        import os, threading, ndpool, torch
        from concurrent.futures import ThreadPoolExecutor
        torch.set_num_threads(3)
        x = torch.randn(8, 16, 128, 128)
        expected = torch.max_pool2d(x, 3, 2)
"""


@pytest.mark.parametrize("most", [2, 3, 7])
def test_none_of_ndpools_threads_is_needed_and_none_of_pytorchs_ends(most):
    code = """
        from ndpool.engine.numba import threads
        threads._pool = None
        before, y = set(os.listdir("/proc/self/task")), ndpool.max_pool2d(x.requires_grad_(), 3, 2)
        (ours,), (theirs,) = (torch.autograd.grad(z.sum(), x) for z in (y, torch.max_pool2d(x, 3, 2)))
        print(y.equal(expected), ours.equal(theirs), before <= set(os.listdir("/proc/self/task")))
    """
    assert script(START + code, NDPOOL_NUM_THREADS=most) == "True True True\n"


def test_from_several_threads_and_after_a_fork():
    code = """
        def is_right(_=None):
            return (ndpool.max_pool2d(x, 3, 2).numpy() == expected.numpy()).all()
        with ThreadPoolExecutor(3) as pool:
            print(is_right(), all(pool.map(is_right, range(30))), flush=True)
        if not os.fork():
            os._exit(int(not (is_right() and torch.max_pool2d(x, 3, 2).equal(expected))))
        print(os.wait()[1], is_right(), torch.get_num_threads())
    """
    assert script(START + code, NDPOOL_NUM_THREADS=3) == "True True\n0 True 3\n"


def test_in_a_child_that_was_forked_before_the_first_call():
    code = """
        if not os.fork():
            os._exit(int(not (ndpool.max_pool2d(x, 3, 2).numpy() == expected.numpy()).all()))
        print(os.wait()[1])
    """
    assert script(START + code, NDPOOL_NUM_THREADS=3) == "0\n"


def test_they_take_the_callers_floating_point_mode_and_get_their_own_back():
    code = """
        x = torch.full((64, 512, 512), 1e-40)
        torch.set_flush_denormal(True)
        means = [ndpool.avg_pool2d(x, 2) for _ in range(10)]
        torch.set_flush_denormal(False)
        print(any(y.view(torch.int32).any() for y in means), bool((x * 2).view(torch.int32).all()))
    """
    assert script(START + code, NDPOOL_NUM_THREADS=3) == "False True\n"


def test_sums_that_overflow_are_mended():
    code = "        print(bool((ndpool.avg_pool2d(torch.full_like(x, 2.0**127), 2) == 2.0**127).all()))"
    assert script(START + code, NDPOOL_NUM_THREADS=3) == "True\n"
