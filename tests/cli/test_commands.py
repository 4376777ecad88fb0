"""ndpool info and ndpool check. ndpool convert is in test_convert.py."""

from unittest import mock

import numpy as np
import pytest

import ndpool as nd
from ndpool.cli import check, main
from ndpool.engine.numba import BACKEND
from tests.support.emulator import emulated_cuda
from tests.support.processes import python, script


def test_version_and_help():
    assert python("-m", "ndpool", "--version") == f"ndpool {nd.__version__}\n"
    assert all(command in python("-m", "ndpool", "--help") for command in ("info", "check", "convert"))


def test_info_says_what_to_install():
    code = """
        import sys
        sys.modules.update(cupy=None)
        from ndpool.cli import main
        main(["info"])
    """
    printed = script(code, NDPOOL_NUM_THREADS=3)
    assert f"numpy {np.__version__}" in printed
    assert "with 3 thread(s)" in printed
    assert "cuda: not usable" in printed
    assert "pip install '.[cuda1" in printed


def test_check_passes_and_then_notices_one_wrong_element(capsys, monkeypatch):
    """make wheel-check runs all the cases."""
    monkeypatch.setattr(check, "CASES", [case for case in check.CASES if case.function is nd.min_pool2d])
    assert main(["check"]) == 0
    assert "numba: agrees with the mirror in all" in capsys.readouterr().out

    def wrong(problem, x, y, taps, real=BACKEND.forward):
        real(problem, x, y, taps)
        y.flat[y.size // 2] += getattr(problem.reduction, "minimum", 0)

    with mock.patch.object(BACKEND, "forward", wrong):
        assert main(["check"]) == 1
    assert "numba: DIFFERS from the mirror in\n  min_pool2d(float16" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.emulated
def test_the_cuda_kernels_pass_the_check():
    with emulated_cuda(), mock.patch.object(check, "import_module", lambda name: np):
        assert [line for case in check.CASES for line in check._differences(case, "cuda")] == []
