"""What a record says of the code and the packages that it measured."""

import hashlib
import importlib
import platform
import subprocess

from . import ROOT, record

RESULTS = ROOT / "benchmarks" / "results"


def source_digest():
    """Names the code that was measured, even where there is no repository to ask."""
    files = sorted([*ROOT.glob("kernels/*/*.cu*"), *ROOT.glob("src/**/*.py")])
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:16]


def head_commit():
    return subprocess.run(
        "git rev-parse --verify --quiet HEAD", shell=True, cwd=ROOT, capture_output=True, text=True
    ).stdout.strip()


def versions(*packages):
    found = {name: str(importlib.import_module(name).__version__) for name in ("numpy", *packages)}
    return {"python": platform.python_version(), **found}


def save_table(kind, device, header, rows, *packages):
    """For a benchmark whose result is one table."""
    facts = {"kind": kind, "device": device, "commit": head_commit(), "versions": versions(*packages)}
    record.save(facts | {"header": header, "rows": rows}, record.path_for(RESULTS, f"{kind} {device}"))
