"""PyTorch's own samples and error inputs for its pooling functions, against PyTorch in float64."""

import random
from functools import cache
from itertools import product

import numpy as np
import pytest

import ndpool as nd
from tests.support.mirror import assert_close, assert_identical

pytest.importorskip("expecttest")
pytestmark = pytest.mark.slow

KINDS = ("max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool", "max_unpool")
NAMES = [f"{kind}{rank}d" for kind, rank in product(KINDS, (1, 2, 3))]
EMULATED_SAMPLES = 8  # each may cost several compiles


@cache
def entries(name):
    from torch.testing._internal.common_methods_invocations import op_db

    return [entry for entry in op_db if entry.name == f"nn.functional.{name}"]


@cache
def samples(name):
    import torch

    torch.manual_seed(0)
    return [sample for entry in entries(name) for sample in entry.sample_inputs("cpu", torch.float64)]


def arguments_of(sample, put):
    return [put(value.detach().numpy()) if hasattr(value, "numpy") else value for value in (sample.input, *sample.args)]


def check(name, sample, target):
    import torch

    x = sample.input.clone().requires_grad_()
    expected = getattr(torch.nn.functional, name)(x, *sample.args, **sample.kwargs)
    actual, pullback = nd.vjp(getattr(nd, name), *arguments_of(sample, target.put), **sample.kwargs)
    if isinstance(expected, tuple):
        assert_identical(actual[1], expected[1].numpy())
        actual, expected = actual[0], expected[0]
    if "avg" in name:
        assert_close(actual, expected.detach().numpy(), np.abs(sample.input.numpy()).max(initial=0))
    else:
        assert_identical(actual, expected.detach().numpy())
    dy = np.random.default_rng(0).normal(size=expected.shape)
    dx = torch.autograd.grad(expected, x, torch.from_numpy(dy))[0].numpy() if dy.size else np.zeros(x.shape)
    assert_close(pullback(target.put(dy)), dx, np.abs(dy).max(initial=0))


@pytest.mark.parametrize("name", NAMES)
def test_samples(target, name):
    chosen = samples(name)
    assert len(chosen) >= 6
    if target.backend.startswith("cuda") and not target.real_gpu:
        chosen = random.Random(target.backend).sample(chosen, min(len(chosen), EMULATED_SAMPLES))
    for sample in chosen:
        check(name, sample, target)


def is_accepted_here(name, sample):
    """ndpool needs no batch or channel axis, and lets those be empty."""
    rank, shape = int(name[-2]), sample.input.shape
    plain = sample.kwargs in ({"kernel_size": 1}, {"output_size": (2,) * rank})
    return plain and len(shape) >= rank and 0 not in shape[-rank:]


@pytest.mark.parametrize("name", NAMES)
def test_error_inputs(target, name):
    errors = [
        error.sample_input for entry in entries(name) if entry.error_inputs_func for error in entry.error_inputs("cpu")
    ]
    assert errors
    for sample in errors:
        arguments = arguments_of(sample, target.put)
        # More padding than half the kernel is accepted too, as long as no window is empty.
        if is_accepted_here(name, sample) or (sample.kwargs.get("dilation"), sample.kwargs.get("padding")) == (2, 3):
            getattr(nd, name)(*arguments, **sample.kwargs)
        else:
            with pytest.raises((ValueError, TypeError), match=r"input shape \(|of shape \("):  # so the message is ours
                getattr(nd, name)(*arguments, **sample.kwargs)
