"""Tests that test_mocked_driver.py runs in a process where real CuPy has a pretend driver with two GPUs."""

import gc
import weakref
from types import SimpleNamespace

import cupy
import numpy as np
import pytest
import torch

import ndpool as nd
import ndpool.torch
from ndpool.engine.cuda import launch
from ndpool.model.call import Call
from tests.support.emulator.backend import allocate
from tests.support.mirror import Case, Mirrored, Target, assert_close, assert_identical

EXPECTED = Mirrored(Case(nd.max_pool2d, (2, 3, 8, 8), (2,)))
EXPECTED_DX = EXPECTED.pullback(EXPECTED.dy)
WAITS = "streamSynchronize", "deviceSynchronize", "memcpy", "memcpyAsync"


def on_gpu_1(*arrays):
    with cupy.cuda.Device(1):
        return [cupy.asarray(array) for array in arrays]


@pytest.mark.parametrize("function", [nd.max_pool2d, nd.avg_pool2d])
@pytest.mark.parametrize(
    ("name", "dtype", "last"),
    [("cuda", np.float32, True), ("cuda", np.float16, False), ("cuda-direct", np.float16, False)],
)
def test_cupy_arrays(function, name, dtype, last):
    with Target(name, real_gpu=True).active() as gpu:
        Mirrored(Case(function, (2, 4, 9, 8), (3, 2, 1), dtype=dtype, last=last)).check_all(gpu)


@pytest.fixture
def chosen_stream():
    """By use(), on GPU 1."""
    with cupy.cuda.Device(1):
        before, stream = cupy.cuda.get_current_stream(), cupy.cuda.Stream().use()
    yield stream
    with cupy.cuda.Device(1):
        before.use()


def test_work_goes_to_the_arrays_device_and_its_stream_and_nothing_waits(mock, chosen_stream):
    x, dy, out = on_gpu_1(EXPECTED.x, EXPECTED.dy, EXPECTED.x)
    mock.forget()
    y, indices = nd.max_pool2d(x, 2, return_indices=True)
    nd.max_pool_backward(dy, indices, x.shape, axes=(2, 3), out=out)
    assert [name for name, *_ in mock.work] == ["rows_forward", "taps_to_indices", "memset", "index_scatter"]
    assert (mock.places(), mock.only(*WAITS)) == ({(1, chosen_stream.ptr)}, [])
    assert (y.device.id, mock.device) == (1, 0)
    assert_identical(y, EXPECTED.y)
    assert_close(out, EXPECTED_DX, 0)
    assert "rows_forward.cu" in nd.explain(nd.max_pool2d, x, 2)


def test_a_gpu_that_is_too_old(monkeypatch):
    monkeypatch.setattr(cupy.cuda, "Device", lambda _: SimpleNamespace(compute_capability="52"))
    with pytest.raises(RuntimeError, match=r"compute capability 5\.2, and 6\.0"):
        launch.TUNED.check_usable()


class Foreign:
    """An array of a library with a stream of its own, as JAX has."""

    device = None

    def __init__(self, array):
        self.array = array

    def __array_namespace__(self):
        return Foreign

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    @staticmethod
    def from_dlpack(array, device):
        array.__dlpack__(stream=0xF0)
        return Foreign(array)


@pytest.mark.parametrize("step", ["forward", "vjp", "pullback", "backward"])
def test_a_foreign_array_is_held_until_its_kernel_ends_and_results_are_ordered_on_their_device(mock, step):
    x, dy = map(Foreign, on_gpu_1(EXPECTED.x, EXPECTED.dy))
    pullback = nd.vjp(nd.max_pool2d, x, 2)[1]
    gc.collect()
    mock.forget()
    result = {
        "forward": lambda: nd.max_pool2d(x, 2),
        "vjp": lambda: nd.vjp(nd.max_pool2d, x, 2)[0],
        "pullback": lambda: pullback(dy),
        "backward": lambda: nd.avg_pool_backward(dy, EXPECTED.x.shape, (2, 2)),
    }[step]()
    steps = "launchKernel", "eventRecord", "streamWaitEvent", "streamSynchronize"
    assert mock.only(*steps)[-4:] == [(name, 1) for name in steps]
    assert type(result) is Foreign


