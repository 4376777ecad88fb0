"""For tests that need a fresh interpreter."""

import os
import subprocess
import sys
from textwrap import dedent

from benchmarks import ROOT


def python(*arguments, cwd=ROOT, **environment):
    """Returns what it printed, and fails with that if it did."""
    environment = os.environ | {"PYTHONPATH": str(ROOT / "src")} | {key: str(v) for key, v in environment.items()}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def script(code, **options):
    return python("-c", dedent(code), **options)
