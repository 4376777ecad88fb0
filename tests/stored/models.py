"""The models in the stored files. Pickles name this module and its classes, so they stay where they are.

`python -m tests.stored.models FOLDER` writes the files of a new version with the ndpool that is on the path.
"""

import sys
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

import ndpool as nd


def modules():
    return nn.Sequential(
        nn.Conv2d(2, 3, 1),
        nn.MaxPool2d(3, 1, 1, ceil_mode=True),
        nn.AvgPool2d(2, 1, 1, count_include_pad=False),
        nn.AdaptiveMaxPool2d((7, None)),
        nn.AdaptiveAvgPool3d((3, 4, 5)),
        nn.Flatten(2),
        nn.AvgPool1d(2),
    )


class Holder(nn.Module):
    def __init__(self):
        super().__init__()
        self.pool, self.function = nn.MaxPool2d(2), partial(nd.min_pool2d, kernel_size=2)

    def forward(self, x):
        return self.function(self.pool(x))


class Adaptive(nn.Module):
    """Modules and functional calls, for lower_torch."""

    def __init__(self):
        super().__init__()
        self.conv, self.pool, self.head = nn.Conv2d(2, 3, 1), nn.AdaptiveAvgPool2d((4, 5)), nn.AdaptiveAvgPool2d(1)

    def forward(self, x):
        x = self.conv(x)
        parts = self.pool(x), self.head(x), F.adaptive_max_pool2d(x, (6, 7))
        return torch.cat([part.flatten(1) for part in parts], 1)


class Functions(nn.Module):
    """Every kind of window and reduction."""

    def forward(self, x):
        holed = torch.where(x > 1, torch.nan, x)
        y, indices = nd.max_pool2d(x, (3, 2), 2, ((1, 0), (0, 1)), (1, 2), True, return_indices=True)
        return (
            y,
            indices,
            nd.max_unpool2d(*nd.max_pool2d(x, 2, return_indices=True), 2, output_size=x.shape),
            nd.min_pool2d(holed, 3, 2, "same_lower", nan="omit"),
            nd.avg_pool2d(x, 3, 2, "same", count_include_pad=False),
            nd.avg_pool(x, (2, 3), padding=1, divisor_override=-5, axes=(1, 3)),
            nd.avg_pool1d(holed, 3, 1, 1, nan="omit"),
            nd.lp_pool(x, 2.5, (2, 2)),
            *nd.adaptive_max_pool2d(x, (3, None), return_indices=True),
            nd.adaptive_avg_pool2d(x, (x.shape[2] // 2, 3)),
            *nd.darknet.maxpool_forward(x, 2, 1, 3),
        )


class Gradients(nn.Module):
    """A graph of derivatives, which holds the operators that no forward pass does."""

    def __init__(self, x):
        super().__init__()
        from torch.fx.experimental.proxy_tensor import make_fx

        def derivatives(x):
            x = x.detach().requires_grad_()
            floats = [y.nan_to_num() for y in Functions()(x) if y.is_floating_point()]
            (first,) = torch.autograd.grad(sum(y.sin().sum() for y in floats), x, create_graph=True)
            return first.detach(), torch.autograd.grad(first.square().sum(), x)[0]

        self.graph = make_fx(derivatives)(x)

    def forward(self, x):
        return self.graph(x)


def write(folder):
    torch.manual_seed(0)
    x, larger = torch.randn(2, 2, 10, 12), torch.randn(3, 2, 13, 12)
    limits = nd.convert.Limits({"Gather", "Mul", "MatMul", "AveragePool", "MaxPool", "Reshape"}, max_kernel=4)
    whole = {
        "replaced": (nd.torch.replace_pools(modules()), larger),
        "holding-a-function": (nd.torch.replace_pools(Holder()), larger),
        "lowered": (nd.convert.lower_torch(Adaptive(), (x,)), x),
        "lowered-with-limits": (nd.convert.lower_torch(Adaptive(), (x,), limits=limits), x),
        "lowered-dynamic": (nd.convert.lower_torch(Adaptive(), (x,), dynamic=True), larger),
    }
    free = ({0: torch.export.Dim.DYNAMIC, 2: torch.export.Dim.DYNAMIC},)
    exported = {"functions": (Functions(), free, larger), "gradients": (Gradients(x), None, x)}
    for name, (model, _) in whole.items():
        torch.save(model, folder / f"{name}.pt")
    for name, (model, shapes, _) in exported.items():
        program = torch.export.export(model, (x,), dynamic_shapes=shapes)
        for node in program.graph.nodes:
            node.meta.pop("stack_trace", None)  # which holds this machine's paths
        torch.export.save(program, folder / f"{name}.pt2")
    with torch.no_grad():
        results = {name: (given, model(given)) for name, (model, *_, given) in (whole | exported).items()}
    torch.save(results, folder / "results.pth")


if __name__ == "__main__":
    from . import models  # so that the pickles do not name __main__

    Path(sys.argv[1]).mkdir(exist_ok=True)
    models.write(Path(sys.argv[1]))
