"""Tensors in the pooling functions: values, autograd, torch.compile, and swapped modules."""

from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import ndpool as nd
import ndpool.torch
from ndpool.adapters.torch import operators
from ndpool.adapters.torch.encoding import encode
from ndpool.api.arguments import Arguments
from ndpool.engine.cuda import plan
from ndpool.model.call import Call, Move, moving
from ndpool.model.reductions import Extreme, Mean
from tests.support.emulator import emulated_cuda
from tests.support.mirror import Target
from tests.support.processes import script
from tests.support.random_cases import torch_case
from tests.torch.checkpointing import Tagged, assert_checkpointed

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(params=DEVICES)
def device(request):
    if request.param == "cuda" and (nd.backends()["cuda"] or not torch.cuda.is_available()):
        pytest.skip("needs a GPU, CuPy and a CUDA build of PyTorch")
    torch.manual_seed(0)
    return request.param


def unpooled(x):
    return nd.max_unpool2d(*nd.max_pool2d(x, 2, return_indices=True), 2, output_size=x.shape)


CALLS = {
    "max": lambda x: nd.max_pool2d(x, 3, 2, 1),
    "min-omit": lambda x: nd.min_pool(torch.where(x > 0.5, torch.nan, x), (2, 2), 1, nan="omit").nan_to_num(),
    "avg-same": lambda x: nd.avg_pool(x, 3, 2, "same", count_include_pad=False, axes=(1, 3)),
    "avg-omit": lambda x: nd.avg_pool1d(torch.where(x > 0, torch.nan, x), 2, nan="omit").nan_to_num(),
    "adaptive-max": lambda x: nd.adaptive_max_pool2d(x, (3, None), return_indices=True)[0],
    "adaptive-avg": lambda x: nd.adaptive_avg_pool3d(x, (1, 2, 7)),
    "l1": lambda x: nd.lp_pool(x, 1, (2,)),
    "l2": lambda x: nd.lp_pool(x * (torch.arange(x.shape[-1], device=x.device) > 0), 2, (3,), 1),
    "l2.5": lambda x: nd.lp_pool(x, 2.5, (2, 3), 1, padding=1),
    "unpool": unpooled,
    "darknet": lambda x: nd.darknet.maxpool_forward(x, 2, 1, rule="total")[0] + nd.darknet.avgpool_forward(x),
}


@pytest.mark.parametrize("seed", range(40))
def test_values_indices_and_gradients_are_pytorchs_in_the_inputs_memory_order(device, seed):
    case = torch_case(np.random.default_rng(seed))
    x = torch.from_numpy(case.arrange(np.random.default_rng(seed).normal(size=case.shape))).requires_grad_()
    kwargs = case.kwargs | ({} if case.average else {"return_indices": True})
    results = []
    for function, source in [(case.function, x.to(device)), (getattr(F, case.function.__name__), x)]:
        result = function(source, *case.args, **kwargs)
        y = result if case.average else result[0]
        results.append((result, torch.autograd.grad(y.sin().sum(), x)))
    torch.testing.assert_close(*results, check_device=False)
    y, (dx,) = results[0][0] if case.average else results[0][0][0], results[0][1]
    is_last = case.last and any(size > 1 for size in case.shape[2:])
    assert all((tensor.movedim(1, -1) if is_last else tensor).is_contiguous() for tensor in (y, dx))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("name", ["max_pool2d", "avg_pool2d", "adaptive_max_pool2d"])
def test_channels_last_and_dtypes(device, name, dtype):
    x = torch.randn(2, 8, 33, 30, device=device).to(dtype, memory_format=torch.channels_last).requires_grad_()
    y = getattr(nd, name)(x, 3)
    (dx,) = torch.autograd.grad(y.sum(), x)
    expected = getattr(F, name)(x.float(), 3)
    torch.testing.assert_close((y, dx), (expected.to(dtype), torch.autograd.grad(expected.sum(), x)[0]))
    assert all(tensor.is_contiguous(memory_format=torch.channels_last) for tensor in (y, dx))


