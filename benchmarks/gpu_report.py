"""Does everything that needs a GPU, offline and with nothing installed: python benchmarks/gpu_report.py --out DIR.

Each part has its own process, log and time limit, so one that fails does not stop the others.
"""

import argparse
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]


class Part(NamedTuple):
    name: str
    command: list | None  # None if its tool is missing
    seconds: float


def parts(out, benchmark_options):
    """The limits add up to less than eight minutes."""
    pytest = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-m",
        "gpu",
        "--no-skips",
        "-p",
        "no:cacheprovider",
        "-p",
        "no:benchmark",
    ]
    if importlib.util.find_spec("xdist"):
        pytest += ["-n", str(min(len(os.sched_getaffinity(0)), 12))]

    def sanitized(tool):
        sanitizer = shutil.which("compute-sanitizer")
        options = ["--tool", tool, "--target-processes", "all", "--error-exitcode", "1"]
        # The 16-bit cases reach every strategy, and have the most intricate alignment.
        return sanitizer and [
            sanitizer,
            *options,
            *pytest,
            "--exact-allocations",
            "tests/engine/cuda/test_strategies.py",
            "-k",
            "float16",
        ]

    return [
        Part("tests", pytest, 70),
        Part("benchmark", [sys.executable, "-m", "benchmarks.run", "gpu", "--out", str(out), *benchmark_options], 300),
        Part("memcheck", sanitized("memcheck"), 54),
        Part("racecheck", sanitized("racecheck"), 54),
    ]


def run_part(part, log):
    if part.command is None:
        return "skipped: its tool is not installed"
    environment = os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONPATH": str(ROOT / "src")}
    with log.open("w") as file:
        process = subprocess.Popen(
            part.command, cwd=ROOT, env=environment, stdout=file, stderr=subprocess.STDOUT, start_new_session=True
        )
    try:
        status = process.wait(part.seconds)
    except subprocess.TimeoutExpired:
        return f"FAILED: stopped after {part.seconds} s"
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)  # its workers too, or they would disturb the next part
            process.wait()
    return f"FAILED with status {status}" if status else "passed"


def report(all_parts, out):
    """Returns whether nothing failed."""
    out.mkdir(parents=True, exist_ok=True)
    lines = []
    for part in all_parts:
        start, log = time.monotonic(), out / f"{part.name}.log"
        lines.append(f"{part.name}: {run_part(part, log)} ({time.monotonic() - start:.0f} s)")
        if part.command:
            print(*log.read_text(errors="replace").splitlines()[-14:], sep="\n")
        print(lines[-1], end="\n\n", flush=True)
        (out / "summary.txt").write_text("\n".join(lines) + "\n")
    return not any("FAILED" in line for line in lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to benchmarks.run.")
    parser.add_argument("--out", type=Path, required=True, help="the folder for the logs and the record")
    options, others = parser.parse_known_args()
    sys.exit(not report(parts(options.out.resolve(), others), options.out.resolve()))
