"""The statistics and missing cells on tensors."""

import numpy as np
import pytest
import torch

import ndpool as nd

from .statistic_calls import CALLS, WHERE, data, gradient_by_differences
from .test_torch import device  # noqa: F401

each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


@pytest.fixture
def tensors(device):  # noqa: F811
    return torch.tensor(data(), device=device, requires_grad=True), torch.tensor(WHERE, device=device)


@each_call
def test_derivatives_to_the_second_order_in_both_directions(tensors, call):
    x, where = tensors
    np.testing.assert_allclose(call(x, where).detach().cpu(), call(data(), WHERE))
    options = {"fast_mode": True, "nondet_tol": 1e-12}
    assert torch.autograd.gradcheck(call, (x, where), check_forward_ad=True, **options)
    assert torch.autograd.gradgradcheck(lambda x: call(x, where).sin(), x, **options)


@each_call
def test_gradients_over_a_batch(tensors, call):
    x, where = torch.tensor(data(2)).to(tensors[0]), tensors[1]
    gradients = torch.func.vmap(torch.func.grad(lambda x: call(x, where).sin().sum()))(x)
    np.testing.assert_allclose(gradients[1].cpu(), gradient_by_differences(call, data(2)[1]), atol=1e-6)


@each_call
def test_compiled_and_exported(tensors, call):
    class Model(torch.nn.Module):
        def forward(self, x, where):
            return call(x, where).sin().sum()

    x, where = tensors
    torch.compiler.reset()
    exported = torch.export.export(Model(), (x.detach(), where)).module()
    for model in (torch.compile(Model(), backend="aot_eager", fullgraph=True), exported):
        (dx,) = torch.autograd.grad(model(x, where), x)
        np.testing.assert_allclose(dx.cpu(), gradient_by_differences(call, data()), atol=1e-6)


def test_dtypes_and_what_has_no_gradient(tensors):
    x, where = tensors[0].half(), tensors[1]
    weights = torch.ones(6, device=x.device, requires_grad=True)
    y = nd.avg_pool2d(x, 2, dtype=torch.float32) + nd.avg_pool2d(x, 2, weights=weights)
    dx, unused = torch.autograd.grad(y.sum(), (x, weights), allow_unused=True)
    assert (y.dtype, dx.dtype, unused, dx[0].tolist()) == (torch.float32, torch.float16, None, [0.5] * 6)
    assert not nd.mode_pool(x, (2, 2)).requires_grad
    assert nd.sum_pool(where, (5, 6)).tolist() == [[WHERE.sum()]]
    assert nd.torch.Layer(nd.sum_pool, (5, 6))(where, where=~where).tolist() == [[0]]


def test_operands_as_people_hold_them_and_the_largest_nodata():
    x = torch.tensor([1.0, 3.0], dtype=torch.float64)
    assert nd.avg_pool1d(x, 2, weights=[0.1, 0.7]).item() == np.average([1, 3], weights=[0.1, 0.7])
    assert nd.avg_pool1d(x, 2, where=np.array([True, False])[::-1]).item() == 3
    with pytest.raises(ValueError, match="does not broadcast"):
        nd.avg_pool1d(x, 2, where=torch.ones(3, dtype=torch.bool))
    compiled = torch.compile(lambda x: nd.max_pool1d(x, 2, nodata=2**64 - 1), backend="aot_eager", fullgraph=True)
    assert compiled(torch.tensor([2**64 - 1, 3], dtype=torch.uint64)).tolist() == [3]


@pytest.mark.parametrize(
    ("function", "options", "expected"),
    [
        (nd.avg_pool, {"dtype": torch.float32}, [0.5, 0.5, 0.5, 0.5]),
        (nd.avg_pool, {"dtype": torch.float32, "nan": "omit"}, [1, 0, 0.5, 0.5]),
        (nd.avg_pool, {"nodata": np.nan}, [1, 0, 0.5, 0.5]),
        (nd.sum_pool, {"nan": "omit", "min_count": 1}, [1, 0, 1, 1]),
    ],
)
def test_gradients_of_statistics_that_come_down_to_a_plain_mean(function, options, expected):
    x = torch.tensor([1, np.nan, 2, 3], requires_grad=True)
    assert torch.autograd.grad(function(x, (2,), **options).sum(), x)[0].tolist() == expected