def test_integers_empty_batches_and_meta_tensors():
    x = torch.tensor([[1, 255, 7, 9]], dtype=torch.uint8)
    torch.testing.assert_close(nd.max_pool1d(x, 2), torch.tensor([[255, 9]], dtype=torch.uint8))
    torch.testing.assert_close(nd.avg_pool1d(x, 2), torch.tensor([[128.0, 8]]))
    empty = torch.ones(0, 3, 4, 4, requires_grad=True)
    assert torch.autograd.grad(unpooled(empty).sum(), empty)[0].shape == empty.shape
    assert nd.max_pool2d(torch.empty(2, 3, 9, 9, device="meta"), 2).shape == (2, 3, 4, 4)


def test_nothing_is_copied_and_pytorch_owns_the_result(monkeypatch):
    from ndpool.engine.numba import BACKEND

    seen, x = [], torch.randn(2, 8, 40, 40).to(memory_format=torch.channels_last)
    monkeypatch.setattr(BACKEND, "_launch", lambda _, addresses: seen.extend(addresses[:2]))
    y = nd.max_pool2d(x, 2)
    with nd.use_backend("numba"):
        by_views = nd.max_pool2d(x, 2)
    assert seen == [x.data_ptr(), y.data_ptr(), x.data_ptr(), by_views.data_ptr()]
    assert y.untyped_storage().resizable()


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_first_and_second_derivatives(device, call):
    x = torch.randn(1, 2, 4, 5, dtype=torch.float64, device=device, requires_grad=True)
    assert torch.autograd.gradcheck(call, x, nondet_tol=1e-12)
    assert torch.autograd.gradgradcheck(call, x, nondet_tol=1e-12)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_opcheck(device, layout):
    x = torch.randn(2, 3, 6, 7, device=device).to(memory_format=layout).requires_grad_()
    arguments = Arguments(tuple(x.shape))
    sliding, adaptive = arguments.sliding(None, (3, 3), 2, 1, 1, False), arguments.adaptive(None, (2, 3))
    for call in [Call(sliding, Extreme(), "plane"), Call(adaptive, Extreme(), "plane"), Call(adaptive, Mean())]:
        y, taps = operators.run(x.detach(), None, None, bool(call.indices), *encode(call))
        kept, dy = taps if call.indices else None, y.requires_grad_()
        torch.library.opcheck(operators.run, (x, None, None, False, *encode(call)))
        torch.library.opcheck(operators.spread, (dy, kept, x.shape, x.stride(), *encode(call)))
        if call.indices:
            torch.library.opcheck(operators.run, (x, None, None, True, *encode(call)))
            torch.library.opcheck(operators.locate, (taps, x.shape, *encode(call)))
    y, indices = nd.max_pool2d(x.detach(), 2, return_indices=True)
    for kind, source, result in [("place", y.requires_grad_(), x), ("scatter", y, x), ("pick", x, y)]:
        call = moving(Move(kind), (2, 3), result.shape)
        torch.library.opcheck(operators.run, (source, indices, None, False, *encode(call)))


def check_compiled(compiled, call, x):
    results = [(y := f(x), torch.autograd.grad(y.sin().sum(), x)) for f in (compiled, call)]
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_one_compiled_graph_for_many_sizes(device, call):
    compiled = torch.compile(call, fullgraph=True, dynamic=True, backend="aot_eager")
    check_compiled(compiled, call, torch.randn(2, 3, 10, 12, device=device, requires_grad=True))
    with torch.compiler.set_stance("fail_on_recompile"):
        check_compiled(compiled, call, torch.randn(4, 5, 14, 16, device=device, requires_grad=True))


def test_a_norms_gradient_is_the_same_when_it_is_recorded():
    x = torch.tensor([1e-7, 2e-7, 3e30, 4e30], requires_grad=True)
    gradients = [torch.autograd.grad(nd.lp_pool(x, 50, (2,)).sum(), x, create_graph=flag)[0] for flag in (False, True)]
    assert torch.equal(*gradients)


