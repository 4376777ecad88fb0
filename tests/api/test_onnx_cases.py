"""ONNX's own test cases for its pooling operators, through an adapter."""

import importlib
from functools import cache
from math import prod

import numpy as np
import pytest

import ndpool as nd
from tests.support.mirror import host

onnx = pytest.importorskip("onnx")
pytestmark = pytest.mark.slow

MODULES = ("maxpool", "averagepool", "lppool", "globalaveragepool", "globalmaxpool", "maxunpool")
PADDINGS = {b"SAME_UPPER": "same", b"SAME_LOWER": "same_lower", b"VALID": "valid"}
# Its expected output divides by the taps that ceil_mode adds beyond the padding. onnxruntime's does not.
COUNTS_THE_OVERHANG = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


@cache
def cases():
    node = importlib.import_module("onnx.backend.test.case.node")
    for name in MODULES:
        importlib.import_module(f"{node.__name__}.{name}")
    return [case for case in node._NodeTestCases if "pool" in case.name]


def plane_offsets(shape, cells):
    """ONNX's indices run through the whole tensor."""
    return np.arange(prod(shape[:2])).reshape(*shape[:2], *(1,) * (len(shape) - 2)) * cells


def run_node(node, inputs, put):
    given = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
    x, rank = put(inputs[0]), inputs[0].ndim - 2
    if node.op_type.startswith("Global"):
        return [(nd.adaptive_max_pool if "Max" in node.op_type else nd.adaptive_avg_pool)(x, (1,) * rank)]
    pads = given.get("pads", [0] * 2 * rank)
    window = {
        "kernel_size": given["kernel_shape"],
        "stride": given.get("strides", 1),
        "padding": PADDINGS.get(given.get("auto_pad"), list(zip(pads[:rank], pads[rank:], strict=True))),
    }
    if node.op_type == "MaxUnpool":
        shape = inputs[2] if len(inputs) > 2 else None
        cells = prod(nd.max_unpool(x, put(inputs[1] * 0), **window, output_size=shape).shape[2:])
        return [nd.max_unpool(x, put(inputs[1] - plane_offsets(x.shape, cells)), **window, output_size=shape)]
    window |= {"dilation": given.get("dilations", 1), "ceil_mode": given.get("ceil_mode", 0)}
    if node.op_type == "AveragePool":
        return [nd.avg_pool(x, **window, count_include_pad=given.get("count_include_pad", 0))]
    if node.op_type == "LpPool":
        return [nd.lp_pool(x, given.get("p", 2), **window)]
    if len(node.output) == 1:
        return [nd.max_pool(x, **window)]
    y, indices = nd.max_pool(x, **window, return_indices=True)
    cell = np.unravel_index(host(indices), x.shape[2:])
    indices = np.ravel_multi_index(cell, x.shape[2:], order="F" if given.get("storage_order") else "C")
    return [y, indices + plane_offsets(x.shape, prod(x.shape[2:]))]


def passes(case, target):
    inputs, outputs = case.data_sets[0]
    results = map(host, run_node(case.model.graph.node[0], inputs, target.put))
    return all(
        (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        and np.allclose(actual, expected, case.rtol, case.atol)
        for actual, expected in zip(results, outputs, strict=True)
    )


def test_all_pass_but_the_one_that_counts_the_ceil_overhang(target):
    assert len(cases()) == 60
    assert [case.name for case in cases() if not passes(case, target)] == [COUNTS_THE_OVERHANG]
