"""Conversion without a model: the single pools, the planned graphs in two engines, and the command."""

import json
import sys
from itertools import product

import numpy as np
import pytest
import torch

import ndpool as nd
from ndpool.cli import main
from ndpool.convert import Limits, regular_pool, to_onnx
from ndpool.convert.limits import DEFAULT_OPS
from ndpool.convert.plan import plan
from ndpool.convert.steps import FREE_AVG_OPS, FREE_MAX_OPS
from ndpool.convert.torch_graph import run_graph
from ndpool.engine.dispatch import use_reference
from tests.support.processes import script

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")

OPS = ("avg", "max")


def adaptive_windows(n, m):
    return [(o * n // m, -(-(o + 1) * n // m)) for o in range(m)]


def pool_windows(n, kernel, stride, pad):
    return [(max(start, 0), min(start + kernel, n)) for start in range(-pad, n + pad - kernel + 1, stride)]


def any_pool_is_exact(n, m):
    """The first window fixes the kernel for each padding, and the second the stride, unless it is clipped too."""
    wanted = adaptive_windows(n, m)
    first, second = wanted[0], wanted[min(1, m - 1)]
    for pad in range(first[1] + 1):
        strides = [second[0] + pad] if second[0] else range(1, pad + 2 if m > 1 else n + 1)
        kernel = first[1] + pad
        if any((n + 2 * pad - kernel) // s + 1 == m and pool_windows(n, kernel, s, pad) == wanted for s in strides):
            return True
    return False


def test_regular_pool_against_enumeration():
    downsampling = 0
    for n, m in product(range(1, 257), repeat=2):
        pool = regular_pool(n, m)
        assert (pool is not None) == any_pool_is_exact(n, m), (n, m)
        if pool:
            assert pool_windows(n, *pool) == adaptive_windows(n, m)
            downsampling += m <= n
    assert downsampling == 3496


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ((224, 7), (32, 32, 0)),
        ((np.int16(223), np.array(7)), (33, 32, 1)),
        (([225, 13], 7), ((33, 3), (32, 2), (0, 1))),
        ((9, (3, None)), ((3, 1), (3, 1), (0, 0))),
        (((224, 222), 7), None),
    ],
)
def test_regular_pool_values(sizes, expected):
    assert regular_pool(*sizes) == expected


@pytest.mark.parametrize("op", OPS)
def test_the_kwargs_go_into_ndpool_and_pytorch(op):
    for n, m in product(range(1, 41), repeat=2):
        if pool := regular_pool(n, m):
            x, kwargs = sample((1, 2, n, n)), getattr(pool, f"{op}_kwargs")
            check(op, getattr(nd, f"{op}_pool2d")(x, **kwargs), x, (m, m))
            check(op, getattr(torch.nn.functional, f"{op}_pool2d")(torch.from_numpy(x), **kwargs).numpy(), x, (m, m))


def sample(shape, dtype=np.float32):
    return np.random.default_rng(0).normal(size=shape).astype(dtype)


def check(op, actual, x, counts, tolerance=1e-6):
    with use_reference():
        expected = getattr(nd, f"adaptive_{op}_pool")(x, counts)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance if op == "avg" else 0, strict=True)


def in_onnxruntime(model):
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda x: session.run(None, {session.get_inputs()[0].name: x})[0]


def operators(model):
    return [node.op_type for node in model.graph.node if node.op_type != "Constant"]


def random_sizes(rng):
    rank = int(rng.integers(1, 4))
    sizes = tuple(rng.integers(1, (200, 70, 20)[rank - 1], rank).tolist())
    return sizes, tuple(None if rng.random() < 0.1 else int(rng.integers(1, 14)) for _ in sizes)


@pytest.mark.slow
@pytest.mark.parametrize("op", OPS)
def test_every_small_axis_is_exact(op):
    """Pooling the identity matrix shows each window and its weights."""
    for n, m in product(range(1, 49), repeat=2):
        x = np.eye(n)[None]
        y = run_graph(plan(op == "avg", (n,), (m,), Limits()), torch.from_numpy(x), op == "avg", n, Limits())
        check(op, y.numpy(), x, (m,), 1e-15)


