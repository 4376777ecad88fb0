"""The layers in workloads.json, and the fewest bytes that each must move."""

import json
from itertools import product
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np

import ndpool
from ndpool.api.builders import builder_of
from ndpool.engine.cuda.task import Task
from ndpool.engine.jobs import prepare

LAYOUTS = ("channels_first", "channels_last")


def job_of(function, x, args=(), kwargs=None):
    """What the engine makes of function(x, *args, **kwargs)."""
    builder, kwargs = builder_of(function, dict(kwargs or {}))
    args = builder.split(tuple(args), kwargs)[0]
    return prepare(builder.call(x.shape, args, kwargs), x.shape, x.strides, x.dtype)


class Layer(NamedTuple):
    name: str
    op: str
    shape: tuple  # batch, channels, spatial axes
    window: dict  # kernel, stride and padding, or output
    dtype: str
    layout: str

    def __hash__(self):
        return hash((str(self), self.shape))

    def __str__(self):
        return f"{self.name} {self.dtype} {self.layout}"

    @property
    def rank(self):
        return len(self.shape) - 2

    @property
    def is_max(self):
        return self.op.endswith("max")

    @property
    def channels_last(self):
        return self.layout == "channels_last"

    @property
    def pads(self):
        return [tuple(pad) if isinstance(pad, list) else (pad, pad) for pad in self.window["padding"]]

    @property
    def call(self):
        """The ndpool function and its arguments after the input."""
        names = ["output"] if "output" in self.window else ["kernel", "stride", "padding"]
        return getattr(ndpool, f"{self.op}_pool{self.rank}d"), [tuple(self.window[name]) for name in names]

    @property
    def pooling(self):
        function, arguments = self.call
        return job_of(function, self.create(np.empty, self.shape), arguments)

    @property
    def cuda_tasks(self):
        """The distinct steps that inference and training ask of a GPU."""
        problem = self.pooling.problem
        tasks = {"forward": Task(problem), "backward": Task(problem, backward=True)}
        if self.is_max:
            tasks["forward with taps"] = Task(problem, keep_taps=True)
        if self.is_max and problem.overlaps:
            tasks["deterministic"] = Task(problem, backward=True, deterministic=True)
        return tasks

    def create(self, allocate, shape):
        """allocate(shape, dtype), seen as (N, C, ...) in this layer's layout."""
        if not self.channels_last:
            return allocate(shape, self.dtype)
        return allocate((shape[0], *shape[2:], shape[1]), self.dtype).transpose(0, -1, *range(1, self.rank + 1))

    def least_bytes(self, training):
        """Each array once. Training a maximum also writes and reads back one small number per output."""
        problem = self.pooling.problem
        inputs, outputs = prod(problem.input_shape), prod(problem.output_shape)
        one_way = (inputs + outputs) * problem.itemsize
        return 2 * (one_way + self.is_max * outputs * problem.tap_bytes) if training else one_way

    def least_step_bytes(self, step):
        return self.least_bytes(False) if step == "forward" else self.least_bytes(True) / 2


class Pass(NamedTuple):
    """A row of a record."""

    layer: Layer
    training: bool

    @property
    def identity(self):
        layer, step = self.layer, "training" if self.training else "forward"
        return {"case": layer.name, "pass": step, "dtype": layer.dtype, "layout": layer.layout, "batch": layer.shape[0]}

    def arrays(self, random):
        """The input, and for training a gradient."""
        layer = self.layer
        x = layer.create(random, layer.shape)
        return x, layer.create(random, layer.pooling.output_shape) if self.training else None


def passes(chosen):
    return [Pass(layer, training) for layer in chosen for training in (False, True)]


def layers(kind, dtypes, names=(), batch=None):
    """`kind` is "cpu" or "gpu", which differ in batch size."""
    cases = json.loads(Path(__file__).with_name("workloads.json").read_text())["cases"]
    if unknown := set(names) - {case["name"] for case in cases}:
        raise SystemExit(f"unknown cases {sorted(unknown)}; there are {[case['name'] for case in cases]}")
    return [
        Layer(
            case["name"],
            case["op"],
            (batch or case[f"{kind}_batch"], *case["shape"]),
            {key: case[key] for key in ("kernel", "stride", "padding", "output") if key in case},
            dtype,
            layout,
        )
        for case, dtype, layout in product(cases, dtypes, LAYOUTS)
        if not names or case["name"] in names
    ]
