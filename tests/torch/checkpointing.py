"""Checkpoints whose recomputation meets a mode or a subclass that the forward pass did not."""

from contextlib import nullcontext
from functools import partial
from itertools import product

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode


class Tagged(torch.Tensor):
    pass


POOLS = nn.AvgPool2d(3, 1, 1), nn.MaxPool2d(3, 1, 1), nn.AdaptiveAvgPool2d(9), nn.AdaptiveMaxPool2d(4)
CHECKPOINT_CASES = pytest.mark.parametrize(
    ("pool", "kind", "backward_under"),
    list(product(POOLS, (torch.Tensor, Tagged), (nullcontext, partial(FlopCounterMode, display=False)))),
)


def assert_checkpointed(theirs, ours, under, kind, backward_under):
    torch.manual_seed(0)
    x = torch.randn(2, 3, 9, 9, requires_grad=True)
    (expected,) = torch.autograd.grad(theirs(x).sin().sum(), x)
    with under():
        y = checkpoint(lambda x: ours(x).sin(), x.as_subclass(kind), use_reentrant=False)
        with backward_under():
            y.sum().backward()
    torch.testing.assert_close(x.grad, expected)
