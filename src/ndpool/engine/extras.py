"""Says which extra to install when an optional package is missing."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress


def cuda_extras() -> list[str]:
    """CuPy must be for the CUDA that an installed PyTorch was built with, or their packages conflict."""
    major = str(getattr(getattr(sys.modules.get("torch"), "version", None), "cuda", ""))[:2]
    if "torch" not in sys.modules:
        from importlib import metadata

        with suppress(metadata.PackageNotFoundError):
            facts = " ".join([metadata.version("torch"), *(metadata.requires("torch") or ())])
            found = re.search(r"(?:[+-]cu|cuda-toolkit[^=]*==)(1[23])", facts)
            major = found[1] if found else ""
    return [f"cuda{major}"] if major in ("12", "13") else ["cuda12", "cuda13"]


@contextmanager
def needing_extra(*names: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        advice = f"install ndpool's {' or '.join(names)} extra, in a clone with: pip install '.[{names[0]}]'"
        raise ImportError(f"{str(error).strip()}; {advice}") from error