def test_a_foreign_result_goes_back_to_the_pool_only_after_its_device_is_idle(mock):
    result = nd.max_pool2d(Foreign(*on_gpu_1(EXPECTED.x)), 2)
    assert_identical(result.array, EXPECTED.y)
    held = weakref.ref(result.array.data.mem._owner)
    mock.forget()
    del result
    gc.collect()
    assert (held(), mock.only("deviceSynchronize")) == (None, [("deviceSynchronize", 1)])


@pytest.fixture
def cuda(monkeypatch, mock):
    """Makes every tensor say that it is on GPU 1."""
    state, empty = SimpleNamespace(cuda_stream=0xABC, allocated=[], waits=[]), torch.empty
    state.synchronize = lambda: state.waits.append(1)

    def on_gpu(size, *, dtype, device):
        assert device == torch.device("cuda", 1)
        state.allocated.append(empty(size, dtype=dtype))
        return state.allocated[-1]

    def noted(tensor, real=torch.Tensor.data_ptr):
        storage = tensor.untyped_storage()
        mock.borrowed[storage.data_ptr()] = storage.nbytes()
        return real(tensor)

    monkeypatch.setattr(torch.Tensor, "data_ptr", noted, raising=False)
    monkeypatch.setattr(torch.Tensor, "is_cuda", True, raising=False)
    monkeypatch.setattr(torch.Tensor, "get_device", lambda _: 1, raising=False)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda index: {1: state}[index])
    monkeypatch.setattr(torch, "empty", on_gpu)
    return state


def tensors():
    return torch.tensor(EXPECTED.x), torch.tensor(EXPECTED.dy), torch.tensor(EXPECTED.indices)


def with_autograd(x, dy, indices):
    return torch.autograd.grad(nd.max_pool2d(x.requires_grad_(), 2), x, dy)[0]


def with_darknet(x, dy, indices):
    dx = x.new_zeros(x.shape)
    nd.darknet.maxpool_backward(dy, indices + 64 * torch.arange(6).reshape(2, 3, 1, 1), dx)
    return dx


GRADIENTS = {
    "autograd": with_autograd,
    "vjp": lambda x, dy, _: nd.vjp(nd.max_pool2d, x, 2)[1](dy),
    "from-indices": lambda x, dy, indices: nd.max_pool_backward(dy, indices, x.shape, axes=(2, 3)),
    "darknet": with_darknet,
}


@pytest.mark.parametrize("stream", [0xABC, 0], ids=["side", "default"])
@pytest.mark.parametrize("name", GRADIENTS)
def test_tensors_use_pytorchs_stream_and_memory_and_nothing_waits(mock, cuda, chosen_stream, name, stream):
    cuda.cuda_stream, pooled = stream, cupy.get_default_memory_pool()
    with cupy.cuda.Device(1):
        before = pooled.used_bytes()
        dx = GRADIENTS[name](*tensors())
        assert (pooled.used_bytes(), cupy.cuda.get_current_stream()) == (before, chosen_stream)
    assert (mock.places(), mock.only("malloc", *WAITS), cuda.waits) == ({(1, stream or 1)}, [], [])
    assert_close(dx.numpy(), EXPECTED_DX, 0)
    if name in ("vjp", "from-indices"):
        assert dx.data_ptr() == cuda.allocated[-1].data_ptr()


def test_an_averages_backward_functions_use_pytorchs_stream(mock, cuda):
    dy = torch.ones(2, 3, 4, 4)
    for dx in (
        nd.avg_pool_backward(dy, (2, 3, 8, 8), (2, 2)),
        nd.adaptive_avg_pool_backward(dy, (2, 3, 8, 8), axes=(2, 3)),
    ):
        assert (dx == 0.25).all()
    assert mock.places() == {(1, 0xABC)}


