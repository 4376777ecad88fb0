import os
import signal
import sys
from pathlib import Path

import pytest

from tests.support.mirror import BACKENDS, TARGETS

# Tests run side by side, and PyTorch's threads would spin against each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# A shell starts background jobs with Ctrl-C ignored, and the interpreters that tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

PLATFORM = sys.platform


def pytest_addoption(parser):
    parser.addoption(
        "--no-skips",
        action="store_true",
        help="a test that skips fails, unless it needs Linux, or a missing GPU that -m did not ask for",
    )
    parser.addoption(
        "--exact-allocations", action="store_true", help="no CuPy memory pool, so that a sanitizer sees array bounds"
    )
    parser.addoption("--passed", type=Path, help="a file that lists the tests that pass; those in it are not run again")


class Passed:
    def __init__(self, config):
        self.path, self.is_worker = config.getoption("--passed"), hasattr(config, "workerinput")

    def pytest_collection_modifyitems(self, config, items):
        done = set(self.path.read_text().splitlines()) if self.path.exists() else set()
        config.hook.pytest_deselected(items=[item for item in items if item.nodeid in done])
        items[:] = [item for item in items if item.nodeid not in done]

    def pytest_runtest_logreport(self, report):
        if report.when == "call" and report.passed and not self.is_worker:
            with self.path.open("a") as file:
                print(report.nodeid, file=file)


def pytest_configure(config):
    if config.getoption("--passed"):
        config.pluginmanager.register(Passed(config))
    if config.getoption("--exact-allocations"):
        import cupy

        cupy.cuda.set_allocator(None)


def _needs_linux(item):
    """The emulator and the guard pages are written for Linux, and macOS has no CuPy."""
    return PLATFORM != "linux" and any(item.get_closest_marker(name) for name in ("emulated", "nvrtc", "linux"))


def pytest_runtest_setup(item):
    if _needs_linux(item):
        pytest.skip("needs Linux")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    lacks_gpu = item.get_closest_marker("gpu") and item.config.getoption("markexpr") != "gpu"
    excused = lacks_gpu or _needs_linux(item) or hasattr(report, "wasxfail")
    if report.skipped and item.config.getoption("--no-skips") and not excused:
        report.outcome, report.longrepr = "failed", f"skipped under --no-skips: {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """A GPU machine may lack the packages that whole files need."""
    report = yield
    if report.skipped and collector.config.getoption("--no-skips") and collector.config.getoption("markexpr") != "gpu":
        report.outcome, report.longrepr = "failed", f"skipped under --no-skips: {report.longrepr[-1]}"
    return report


@pytest.fixture(autouse=True)
def _no_forced_backend(monkeypatch):
    monkeypatch.delenv("NDPOOL_BACKEND", raising=False)


@pytest.fixture(params=TARGETS)
def target(request):
    """Runs a test on the reference and on every backend."""
    with request.param.active() as active:
        yield active


@pytest.fixture(params=BACKENDS)
def backend(request):
    """For comparisons with the reference: NumPy, numba, the CUDA kernels in the emulator, and a real GPU."""
    with request.param.active() as active:
        yield active
