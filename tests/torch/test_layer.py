import io

import pytest
import torch

import ndpool as nd
from ndpool.torch import Layer


def test_layers_train_compile_and_are_saved():
    model = torch.nn.Sequential(Layer(nd.lp_pool, 3, (2, 2), padding="same"), Layer(nd.min_pool2d, 2, nan="omit"))
    x, file = torch.randn(2, 3, 9, 9, requires_grad=True), io.BytesIO()

    def results(run):
        return (y := run(x)), torch.autograd.grad(y.sum(), x)

    expected = results(lambda x: nd.min_pool2d(nd.lp_pool(x, 3, (2, 2), padding="same"), 2))
    torch.save(model, file)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    for run in (model, torch.compile(loaded, fullgraph=True, backend="aot_eager")):
        torch.testing.assert_close(results(run), expected)
    assert repr(model[1]) == "Layer(min_pool2d, 2, nan='omit')"


def test_indices_go_to_forward():
    assert Layer(nd.max_unpool1d, 2)(torch.tensor([5.0]), torch.tensor([1])).tolist() == [0, 5]


def test_only_pooling_functions():
    with pytest.raises(TypeError, match="one of ndpool's pooling functions"):
        Layer(torch.relu)
