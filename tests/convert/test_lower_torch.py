"""Lowered PyTorch models: eagerly, and through both ONNX exporters."""

import copy
import io

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import ndpool
from ndpool.convert import Limits, lower_torch
from ndpool.convert.limits import DEFAULT_OPS

from .test_graphs import in_onnxruntime, onnx, operators

EXPORTERS = pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


class Mixed(nn.Module):
    """One module at two sizes, functional calls in several spellings, and a branch that torch.fx cannot trace."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.pool = nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(3)

    def forward(self, x):
        x = self.norm(self.conv(x if x.dim() == 4 else x[None]))
        parts = [
            self.pool(x),
            self.pool(x.repeat(1, 1, 1, 2)),
            F.adaptive_max_pool2d(x, output_size=(7, 4)),
            F.adaptive_avg_pool2d(x, 1),
            F.adaptive_max_pool1d(x.flatten(2), 5),
            F.adaptive_avg_pool3d(x[:, None], (None, 2, 5)),
            F.interpolate(x, (4, 3), mode="area"),
        ]
        return torch.cat([part.flatten(1) for part in parts], 1)


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.seen.append(str(func))
        return func(*args, **kwargs or {})


def export(model, x, dynamo, free=False):
    if dynamo:
        shapes = [dict.fromkeys(range(2, x.dim()), torch.export.Dim.DYNAMIC)] if free else None
        return torch.onnx.export(model, (x,), dynamo=True, dynamic_shapes=shapes, verbose=False).model_proto
    file, axes = io.BytesIO(), {"x": {dim: f"size{dim}" for dim in range(2, x.dim())}} if free else None
    torch.onnx.export(model, (x,), file, dynamo=False, input_names=["x"], dynamic_axes=axes)
    return onnx.load_from_string(file.getvalue())


def assert_exported(exported, model, x):
    with torch.no_grad():
        torch.testing.assert_close(torch.from_numpy(in_onnxruntime(exported)(x.numpy())), model(x))


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_copy_is_the_same_model_without_adaptive_pooling(dynamic):
    model, x = Mixed().double(), torch.randn(2, 3, 10, 13, dtype=torch.float64)
    before, random_state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    lowered = lower_torch(model, (x,), dynamic=dynamic)
    for state in (model.state_dict(), lowered.state_dict()):
        torch.testing.assert_close(state, before, rtol=0, atol=0)
    assert torch.equal(random_state, torch.get_rng_state())
    assert type(model.pool) is nn.AdaptiveAvgPool2d
    assert "Adaptive" not in repr(lowered)

    with Operators() as record:
        y = lowered(x)
    assert not [name for name in record.seen if "adaptive" in name]
    torch.testing.assert_close(y, model(x))
    gradients = [torch.autograd.grad(m(x).sin().sum(), [m.conv.weight, m.norm.bias]) for m in (lowered, model)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("size", [(7, 4), (3, 5), (1, 1), (6, 20)])
def test_ties_send_the_gradient_where_adaptive_pooling_does(size, dynamic):
    model, x = nn.AdaptiveMaxPool2d(size), torch.randint(3, (3, 16, 10)).float().requires_grad_()
    lowered = lower_torch(model, (x,), dynamic=dynamic)
    assert torch.equal(*(torch.autograd.grad(m(x).sum(), x)[0] for m in (lowered, model)))


def test_a_lowered_model_can_be_copied_and_pickled():
    model, x = Mixed().eval(), torch.randn(1, 3, 10, 13)
    lowered, file = lower_torch(model, (x,)), io.BytesIO()
    torch.save(lowered, file)
    others = copy.deepcopy(lowered), torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    nn.init.zeros_(lowered.conv.weight)
    for other in others:
        torch.testing.assert_close(other(x), model(x))


def test_another_size_raises_but_another_batch_does_not():
    lowered = lower_torch(nn.AdaptiveAvgPool2d(6), (torch.ones(1, 3, 64, 64),))
    assert lowered(torch.ones(5, 2, 64, 64)).shape == (5, 2, 6, 6)
    with pytest.raises(ValueError, match=r"lowered to pool \(64, 64\) to \(6, 6\), not \(65, 64\)"):
        lowered(torch.ones(1, 3, 65, 64))


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize(
    ("model", "options", "text"),
    [
        (nn.AdaptiveMaxPool2d(2, return_indices=True), {}, "return_indices=True"),
        (Calls(lambda x: F.adaptive_max_pool2d(x, 2, True)), {"dynamic": True}, "return_indices=True"),
        (nn.AdaptiveAvgPool2d(1), {"limits": Limits(max_kernel=4)}, "max_kernel=4"),
        (nn.AdaptiveAvgPool2d(2), {"limits": Limits(DEFAULT_OPS), "dynamic": True}, "ops="),
        (nn.AdaptiveAvgPool2d(0), {"dynamic": True}, "must be positive"),
    ],
)
def test_refusals(model, options, text):
    with pytest.raises(ValueError, match=text):
        lower_torch(model, (torch.ones(1, 1, 5, 5),), **options)


def test_pooling_that_is_out_of_reach_is_refused():
    x, hooked, patched = torch.ones(1, 1, 5, 5), nn.ReLU(), nn.AdaptiveAvgPool2d(2)
    hooked.register_forward_hook(lambda _, __, y: F.adaptive_max_pool2d(y, 2))
    patched.forward = lambda x, forward=patched.forward: forward(x)
    for model in (Calls(torch.jit.script(nn.AdaptiveAvgPool2d(2))), hooked, patched):
        with pytest.raises(ValueError, match=r"out of reach|a copy would share"):
            lower_torch(model, (x,))


def test_lowering_again_a_model_with_computed_weights():
    model, x = nn.Sequential(nn.utils.weight_norm(nn.Conv2d(3, 3, 1)), Mixed()).eval(), torch.randn(1, 3, 12, 9)
    again = lower_torch(lower_torch(model, (torch.randn(1, 3, 10, 13),)), (x,))
    torch.testing.assert_close(torch.compile(again, fullgraph=True, backend="eager")(x), model(x))
    assert_exported(export(again[1], x, dynamo=False), model[1], x)


def test_a_model_whose_pools_were_replaced():
    model, x = nn.Sequential(nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(3)).eval(), torch.randn(1, 2, 20, 20)
    lowered = lower_torch(ndpool.torch.replace_pools(model), (x,))
    assert_exported(export(lowered, x, dynamo=False), model, x)


def test_nested_example_inputs_are_left_alone():
    inputs = [torch.zeros(1, 1, 4, 4)]
    lower_torch(Calls(lambda xs: F.adaptive_avg_pool2d(xs.pop().add_(1), 3)), (inputs,))
    assert not inputs[0].any()


def test_a_scale_factor_gives_pytorchs_size():
    model, x = Calls(lambda x: F.interpolate(x, scale_factor=0.7, mode="area")).eval(), torch.randn(1, 1, 90, 170)
    assert_exported(export(lower_torch(model, (x,)), x, dynamo=False), model, x)
    free = lower_torch(model, (x[..., :20, :20],), dynamic=True)
    assert_exported(export(free, x[..., :20, :20], dynamo=False, free=True), model, x)
    with pytest.raises(torch.onnx.OnnxExporterError, match="pass size="):
        export(free, x, dynamo=True, free=True)


@EXPORTERS
def test_export_at_a_fixed_size(dynamo):
    model, x = Mixed().eval(), torch.randn(2, 3, 10, 13)
    assert_exported(export(lower_torch(model, (x,)), x, dynamo), model, x)


@pytest.mark.slow
@EXPORTERS
@pytest.mark.parametrize(
    ("model", "n", "limits", "nodes"),
    [
        (nn.AdaptiveAvgPool2d(7), 223, None, 1),
        (nn.AdaptiveMaxPool2d(6), 13, None, 1),
        (nn.AdaptiveAvgPool2d(6), 64, None, 5),
        (nn.AdaptiveMaxPool2d(7), 17, None, 32),
        (nn.AdaptiveAvgPool2d(7), 223, Limits(count_include_pad=True), 32),
        (nn.AdaptiveAvgPool2d(7), 17, Limits({"MatMul"}), 2),
        (nn.AdaptiveAvgPool2d(7), 17, Limits({"Gather", "Mul", "AveragePool"}), 6),
    ],
)
def test_exported_graphs_hold_only_what_was_planned(model, n, limits, nodes, dynamo):
    x = torch.randn(1, 3, n, n)
    exported = export(lower_torch(model.eval(), (x,), limits=limits), x, dynamo)
    assert len(operators(exported)) <= nodes
    assert set(operators(exported)) <= ((limits and limits.ops) or DEFAULT_OPS)
    assert_exported(exported, model, x)


@pytest.mark.slow
@EXPORTERS
@pytest.mark.parametrize(
    "model",
    [
        Mixed(),
        nn.AdaptiveMaxPool2d((12, 1)),
        Calls(lambda x: F.adaptive_avg_pool2d(x.repeat(1, 1, 2, 3)[..., 1:, 1:], x.shape[2:])),
    ],
    ids=["mixed", "upsampling", "to-a-free-size"],
)
def test_export_with_free_sizes(model, dynamo):
    x = torch.randn(2, 3, 10, 12)
    exported = export(lower_torch(model.eval(), (x,), dynamic=True), x, dynamo, free=True)
    for size in [(1, 1), (3, 5), (10, 12), (11, 7), (20, 24), (47, 101)]:
        assert_exported(exported, model, torch.randn(2, 3, *size))


@pytest.mark.slow
@EXPORTERS
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_a_segmentation_model(dynamo):
    from transformers import ConvNextConfig, UperNetConfig, UperNetForSemanticSegmentation

    stages = [f"stage{i}" for i in (1, 2, 3, 4)]
    backbone = ConvNextConfig(hidden_sizes=[8, 8, 16, 16], depths=[1] * 4, out_features=stages)
    config = UperNetConfig(backbone_config=backbone, hidden_size=8, use_auxiliary_head=False, initializer_range=0.2)
    network, x = UperNetForSemanticSegmentation(config).eval(), torch.randn(1, 3, 512, 512)
    lowered = lower_torch(network, (x,))
    assert {counts for _, _, counts in lowered.forward.args[0].graphs} == {(2, 2), (3, 3), (6, 6)}
    logits = torch.from_numpy(in_onnxruntime(export(lowered, x, dynamo))(x.numpy()))
    torch.testing.assert_close(logits, network(x).logits)


@EXPORTERS
@pytest.mark.parametrize(
    "model", [nn.AdaptiveAvgPool2d(1), nn.AdaptiveMaxPool2d(1), nn.AdaptiveAvgPool2d((None, 1))], ids=str
)
def test_a_pool_to_one_stays_global(model, dynamo):
    x, larger = torch.ones(1, 1, 7, 7), torch.arange(81.0).reshape(1, 1, 9, 9)
    lowered = lower_torch(model.eval(), (x,))
    torch.testing.assert_close(lowered(larger), model(larger))
    assert_exported(export(lowered, x, dynamo, free=True), model, larger)


@EXPORTERS
@pytest.mark.parametrize("size", [(9, 9), (8, 6), (6, 9)])
def test_a_fixed_graph_that_is_exported_with_free_sizes_fails_on_others(size, dynamo):
    model, x = nn.Sequential(nn.Conv2d(1, 2, 1), nn.AdaptiveAvgPool2d(2)).eval(), torch.randn(1, 1, 6, 8)
    with pytest.raises(Exception, match=r"Expand|Reshape|invalid dimensions|Failed to export"):
        exported = export(lower_torch(model, (x,)), x, dynamo, free=True)
        assert_exported(exported, model, x)
        in_onnxruntime(exported)(torch.randn(1, 1, *size).numpy())


@EXPORTERS
@pytest.mark.parametrize(
    ("model", "shape", "dynamic"),
    [
        (nn.AdaptiveAvgPool2d(1), (2048, 2048), False),
        (nn.AdaptiveAvgPool2d(1), (2048, 2048), True),
        (nn.AdaptiveAvgPool2d(2), (2048, 2048), False),
        (nn.AdaptiveAvgPool1d(1), (1_000_003,), False),
    ],
)
def test_exported_long_sums_do_not_drift(model, shape, dynamic, dynamo):
    x = torch.full((1, 1, *shape), 0.1)
    exported = export(lower_torch(model.eval(), (x,), dynamic=dynamic), x, dynamo, free=dynamic)
    assert abs(in_onnxruntime(exported)(x.numpy()) / 0.1 - 1).max() < 1e-4


@EXPORTERS
@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.avg_pool2d(x, x.shape[2:]),
        lambda x: F.max_pool2d(x, kernel_size=x.size()[2:]),
        lambda x: F.avg_pool2d(x, (x.size(2), 2), stride=(1, 3)),
        lambda x: F.max_pool1d(x.flatten(2), x.shape[2] * x.shape[3]),
        lambda x: F.avg_pool2d(x, (6, 8)),
    ],
    ids=["avg", "max", "one-axis", "flattened", "a-constant"],
)
def test_a_kernel_that_is_the_inputs_free_size(function, dynamo):
    model, x = nn.Sequential(Calls(function)).eval(), torch.randn(2, 3, 6, 8)
    exported = export(lower_torch(model, (x,), dynamic=True), x, dynamo, free=True)
    for size in [(6, 8), (9, 11), (13, 20)]:
        assert_exported(exported, model, torch.randn(2, 3, *size))


def test_lowering_a_cpu_model_leaves_the_gpus_alone(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_rng_state", lambda *_: pytest.fail("it initialised CUDA"))
    assert lower_torch(nn.AdaptiveAvgPool2d(2), (torch.ones(1, 1, 5, 5),))(torch.ones(1, 1, 5, 5)).all()
