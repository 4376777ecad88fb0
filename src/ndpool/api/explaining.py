"""Says how a call would run."""

from collections.abc import Callable
from typing import Any

from ndpool.adapters import adapter_for
from ndpool.engine import dispatch
from ndpool.engine.jobs import prepare

from .builders import builder_of


def explain(function: Callable[..., Any], input: Any, /, *args: Any, **kwargs: Any) -> str:
    """Says how function(input, *args, **kwargs) would run, and why, without running it. The wording may change."""
    builder, kwargs = builder_of(function, kwargs)
    adapter = adapter_for(input)
    args, x = builder.split(args, kwargs)[0], adapter.view("input", adapter.detached(input))
    job = prepare(builder.call(x.shape, args, kwargs), x.shape, x.strides, x.dtype)
    backend, why = dispatch.select(x, job)
    with backend.device_of(x):
        seen, lines = job.explain(backend, x)
    shapes = f"{x.dtype.name} {x.shape} -> {job.output_shape}{seen}"
    return "\n".join([shapes, f"backend: {backend.name}, because {why}", *lines])
