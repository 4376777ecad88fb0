"""Large windows and transposed arrays, on every backend: what going axis by axis or in memory order must not change."""

from itertools import permutations, product
from unittest import mock

import numpy as np
import pytest

import ndpool as nd
from benchmarks.cliffs import extra_bytes
from benchmarks.workloads import job_of
from ndpool.engine import dispatch
from ndpool.engine.numpy import boxes, doubling, tiny
from ndpool.engine.sweeping import Direction
from ndpool.model.geometry import Axis
from tests.support.mirror import CPU, Case, Mirrored, Target, assert_identical, host
from tests.support.processes import script
from tests.support.random_cases import OVERLAPPING, overlapping_cases


@pytest.mark.parametrize("kind", OVERLAPPING)
@pytest.mark.parametrize("banded", [True, False], ids=["bands", "whole"])
def test_numpy_doubles_and_bands_as_the_mirror_does(kind, banded, monkeypatch):
    monkeypatch.setattr(doubling, "LEAST_OVERLAP", 1)
    monkeypatch.setattr(tiny, "MOST_CELLS", 0)
    for seed, case in enumerate(overlapping_cases(kind, 3)):
        if banded:
            monkeypatch.setattr(boxes, "BLOCK_ELEMENTS", max(40, int(np.prod(case.shape)) // 100))
        with Target("numpy").active(type(dispatch.NUMPY.planner)()) as target:
            Mirrored(case, seed).check_all(target)


def test_the_interior_is_as_on_an_axis_without_ends():
    for size, step, span, pad_lo, fraction in product((9, 30, 47), (1, 2, 7, 20), (1, 3, 8), (0, 2, 9), (1, 3)):
        axis = Axis(size, (size + pad_lo - span) // step // fraction + 1, step, span, pad_lo=pad_lo)
        assert all(axis.cells(o) == axis.window(o) for o in Direction(axis, False).interior), axis
        absent = {cell for o in (*range(-span, 0), *range(axis.count, axis.count + size)) for cell in axis.window(o)}
        assert absent.isdisjoint(Direction(axis, True).interior), axis


def test_nothing_is_subtracted(backend):
    x = np.zeros(9000, np.float32)
    x[[1000, 3000, 5000]] = 1e30, np.inf, np.nan
    expected = np.zeros(len(x) - 499, np.float32)
    expected[501:1001], expected[2501:3001], expected[4501:5001] = np.float32(1e30) / 500, np.inf, np.nan
    assert_identical(nd.avg_pool1d(backend.put(x), 500, 1), expected)


@pytest.mark.parametrize("cpu", CPU)
def test_the_first_zero_wins_although_the_first_axis_shrinks_most(cpu):
    x = np.full((400, 400), -1, np.float32)
    with cpu.active():
        for first, second in (-0.0, 0.0), (0.0, -0.0), (0.0, 0.0):
            x[30, 40], x[31, 30] = first, second
            assert_identical(nd.max_pool2d(x, (100, 50), (100, 1))[0, :3], np.full(3, first, np.float32))


def test_the_first_of_equal_maxima_wins_in_a_large_window(backend):
    x = np.full((70, 70), -1, np.float32)
    x[30, 40], x[31, 30] = -0.0, 0.0
    y, indices = map(host, nd.max_pool2d(backend.put(x), 40, 1, return_indices=True))
    assert (indices[:, 1:] == 30 * 70 + 40).all()
    assert np.signbit(y[:, 1:]).all()
    assert_identical(nd.max_pool2d(backend.put(x), 40, 1), y)


def test_a_window_far_longer_than_its_axis(backend):
    x = np.arange(9000, dtype=np.float32)
    assert (host(nd.max_pool1d(backend.put(x), 10**6 + 1, 1, "same")) == 8999).all()
    assert (host(nd.avg_pool1d(backend.put(x), 10**6 + 1, 1, "same", count_include_pad=False)) == 4499.5).all()


@pytest.mark.parametrize("kernel", [(1, 3, 3), (3, 1, 1), (1, 3, 1), (3, 1, 3), (1, 1, 1)])
def test_axes_that_are_left_alone(backend, kernel):
    Mirrored(Case(nd.max_pool3d, (1, 2, 5, 6, 18), (kernel, 1))).check_all(backend)


def test_axes_that_are_left_alone_cost_nothing():
    column, line = (job_of(nd.max_pool, np.empty(shape), (k, 1)) for shape, k in [((999, 1), (101, 1)), (999, (101,))])
    assert column.squeezed == line.squeezed


@pytest.mark.parametrize("function", [nd.max_pool, nd.avg_pool])
@pytest.mark.parametrize("memory", list(permutations(range(3)))[1:])
def test_transposed_arrays_give_the_same_result_in_the_same_order(backend, function, memory):
    x = np.random.default_rng(0).integers(-9, 9, (67, 51, 3)).astype(np.float32)
    turned = np.ascontiguousarray(x.transpose(memory)).transpose(np.argsort(memory))
    y = host(function(backend.put(turned), (2, 4), axes=(0, 1)))
    assert_identical(y, host(function(backend.put(x), (2, 4), axes=(0, 1))))
    assert y.strides[0] > y.strides[1]


@pytest.mark.parametrize("name", ["where", "weights"])
@pytest.mark.parametrize(("shape", "order"), [((67, 1, 51, 3), "F"), ((67, 1, 51, 3), "C"), ((51, 1), "C")])
def test_operands_are_turned_with_their_array(backend, name, shape, order):
    rng = np.random.default_rng(0)
    x = np.asfortranarray(rng.integers(-9, 9, (67, 1, 51, 3)), np.float32)
    operand = np.asarray(rng.integers(0, 3, shape), bool if name == "where" else np.float32, order)
    assert job_of(nd.avg_pool, x, [(2, 4)], {"axes": (0, 2), name: True}).turned
    weights = np.broadcast_to(operand, x.shape).astype(np.float64)
    sums, totals = (a[:66, :, :48].reshape(33, 2, 1, 12, 4, 3).sum((1, 4)) for a in (x * weights, weights))
    y = host(nd.avg_pool(backend.put(x), (2, 4), axes=(0, 2), **{name: backend.put(operand)}))
    np.testing.assert_allclose(y, sums / np.where(totals, totals, np.nan), 1e-6)


def test_a_tie_of_zeros_follows_the_logical_order(backend):
    x = np.tile(np.array([[-1, -0.0], [0.0, -1]], np.float32), (64, 64))
    assert_identical(nd.max_pool2d(backend.put(np.asfortranarray(x)), 2), np.full((64, 64), -0.0, np.float32))


@pytest.mark.parametrize("cpu", CPU)
def test_a_fortran_array_is_not_copied_to_be_downsampled(cpu):
    x, backend = np.asfortranarray(np.ones((256, 256), np.float32)), dispatch.require(cpu.backend)
    with cpu.active(), mock.patch.object(backend, "copy", wraps=backend.copy) as copy:
        nd.avg_pool2d(x, 2)
    assert [call.args[0].size for call in copy.call_args_list] == [128 * 128]


@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_copies_between_any_memory_orders(cpu, dtype):
    whole = np.random.default_rng(0).integers(0, 255, (131, 205, 4)).astype(dtype)
    views = [whole[..., :3], whole[::-1, ::2], whole.reshape(-1, 4).T, np.broadcast_to(whole[0].T, (50, 4, 205))]
    views += [whole[:, :200].reshape(131, -1, run)[..., :size].swapaxes(0, 1) for run, size in [(4, 3), (20, 19)]]
    for source in [*views, *(whole.transpose(order) for order in permutations(range(3)))]:
        for order in "CF":
            target = np.zeros(source.shape, dtype, order)
            dispatch.require(cpu.backend).copy(source, target)
            np.testing.assert_array_equal(target, source)


@pytest.mark.linux
def test_ctrl_c_does_not_wait_for_an_operation_of_numpy():
    """The operation here lasts until the call has returned, and nothing follows it."""
    code = """
        import os, signal, threading, ndpool as nd, numpy as np
        from ndpool.engine.numpy import filling, norms
        filling.LONG_ELEMENTS = 1
        returned, real, steps = threading.Event(), norms._along, []

        def endless(*arguments):
            os.kill(os.getpid(), signal.SIGINT)
            steps.append(returned.wait(60))
            steps.append(real(*arguments))

        x, out, norms._along = np.ones((2, 200, 200), "f4"), np.zeros((2, 1, 1), "f4"), endless
        try:
            nd.lp_pool(x, 2, (200, 200), out=out)
        except KeyboardInterrupt:
            returned.set()
        for helper in threading.enumerate()[1:]:
            helper.join()
        norms._along = real
        print(len(steps) <= 1, out.max(), nd.lp_pool(x, 2, (200, 200)).min())
    """
    assert script(code, NDPOOL_BACKEND="numpy") == "True 0.0 200.0\n"


@pytest.mark.parametrize(("shape", "stride"), [((4, 2**19, 1), 1), ((5, 2**17, 3), 5)])
def test_a_few_lines_under_windows_nearly_as_long_are_not_transposed(shape, stride):
    x = np.random.default_rng(0).random(shape, "f4")
    with nd.use_backend("numba"):
        y = nd.max_pool(x, (shape[1] - 20,), stride, axes=1)
        assert extra_bytes(lambda: nd.max_pool(x, (shape[1] - 20,), stride, axes=1)) < x.nbytes / 8
    np.testing.assert_array_equal(y[:, -1], x[:, 20:].max(1))


@pytest.mark.parametrize(("shape", "stride"), [((1, 2**21, 1), 200), ((2, 2**20, 3), 50)])
def test_strided_windows_that_leave_the_cache_are_not_transposed(shape, stride):
    x, taps = np.random.default_rng(0).integers(0, 99, shape).astype("f8"), 2**17
    starts = np.arange(0, shape[1] - taps + 1, stride)
    with nd.use_backend("numba"):
        y, pullback = nd.vjp(nd.avg_pool, x, (taps,), stride, axes=1)
        dx = pullback(dy := np.ones_like(y))
        assert extra_bytes(lambda: nd.avg_pool(x, (taps,), stride, axes=1)) < x.nbytes / 8
        assert extra_bytes(lambda: pullback(dy)) < x.nbytes / 8
    sums = np.pad(x.cumsum(1), [(0, 0), (1, 0), (0, 0)])
    np.testing.assert_array_equal(y, (sums[:, starts + taps] - sums[:, starts]) / taps)
    cells = np.arange(shape[1])
    covering = np.searchsorted(starts, cells, "right") - np.searchsorted(starts + taps, cells, "right")
    np.testing.assert_array_equal(dx, np.broadcast_to(covering[:, None] / taps, shape))