@pytest.mark.parametrize("op", OPS)
def test_default_graphs_in_onnxruntime_and_openvino(op, monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino_telemetry", None)  # importing OpenVINO would report it
    import openvino

    core, rng = openvino.Core(), np.random.default_rng(1)
    named = [((n, n), (m, m)) for n, m in [(224, 7), (223, 7), (13, 6), (10, 7), (5, 7), (64, 6), (16, 3), (3, 12)]]
    for sizes, counts in named + [random_sizes(rng) for _ in range(60)]:
        x = sample((2, 3, *sizes))
        model = to_onnx(op, x.shape, counts)
        assert set(operators(model)) <= DEFAULT_OPS
        check(op, in_onnxruntime(model)(x), x, counts)
        compiled = core.compile_model(
            core.read_model(model.SerializeToString()), "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
        )
        check(op, compiled(x)[0], x, counts)


@pytest.mark.parametrize("op", OPS)
def test_node_counts(op):
    def nodes(n, m):
        return len(operators(to_onnx(op, (1, 3, n, n), m)))

    assert [nodes(223, 7), nodes(13, 6), nodes(224, 7), nodes(7, 7), nodes(64, 6)] == [1, 1, 1, 1, 5]
    assert len(operators(to_onnx(op, (1, 3, 64, 48), 6))) == 3
    for n, m in product(range(1, 300), range(1, 8)):
        assert len(plan(op == "avg", (n,), (m,), Limits())) <= 2 * m + 1


@pytest.mark.parametrize(
    ("sizes", "counts"),
    [
        ((2048, 2048), 1),
        ((2048, 2048), 2),
        ((2047, 2039), 3),
        ((2**22,), 1),
        ((1_000_003,), 1),
        ((1_000_003,), 3),
        ((161,) * 3, 1),
    ],
)
@pytest.mark.parametrize("free", [False, True])
def test_long_sums_do_not_drift(sizes, counts, free):
    if free and len(sizes) == 1:
        sizes = (4096,)  # a free axis cannot be split
    x = np.full((1, 1, *sizes), 0.1, np.float32)
    run = in_onnxruntime(to_onnx("avg", (1, 1, *(None if free else n for n in sizes)), counts))
    np.testing.assert_allclose(run(x), 0.1, rtol=1e-4)
    x = sample(x.shape) + np.linspace(0, 1, sizes[-1], dtype=np.float32)
    np.testing.assert_allclose(run(x), nd.adaptive_avg_pool(x, (counts,) * len(sizes)), rtol=1e-4)


def test_the_command_still_names_the_one_pool_of_a_long_sum(capsys):
    assert main(["convert", "224x224", "1"]) == 0
    assert "PyTorch: torch.nn.AvgPool2d(kernel_size=224" in capsys.readouterr().out


def random_limits(rng):
    extras = [name for name in ("Gather", "Mul", "MatMul", "ReduceMean", "ReduceMax") if rng.random() < 0.25]
    kept = [name for name in sorted(DEFAULT_OPS) if rng.random() < 0.9]
    choices = [None, [*kept, *extras]], [None, 2, 3, 8], [None, 1, 2, 3], [True, False], [None, True, False]
    return Limits(*(options[rng.integers(len(options))] for options in choices))


@pytest.mark.parametrize("op", OPS)
def test_graphs_keep_their_limits_or_are_refused(op):
    rng, built = np.random.default_rng(2), 0
    for _ in range(250):
        (sizes, counts), limits = random_sizes(rng), random_limits(rng)
        x = sample((2, 3, *sizes))
        try:
            model = to_onnx(op, (None, None, *sizes), counts, limits=limits)
        except ValueError as error:
            assert any(f"{name}=" in str(error) for name in vars(limits))
            continue
        built += 1
        assert set(operators(model)) <= (limits.ops or DEFAULT_OPS)
        for node in model.graph.node:
            if node.op_type.endswith("Pool"):
                given = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
                assert max(given["kernel_shape"]) <= (limits.max_kernel or np.inf)
                assert max(given["strides"]) <= (limits.max_stride or np.inf)
                assert limits.padding or not any(given["pads"])
                assert op == "max" or limits.count_include_pad in (None, given["count_include_pad"])
        check(op, in_onnxruntime(model)(x), x, counts)
        graph = plan(op == "avg", sizes, counts, limits)
        check(op, run_graph(graph, torch.from_numpy(x), op == "avg", 3, limits).numpy(), x, counts)
    assert built > 150


@pytest.mark.parametrize(
    ("op", "n", "m", "limits", "expected"),
    [
        ("avg", 224, 7, Limits(max_kernel=8), ["AveragePool"] * 2),
        ("max", 7, 7, Limits({"Slice"}), ["Slice"]),
        ("avg", 74, 2, Limits({"Slice", "ReduceMean", "Concat"}), (["Slice", "ReduceMean"] * 2 + ["Concat"]) * 2),
        ("max", 37, 1, Limits(max_kernel=8), ["MaxPool"] * 2),
        ("avg", 222, 7, Limits(DEFAULT_OPS | {"MatMul"}), ["MatMul"] * 2),
        ("avg", 224, 7, Limits(DEFAULT_OPS | {"MatMul"}), ["AveragePool"]),
        ("max", 222, 7, Limits(DEFAULT_OPS | {"Gather"}), ["Gather", "MaxPool"] * 2),
    ],
)
def test_the_plan_under_limits(op, n, m, limits, expected):
    assert operators(to_onnx(op, (1, 1, n, n), m, limits=limits)) == expected


@pytest.mark.parametrize(
    ("shape", "limits", "text"),
    [
        (
            (1, 1, 37 * 7),
            Limits(max_kernel=8, padding=False),
            r"under max_kernel=8; adding Mul, or MatMul, or ReduceMean to the ops AveragePool,",
        ),
        ((1, 1, 222), Limits(ops=["AveragePool"]), r"under ops=\['AveragePool'\]; .* or Concat and Slice to the ops"),
        ((1, 1, 223), Limits(ops=["AveragePool"], count_include_pad=True), "count_include_pad=True"),
        ((1, 1, None), Limits(ops=DEFAULT_OPS), "ops=.*Gather"),
    ],
)
def test_a_refusal_names_the_limit(shape, limits, text):
    with pytest.raises(ValueError, match=text):
        to_onnx("avg", shape, 7, limits=limits)


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize(
    ("free", "counts"),
    [((None, None), (7, 6)), ((None,), (5,)), ((None, 10), (3, 4)), ((None, 10), (None, 4)), ((None,) * 3, (1, 1, 1))],
)
def test_free_sizes(op, free, counts, opset):
    model = to_onnx(op, (None, 2, *free), counts, opset=opset)
    assert set(operators(model)) <= {*FREE_AVG_OPS, *FREE_MAX_OPS, *DEFAULT_OPS}
    run = in_onnxruntime(model)
    for n in (*range(1, 30), 64):
        x = sample((2, 2, *(size or n + 3 * axis for axis, size in enumerate(free))))
        x[0, 0].flat[0] = np.inf
        check(op, run(x), x, counts)


@pytest.mark.parametrize("sizes", [(10, 9), (None, None)])
def test_dtypes(sizes):
    x = sample((1, 2, 10, 9), np.float16)
    check("avg", in_onnxruntime(to_onnx("avg", (1, 2, *sizes), 4, dtype=np.float16))(x), x, (4, 4), 2e-3)
    x = sample((1, 2, 10, 9), np.float64)
    check("max", in_onnxruntime(to_onnx("max", (1, 2, *sizes), 4, dtype="float64"))(x), x, (4, 4))
    onnx.checker.check_model(to_onnx("avg", (1, 2, *sizes), 4, dtype="bfloat16", opset=22), full_check=True)


@pytest.mark.parametrize(
    ("call", "kind", "text"),
    [
        (lambda: regular_pool(0, 1), ValueError, "input_size=0"),
        (lambda: regular_pool(8, 2.0), TypeError, "output_size=2.0"),
        (lambda: regular_pool((8, 8), (2, 2, 2)), ValueError, "each of the 3"),
        (lambda: to_onnx("mean", (1, 1, 8), 2), ValueError, "op='mean'"),
        (lambda: to_onnx("avg", (8, 8), 2), ValueError, r"\(N, C, \*sizes\)"),
        (lambda: to_onnx("avg", (1, 1, 8), 0), ValueError, "output_size=0"),
        (lambda: to_onnx("avg", (1, 1, 8), 2, dtype="int8"), TypeError, "dtype='int8'"),
        (lambda: to_onnx("avg", (1, 1, 8), 2, opset=9), ValueError, "opset=9"),
        (lambda: to_onnx("avg", (1, 1, 8), 2, limits={}), TypeError, "limits={}"),
        (lambda: Limits(ops="Slice"), TypeError, "ops='Slice'"),
        (lambda: Limits(max_kernel=0), ValueError, "max_kernel=0"),
        (lambda: Limits(padding="no"), TypeError, "padding='no'"),
    ],
)
def test_bad_arguments(call, kind, text):
    with pytest.raises(kind, match=text):
        call()


def test_to_onnx_needs_no_torch():
    code = """
        import sys
        sys.modules["torch"] = None
        import ndpool
        print(len(ndpool.convert.to_onnx("max", (1, 1, 64, 64), 6).graph.node))
    """
    assert script(code) == "5\n"


def test_a_missing_package_names_its_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "ndpool.convert.onnx_graph", raising=False)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match="install ndpool's onnx extra"):
        to_onnx("avg", (1, 1, 8), 2)


