"""A plan as an ONNX model."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ndpool.api.arguments import Arguments, is_sequence, length
from ndpool.model.messages import brief
from ndpool.version import __version__

from . import steps
from .limits import Limits, read_limits
from .plan import is_average, plan
from .regular import read_counts

ELEMENT_TYPES = {
    "float16": TensorProto.FLOAT16,
    "bfloat16": TensorProto.BFLOAT16,
    "float32": TensorProto.FLOAT,
    "float64": TensorProto.DOUBLE,
}
OLDEST_OPSET, BFLOAT16_OPSET, AXES_AS_INPUT_OPSET = 11, 22, 18


def build_model(op: Any, input_shape: Any, output_size: Any, dtype: Any, opset: Any, limits: Any) -> onnx.ModelProto:
    average, limits, arguments = is_average(op), read_limits(limits), Arguments(input_shape)
    if not is_sequence(input_shape) or not 3 <= length(input_shape) <= 5:
        raise ValueError(f"input_shape={brief(input_shape)} must be (N, C, *sizes), with one to three sizes")
    shape = tuple(None if n is None else arguments.integer("input_shape", input_shape, n, 1) for n in input_shape)
    counts = read_counts(arguments, output_size, len(shape) - 2)
    name = np.dtype(dtype).name if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
    if name not in ELEMENT_TYPES:
        raise TypeError(arguments.complaint("dtype", dtype, f"must be one of {', '.join(ELEMENT_TYPES)}"))
    oldest = BFLOAT16_OPSET if name == "bfloat16" else OLDEST_OPSET
    opset = arguments.integer("opset", opset, opset, oldest, onnx.defs.onnx_opset_version())

    writer, values = _Writer(average, shape, ELEMENT_TYPES[name], opset, limits), ["input"]
    for step, inputs in plan(average, shape[2:], counts, limits):
        values.append(writer.write(step, *(values[i] for i in inputs)))
    writer.nodes[-1].output[0] = "output"

    labels = ("batch", "channels", *("depth", "height", "width")[5 - len(shape) :])
    before = [size or label for size, label in zip(shape, labels, strict=True)]
    after = [count or size for count, size in zip((None, None, *counts), before, strict=True)]
    source = helper.make_tensor_value_info("input", writer.element_type, before)
    result = helper.make_tensor_value_info("output", writer.element_type, after)
    graph = helper.make_graph(writer.nodes, f"adaptive_{op}_pool", [source], [result], writer.constants)
    # The oldest file format that fits, since engines refuse newer ones than they know.
    return helper.make_model_gen_version(
        graph, opset_imports=[helper.make_opsetid("", opset)], producer_name="ndpool", producer_version=__version__
    )


class _Writer:
    def __init__(
        self, average: bool, shape: tuple[int | None, ...], element_type: int, opset: int, limits: Limits
    ) -> None:
        self.average, self.element_type, self.opset, self.limits = average, element_type, opset, limits
        self.channels, self.rank = shape[1], len(shape) - 2
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Inputs that are not names become constants: floats of the model's type, or int64."""
        names = [value if isinstance(value, str) else self.constant(np.asarray(value)) for value in inputs]
        name = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [f"{name}_result"], name, **attributes))
        return f"{name}_result"

    def constant(self, array: Any) -> str:
        dtype = helper.tensor_dtype_to_np_dtype(self.element_type if array.dtype.kind == "f" else TensorProto.INT64)
        self.constants.append(numpy_helper.from_array(array.astype(dtype), f"constant_{len(self.constants)}"))
        return self.constants[-1].name

    def write(self, step: steps.Step, x: str, *more: str) -> str:
        match step:
            case steps.Pool(kernel, stride, padding):
                window = {"kernel_shape": kernel, "strides": stride, "pads": padding * 2}
                if not self.average:
                    return self.node("MaxPool", x, **window)
                return self.node("AveragePool", x, **window, count_include_pad=int(self.limits.count_include_pad or 0))
            case steps.Slice(axis, start, stop, every):
                return self.node("Slice", x, [start], [stop], [2 + axis], [every])
            case steps.Concat(axis):
                return self.node("Concat", x, *more, axis=2 + axis)
            case steps.Reshape(factor, sizes):
                return self.node("Reshape", x, [0, self.channels * factor if self.channels else -1, *sizes])
            case steps.Gather(axis, indices):
                return self.node("Gather", x, indices, axis=2 + axis)
            case steps.Mul():
                return self.node("Mul", x, step.factor(self.rank))
            case steps.MatMul(axis):
                return self.node("MatMul", *((x, step.matrix().T) if axis == self.rank - 1 else (step.matrix(), x)))
            case steps.Reduce(axes):
                return self.reduce(x, [2 + axis for axis in axes], keepdims=1)
            case steps.FreeWindows(axis, count):
                return self.free_windows(x, axis, count)

    def reduce(self, x: str, axes: list[int], keepdims: int) -> str:
        operator = "ReduceMean" if self.average else "ReduceMax"
        if self.opset < AXES_AS_INPUT_OPSET:
            return self.node(operator, x, axes=axes, keepdims=keepdims)
        return self.node(operator, x, axes, keepdims=keepdims)

    def free_windows(self, x: str, axis: int, count: int) -> str:
        node, windows = self.node, np.arange(count)[:, None]
        size = node("Gather", node("Shape", x), 2 + axis)
        starts = node("Div", node("Mul", windows, size), count)
        lengths = node("Sub", node("Div", node("Add", node("Mul", windows + 1, size), count - 1), count), starts)
        longest = node("Div", node("Add", size, 2 * count - 2), count)
        taps = node("Range", 0, longest, 1)
        inside = node("Less", taps, lengths)
        # A tap past the end of its window reads the first cell again.
        cells = node("Gather", x, node("Add", starts, node("Where", inside, taps, 0)), axis=2 + axis)
        if not self.average:
            return self.reduce(cells, [3 + axis], keepdims=0)
        trailing = (1,) * (self.rank - 1 - axis)
        # Where and not a product with zero, which would turn an infinity into NaN.
        cells = node("Where", node("Reshape", inside, [count, -1, *trailing]), cells, 0.0)
        lengths = node("Cast", node("Reshape", lengths, [count, *trailing]), to=self.wide_type)
        correction = node("Div", node("Cast", longest, to=self.wide_type), lengths)
        return node("Mul", self.reduce(cells, [3 + axis], keepdims=0), node("Cast", correction, to=self.element_type))

    @property
    def wide_type(self) -> int:
        """Holds any window's length, which a 16-bit float would not."""
        return TensorProto.DOUBLE if self.element_type == TensorProto.DOUBLE else TensorProto.FLOAT
