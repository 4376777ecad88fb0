"""Swapped modules do all that PyTorch's own do."""

import copy
import io
from contextlib import nullcontext
from functools import partial
from unittest import mock

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import ndpool as nd
from ndpool.torch import serving

from .checkpointing import CHECKPOINT_CASES, assert_checkpointed
from .comparing import assert_same_outcome, at_any_size, outcome, random_call

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning", "ignore::FutureWarning")


@pytest.fixture
def served():
    torch.manual_seed(0)
    with at_any_size(), mock.patch.object(serving, "forward", wraps=serving.forward) as spy:
        yield spy


def network():
    shared = nn.AvgPool2d(3, 1, 1, count_include_pad=False)
    middle = nn.Sequential(nn.MaxPool2d(3, 2, 1, ceil_mode=True), shared, nn.AdaptiveMaxPool2d((5, 6)), shared)
    return nn.Sequential(nn.Conv2d(3, 4, 1), middle, nn.AdaptiveAvgPool3d((4, 2, 3)), nn.Flatten(2), nn.AvgPool1d(2))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_hooks_state_pickles_and_autocast(device, served):
    if device == "cuda" and (nd.backends()["cuda"] or not torch.cuda.is_available()):
        pytest.skip("needs a GPU, CuPy and a CUDA build of PyTorch")
    model, x, calls = network().to(device), torch.randn(2, 3, 20, 21, device=device, requires_grad=True), []
    original = copy.deepcopy(model)
    hook = model[1][0].register_forward_hook(lambda *_: calls.append(1))
    assert nd.torch.replace_pools(model) is model
    assert all(isinstance(a, type(b)) for a, b in zip(model.modules(), original.modules(), strict=True))
    assert "ndpool.max_pool2d, kernel_size=3" in repr(model)
    torch.testing.assert_close(model.state_dict(), original.state_dict())
    torch.testing.assert_close(*((y := m(x), torch.autograd.grad(y.sum(), x)) for m in (model, original)))
    assert (calls, served.call_count) == ([1], 6)

    hook.remove()
    file = io.BytesIO()
    torch.save(model, file)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    torch.testing.assert_close(torch.compile(loaded, fullgraph=True, backend="aot_eager")(x), original(x))
    with torch.autocast(device, torch.bfloat16):
        y = model(x)
        assert y.dtype == original(x).dtype
    torch.testing.assert_close(y.float(), original(x), atol=0.03, rtol=0)
    assert torch.autograd.grad(y.sum(), x)[0].dtype == torch.float32


def test_random_modules_give_pytorchs_results_and_strides(served):
    for seed in range(300):
        case, x = random_call(seed)
        name = case.function.__name__.title().replace("_", "")[:-1] + "d"
        indices = {} if case.average else {"return_indices": seed % 4 == 0}
        original = getattr(nn, name)(*case.args, **case.kwargs | indices)
        with nd.use_backend("numpy"):
            for trains in (False, True):
                swapped = nd.torch.replace_pools(copy.deepcopy(original))
                if not isinstance(expected := outcome(original, x, trains), str):
                    assert_same_outcome(outcome(swapped, x, trains), expected)
    assert served.call_count > 480


def test_a_view_of_the_result(served):
    x = torch.arange(8.0).reshape(1, 4, 2)
    assert nd.torch.replace_pools(nn.MaxPool1d(2))(x.transpose(1, 2)).view(1, -1).tolist() == [[2, 6, 3, 7]]
    assert served.called


def test_quantized_tensors_stay_quantized(served):
    y = nd.torch.replace_pools(nn.MaxPool1d(2))(
        torch.quantize_per_tensor(torch.tensor([[[1.0, 4, 2, 3]]]), 1, 0, torch.quint8)
    )
    assert (y.dtype, y.dequantize().tolist()) == (torch.quint8, [[[4, 3]]])


def test_other_devices_and_subclasses_go_to_pytorch(served):
    from monai.data import MetaTensor

    swapped = nd.torch.replace_pools(nn.AvgPool2d(2))
    assert swapped(MetaTensor(torch.ones(1, 4, 4), meta={"patient": 7})).meta["patient"] == 7
    assert swapped(torch.ones(1, 4, 4, device="meta")).is_meta
    with torch._subclasses.FakeTensorMode():
        assert swapped(torch.empty(1, 4, 4, device="mps")).device.type == "mps"
    assert not served.called


