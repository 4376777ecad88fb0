"""Pools a photograph, back-propagates through each pool, checks against plain NumPy, and saves a picture."""

import argparse
import sys
import time

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageOps
from skimage import data

import ndpool

POOLS = {
    "max 3x3, stride 2": (ndpool.max_pool2d, 3, 2, 1),
    "average 4x4": (ndpool.avg_pool2d, 4, 4, "same"),
    "adaptive max to 30x30": (ndpool.adaptive_max_pool2d, 30),
    "adaptive average to 30x30": (ndpool.adaptive_avg_pool2d, 30),
}


def load(path):
    """As float32 (channels, height, width), from 0 to 1."""
    try:
        pixels = np.asarray(ImageOps.exif_transpose(Image.open(path)).convert("RGB")) if path else data.astronaut()
    except OSError as error:
        sys.exit(f"cannot read {path} as an image: {error}")
    return np.ascontiguousarray(pixels.transpose(2, 0, 1), np.float32) / 255


def pool_and_back(x, function, *arguments):
    """The output, and the gradient of half its squared norm."""
    y, pullback = ndpool.vjp(function, x, *arguments)
    return y, pullback(y)


def milliseconds(run, wait):
    times = []
    for _ in range(7):
        start = time.perf_counter()
        run()
        wait()
        times.append(time.perf_counter() - start)
    return np.median(times) * 1e3


def save_picture(photo, results, path):
    figure = Figure((3 * (len(results) + 1), 6.4), layout="constrained")
    plots = figure.subplots(2, len(results) + 1)
    panels = [(plots[0, 0], "input", photo)]
    for column, (name, (y, dx)) in enumerate(results.items(), 1):
        brightest = np.percentile(dx[dx > 0], 90) if dx.any() else 1
        panels += [(plots[0, column], name, y), (plots[1, column], "its gradient", dx / brightest)]
    for plot, title, image in panels:
        plot.imshow(image.transpose(1, 2, 0).clip(0, 1))
        plot.set_title(title)
    for plot in plots.flat:
        plot.set_axis_off()
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", nargs="?", help="default: scikit-image's astronaut")
    parser.add_argument("--out", default="demo.png")
    options = parser.parse_args()
    photo = load(options.image)

    reasons = ndpool.backends()
    backend = next(name for name in ("cuda", "numba", "numpy") if reasons[name] is None)
    if backend == "cuda":
        import cupy

        x, to_host, wait = cupy.asarray(photo), cupy.asnumpy, cupy.cuda.Device().synchronize
    else:
        print(f"No GPU: {reasons['cuda']}")
        x, to_host, wait = photo, np.asarray, lambda: None
    print(f"Forward and backward on a {photo.shape[2]}x{photo.shape[1]} photograph; the first run compiles.")

    results, all_agree = {}, True
    for name, pool in POOLS.items():
        with ndpool.use_backend(backend):
            results[name] = [to_host(array) for array in pool_and_back(x, *pool)]
            ours = milliseconds(lambda pool=pool: pool_and_back(x, *pool), wait)
        with ndpool.use_backend("numpy"):
            expected = pool_and_back(photo, *pool)
            plain = milliseconds(lambda pool=pool: pool_and_back(photo, *pool), wait)
        error = max(np.abs(a - b).max() / (np.abs(b).max() or 1) for a, b in zip(results[name], expected, strict=True))
        agrees = error < 1e-5
        all_agree &= agrees
        verdict = "agrees" if agrees else "DIFFERS"
        print(f"{name:26} {backend} {ours:7.2f} ms   numpy {plain:7.2f} ms   {verdict} (relative error {error:.0e})")
    save_picture(photo, results, options.out)
    print(f"Saved {options.out}")
    return not all_agree


if __name__ == "__main__":
    sys.exit(int(main()))
