"""The operators in programs that were exported with the first release, as compositions of today's.

Their arguments are frozen: `sizes` is the counts, or the kernel, stride, dilation, low pads and high pads for
each axis; `form` is "adaptive", "pads" or the name of a padding; and a `norm` of zero is none.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ndpool.model.call import Call, Move, moving
from ndpool.model.reductions import Extreme, Mean, Norm
from ndpool.model.windows import Adaptive, Sliding, Windows

from . import operators
from .encoding import encode

Sizes = Sequence[int]

REQUEST = "int[] dims, SymInt[] sizes, str form, int[] rules, float norm"
BY_INDEX = "(Tensor source, Tensor indices, int[] dims, SymInt[] shape) -> Tensor"


def _call(dims: Sizes, sizes: Sizes, form: str, rules: Sizes, norm: float) -> Call:
    ceil_mode, average, count_padding, divisor, darknet, minimum, omit_nan = rules
    windows: Windows = Adaptive(tuple(dims), tuple(sizes))
    if form != "adaptive":
        kernel, stride, dilation, low, high = (tuple(sizes[i * len(dims) : (i + 1) * len(dims)]) for i in range(5))
        padding = tuple(zip(low, high, strict=True)) if form == "pads" else form
        windows = Sliding(tuple(dims), kernel, stride, padding, dilation, bool(ceil_mode))
    if norm or average:
        return Call(windows, Norm(norm) if norm else Mean(bool(count_padding), divisor or None, bool(omit_nan)))
    return Call(windows, Extreme(bool(minimum), bool(omit_nan), bool(darknet)), "array" if darknet else "plane")


def _pool(x: Tensor, keep_taps: bool, *request: Any) -> Any:
    return operators.run(x, None, None, keep_taps, *encode(_call(*request)))


def _indices(taps: Tensor, shape: Sizes, *request: Any) -> Any:
    return operators.locate(taps, shape, *encode(_call(*request)))


def _pool_backward(dy: Tensor, kept: Tensor | None, shape: Sizes, strides: Sizes, *request: Any) -> Any:
    return operators.spread(dy, kept, shape, strides, *encode(_call(*request)))


def _move(move: Move, source: Tensor, indices: Tensor, dims: Sizes, shape: Sizes) -> Any:
    return operators.run(source, indices, None, False, *encode(moving(move, tuple(dims), tuple(shape))))[0]


LIBRARY = torch.library.Library("ndpool", "FRAGMENT")
for _name, _schema, _composition in (
    ("pool", f"(Tensor x, bool keep_taps, {REQUEST}) -> (Tensor, Tensor)", _pool),
    ("indices", f"(Tensor taps, SymInt[] shape, {REQUEST}) -> Tensor", _indices),
    (
        "pool_backward",
        f"(Tensor dy, Tensor? kept, SymInt[] shape, SymInt[] strides, {REQUEST}) -> Tensor",
        _pool_backward,
    ),
    ("unpool", BY_INDEX, partial(_move, Move("place"))),
    ("scatter", BY_INDEX, partial(_move, Move("scatter"))),
    ("pick", BY_INDEX, partial(_move, Move("pick"))),
):
    LIBRARY.define(_name + _schema)
    LIBRARY.impl(_name, _composition, "CompositeImplicitAutograd")
