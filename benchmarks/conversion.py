"""Times converted graphs beside PyTorch's own export, in onnxruntime on one thread: python -m benchmarks.conversion."""

import time

import numpy as np
import onnxruntime
import torch

import ndpool
from ndpool.convert import Limits, to_onnx

from .cpu import Cpu
from .facts import save_table
from .record import markdown

SHAPE, SIZE, ROUNDS = (1, 512, 64, 64), 6, 41


def graphs(x):
    module = torch.nn.AdaptiveAvgPool2d(SIZE).eval()
    return {
        "PyTorch's exporter": torch.onnx.export(module, (torch.from_numpy(x),), verbose=False).model_proto,
        "default": to_onnx("avg", SHAPE, SIZE),
        "MatMul allowed": to_onnx("avg", SHAPE, SIZE, limits=Limits(["MatMul"])),
        "free height and width": to_onnx("avg", (*SHAPE[:2], None, None), SIZE),
    }


def main():
    x = np.random.default_rng(0).standard_normal(SHAPE, np.float32)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    models = graphs(x)
    sessions = [onnxruntime.InferenceSession(model.SerializeToString(), options) for model in models.values()]

    def seconds(session):
        start = time.perf_counter()
        (y,) = session.run(None, {"input": x})
        elapsed = time.perf_counter() - start
        np.testing.assert_allclose(y, expected, rtol=0, atol=1e-6)
        return elapsed

    expected = ndpool.adaptive_avg_pool2d(x, SIZE)
    medians = np.median([[seconds(session) for session in sessions] for _ in range(ROUNDS)], axis=0)
    lines = [
        [name, str(len(model.graph.node)), f"{1e3 * median:.1f}", f"{medians[0] / median:.1f}x"]
        for (name, model), median in zip(models.items(), medians, strict=True)
    ]
    header = ["graph", "nodes", "ms", "speed-up"]
    save_table("conversion", Cpu().name().split(",")[0], header, lines, "onnxruntime", "torch")
    print(markdown(header, lines))


if __name__ == "__main__":
    main()
