"""What only a real GPU can show: streams, graphs, devices and very large arrays."""

import numpy as np
import pytest

import ndpool as nd
from tests.support.mirror import Case, Mirrored, Target, assert_close, assert_identical
from tests.support.processes import script

pytestmark = pytest.mark.gpu


@pytest.fixture(params=["cuda", "cuda-direct"])
def gpu(request):
    with Target(request.param, real_gpu=True).active() as target:
        yield target


@pytest.fixture
def cupy(gpu):
    import cupy

    return cupy


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_training_step_replays_from_a_cuda_graph(gpu, cupy, dtype):
    """Capture fails on any launch in another stream and on any wait for the GPU."""
    case = Case(nd.max_pool2d, (2, 8, 17, 16), (3, 2, 1), dtype=dtype)
    first, second = Mirrored(case, seed=1), Mirrored(case, seed=2)
    x, dy = gpu.put(first.x), gpu.put(first.dy)
    again = cupy.empty_like(x)
    cupy.cuda.Device().synchronize()

    def step():
        (y, indices), pullback = case.vjp(x, return_indices=True)
        nd.max_pool_backward(dy, indices, x.shape, axes=(2, 3), out=again)
        return y, pullback(dy)

    with cupy.cuda.Stream(non_blocking=True) as stream:
        step()
        stream.begin_capture()
        y, dx = step()
        graph = stream.end_capture()
        x.set(second.x)
        dy.set(second.dy)
        graph.launch()
        stream.synchronize()
    assert_identical(y, second.y)
    for gradient in (dx, again):
        assert_close(gradient, second.pullback(second.dy), second.dx_magnitude)


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (nd.max_pool2d, (3, 1, 1)),
        (nd.max_pool2d, (9, 1, 4)),
        (nd.avg_pool2d, (5, 1, 2)),
        (nd.adaptive_max_pool2d, (7,)),
    ],
)
def test_deterministic_gradients_repeat_bit_for_bit(gpu, cupy, function, args):
    rng = cupy.random.default_rng(0)
    y, pullback = nd.vjp(function, rng.standard_normal((16, 32, 45, 45), np.float32), *args)
    dy = rng.standard_normal(y.shape, np.float32)
    assert len({pullback(dy, deterministic=True).get().tobytes() for _ in range(5)}) == 1


def test_batch_beyond_the_limit_of_a_grid_axis(gpu):
    Mirrored(Case(nd.max_pool2d, (70_000, 1, 4, 4), (3, 2, 1))).check_all(gpu)


def test_more_than_2_to_the_31_elements(cupy):
    if cupy.cuda.Device().mem_info[0] < 24 * 2**30:
        pytest.xfail("needs 24 GiB of free GPU memory")
    x = cupy.zeros(2**31 + 1024, np.float16)
    x[-3:-2] = 5
    (y, indices), pullback = nd.vjp(nd.max_pool1d, x, 64, return_indices=True)
    assert (float(y[-1]), int(indices[-1]), int(indices[-2])) == (5, x.size - 3, x.size - 128)
    assert pullback(y, deterministic=True)[-4:].tolist() == [0, 5, 0, 0]
    del x, y, indices, pullback
    cupy.get_default_memory_pool().free_all_blocks()


def test_data_never_moves_between_host_and_gpu(cupy):
    x = cupy.ones((2, 4), np.float32)
    with pytest.raises(ValueError, match=r"cannot work on an array of shape \(2, 4\) on the CPU"):
        nd.max_pool1d(x.get(), 2)
    with nd.use_backend("numpy"), pytest.raises(ValueError, match="on GPU"):
        nd.max_pool1d(x, 2)
    with pytest.raises(ValueError, match="dy is on the CPU"):
        nd.vjp(nd.max_pool1d, x, 2)[1](np.ones((2, 2), np.float32))
    with pytest.raises(ValueError, match="out overlaps"):
        nd.max_pool1d(x, 2, out=x[:, :2])


def test_a_forked_loader_pools_cpu_tensors_after_the_parent_has_used_cuda(gpu):
    code = """
        import ndpool, torch
        torch.ones(1, device="cuda")
        pooled = lambda batch: ndpool.avg_pool2d(batch[0], 2)
        loader = torch.utils.data.DataLoader(
            [torch.ones(4, 4)] * 2, collate_fn=pooled, num_workers=1, multiprocessing_context="fork"
        )
        print([float(y.sum()) for y in loader])
    """
    assert script(code) == "[4.0, 4.0]\n"


def test_jax_arrays_are_not_reused_under_a_kernel(gpu):
    code = """
        import jax, jax.numpy as jnp, ndpool
        assert jax.default_backend() == "gpu"
        for device in jax.devices()[:2]:
            x = jax.device_put(jnp.ones((64, 512, 512)), device)
            for step in range(20):
                y = ndpool.avg_pool2d(x * step, 31, 1)
                total, y, _ = y.min() + y.max(), None, x * -1
                ndpool.avg_pool2d(x * -1, 31, 1)
                assert float(total) == 2 * step
        print("passed")
    """
    assert script(code, XLA_PYTHON_CLIENT_PREALLOCATE="false") == "passed\n"


def test_a_foreign_result_on_the_last_gpu_is_ready_on_its_consumers_stream(cupy):
    class Foreign:
        device = None

        def __init__(self, array):
            self.array, self.__dlpack__, self.__dlpack_device__ = array, array.__dlpack__, array.__dlpack_device__

        def __array_namespace__(self):
            return self

        def from_dlpack(self, array, device):
            array.__dlpack__(stream=consumer.ptr)
            with last, consumer:
                return array.min()

    with cupy.cuda.Device(cupy.cuda.runtime.getDeviceCount() - 1) as last:
        x, consumer = cupy.full((64, 512, 512), 3, np.float32), cupy.cuda.Stream(non_blocking=True)
    least = nd.avg_pool2d(Foreign(x), 31, 1)
    consumer.synchronize()
    assert float(least) == 3


def test_vjp_and_the_backward_functions_are_captured_in_pytorchs_graph(cupy):
    """Capture fails on any launch in another stream, and on any allocation outside PyTorch's pool."""
    import torch

    def step():
        (y, indices), pullback = nd.vjp(nd.max_pool2d, x, 2, return_indices=True)
        return (
            pullback(y),
            nd.max_pool_backward(y, indices, x.shape, axes=(2, 3)),
            nd.avg_pool_backward(y, x.shape, (2, 2)),
        )

    x, graph = torch.zeros(4, 8, 32, 32, device="cuda"), torch.cuda.CUDAGraph()
    with cupy.cuda.Stream() as chosen:
        step()
        assert cupy.cuda.get_current_stream() == chosen
    with torch.cuda.graph(graph):
        captured = step()
    x.normal_()
    graph.replay()
    torch.testing.assert_close(captured, step())