def test_tensors_beside_cupy_arrays_are_waited_for(mock, cuda):
    x, dy, _ = tensors()
    on_gpu = on_gpu_1(EXPECTED.x, EXPECTED.dy)
    mock.forget()
    assert_close(nd.vjp(nd.max_pool2d, x, 2)[1](on_gpu[1]).numpy(), EXPECTED_DX, 0)
    assert [name for name, _ in mock.only("launchKernel", *WAITS)[1:]] == [
        "streamSynchronize",
        "launchKernel",
        "streamSynchronize",
    ]
    assert_close(nd.vjp(nd.max_pool2d, on_gpu[0], 2)[1](dy), EXPECTED_DX, 0)
    assert cuda.waits == [1]


@pytest.mark.parametrize("current", [0, 1])
def test_tensors_on_the_current_gpu_are_launched_by_address(mock, cuda, monkeypatch, current):
    views, view = [], nd.engine.cuda.sharing.view
    monkeypatch.setattr(nd.engine.cuda.sharing, "view", lambda *arguments: views.append(1) or view(*arguments))
    with cupy.cuda.Device(current):
        assert_close(with_autograd(*tensors()).numpy(), EXPECTED_DX, 0)
    assert (mock.places(), bool(views)) == ({(1, 0xABC)}, current != 1)


@pytest.mark.skipif(not hasattr(torch.library, "get_kernel"), reason="too old for enable()")
@pytest.mark.parametrize(
    ("name", "args", "shape"),
    [
        ("adaptive_avg_pool2d", (3,), (2, 3, 7, 8)),
        ("adaptive_max_pool2d", (3,), (2, 3, 7, 8)),
        ("avg_pool3d", (3, 1), (1, 2, 4, 5, 6)),
        ("max_pool3d_with_indices", (2, 1, 1, 2), (1, 2, 4, 5, 6)),
    ],
)
def test_enable_serves_the_gradients_that_pytorch_refuses_to_make_deterministic(
    mock, cuda, monkeypatch, name, args, shape
):
    def gradient():
        y = getattr(torch._C._nn, name)(x, *args)
        return torch.autograd.grad((y[0] if isinstance(y, tuple) else y).square().sum(), x)[0]

    x = torch.randn(shape, requires_grad=True)
    expected = gradient()
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
    monkeypatch.setattr(nd.torch.overrides, "GPU_KEYS", ("CPU",))  # where these pretend tensors are dispatched
    with cupy.cuda.Device(1), nd.torch.enable() as enabled:
        torch.testing.assert_close(gradient(), expected)
    assert enabled.served == 1
    assert not [kernel for kernel, *_ in mock.work if "scatter" in kernel]


class Buffer:
    """As XLA gives one to a callback."""

    def __init__(self, array):
        self.shape, self.__cuda_array_interface__ = array.shape, {"data": (array.ctypes.data, False)}

    def __dlpack_device__(self):
        return 2, 1


def test_a_callback_works_on_xlas_stream_and_in_its_buffers(mock, monkeypatch):
    callbacks = pytest.importorskip("ndpool.adapters.jax.callbacks")

    def buffer_callback(callback, shapes, vmap_method):
        def run(*arrays):
            results = [allocate(shape.shape, shape.dtype) for shape in shapes]
            callback(SimpleNamespace(stream=0xDEF), [*map(Buffer, results)], *map(Buffer, arrays))
            return results

        return run

    monkeypatch.setattr(callbacks, "buffer_callback", buffer_callback)
    call = Call(
        nd.model.windows.Sliding((2, 3), (2, 2), (2, 2), ((0, 0),) * 2, (1, 1), False), nd.model.reductions.Extreme()
    )
    y, taps = callbacks.run.__wrapped__(call, True, EXPECTED.x)
    assert_identical(y, EXPECTED.y)
    assert_identical(callbacks.locate.__wrapped__(call, taps, EXPECTED.x.shape), EXPECTED.indices.astype(np.int32))
    assert_close(callbacks.spread.__wrapped__(call, EXPECTED.x.shape, EXPECTED.dy, taps), EXPECTED_DX, 0)
    assert (mock.places(), mock.only(*WAITS)) == ({(1, 0xDEF)}, [])
