"""Copies a PyTorch model, and sends the copy's adaptive pooling to planned graphs."""

import copy
import warnings
from collections.abc import Callable
from functools import partial, update_wrapper
from math import prod
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from ndpool.torch.modules import Pool

from .constructions import MOST_TERMS
from .limits import Limits, allows, read_limits
from .plan import Graph, plan
from .steps import Reduce
from .torch_calls import ADAPTIVE, NO_INDICES, Interceptor
from .torch_graph import FixedSizes, free_windows, reduce_axes, run_graph

MODULES = {
    getattr(nn, f"Adaptive{kind}Pool{rank}d"): (kind == "Avg", rank) for kind in ("Avg", "Max") for rank in (1, 2, 3)
}
MOST_REDUCED = 8 * MOST_TERMS  # engines keep several sums in a ReduceMean


def lower(model: Any, example_inputs: Any, dynamic: Any, limits: Any) -> nn.Module:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    if not isinstance(example_inputs, (tuple, list)):
        raise TypeError(f"example_inputs must be a tuple such as (x,), not {type(example_inputs).__name__}")
    lowering = Lowering(bool(dynamic), read_limits(limits))
    # A rehearsal on copies, since running a model can change its buffers, its inputs and the random state.
    understudy = _lowered_copy(model, lowering, lambda name: True)
    tensors = [*model.parameters(), *model.buffers(), *tree_leaves(tuple(example_inputs))]
    gpus = {tensor.get_device() for tensor in tensors if isinstance(tensor, Tensor) and tensor.is_cuda}
    with torch.no_grad(), torch.random.fork_rng(sorted(gpus)), _Leftovers() as leftovers:
        understudy(*tree_map_only(Tensor, lambda tensor: tensor.detach().clone(), tuple(example_inputs)))
    if leftovers.found:
        raise ValueError(
            f"{leftovers.found} is called from TorchScript or from a hook of the model itself, out of reach"
        )
    lowering.rehearsing = False
    return _lowered_copy(model, lowering, lambda name: not name or name in lowering.callers)


def _lowered_copy(model: nn.Module, lowering: "Lowering", intercepts: Callable[[str], bool]) -> nn.Module:
    """Has the class, the hooks and the state dict's keys of the original, which a wrapper would not."""
    # deepcopy refuses computed tensors, such as those that weight_norm and pruning keep.
    held = (value for module in model.modules() for value in vars(module).values())
    model = copy.deepcopy(model, {id(t): t.detach().clone() for t in held if isinstance(t, Tensor) and not t.is_leaf})
    for name, module in model.named_modules():
        if isinstance(module, torch.jit.ScriptModule):
            continue
        if isinstance(module, Pool):
            module.__class__ = module.replaces
        forward = module.forward
        if getattr(forward, "func", None) is _intercepted:  # lowered before
            forward = module.forward = forward.__wrapped__
        if isinstance(forward, FunctionType):
            raise ValueError(f"the forward of {name or 'model'} was replaced by a function, which a copy would share")
        if type(module) in MODULES:
            if getattr(module, "return_indices", False):
                raise ValueError(NO_INDICES)
            module.average, module.rank = MODULES[type(module)]
            module.__class__ = LoweredPool
        if type(module) is LoweredPool:
            module.lowering = lowering
        elif intercepts(name):
            module.forward = update_wrapper(partial(_intercepted, lowering, name, forward), forward)
    return model


