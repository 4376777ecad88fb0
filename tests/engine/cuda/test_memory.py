"""Calls on a GPU that go a part at a time, since their states or their padded copy would be too large."""

from functools import partial
from math import prod
from unittest import mock

import numpy as np
import pytest

import ndpool as nd
from benchmarks.cliffs import extra_bytes
from ndpool.engine import cutting, portions
from ndpool.engine.cuda.backend import CudaBackend
from ndpool.engine.dispatch import use_reference
from ndpool.engine.jobs import bordered
from ndpool.model.borders import MODES
from tests.engine.test_followed_modes import with_modes
from tests.support.emulator.backend import EmulatedBackend
from tests.support.mirror import DIRECT_CUDA, TUNED_CUDA, Target, assert_close, host
from tests.support.statistics import Statistic, draw


@pytest.mark.parametrize("cuda", TUNED_CUDA)
@pytest.mark.parametrize(
    ("kind", "seed"),
    [
        pytest.param(kind, seed, marks=[pytest.mark.slow] * (kind not in ("var", "max")))
        for seed, kind in enumerate(["var", "avg", "adaptive_avg", "max", "adaptive_max", "sum", "std", "median"])
    ],
)
def test_portions_match_the_mirror(cuda, kind, seed, monkeypatch):
    monkeypatch.setattr(CudaBackend, "unspared_bytes", 0)
    case = draw(np.random.default_rng(seed), kind, rank=2) if "adaptive" in kind else with_modes(seed, kind, 2)
    monkeypatch.setattr(CudaBackend, "held_bytes", lambda _, problem, *flags: 200 * prod(problem.input_shape))
    with cuda.active() as target, mock.patch.object(portions, "blocks_of", wraps=portions.blocks_of) as cut:
        case.check_all(target)
    assert cut.called


@pytest.mark.parametrize("cuda", TUNED_CUDA + DIRECT_CUDA)
@pytest.mark.parametrize("function", [nd.max_pool, nd.median_pool])
def test_padded_blocks_match_the_mirror(cuda, function, monkeypatch):
    monkeypatch.setattr(cutting, "LEAST_ALLOWANCE", 0)
    monkeypatch.setattr(CudaBackend, "unspared_bytes", 0)
    x = np.random.default_rng(0).integers(0, 99, (35, 3, 3)).astype("f4")
    case = Statistic(function, x, {"kernel_size": (5, 5), "stride": 2, "padding": 3, "padding_mode": "wrap"})
    with cuda.active() as target, mock.patch.object(bordered, "padded_blocks", wraps=bordered.padded_blocks) as blocks:
        case.check_all(target)
    assert any(call.args[0].name == cuda.backend for call in blocks.call_args_list)


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("function", "shape", "kernel", "options"),
    [
        (nd.var_pool, (40, 40, 40), 39, {}),
        (nd.var_pool, (3, 150, 150), 31, {"axes": (1, 2), "padding_mode": "reflect"}),
        (nd.var_pool, (40, 40, 40), 8, {"stride": 2, "order": "F"}),
        (nd.var_pool, (200, 200, 4), 4, {"padding": 0}),
        (nd.max_pool, (40, 40, 40), 39, {"padding_mode": "wrap"}),
        (nd.median_pool, (8000, 2, 2, 2), 3, {"padding_mode": "edge"}),
    ],
)
def test_they_take_at_most_three_times_the_memory(function, shape, kernel, options, monkeypatch):
    monkeypatch.setattr(cutting, "LEAST_ALLOWANCE", 0)
    monkeypatch.setattr(CudaBackend, "unspared_bytes", 0)
    monkeypatch.setattr(EmulatedBackend, "_take_fresh", lambda *_: False)  # which takes memory of its own
    x, rank = np.random.default_rng(0).random(shape, "f4"), len(options.get("axes", "123"))
    options = {"stride": 1, "padding": "same", "order": "C"} | options
    run = partial(function, np.asarray(x, order=options.pop("order")), (kernel,) * rank, **options)
    with Target("cuda").active():
        y = run()
        assert extra_bytes(run) < 3 * (x.nbytes + y.nbytes)


@pytest.mark.parametrize("cuda", TUNED_CUDA)
@pytest.mark.parametrize("dtype", ["f2", "f4"])
@pytest.mark.parametrize(("function", "options"), [(nd.std_pool, {}), (nd.avg_pool, {"nan": "omit"})])
def test_portions_of_a_gradient_add_into_a_given_one(cuda, function, options, dtype, monkeypatch):
    x = np.random.default_rng(0).integers(0, 9, (3, 90, 20)).astype(dtype).transpose(1, 2, 0)
    with cuda.active() as target:
        y, pullback = nd.vjp(function, target.put(x), 4, 1, 3, axes=(0, 1), padding_mode="symmetric", **options)
        expected = host(pullback(y, out=target.put(x.copy()), accumulate=True))
        monkeypatch.setattr(CudaBackend, "unspared_bytes", 0)
        with mock.patch.object(portions, "add_part", wraps=portions.add_part) as added:
            dx = host(pullback(y, out=target.put(x.copy()), accumulate=True))
    assert added.call_count > 1
    assert_close(dx, expected, np.abs(expected).max())


