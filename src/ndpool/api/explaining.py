"""Says how a call would run."""

from collections.abc import Callable
from math import prod
from typing import Any, cast

from ndpool.adapters import adapter_for
from ndpool.engine import dispatch
from ndpool.engine.jobs import Moving, Pooling, prepare

from .builders import builder_of


def explain(function: Callable[..., Any], input: Any, /, *args: Any, **kwargs: Any) -> str:
    """Says how function(input, *args, **kwargs) would run, and why, without running it. The wording may change."""
    builder, kwargs = builder_of(function, kwargs)
    adapter = adapter_for(input)
    args, x = builder.split(args, kwargs)[0], adapter.view("input", adapter.detached(input))
    job = prepare(builder.call(x.shape, args, kwargs), x.shape, x.strides, x.dtype)
    (backend, why), problem = dispatch.select(x, job), job.problem
    shapes, choice = f"{problem.dtype} {x.shape} -> {job.output_shape}", f"backend: {backend.name}, because {why}"
    if isinstance(job, Moving):
        return f"{shapes}\n{choice}\nkernel: each value goes to its index"
    pooling = cast(Pooling, job)
    turned = None if job.call.indices else pooling.turned
    problem, seen = (turned.problem, x.transpose(turned.order)) if turned else (pooling.squeezed, job.layout.arrange(x))
    copied = "" if seen.flags.c_contiguous else ", after a copy"
    lines = [f"{shapes}, seen as {problem.input_shape}{copied}", choice]
    if prod(job.output_shape):
        with backend.device_of(x):
            lines += backend.explain(problem, None if copied else x, job.call.indices is not None)
    return "\n".join(lines)
