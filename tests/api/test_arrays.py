"""Arrays and arguments as people hold them give the result of clean ones."""

import numpy as np
import pytest

import ndpool as nd
from ndpool.engine.dispatch import use_reference
from tests.support.mirror import CPU, assert_identical, channels_last, host

BASE = np.random.default_rng(0).integers(-9, 9, (4, 8, 12, 16)).astype(np.float32)

VIEWS = {
    "sliced": lambda a: a[1:, ::2, 1:-1, 3:],
    "reversed": lambda a: a[::-1, :, ::-1, ::-1],
    "swapped": lambda a: a.swapaxes(2, 3),
    "fortran": lambda a: a.T,
    "channels-last": lambda a: a.transpose(0, 3, 1, 2),
    "channels-last-sliced": lambda a: a.transpose(0, 3, 1, 2)[:, 1:, :, 2:],
    "channels-between": lambda a: a.transpose(0, 2, 1, 3),
    "off-a-vector": lambda a: a.ravel()[1 : 1 + 3 * 8 * 16].reshape(1, 3, 8, 16),
}


def mirror(function, *args, **kwargs):
    with use_reference():
        return function(*args, **kwargs)


def check_like_a_copy(held, values):
    (y, indices), pullback = nd.vjp(nd.max_pool2d, held, 3, 2, 1, return_indices=True)
    (clean_y, clean_indices), clean_pullback = mirror(nd.vjp, nd.max_pool2d, values, 3, 2, 1, return_indices=True)
    assert_identical(y, clean_y)
    assert_identical(indices, clean_indices)
    assert_identical(pullback(y[::-1]), clean_pullback(clean_y[::-1]))


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_views(backend, view):
    base = backend.put(BASE.copy())
    check_like_a_copy(view(base), view(BASE).copy())
    assert_identical(base, BASE)


def _unaligned(_):
    return np.frombuffer(b"\0" + BASE.tobytes(), np.float32, offset=1).reshape(BASE.shape)


def _mapped(folder):
    np.save(folder / "x.npy", BASE)
    return np.load(folder / "x.npy", mmap_mode="r")


HOST_FORMS = {
    "broadcast": lambda _: np.broadcast_to(BASE[:1, :, :1], BASE.shape),
    "big-endian": lambda _: BASE.astype(">f4"),
    "unaligned": _unaligned,
    "read-only-map": _mapped,
    "lists": lambda _: BASE.tolist(),
}


@pytest.mark.parametrize("cpu", CPU)
@pytest.mark.parametrize("form", HOST_FORMS.values(), ids=HOST_FORMS)
def test_host_arrays(cpu, form, tmp_path):
    held = form(tmp_path)
    with cpu.active():
        check_like_a_copy(held, np.array(held, np.asarray(held).dtype.name))


def test_channels_last_is_kept_and_not_copied(target):
    x = target.put(channels_last(BASE))
    (y, indices), pullback = nd.vjp(nd.max_pool2d, x, 2, return_indices=True)
    gradients = pullback(y), nd.max_pool_backward(y, indices, x.shape, axes=(2, 3))
    assert all(array.transpose(0, 2, 3, 1).flags.c_contiguous for array in (y, indices, *gradients))
    assert "after a copy" not in nd.explain(nd.max_pool2d, x, 2)
    assert "after a copy" in nd.explain(nd.max_pool2d, x[..., 1:], 2)


@pytest.mark.parametrize("axes", [(0, 1), (1, 2), (0, 3), (-3, -1)])
def test_axes_pool_as_if_they_were_last(backend, axes):
    y, indices = nd.max_pool(backend.put(BASE), 2, axes=axes, return_indices=True)
    expected = mirror(nd.max_pool2d, np.moveaxis(BASE, axes, (-2, -1)).copy(), 2, return_indices=True)
    for actual, moved in zip((y, indices), expected, strict=True):
        assert_identical(actual, np.moveaxis(moved, (-2, -1), axes))


@pytest.mark.parametrize("view", [lambda a: a, *VIEWS.values()], ids=["plain", *VIEWS])
def test_out_may_be_any_view(target, view):
    buffer, expected = target.put(BASE.copy()), BASE.copy()
    out = view(buffer)
    x = np.arange(out.size, dtype=np.float32).reshape(out.shape).repeat(2, 2).repeat(2, 3)
    assert nd.avg_pool2d(target.put(x), 2, out=out) is out
    view(expected)[...] = x[..., ::2, ::2]
    assert_identical(buffer, expected)

    dy = np.full((*out.shape[:2], out.shape[2] // 2, out.shape[3] // 2), 4, np.float32)
    assert nd.avg_pool_backward(target.put(dy), out.shape, (2, 2), out=out, accumulate=True) is out
    view(expected)[..., : 2 * dy.shape[2], : 2 * dy.shape[3]] += 1
    assert_identical(buffer, expected)


def test_out_may_interleave_with_the_input(backend):
    both = backend.put(BASE.copy())
    nd.max_pool2d(both[:, :4], 3, 1, 1, out=both[:, 4:])
    assert_identical(both[:, 4:], mirror(nd.max_pool2d, BASE[:, :4], 3, 1, 1))


def test_out_may_be_big_endian():
    assert nd.max_pool1d(np.array([1.0, 2.0]), 2, out=np.zeros(1, ">f8")).tolist() == [2]


def test_the_pullback_does_not_depend_on_what_the_caller_holds(target):
    x = target.put(np.array([1, 3, 2], np.float32))
    (y, indices), pullback = nd.vjp(nd.max_pool1d, x, 2, 1, return_indices=True)
    x[...], y[...], indices[...] = 0, 0, 0
    assert host(pullback(target.put(np.array([1, 2])))).tolist() == [0, 3, 0]


@pytest.mark.parametrize(
    "arguments",
    [
        ([3, 3], [2, 2], [1, 1]),
        (np.int64(3), np.uint8(2), np.array(1)),
        (np.array([3, 3]), (2,), np.ones((2, 2), np.int16)),
        ((3,), range(2, 3), [(1, 1), 1], 1, np.False_),
    ],
)
def test_spellings_of_arguments(arguments):
    assert_identical(nd.max_pool2d(BASE, *arguments), nd.max_pool(BASE, (3, 3), (2, 2), ((1, 1), (1, 1))))


def test_an_empty_stride_is_the_kernel():
    assert_identical(nd.avg_pool2d(BASE, 2, []), nd.avg_pool2d(BASE, 2, 2))