@pytest.mark.parametrize("cuda", TUNED_CUDA)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("function", "dtype", "options"),
    [(nd.avg_pool, "f4", {}), (nd.avg_pool, "f2", {"nan": "omit"}), (nd.max_pool, "f2", {"nan": "omit"})],
)
def test_a_gradient_under_huge_windows_has_no_padded_array(cuda, mode, function, dtype, options, monkeypatch):
    monkeypatch.setattr(CudaBackend, "unspared_bytes", 0)
    x = np.random.default_rng(0).integers(0, 99, (5, 6, 7, 2)).astype(dtype)
    x[x < 9] = np.nan if options else 0
    windows = {"kernel_size": (41, 3, 9), "stride": (1, 2, 1), "dilation": (2, 1, 1), "axes": (0, 1, 2)}
    padding = {"padding": [(50, 33), (1, 1), (4, 5)], "padding_mode": [mode, None, mode], "ceil_mode": True}
    spied = mock.patch.object(CudaBackend, "backward", autospec=True, side_effect=CudaBackend.backward)
    with cuda.active() as target, spied as backward:
        Statistic(function, x, windows | padding | options).check_gradient(target)
    assert [call.args[1].has_modes for call in backward.call_args_list] == [True]


@pytest.mark.emulated
@pytest.mark.parametrize("mode", ["edge", "reflect"])
@pytest.mark.parametrize(("function", "dtype"), [(nd.avg_pool, "f8"), (nd.max_pool, "f4")])
def test_such_a_gradient_takes_at_most_three_times_the_memory(function, dtype, mode, monkeypatch):
    monkeypatch.setattr(EmulatedBackend, "_take_fresh", lambda *_: False)
    monkeypatch.setattr(CudaBackend, "unspared_bytes", 0)
    x = np.random.default_rng(0).random((20, 20, 20, 20)).astype(dtype)
    with Target("cuda").active():
        y, pullback = nd.vjp(function, x, (19,) * 4, 1, "same", padding_mode=mode)
        pullback(y)
        assert extra_bytes(lambda: pullback(y)) < 3 * (x.nbytes + y.nbytes)


@pytest.mark.emulated
def test_so_does_that_of_a_variance_under_huge_windows(monkeypatch):
    monkeypatch.setattr(EmulatedBackend, "_take_fresh", lambda *_: False)
    monkeypatch.setattr(CudaBackend, "unspared_bytes", 0)
    x = np.random.default_rng(0).random((400, 400), "f4")
    with Target("cuda").active():
        y, pullback = nd.vjp(nd.var_pool, x, (301, 301), 1, "same")
        pullback(y)
        assert extra_bytes(lambda: pullback(y)) < 3 * (2 * x.nbytes + y.nbytes)


@pytest.mark.emulated
@pytest.mark.parametrize(("function", "options"), [(nd.var_pool, {}), (nd.lp_pool, {"norm_type": 3})])
def test_a_float16_gradient_takes_at_most_three_times_the_memory(function, options, monkeypatch):
    monkeypatch.setattr(EmulatedBackend, "_take_fresh", lambda *_: False)
    monkeypatch.setattr(CudaBackend, "unspared_bytes", 0)
    x = np.random.default_rng(0).random((400, 400)).astype("f2")
    with Target("cuda").active():
        y, pullback = nd.vjp(function, x, kernel_size=(3, 3), stride=1, **options)
        pullback(y)
        assert extra_bytes(lambda: pullback(y)) < 3 * (2 * x.nbytes + y.nbytes)


def assert_ordered_through_modes(cuda, x, options):
    spied = mock.patch.object(CudaBackend, "backward", autospec=True, side_effect=CudaBackend.backward)
    with use_reference():
        y, pullback = nd.vjp(nd.max_pool, x, **options)
        expected = pullback(dy := np.random.default_rng(1).integers(-4, 5, y.shape).astype(x.dtype))
    with cuda.active() as target, spied as backward:
        dx = nd.vjp(nd.max_pool, target.put(x), **options)[1](target.put(dy), deterministic=True)
    assert [call.args[1].has_modes for call in backward.call_args_list] == [True]
    np.testing.assert_array_equal(host(dx), expected)


@pytest.mark.parametrize("cuda", TUNED_CUDA)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("nan", ["propagate", "omit"])
def test_a_deterministic_gradient_of_maxima_has_no_padded_array_either(cuda, mode, nan, monkeypatch):
    monkeypatch.setattr(CudaBackend, "unspared_bytes", 0)
    x = np.random.default_rng(0).integers(0, 30, (5, 16, 7, 3)).astype("f4")
    x[1, 3, 2, 0] = x[4, 4, 6, 0] = x[:, 9:13, :, 1] = np.nan
    windows = {"kernel_size": (81, 3, 4), "stride": (2, 2, 1), "dilation": (2, 1, 1), "axes": (0, 1, 2), "nan": nan}
    padding = {"padding": [(100, 73), (1, 1), (9, 6)], "padding_mode": [mode, None, mode], "ceil_mode": True}
    assert_ordered_through_modes(cuda, x, windows | padding)
