"""What an inference engine accepts."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from numbers import Integral

import numpy as np

from ndpool.model.messages import brief

from .steps import Step, operators

MOST_OPS = 10_000
DEFAULT_OPS = frozenset({"AveragePool", "MaxPool", "Slice", "Concat", "Reshape"})


@dataclass(frozen=True)
class Limits:
    """None means no limit, except that fixed sizes then use only pooling, Slice, Concat and Reshape.

    `ops` holds the names of ONNX operators. `max_kernel` and `max_stride` hold for each axis.
    `count_include_pad` is the only value of that attribute which the engine takes.
    """

    ops: Iterable[str] | None = None
    max_kernel: int | None = None
    max_stride: int | None = None
    padding: bool = True
    count_include_pad: bool | None = None

    def __post_init__(self) -> None:
        if self.ops is not None:
            is_collection = isinstance(self.ops, Iterable) and not isinstance(self.ops, str)
            names = list(islice(self.ops, MOST_OPS + 1)) if is_collection else [None]
            if len(names) > MOST_OPS or not all(isinstance(name, str) for name in names):
                raise TypeError(
                    f"ops={brief(self.ops)} must be a collection of ONNX operator names, such as {{'Slice'}}"
                )
            object.__setattr__(self, "ops", frozenset(names))
        for name in ("max_kernel", "max_stride"):
            if (value := getattr(self, name)) is not None:
                if isinstance(value, bool) or not isinstance(value, Integral):
                    raise TypeError(f"{name}={brief(value)} must be an integer or None")
                if value < 1:
                    raise ValueError(f"{name}={brief(value)} must be at least 1")
                object.__setattr__(self, name, int(value))
        for name, value in (("padding", self.padding), ("count_include_pad", self.count_include_pad or False)):
            if not isinstance(value, (Integral, np.bool_)) or value not in (0, 1):
                raise TypeError(f"{name}={brief(value)} must be True or False")


def allows(limits: Limits, average: bool, *steps: Step) -> bool:
    ops = DEFAULT_OPS if limits.ops is None else limits.ops
    return all(name in ops for step in steps for name in operators(step, average))


def read_limits(limits: Limits | None) -> Limits:
    if limits is not None and not isinstance(limits, Limits):
        raise TypeError(f"limits={brief(limits)} must be an ndpool.convert.Limits or None")
    return limits or Limits()
