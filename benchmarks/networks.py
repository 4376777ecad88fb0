"""Whole networks with random weights, built as their papers describe them. Each pools as its usual code does."""

import torch
import torch.nn.functional as F
from torch import nn


def conv(before, after, kernel=1, stride=1, padding=None, activation=nn.ReLU):
    kernel = kernel if isinstance(kernel, tuple) else (kernel, kernel)
    padding = [k // 2 for k in kernel] if padding is None else padding
    return nn.Sequential(
        nn.Conv2d(before, after, kernel, stride, padding, bias=False), nn.BatchNorm2d(after), activation()
    )


class Joined(nn.ModuleList):
    """Branches side by side. A list is a chain."""

    def __init__(self, *branches):
        super().__init__(nn.Sequential(*branch) if isinstance(branch, list) else branch for branch in branches)

    def forward(self, x):
        return torch.cat([branch(x) for branch in self], 1)


class Added(Joined):
    def forward(self, x):
        return self[0](x) + self[1](x)


class Functional(nn.Module):
    """A functional call, which replace_pools cannot see."""

    def __init__(self, name, *arguments):
        super().__init__()
        self.name, self.arguments = name, arguments

    def forward(self, x):
        return getattr(F, self.name)(x, *self.arguments)


def head(features):
    return nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(features, 1000)


def resnet18():
    def block(before, after):
        stride = after // before
        main = [conv(before, after, 3, stride), conv(after, after, 3, activation=nn.Identity)]
        skip = conv(before, after, 1, stride, activation=nn.Identity) if stride > 1 else nn.Identity()
        return nn.Sequential(Added(main, skip), nn.ReLU())

    widths = 64, 64, 64, 128, 128, 256, 256, 512, 512
    return nn.Sequential(conv(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1), *map(block, widths, widths[1:]), *head(512))


def inception_v3():
    def pooled(before, after):
        return [Functional("avg_pool2d", 3, 1, 1), conv(before, after)]

    def chain(widths, kernels):
        return list(map(conv, widths, widths[1:], kernels))

    def a(n, pool):
        return Joined(conv(n, 64), chain((n, 48, 64), (1, 5)), chain((n, 64, 96, 96), (1, 3, 3)), pooled(n, pool))

    def c(n):
        row, column = (1, 7), (7, 1)
        long = chain((768, n, n, n, n, 192), (1, column, row, column, row))
        return Joined(conv(768, 192), chain((768, n, n, 192), (1, row, column)), long, pooled(768, 192))

    def e(n):
        short, long = (
            [*start, Joined(conv(384, 384, (1, 3)), conv(384, 384, (3, 1)))]
            for start in ([conv(n, 384)], chain((n, 448, 384), (1, 3)))
        )
        return Joined(conv(n, 320), short, long, pooled(n, 192))

    def halving(*branches):
        return Joined(
            *([*start, conv(*widths, 3, 2, 0)] for *start, widths in branches), Functional("max_pool2d", 3, 2)
        )

    return nn.Sequential(
        *(conv(3, 32, 3, 2, 0), conv(32, 32, 3, 1, 0), conv(32, 64, 3), nn.MaxPool2d(3, 2)),
        *(conv(64, 80), conv(80, 192, 3, 1, 0), nn.MaxPool2d(3, 2)),
        *(a(192, 32), a(256, 64), a(288, 64), halving([(288, 384)], [*chain((288, 64, 96), (1, 3)), (96, 96)])),
        *map(c, (128, 160, 160, 192)),
        halving([conv(768, 192), (192, 320)], [*chain((768, 192, 192, 192), (1, (1, 7), (7, 1))), (192, 192)]),
        *(e(1280), e(2048), *head(2048)),
    )


def poolformer_s12():
    class Mixer(nn.Module):
        def __init__(self):
            super().__init__()
            self.pool = nn.AvgPool2d(3, 1, 1, count_include_pad=False)

        def forward(self, x):
            return self.pool(x) - x

    def block(n):
        mlp = [nn.GroupNorm(1, n), nn.Conv2d(n, 4 * n, 1), nn.GELU(), nn.Conv2d(4 * n, n, 1)]
        return nn.Sequential(Added(nn.Identity(), [nn.GroupNorm(1, n), Mixer()]), Added(nn.Identity(), mlp))

    layers = [nn.Conv2d(3, 64, 7, 4, 2)]
    for n, following, depth in [(64, 128, 2), (128, 320, 2), (320, 512, 6), (512, None, 2)]:
        layers += [block(n) for _ in range(depth)] + ([nn.Conv2d(n, following, 3, 2, 1)] if following else [])
    return nn.Sequential(*layers, *head(512))


def yolov5s_backbone():
    """With its SPPF."""

    def silu(*arguments):
        return conv(*arguments, activation=nn.SiLU)

    def stage(n, depth):
        necks = (Added(nn.Identity(), [silu(n, n), silu(n, n, 3)]) for _ in range(depth))
        return nn.Sequential(silu(n, 2 * n, 3, 2), Joined([silu(2 * n, n), *necks], silu(2 * n, n)), silu(2 * n, 2 * n))

    pyramid = nn.MaxPool2d(5, 1, 2)
    for _ in range(2):
        pyramid = [nn.MaxPool2d(5, 1, 2), Joined(nn.Identity(), pyramid)]
    stages = map(stage, (32, 64, 128, 256), (1, 2, 3, 1))
    return nn.Sequential(silu(3, 32, 6, 2, 2), *stages, silu(512, 256), Joined(nn.Identity(), pyramid), silu(1024, 512))


def unet_3d():
    def double(before, after):
        parts = ((nn.Conv3d(n, after, 3, 1, 1), nn.BatchNorm3d(after), nn.ReLU()) for n in (before, after))
        return nn.Sequential(*(layer for part in parts for layer in part))

    def level(before, n):
        if n == 128:
            return double(before, n)
        below = [nn.MaxPool3d(2), level(n, 2 * n), nn.ConvTranspose3d(2 * n, n, 2, 2)]
        return nn.Sequential(double(before, n), Joined(nn.Identity(), below), double(2 * n, n))

    return nn.Sequential(level(1, 16), nn.Conv3d(16, 2, 1))


# With the shape of a batch.
NETWORKS = {
    "ResNet-18": (resnet18, (4, 3, 224, 224)),
    "Inception-v3": (inception_v3, (2, 3, 299, 299)),
    "PoolFormer-S12": (poolformer_s12, (4, 3, 224, 224)),
    "YOLOv5s backbone": (yolov5s_backbone, (1, 3, 640, 640)),
    "3-D U-Net": (unet_3d, (1, 1, 64, 64, 64)),
}
