"""Compares what stands in for PyTorch with PyTorch."""

from contextlib import contextmanager
from unittest import mock

import numpy as np
import torch

from ndpool.torch import costs
from ndpool.torch.declined import Declined
from tests.support.random_cases import torch_case


@contextmanager
def at_any_size():
    with (
        mock.patch.multiple(costs, LEAST_ELEMENTS=0, is_worth_it=lambda *_: True),
        mock.patch.object(Declined, "has", return_value=False),
    ):
        yield


def random_call(seed):
    """A case, with an input in any memory order, batched or not."""
    rng = np.random.default_rng(seed)
    case = torch_case(rng)
    shape = case.shape[rng.integers(2) * rng.integers(2) :]
    orders = [list(range(len(shape))), [0, *range(2, len(shape)), 1], rng.permutation(len(shape)).tolist()]
    x = torch.empty_permuted((*shape[:-1], shape[-1] + (seed % 5 == 0)), orders[seed % 3], dtype=torch.float64)
    return case, x.copy_(torch.from_numpy(rng.normal(size=x.shape)))[..., : shape[-1]]


def outcome(function, x, trains):
    """The results and the gradient, or the error."""
    x = x.detach().requires_grad_(trains)
    try:
        results = function(x)
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        return f"{type(error).__name__}: {error}"
    y = results[0] if isinstance(results, tuple) else results
    return results, torch.autograd.grad(y.sin().sum(), x) if trains else None


def assert_same_outcome(actual, expected, **tolerances):
    if isinstance(actual, str) or isinstance(expected, str):
        assert actual == expected
        return
    torch.testing.assert_close(actual[0], expected[0], check_stride=True, equal_nan=True, **tolerances)
    torch.testing.assert_close(actual[1], expected[1], equal_nan=True, **tolerances)
