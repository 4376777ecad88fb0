import json
from pathlib import Path

import numpy as np
import pytest

from ndpool import darknet
from tests.support.mirror import Case, Mirrored, assert_identical, channels_last, host

CASES = json.loads(Path(__file__).with_name("darknet-cases.json").read_text())["cases"]
LOWEST = np.finfo(np.float32).min


@pytest.mark.parametrize("arrange", [np.asarray, channels_last])
@pytest.mark.parametrize("case", CASES, ids=lambda case: "{rule}-{size}-{stride}-{padding}-{shape}".format(**case))
def test_matches_what_darknet_computed(target, case, arrange):
    def array(name, shape, dtype=np.float32):
        return np.array(case[name], dtype).reshape(case[shape])

    x = target.put(arrange(array("input", "shape")))
    output, indexes = darknet.maxpool_forward(x, case["size"], case["stride"], case["padding"], rule=case["rule"])
    assert_identical(output, array("output", "output_shape"))
    assert_identical(indexes, array("indexes", "output_shape", np.int32))

    input_delta = target.put(arrange(np.full(case["shape"], 10, np.float32)))
    darknet.maxpool_backward(target.put(np.ones(output.shape, np.float32)), indexes, input_delta)
    assert_identical(input_delta, array("input_delta", "shape") + 10)


def test_windows_without_a_candidate(target):
    x = np.array([[1, np.nan, np.nan, -np.inf], [np.nan, 9, LOWEST, np.nan]], np.float32)[None, None]
    output, indexes = darknet.maxpool_forward(target.put(x), 2, 2)
    assert (host(output).ravel().tolist(), host(indexes).ravel().tolist()) == ([9, LOWEST], [5, -1])


@pytest.mark.parametrize("arguments", [(5, 1), (2, 3, 4)])
def test_windows_of_padding_alone(backend, arguments):
    Mirrored(Case(darknet.maxpool_forward, (2, 8, 6, 9), arguments)).check_all(backend)


@pytest.mark.parametrize(
    ("n", "size", "stride", "per_side", "total"),
    [(13, 2, 1, 13, 13), (416, 2, 2, 208, 208), (13, 2, 2, 6, 7), (13, 5, 1, 17, 13)],
)
def test_default_output_sizes(n, size, stride, per_side, total):
    x = np.zeros((0, 1, n, n), np.float32)
    assert darknet.maxpool_forward(x, size, stride)[0].shape[2:] == (per_side, per_side)
    assert darknet.maxpool_forward(x, size, stride, rule="total")[0].shape[2:] == (total, total)


def test_sizes_truncate_as_in_c_and_can_be_overridden():
    x = np.arange(4, dtype=np.float32).reshape(1, 1, 2, 2)
    assert darknet.maxpool_forward(x, 3, 2, 0, rule="total")[0].tolist() == [[[[3]]]]
    assert darknet.maxpool_forward(x, 1, 1, output_size=(1, 3))[1].tolist() == [[[[0, 1, -1]]]]


def test_average_is_global_and_its_backward_adds(target):
    x = np.arange(16, dtype=np.float32).reshape(2, 2, 2, 2)
    means = darknet.avgpool_forward(target.put(x))
    assert_identical(means, np.array([1.5, 5.5, 9.5, 13.5], np.float32).reshape(2, 2, 1, 1))
    input_delta = target.put(x.copy())
    darknet.avgpool_backward(means, input_delta)
    assert_identical(input_delta, x + host(means) / 4)
