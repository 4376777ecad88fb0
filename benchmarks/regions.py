"""ROI align on the CPU, beside onnxruntime: python -m benchmarks.regions."""

import argparse
import os
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

import ndpool

from .facts import save_table

SCALE = 0.25


class Head(NamedTuple):
    """A detector's features, and boxes from a few cells to half of them across."""

    shape: tuple
    boxes: int
    samples: int
    channels_last: bool

    def __str__(self):
        sampling = f"{self.samples} samples" if self.samples else "adaptive sampling"
        return f"{self.boxes} boxes on {self.shape}, {sampling}, channels {'last' if self.channels_last else 'first'}"

    @property
    def identity(self):
        return {"group": f"{len(self.shape) - 2}-D", "work": str(self)}

    @property
    def arguments(self):
        return (7,) * (len(self.shape) - 2), SCALE, self.samples, True

    def arranged(self, array):
        order = [0, *range(2, array.ndim), 1] if self.channels_last else list(range(array.ndim))
        return array.transpose(order).copy().transpose(np.argsort(order).tolist())

    def data(self):
        rng, sizes = np.random.default_rng(0), np.array(self.shape[:1:-1]) / SCALE
        extents = sizes * np.exp(rng.uniform(np.log(0.03), np.log(0.5), (self.boxes, len(sizes))))
        low = rng.random(extents.shape) * (sizes - extents)
        boxes = np.column_stack([np.sort(rng.integers(0, self.shape[0], self.boxes)), low, low + extents])
        return rng.random(self.shape, np.float32), boxes.astype(np.float32)


def heads():
    shapes = ((2, 256, 200, 304), 1000), ((2, 256, 50, 76), 1000), ((1, 32, 48, 96, 96), 200)
    return [Head(*shape, samples, is_last) for shape, samples, is_last in product(shapes, (2, 0), (False, True))]


def on_threads(threads, run):
    def limited():
        os.environ["NDPOOL_NUM_THREADS"] = str(threads)
        return run()

    return limited


def measure(head, threads):
    from .cpu import interleaved
    from .onnx_peer import onnx_roi_align

    plain, boxes = head.data()
    x = head.arranged(plain)
    forward, (y, pullback) = (
        partial(ndpool.roi_align, x, boxes, *head.arguments),
        ndpool.vjp(ndpool.roi_align, x, boxes, *head.arguments),
    )
    with ndpool.use_backend("numpy"):
        np.testing.assert_allclose(y[:20], ndpool.roi_align(x, boxes[:20], *head.arguments), 1e-5)
    peers = [onnx_roi_align(plain, boxes, *head.arguments, 1)] if x.ndim == 4 else []
    for peer in peers:
        np.testing.assert_allclose(y, peer(), atol=1e-4)
    ours = [on_threads(count, run) for run in (forward, partial(pullback, y)) for count in (1, threads)]
    one, many, back, back_many, *theirs = interleaved([*ours, *peers])
    lead = "".join(f"{us / one:.1f}x" for us in theirs)
    return [
        str(head),
        f"{one / 1e3:.0f} ms",
        lead,
        f"{one / many:.1f}x",
        f"{back / 1e3:.0f} ms",
        f"{back / back_many:.1f}x",
    ]


def main():
    from .cpu import Cpu
    from .staged import progress

    argparse.ArgumentParser(description=__doc__).parse_args()
    device, threads = Cpu().name(), Cpu().threads
    header = [
        "to 7 a side",
        "forward",
        "against onnxruntime",
        f"on {threads} threads",
        "gradient",
        f"on {threads} threads",
    ]
    rows = [measure(head, threads) for head in progress(heads())]
    save_table("regions", device, header, rows, "numba", "onnxruntime")
    print(*rows, sep="\n")


if __name__ == "__main__":
    main()
