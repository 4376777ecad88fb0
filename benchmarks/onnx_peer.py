"""A layer as one node in onnxruntime."""

import onnxruntime
from onnx import TensorProto, helper


def onnx_pass(layer, x, threads):
    """None where ONNX has no such operator: uneven adaptive pooling, and any pooling with channels last."""
    problem = layer.pooling.problem
    if layer.channels_last or any(axis.den > 1 for axis in problem.axes):
        return None
    operator = "MaxPool" if layer.is_max else "AveragePool"
    if problem.is_global:
        node = helper.make_node(f"Global{operator}", ["x"], ["y"])
    else:
        node = helper.make_node(
            operator,
            ["x"],
            ["y"],
            kernel_shape=[axis.taps for axis in problem.axes],
            strides=[axis.step for axis in problem.axes],
            pads=[axis.pad_lo for axis in problem.axes] + [axis.pad_hi for axis in problem.axes],
            **({} if layer.is_max else {"count_include_pad": 1}),
        )
    shapes = {"x": layer.shape, "y": layer.pooling.output_shape}
    source, result = (helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in shapes.items())
    graph = helper.make_graph([node], layer.name, [source], [result])
    return _runner(graph, {"x": x}, threads)


def onnx_roi_align(x, boxes, output_size, scale, samples, aligned, threads):
    inputs = {"x": x, "corners": boxes[:, 1:].copy(), "images": boxes[:, 0].astype("int64")}
    node = helper.make_node(
        "RoiAlign",
        list(inputs),
        ["y"],
        output_height=output_size[0],
        output_width=output_size[1],
        spatial_scale=scale,
        sampling_ratio=samples,
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
    )
    sources = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for name, a in inputs.items()
    ]
    result = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    return _runner(helper.make_graph([node], "roi_align", sources, [result]), inputs, threads)


def _runner(graph, inputs, threads):
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return lambda: session.run(None, inputs)[0]