def test_amds_tensors_are_not_taken_for_nvidias(monkeypatch):
    from ndpool.adapters.torch import routes

    monkeypatch.setattr(torch.version, "hip", "7.0")
    with torch.inference_mode():
        inferred = torch.ones(1)
    assert routes._plain_keys() == {torch._C._dispatch_keys(x).raw_repr() for x in (torch.ones(1), inferred)}


TRANSFORMS = {
    "fx": lambda model, x: torch.fx.symbolic_trace(model)(x),
    "script": lambda model, x: torch.jit.script(model)(x),
    "trace": lambda model, x: torch.jit.trace(model, x * 2)(x),
    "export": lambda model, x: torch.export.export(model, (x,)).module()(x),
    "grad": lambda model, x: torch.func.grad(lambda x: model(x).sin().sum())(x),
    "jvp": lambda model, x: torch.func.jvp(model, (x,), (x.cos(),)),
    "vmap": lambda model, x: torch.vmap(model)(torch.stack([x, -x])),
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_transforms(transform, served):
    model, x = network(), torch.randn(2, 3, 20, 21)
    swapped = nd.torch.replace_pools(copy.deepcopy(model))
    torch.testing.assert_close(transform(swapped, x), transform(model, x))
    served.reset_mock()
    swapped(x)
    assert served.call_count == 6


def test_what_only_ndpool_takes_still_runs_and_other_errors_are_pytorchs():
    swapped = nd.torch.replace_pools(nn.AvgPool1d(2))
    assert swapped(torch.tensor([[255, 254]], dtype=torch.uint8)).tolist() == [[254.5]]
    assert outcome(swapped, torch.ones(1, 1), False) == outcome(nn.AvgPool1d(2), torch.ones(1, 1), False)


@CHECKPOINT_CASES
def test_a_checkpoint_may_be_recomputed_where_it_would_not_be_served(pool, kind, backward_under, served):
    assert_checkpointed(pool, nd.torch.replace_pools(copy.deepcopy(pool)), nullcontext, kind, backward_under)


def test_a_gradient_that_must_repeat_stays_ndpools_in_a_checkpoint():
    swapped, x = nd.torch.replace_pools(nn.AdaptiveAvgPool2d(3)), torch.randn(2, 3, 7, 7, requires_grad=True)
    with mock.patch.object(serving, "needs_repeatable_gradient", return_value=True):
        y = checkpoint(swapped, x, use_reentrant=False)
        assert y.grad_fn.name() == "TrainBackward"
        torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in (y, nn.AdaptiveAvgPool2d(3)(x))))


@pytest.mark.parametrize(
    ("pool", "dtype"),
    [
        (nn.MaxPool2d(3, 1, "same"), torch.float32),
        (nn.MaxPool2d(3, 1, 2, return_indices=True), torch.float32),
        (nn.AvgPool1d(2), torch.uint8),
        (nn.AdaptiveAvgPool2d(3), torch.int64),
        (nn.AvgPool2d(2), torch.int64),
    ],
    ids=str,
)
def test_compiling_changes_nothing_that_a_swapped_module_takes(pool, dtype):
    swapped, x = nd.torch.replace_pools(copy.deepcopy(pool)), (torch.rand(2, 8, 8) * 99).to(dtype)
    torch.compiler.reset()
    torch.testing.assert_close(torch.compile(swapped, backend="eager", fullgraph=True)(x), swapped(x))


def test_compiled_autograd_follows_a_served_call(served):
    x = torch.randn(2, 3, 8, 8, requires_grad=True)
    y = nd.torch.replace_pools(nn.MaxPool2d(2))(x).sum()
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager", fullgraph=True)):
        y.backward()
    assert served.called
    torch.testing.assert_close(x.grad, torch.autograd.grad(nn.MaxPool2d(2)(x).sum(), x)[0])


@pytest.mark.parametrize("pool", [partial(nd.max_pool2d, kernel_size=2), nd.torch.replace_pools(nn.MaxPool2d(2))])
def test_a_view_of_freed_storage_is_an_error(pool, served):
    x = torch.randn(4, 8, 8, 8)
    rest = x[1:]
    pool(rest)
    x.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="no memory"):
        pool(rest)


def test_functionalize(served):
    x, swapped = torch.randn(2, 3, 8, 8), nd.torch.replace_pools(nn.MaxPool2d(2))
    expected = nn.MaxPool2d(2, return_indices=True)(x)
    pooled = torch.func.functionalize(lambda x: nd.max_pool2d(x, 2, return_indices=True))(x)
    torch.testing.assert_close(pooled, expected)
    torch.testing.assert_close(torch.func.functionalize(lambda w: swapped(x) * w)(torch.ones(1)), expected[0])
