"""Shows versions, devices and backends."""

import platform
from argparse import ArgumentParser, Namespace
from importlib import metadata

from ndpool.engine import dispatch
from ndpool.version import __version__

PACKAGES = ("numpy", "numba", "cupy", "ml_dtypes", "torch", "jax", "dask", "onnx", "onnxscript")


def configure(parser: ArgumentParser) -> None:
    pass


def run(options: Namespace) -> int:
    print(f"ndpool {__version__} on Python {platform.python_version()}, {platform.system()} {platform.machine()}")
    providers = metadata.packages_distributions()
    for package in PACKAGES:
        versions = [f"{name} {metadata.version(name)}" for name in sorted(set(providers.get(package, ())))]
        print(f"  {', '.join(versions) or f'{package}: not installed'}")
    print("backends:")
    for name in dispatch.BACKENDS:
        backend = dispatch.load(name)
        print(
            f"  {name}: not usable: {backend}"
            if isinstance(backend, str)
            else f"  {name}: usable, on {backend.devices()}"
        )
    return 0
