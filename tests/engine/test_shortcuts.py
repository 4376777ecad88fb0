"""A plain call on a dense array goes by address, which a forced backend never does."""

from functools import partial

import numpy as np
import pytest

import ndpool as nd
from ndpool.engine.dispatch import use_reference
from ndpool.engine.jobs import Pooling

CALLS = {
    "max": partial(nd.max_pool, kernel_size=3, stride=2, padding=1),
    "adaptive": partial(nd.adaptive_avg_pool, output_size=(3, 2)),
    "sum": partial(nd.sum_pool, kernel_size=2, nodata=3),
    "variance": partial(nd.var_pool, kernel_size=2),
    "median": partial(nd.median_pool, kernel_size=3, stride=1, padding=1, padding_mode="edge"),
}


def check(call, x):
    with use_reference():
        expected = call(x, axes=(1, 2))
    for _ in range(2):
        np.testing.assert_allclose(call(x, axes=(1, 2)), expected, 1e-6, strict=True)


def image(side):
    return np.random.default_rng(0).integers(0, 99, (2, side, side + 1)).astype("f4")


def refuse_all_but_the_reference(step, monkeypatch):
    own = getattr(Pooling, step)

    def guarded(job, backend, *arguments, **options):
        assert backend.name == "reference"
        return own(job, backend, *arguments, **options)

    monkeypatch.setattr(Pooling, step, guarded)


@pytest.mark.parametrize(("name", "side"), [*((name, 70) for name in CALLS), *((name, 6) for name in [*CALLS][:-1])])
def test_dense_arrays_take_it(name, side, monkeypatch):
    x = image(side)
    x.flags.writeable = False
    refuse_all_but_the_reference("forward", monkeypatch)
    check(CALLS[name], x)


@pytest.mark.parametrize("name", ["max", "median"])
def test_other_views_give_the_same(name):
    x = image(70)
    misaligned = np.frombuffer(b"?" + x.tobytes(), "f4", offset=1).reshape(x.shape)
    last = np.ascontiguousarray(x.transpose(1, 2, 0)).transpose(2, 0, 1)
    for view in x[:, ::-1], x[..., 1:], np.broadcast_to(x[:1], x.shape), x.astype(">f4"), misaligned, last:
        check(CALLS[name], view)


def test_a_sum_that_overflows_is_still_mended():
    x = image(70)
    for own in x, np.full_like(x, 3e38), x:
        check(partial(nd.avg_pool, kernel_size=2), own)


def check_gradient(call, x, view=lambda dy: dy, scale=1):
    with use_reference():
        expected, mirror = nd.vjp(call, x, axes=(1, 2))
    dy = view((np.random.default_rng(1).integers(1, 9, expected.shape) * scale).astype("f4"))
    for _ in range(2):
        y, pullback = nd.vjp(call, x, axes=(1, 2))
        np.testing.assert_allclose(y, expected, 1e-6, strict=True)
        np.testing.assert_allclose(pullback(dy), mirror(dy), 1e-6, strict=True)


@pytest.mark.parametrize("dtype", ["f4", "u1", "i4"])
@pytest.mark.parametrize("side", [6, 70])
@pytest.mark.parametrize("name", ["max", "adaptive"])
def test_both_steps_of_vjp_take_it(name, side, dtype, monkeypatch):
    for step in "forward", "backward":
        refuse_all_but_the_reference(step, monkeypatch)
    check_gradient(CALLS[name], image(side).astype(dtype))


@pytest.mark.parametrize("view", [np.asarray, np.asfortranarray, lambda array: array[:, ::-1]])
@pytest.mark.parametrize("name", ["max", "adaptive", "sum", "median"])
def test_either_step_may_go_without(name, view):
    check_gradient(CALLS[name], view(image(70)))
    check_gradient(CALLS[name], image(70), view)


def test_a_gradient_that_overflows_is_still_mended():
    for scale in 1, 3e37, 1:
        check_gradient(partial(nd.avg_pool, kernel_size=3, stride=1, padding=1), image(70), scale=scale)