def _intercepted(lowering: "Lowering", name: str, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with Interceptor(lowering, name):
        return forward(*args, **kwargs)


class _Leftovers(TorchDispatchMode):
    """Notes adaptive pooling that got past the Interceptor."""

    found = None

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.found = func if ADAPTIVE.fullmatch(func.__name__) else self.found
        return func(*args, **kwargs or {})


class Lowering:
    """The graphs of one model."""

    reduces_at_once = True  # whether global means are short enough for one sum over all their axes

    def __init__(self, dynamic: bool, limits: Limits) -> None:
        self.dynamic, self.limits, self.rehearsing = dynamic, limits, True
        self.graphs: dict[tuple[bool, tuple[int, ...], tuple[int, ...]], Graph] = {}
        self.callers: set[str] = set()  # the modules that pool by functional calls

    def pool(self, average: bool, rank: int, input: Tensor, output_size: Any) -> Tensor:
        if input.dim() == rank + 1:
            return self.pool(average, rank, input[None], output_size)[0]
        counts = list(output_size) if isinstance(output_size, (tuple, list)) else [output_size] * rank
        if input.dim() != rank + 2 or len(counts) != rank:
            raise ValueError(f"cannot pool {rank} axes of shape {tuple(input.shape)} to {output_size}")
        if self.rehearsing and min(*input.shape[2:], *(count for count in counts if count is not None)) < 1:
            raise ValueError(f"pooling {tuple(input.shape)} to {output_size} cannot be lowered: sizes must be positive")
        pool = self._pool_free if self.dynamic else self._pool_fixed
        if not torch.jit.is_tracing():
            return pool(average, input, counts)
        # The tracer warns of sizes and tables that become constants. Here that is the purpose.
        with warnings.catch_warnings(action="ignore", category=torch.jit.TracerWarning):
            return pool(average, input, counts)

    def _pool_fixed(self, average: bool, x: Tensor, wanted: list[Any]) -> Tensor:
        if pooled := self._stays_global(average, x, wanted):
            return reduce_axes(x, pooled, average, at_once=self.reduces_at_once)
        channels, *sizes = map(int, x.shape[1:])
        counts = [size if count is None else int(count) for size, count in zip(sizes, wanted, strict=True)]
        key = average, tuple(sizes), tuple(counts)
        if self.rehearsing:
            self.graphs[key] = plan(*key, self.limits)
        if key not in self.graphs:
            known = ", ".join(f"{before} to {after}" for _, before, after in self.graphs) or "nothing"
            raise ValueError(
                f"this model was lowered to pool {known}, not {key[1]} to {key[2]}: "
                "lower it again with this input, or with dynamic=True"
            )
        may_check = self.limits.ops is None or {"Expand", "Reshape"}.issubset(self.limits.ops)
        if may_check and torch.jit.is_tracing() and torch.onnx.is_in_onnx_export():
            x = FixedSizes.apply(x, key[1])
        return run_graph(self.graphs[key], x, average, channels, self.limits)

    def _stays_global(self, average: bool, x: Tensor, counts: list[Any]) -> list[int]:
        """The dimensions of a pool to 1, which needs no size. Empty for any other, or if it must be planned."""
        pooled, limits = _pooled_to_one(counts), self.limits
        if limits.max_kernel or not (limits.ops is None or allows(limits, average, Reduce(()))):
            return []
        if self.rehearsing and average and pooled:
            self.reduces_at_once &= prod(x.shape[dim] for dim in pooled) <= MOST_REDUCED
            if max(x.shape[dim] for dim in pooled) > MOST_REDUCED:
                return []  # so that it is planned, and split
        # Sizes are not read unless they must be, since torch.export would then fix them.
        planned = [sizes for is_mean, sizes, ends in self.graphs if is_mean and average and max(sizes) > MOST_REDUCED]
        return [] if planned and tuple(map(int, x.shape[2:])) in planned else pooled

    def _pool_free(self, average: bool, x: Tensor, counts: list[Any]) -> Tensor:
        if self.rehearsing:
            plan(average, (None,) * len(counts), tuple(c and int(c) for c in counts), self.limits)  # checks the limits
        pooled = [(dim, count) for dim, count in enumerate(counts, 2) if count is not None]
        if dims := _pooled_to_one(counts):
            return reduce_axes(x, dims, average, at_once=False)
        for dim, count in pooled if average else reversed(pooled):
            x = free_windows(x, dim, count, average)
        return x if pooled else x.clone()


def _pooled_to_one(counts: list[Any]) -> list[int]:
    pooled = {dim: count for dim, count in enumerate(counts, 2) if count is not None}
    return list(pooled) if all(type(count) is int and count == 1 for count in pooled.values()) else []


class LoweredPool(nn.Module):
    """What an adaptive pooling module turns into."""

    average: bool
    rank: int
    lowering: Lowering
    output_size: Any

    def forward(self, input: Tensor) -> Tensor:
        return self.lowering.pool(self.average, self.rank, input, self.output_size)

    def extra_repr(self) -> str:
        return f"{'avg' if self.average else 'max'}, output_size={self.output_size}"