def test_export_keeps_computed_sizes_free():
    class Unpools(nn.Module):
        def forward(self, x):
            return unpooled(x), nd.adaptive_avg_pool2d(x, (x.shape[2] // 2, 3))

    free = ({0: torch.export.Dim("batch"), 2: torch.export.Dim.DYNAMIC},)
    exported, x = (
        torch.export.export(Unpools(), (torch.ones(2, 3, 8, 8),), dynamic_shapes=free),
        torch.randn(5, 3, 13, 8),
    )
    torch.testing.assert_close(exported.module()(x), Unpools()(x))


@pytest.mark.slow
def test_inductor_as_the_first_use_of_a_tensor():
    code = """
        import ndpool, torch, warnings
        warnings.simplefilter("error", UserWarning)
        x = torch.randn(2, 8, 9, 9).to(memory_format=torch.channels_last).requires_grad_()
        pooled = torch.compile(lambda x: ndpool.max_pool2d(x, 3, 2, 1, return_indices=True), fullgraph=True)(x)
        expected = torch.nn.functional.max_pool2d(x, 3, 2, 1, return_indices=True)
        torch.testing.assert_close(pooled, expected)
        print(torch.equal(*(torch.autograd.grad(y.sum(), x)[0] for y, _ in (pooled, expected))))
    """
    assert script(code) == "True\n"


@pytest.mark.emulated
def test_deterministic_algorithms_pick_the_gathering_kernels():
    def last_kernel():
        x = torch.randn(1, 1, 9, 9, requires_grad=True)
        with emulated_cuda(plan.Planner(plan.DIRECT)) as backend:
            nd.adaptive_avg_pool2d(x, 4).sum().backward()
        torch.testing.assert_close(x.grad.sum(), torch.tensor(16.0))
        return backend.launched[-1].kernel.name

    assert last_kernel() == "direct_scatter"
    torch.use_deterministic_algorithms(True)
    try:
        assert last_kernel() == "direct_gather"
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.gpu
def test_work_goes_to_pytorchs_stream():
    """Capture fails on any launch in another stream, and on any allocation outside PyTorch's pool."""
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA build of PyTorch")
    with Target("cuda", real_gpu=True).active():
        x, graph = torch.zeros(4, 8, 33, 33, device="cuda").transpose(2, 3), torch.cuda.CUDAGraph()
        nd.max_pool2d(x, 3, 2, 1)
        with torch.cuda.graph(graph):
            y = nd.max_pool2d(x, 3, 2, 1)
        x.normal_()
        graph.replay()
    assert torch.equal(y, F.max_pool2d(x, 3, 2, 1))


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_forward_mode_and_batched_derivatives(device, call):
    x = torch.randn(1, 2, 4, 5, dtype=torch.float64, device=device, requires_grad=True)
    options = {"fast_mode": True, "nondet_tol": 1e-12, "check_batched_grad": True}
    assert torch.autograd.gradcheck(call, x, check_forward_ad=True, **options)
    assert torch.autograd.gradgradcheck(call, x, check_fwd_over_rev=True, **options)


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_torch_func(device, call):
    x, loss = torch.randn(1, 2, 4, 5, dtype=torch.float64, device=device), lambda x: call(x).sin().sum()
    jacobian = torch.autograd.functional.jacobian(call, x)
    torch.testing.assert_close([torch.func.jacrev(call)(x), torch.func.jacfwd(call)(x)], [jacobian] * 2)
    torch.testing.assert_close(torch.func.hessian(loss)(x), torch.autograd.functional.hessian(loss, x))
    batch = torch.randn(1, 2, 3, 4, 5, dtype=torch.float64, device=device)
    for function, alone in [(call, call), (torch.func.grad(loss), lambda x: torch.autograd.functional.vjp(loss, x)[1])]:
        torch.testing.assert_close(torch.vmap(function, 2)(batch), torch.stack([alone(x) for x in batch.unbind(2)]))


def test_a_tangent_by_hand_and_indices_over_a_batch():
    x = torch.tensor([1.0, 4, 2, 3])
    y, tangent = torch.func.jvp(lambda x: nd.max_pool1d(x, 2), (x,), (torch.tensor([10.0, 20, 30, 40]),))
    assert (y.tolist(), tangent.tolist()) == ([4, 3], [20, 40])
    batch = torch.randn(3, 2, 2, 5, 5)
    for call in (lambda x: nd.darknet.maxpool_forward(x, 2, 2, 3), lambda x: nd.min_pool2d(x, 2, return_indices=True)):
        assert torch.equal(torch.vmap(call)(batch)[1], torch.stack([call(x)[1] for x in batch]))


def test_a_subclass_keeps_its_kind_and_its_metadata():
    from monai.data import MetaTensor

    x = MetaTensor(torch.randn(2, 3, 8, 8), meta={"patient": 7}).requires_grad_()
    for pooled in (nd.max_pool2d(x, 2), nd.max_pool2d(x.detach(), 2, return_indices=True)[0]):
        assert (type(pooled), pooled.meta["patient"]) == (MetaTensor, 7)
        torch.testing.assert_close(pooled, F.max_pool2d(x, 2))
    torch.testing.assert_close(*(torch.autograd.grad(f(x, 2).sum(), x) for f in (nd.avg_pool2d, F.avg_pool2d)))


def test_a_subclasss_result_can_be_changed_in_place():
    from monai.data import MetaTensor

    x = MetaTensor(torch.randn(2, 3, 8, 8)).requires_grad_()
    torch.testing.assert_close(*(torch.autograd.grad(f(x, 2).relu_().sum(), x) for f in (nd.max_pool2d, F.max_pool2d)))


@pytest.mark.linux
def test_cpu_tensors_ask_nothing_of_cuda_and_stay_resizable(monkeypatch):
    """In a worker that was forked after CUDA started, is_pinned raises."""
    monkeypatch.setattr(torch.Tensor, "is_pinned", lambda *_: pytest.fail("it asked CUDA"))

    def pooled(batch):
        y, pullback = nd.vjp(nd.max_pool2d, batch[0], 2)
        return nd.avg_pool2d(pullback(y), 2), batch[0].untyped_storage().resizable()

    loader = torch.utils.data.DataLoader(
        [torch.ones(4, 4)], collate_fn=pooled, num_workers=1, multiprocessing_context="fork"
    )
    assert [(y.tolist(), resizable) for y, resizable in loader] == [([[0.25] * 2] * 2, True)]


def test_backward_functions_take_tensors_inside_a_hand_written_layer():
    class Layer(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            y, ctx.pullback = nd.vjp(nd.max_pool2d, x, 2)
            return y

        @staticmethod
        def backward(ctx, dy):
            return ctx.pullback(dy) + nd.avg_pool_backward(dy * 0, (1, 4, 4), (2, 2))

    assert torch.autograd.gradcheck(Layer.apply, torch.randn(1, 4, 4, dtype=torch.float64, requires_grad=True))


@pytest.mark.parametrize(
    ("call", "kind", "text"),
    [
        (lambda x: nd.max_pool2d(x, 9), ValueError, "does not fit"),
        (lambda x: nd.max_pool2d(x, 2, padding=2), ValueError, "holds no input"),
        (lambda x: nd.max_pool2d(x.cfloat(), 2), TypeError, "complex64"),
        (lambda x: nd.max_pool2d(x, 2, out=np.ones((1, 2, 2))), TypeError, "out cannot be used"),
        (lambda x: nd.vjp(nd.max_pool2d, x, 2), TypeError, "detach"),
        (lambda x: nd.max_unpool2d(x, x.long() + 99, 2), ValueError, "indices hold 100"),
        (lambda x: nd.max_pool2d(x, 2, 1, 10**6), ValueError, "holds no input"),
        (lambda x: torch.jit.trace(lambda a: nd.avg_pool2d(a, 2), x), NotImplementedError, "torch.jit"),
        (lambda x: nd.vjp(nd.max_pool2d, x.detach().cfloat().conj().imag, 2), TypeError, "resolve_neg"),
        (lambda x: nd.torch.replace_pools(x), TypeError, "must be a torch.nn.Module"),
    ],
)
def test_mistakes(call, kind, text):
    with pytest.raises(kind, match=text):
        call(torch.ones(1, 4, 4, requires_grad=True))


@pytest.mark.parametrize("kind", [torch.Tensor, Tagged])
@pytest.mark.parametrize("backward_under", [nullcontext, partial(FlopCounterMode, display=False)])
def test_a_checkpoint_saves_the_same_taps_by_either_route(kind, backward_under):
    ours = partial(nd.adaptive_max_pool2d, output_size=4)
    assert_checkpointed(nn.AdaptiveMaxPool2d(4), ours, nullcontext, kind, backward_under)
