"""ROI align on a GPU, beside torchvision where that is installed: python -m benchmarks.gpu_regions."""

import importlib.util
import sys
from functools import partial
from typing import NamedTuple

import numpy as np

import ndpool

from . import filters, regions, staged
from .facts import versions
from .run import checked_peers

tables = filters.tables


class Item(NamedTuple):
    head: regions.Head
    step: str

    @property
    def identity(self):
        return {"group": f"{self.head.identity['group']}, {self.step}", "work": str(self.head)}


def torchvisions():
    return importlib.import_module("torchvision.ops").roi_align if importlib.util.find_spec("torchvision") else None


def our_pass(item, x, boxes):
    if item.step == "forward":
        return partial(ndpool.roi_align, x, boxes, *item.head.arguments)
    y, pullback = ndpool.vjp(ndpool.roi_align, x, boxes, *item.head.arguments)
    return partial(pullback, y, deterministic=item.step != "gradient")


def their_pass(item, x, boxes):
    import torch

    if not torchvisions() or x.ndim != 4 or item.step == "deterministic gradient":
        return None
    x, boxes = torch.from_dlpack(x).requires_grad_(item.step != "forward"), torch.from_dlpack(boxes)
    forward = partial(torchvisions(), x, boxes, *item.head.arguments)
    if item.step == "forward":
        return forward
    y = forward()
    return lambda: torch.autograd.grad(y, x, y.detach(), retain_graph=True)[0]


def measure(gpu, item):
    import cupy

    x, boxes = map(cupy.asarray, item.head.data())
    x = item.head.arranged(x)
    with ndpool.use_backend(gpu.reference):
        expected = our_pass(item._replace(step=item.step.split()[-1]), x, boxes)().get()

    def agrees(run):
        return np.allclose(gpu.adopt(run()).get(), expected, 1e-3, 1e-4)

    if not agrees(ours := our_pass(item, x, boxes)):
        raise AssertionError(f"{item} differs from the {gpu.reference} backend")
    runs, notes = checked_peers([("torchvision", partial(their_pass, item, x, boxes))], agrees)
    peers = {name: round(gpu.microseconds(run), 1) for name, run in runs.items()}
    return notes | {"us": round(gpu.microseconds(ours), 1), "peers_us": peers}


def describe(gpu):
    return {"versions": versions("cupy", "torch")}


def main(argv=None):
    options = staged.parser_for(__doc__).parse_args(argv)
    staged.require("cuda")
    from .gpu import Gpu

    steps = "forward", "gradient", "deterministic gradient"
    items = [Item(head, step) for step in steps for head in regions.heads()]
    return staged.run(staged.Suite("gpu-regions", Gpu, items, {"all": measure}, describe), options, tables)


if __name__ == "__main__":
    sys.exit(main())
