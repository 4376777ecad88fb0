"""Does everything that needs a GPU, offline and with nothing installed: python benchmarks/gpu_report.py --out DIR.

It goes breadth first. Each part has its own process and time limit, so one that fails does not stop the others,
and each saves as it goes. The summary names what is missing, and --resume goes on with that.
"""

import argparse
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks import ROOT, record
from benchmarks.facts import source_digest

PYTHON = [sys.executable, "-m"]
NOTHING_LEFT = 5  # pytest's status when every test has passed before
LEAST_SECONDS = 15  # a part that would get less is not started


class Part(NamedTuple):
    name: str
    command: list | None  # None if its tool is missing
    seconds: float
    passed: Path | None = None  # a file to name it in, if it cannot tell by itself that it is done


def passed_file(out):
    return out / f"{source_digest()}.passed"


def parts(out, resume=False, benchmark_options=()):
    """The limits of the first three add up to less than eight minutes."""
    pytest = [*PYTHON, "pytest", "-q", "-m", "gpu", "--no-skips", "-p", "no:cacheprovider", "-p", "no:benchmark"]
    if importlib.util.find_spec("xdist"):
        pytest += ["-n", str(min(len(os.sched_getaffinity(0)), 12)), "--dist", "worksteal"]

    def sanitized(tool):
        sanitizer = shutil.which("compute-sanitizer")
        options = ["--tool", tool, "--target-processes", "all", "--error-exitcode", "1"]
        # The 16-bit cases reach every strategy, and have the most intricate alignment.
        tests = ["--exact-allocations", "tests/engine/cuda/test_strategies.py", "-k", "float16"]
        return sanitizer and [sanitizer, *options, *pytest, *tests]

    def stage(module, name):
        options = ["--stage", name, "--out", str(out), *["--resume"] * resume, *benchmark_options]
        return [*PYTHON, *f"benchmarks.{module}".split(), *options]

    passed = passed_file(out)
    return [
        Part("tests", [*pytest, f"--passed={passed}"], 200),
        Part("ndpool", stage("run gpu", "ndpool"), 140),
        Part("eager", stage("run gpu", "eager"), 130),
        Part("calls", stage("gpu_calls", "torch"), 90),
        Part("calls-jax", stage("gpu_calls", "jax"), 90),
        Part("filters", stage("gpu_filters", "ndpool"), 120),
        Part("filters-peers", stage("gpu_filters", "peers"), 120),
        Part("regions", stage("gpu_regions", "all"), 90),
        Part("compiled", stage("run gpu", "compiled"), 480),
        Part("memcheck", sanitized("memcheck"), 400, passed),
        Part("racecheck", sanitized("racecheck"), 400, passed),
    ]


def run_part(part, log):
    if part.command is None:
        return "skipped: its tool is not installed"
    if part.passed and part.passed.exists() and part.name in part.passed.read_text().splitlines():
        return "passed before"
    environment = os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONPATH": str(ROOT / "src")}
    with log.open("a") as file:
        print(f"== {part.name}", file=file, flush=True)
        process = subprocess.Popen(
            part.command, cwd=ROOT, env=environment, stdout=file, stderr=subprocess.STDOUT, start_new_session=True
        )
    try:
        status = process.wait(part.seconds)
    except subprocess.TimeoutExpired:
        return "UNFINISHED: stopped at its time limit"
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)  # its workers too, or they would disturb the next part
            process.wait()
    is_done = status == 0 or (status == NOTHING_LEFT and any(log.parent.glob("*.passed")))
    if is_done and part.passed:
        with part.passed.open("a") as file:
            print(part.name, file=file)
    return "passed" if is_done else f"FAILED with status {status}"


def summary(verdicts, out):
    records = [json.loads(path.read_text()) for path in sorted(out.glob("*.json"))]
    missing = [line for result in records for line in record.missing(result)]
    return "".join(f"{line}\n" for line in [*(f"{name}: {verdict}" for name, verdict in verdicts.items()), *missing])


def report(all_parts, out, seconds=float("inf")):
    """Returns whether all is done and nothing failed."""
    out.mkdir(parents=True, exist_ok=True)
    (log := out / "log.txt").write_text("")
    verdicts, end = {part.name: "UNFINISHED: not started" for part in all_parts}, time.monotonic() + seconds
    try:
        for part in all_parts:
            start, logged = time.monotonic(), log.stat().st_size
            if end - start < LEAST_SECONDS:
                break
            verdicts[part.name] = "UNFINISHED: interrupted"
            (out / "summary.txt").write_text(summary(verdicts, out))
            verdict = run_part(part._replace(seconds=min(part.seconds, end - start)), log)
            verdicts[part.name] = f"{verdict} ({time.monotonic() - start:.0f} s)"
            print(*log.read_bytes()[logged:].decode(errors="replace").splitlines()[-14:], sep="\n")
            print(f"{part.name}: {verdicts[part.name]}\n", flush=True)
    finally:
        (out / "summary.txt").write_text(summary(verdicts, out))
        print(summary(verdicts, out), end="", flush=True)
    return all(verdict.startswith(("passed", "skipped")) for verdict in verdicts.values())


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to the benchmarks.")
    parser.add_argument("--out", type=Path, required=True, help="the folder for the log and the records")
    parser.add_argument("--resume", type=Path, metavar="DIR", help="the folder of an earlier run, or of its records")
    parser.add_argument("--parts", nargs="+", default=(), help="only these, by their names in the summary")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="a limit for all parts together")
    options, others = parser.parse_known_args(argv)
    out = options.out.resolve()
    if options.resume and not options.resume.is_dir():
        parser.error(f"{options.resume} is not a folder")
    chosen = parts(out, bool(options.resume), others)
    if unknown := set(options.parts) - {part.name for part in chosen}:
        parser.error(f"unknown parts {sorted(unknown)}; there are {[part.name for part in chosen]}")
    out.mkdir(parents=True, exist_ok=True)
    if not options.resume:
        passed_file(out).unlink(missing_ok=True)
    elif options.resume.resolve() != out:
        for path in (*options.resume.glob("*.json"), *options.resume.glob(passed_file(out).name)):
            if path.suffix != ".json" or json.loads(path.read_text())["kind"].startswith("gpu"):
                shutil.copyfile(path, out / path.name)
    # So that the running part is stopped, and the summary written.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    return not report([part for part in chosen if part.name in (options.parts or [part.name])], out, options.seconds)


if __name__ == "__main__":
    sys.exit(main())
