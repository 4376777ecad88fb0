"""ROI align on tensors."""

import pytest
import torch
import torch._dynamo.testing

import ndpool as nd

from .test_torch import device  # noqa: F401


@pytest.fixture
def tensors(device):  # noqa: F811
    x = torch.randn(2, 3, 6, 7, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    boxes = torch.tensor([[0, 0.5, 1, 5, 4.5], [1, -2, 2, 3.25, 9], [1, 1, 1, 6, 2]])
    return x.to(device).requires_grad_(), boxes.to(device).requires_grad_()


def test_derivatives_reach_the_input_and_not_the_boxes(tensors):
    x, boxes = tensors
    options = {"fast_mode": True, "nondet_tol": 1e-12}
    assert torch.autograd.gradcheck(lambda x: nd.roi_align(x, boxes, 2), x, check_forward_ad=True, **options)
    assert torch.autograd.gradgradcheck(lambda x: nd.roi_align(x, boxes.long(), 2).sin(), x, **options)
    assert torch.autograd.grad(nd.roi_align(x, boxes, 2).sum(), boxes, allow_unused=True) == (None,)


def test_channels_last_and_a_batch_of_batches(tensors):
    x, boxes = tensors
    y = nd.roi_align(x.contiguous(memory_format=torch.channels_last), boxes, 2)
    assert y.is_contiguous(memory_format=torch.channels_last)
    gradients = torch.func.vmap(torch.func.grad(lambda x: nd.roi_align(x, boxes, 2).sin().sum()))(
        torch.stack([0 * x, x])
    )
    torch.testing.assert_close(gradients[1], *torch.autograd.grad(y.sin().sum(), x))


def test_one_compiled_graph_for_any_number_of_boxes(tensors):
    def head(x, first, second):
        return nd.roi_align(x, [first, second], (2, 3), 0.5, 2, aligned=True).sin()

    (x, boxes), graphs = tensors, torch._dynamo.testing.CompileCounterWithBackend("aot_eager")
    torch.compiler.reset()
    compiled = torch.compile(head, backend=graphs, fullgraph=True, dynamic=True)
    for count in (5, 8):
        corners = boxes.detach()[:, 1:].repeat(count, 1), boxes.detach()[:, 1:].repeat(3, 1)
        results = [function(x, *corners) for function in (compiled, head)]
        torch.testing.assert_close(*([y, *torch.autograd.grad(y.sum(), x)] for y in results))
    assert graphs.frame_count == 1
