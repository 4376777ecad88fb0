"""The end of every pooling function: runs the call for its kind of array, or hands it to `vjp` or `explain`."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from math import prod
from typing import Any, NamedTuple, cast

import numpy as np

from ndpool.adapters.interop import is_dask, is_tensor, returning_like
from ndpool.engine import dispatch
from ndpool.engine.arrays import Array, as_numbers, read_indices
from ndpool.engine.pooling import Pooling, describe, describe_between
from ndpool.model.reductions import Extreme, Reduction
from ndpool.model.windows import Shape, Windows

from .arguments import Arguments, RememberedArguments
from .signatures import A, Nested


class Call(NamedTuple):
    """A call of a pooling function, checked but not yet run. For unpooling, `pooling` is the one that it undoes."""

    pooling: Pooling
    x: Array
    out: Any = None
    with_indices: bool = False
    unpool_indices: Array | None = None


class Probe(NamedTuple):
    """An input that makes a pooling function return its Call."""

    input: Any


def _stays(x: Any) -> bool:
    return type(x) is not np.ndarray and (is_tensor(x) or is_dask(x))


def read_input(input: Any) -> tuple[Any, Arguments]:
    """Tensors and Dask arrays stay as they are. Everything else becomes a NumPy or CuPy array."""
    if _stays(input):
        return input, Arguments(tuple(input.shape))
    x = as_numbers("input", input.input if type(input) is Probe else input)
    return x, RememberedArguments(x.shape)


def pool(input: A | Nested, x: Any, windows: Windows, reduction: Reduction, out: Any, with_indices: bool = False) -> A:
    """x is from read_input(input)."""
    result: Any
    if _stays(x):
        if out is not None:
            raise TypeError(f"out cannot be used with a {type(x).__name__} as input (input shape {tuple(x.shape)})")
        result = _integration(x).pool(x, windows, reduction, with_indices)
    else:
        pooling = describe(x.shape, x.strides, x.dtype, windows, reduction)
        if type(input) is Probe:
            result = Call(pooling, x, out, with_indices)
        else:
            result, _ = pooling.forward(dispatch.select(x, pooling)[0], x, out, with_indices)
            result = result if x is input else returning_like(input, out)(result)
    return cast(A, result)


def unpool(input: A | Nested, x: Any, indices: Any, shape: Shape, dims: tuple[int, ...]) -> A:
    if _stays(x):
        return cast(A, _integration(x).unpool(x, indices, dims, shape))
    indices = read_indices("indices", indices, x, x.shape)
    pooling = describe_between(shape, x, dims, Extreme())
    if type(input) is Probe:
        return cast(A, Call(pooling, x, unpool_indices=indices))
    backend, _ = dispatch.select(x, pooling)
    return cast(A, returning_like(input)(pooling.place(backend, x, indices)))


def _integration(x: Any) -> Any:
    if is_tensor(x):
        from ndpool.adapters.torch import functions

        return functions
    return import_module("ndpool.adapters.dask")


def capture(function: Callable[..., Any], input: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
    inner = function.func if isinstance(function, partial) else function
    if (
        getattr(inner, "__module__", None) not in ("ndpool.api.functional", "ndpool.darknet")
        or "backward" in inner.__name__
    ):
        raise TypeError(f"function={function!r} must be one of ndpool's pooling functions, not a wrapper or a chain")
    return cast(Call, function(Probe(input), *args, **kwargs))


def explain(function: Callable[..., Any], input: Any, /, *args: Any, **kwargs: Any) -> str:
    """Says how function(input, *args, **kwargs) would run, and why, without running it. The wording may change."""
    input = input.detach() if is_tensor(input) else input
    pooling, x, _, with_indices, unpool_indices = capture(function, input, args, kwargs)
    problem = pooling.problem
    backend, why = dispatch.select(x, pooling)
    choice = f"backend: {backend.name}, because {why}"
    if unpool_indices is not None:
        return f"{problem.dtype} {x.shape} -> {pooling.input_shape}\n{choice}\nkernel: each value goes to its index"
    copied = "" if pooling.layout.arrange(x).flags.c_contiguous else ", after a copy"
    lines = [f"{problem.dtype} {x.shape} -> {pooling.output_shape}, seen as {problem.input_shape}{copied}", choice]
    if prod(pooling.output_shape):
        with backend.device_of(x):
            lines += backend.explain(problem, None if copied else x, with_indices)
    return "\n".join(lines)