def test_the_command_prints_a_line_that_works(capsys):
    assert main(["convert", "223x13", "7x6"]) == 0
    printed = capsys.readouterr().out
    assert "axis 0 windows: 0:32 31:64" in printed
    x = sample((1, 1, 223, 13))
    check("avg", eval(printed.split("PyTorch: ")[1])(torch.from_numpy(x)).numpy(), x, (7, 6))


def test_the_command_writes_json_and_onnx(capsys, tmp_path):
    flags = ["--op", "max", "--max-kernel", "4", "--no-padding", "--json", "--onnx", str(tmp_path / "m.onnx")]
    assert main(["convert", "64x48", "6", *flags]) == 0
    report, model, x = json.loads(capsys.readouterr().out), onnx.load(tmp_path / "m.onnx"), sample((2, 3, 64, 48))
    assert [node["op"] for node in report["nodes"]] == operators(model)
    assert (report["windows"][1][1], report["pytorch"]) == ([8, 16], None)
    check("max", in_onnxruntime(model)(x), x, (6, 6))


@pytest.mark.parametrize(
    ("words", "text"),
    [("0 7", "positive sizes"), ("8x8 2x2x2", "each of the 3"), ("37 1 --max-kernel 8", "max_kernel=8")],
)
def test_the_command_says_what_is_wrong(words, text, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["convert", *words.split()])
    assert text in capsys.readouterr().err
