"""Which backend runs, and what importing costs."""

import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from types import SimpleNamespace

import numpy as np
import pytest

import ndpool as nd
from ndpool.engine import dispatch
from tests.support.emulator import emulated_cuda
from tests.support.processes import script

SMALL, LARGE = np.ones((4, 4), np.float32), np.ones((512, 512), np.float32)


def explained(x):
    return nd.explain(nd.max_pool2d, x, 2)


def test_importing_and_pooling_a_tiny_array_load_no_heavy_package():
    code = """
        import sys, ndpool
        ndpool.max_pool1d([1.0, 2.0], 2)
        print(sorted({"cupy", "numba", "torch"} & set(sys.modules)))
    """
    assert script(code) == "[]\n"


def test_works_with_numpy_alone():
    code = """
        import sys
        sys.modules.update(cupy=None, numba=None, torch=None, ml_dtypes=None)
        import ndpool, numpy
        print(ndpool.avg_pool2d(numpy.ones((512, 512)), 2).mean(), ndpool.backends())
    """
    printed = script(code)
    assert printed.startswith("1.0 {'numpy': None")
    assert "install ndpool's cpu extra" in printed
    assert "install ndpool's cuda12 or cuda13 extra" in printed


@pytest.mark.parametrize(
    ("version", "requirement", "extra"),
    [
        ("2.13.0", "cuda-toolkit[cudart,nvtx]==13.0.3; platform_system == 'Linux'", "cuda13 extra"),
        ("2.8.0", "nvidia-cuda-nvrtc-cu12==12.8.93", "cuda12 extra"),
        ("2.9.0+cu130", "sympy", "cuda13 extra"),
        ("2.13.0+cpu", "sympy", "cuda12 or cuda13 extra"),
    ],
)
def test_the_hint_names_the_extra_that_fits_pytorch(version, requirement, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, "ndpool.engine.cuda.launch", None)
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    monkeypatch.setattr(metadata, "version", lambda name: version)
    monkeypatch.setattr(metadata, "requires", lambda name: [requirement])
    assert f"install ndpool's {extra}" in dispatch.load.__wrapped__("cuda")
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(version=SimpleNamespace(cuda="13.0")))
    assert "pip install '.[cuda13]'" in dispatch.load.__wrapped__("cuda")


@pytest.mark.nvrtc
def test_says_so_when_cupy_has_no_gpu():
    code = "import ndpool; print(ndpool.backends()['cuda'], ndpool.max_pool1d([1.0, 2.0], 2))"
    printed = script(code, CUDA_VISIBLE_DEVICES="")
    assert printed.startswith("CuPy is installed but finds no GPU")
    assert printed.endswith("[2.]\n")


def test_size_picks_the_cpu_backend():
    assert "backend: numpy, because the array is too small" in explained(SMALL)
    assert "backend: numba" in explained(LARGE)


def test_use_backend_beats_the_variable_and_ends_with_its_block(monkeypatch):
    monkeypatch.setenv("NDPOOL_BACKEND", "numba")
    with nd.use_backend("numpy"), ThreadPoolExecutor(1) as elsewhere:
        assert "backend: numpy" in explained(LARGE)
        assert "backend: numba" in elsewhere.submit(explained, SMALL).result()
    assert "backend: numba" in explained(SMALL)


def test_a_backend_that_does_not_exist_or_fit(monkeypatch):
    with pytest.raises(ValueError, match=r"'opencl'.* is not one of numpy"), nd.use_backend("opencl"):
        pass
    monkeypatch.setenv("NDPOOL_BACKEND", "cuda")
    with pytest.raises(ValueError, match="never moves data"):
        nd.max_pool2d(SMALL, 2)


def test_explain_names_kernel_and_launch_without_running():
    with emulated_cuda() as backend:
        assert "forward: rows, " in explained(LARGE)
        with nd.use_backend("cuda-direct"):
            assert "direct_forward.cu on 256 blocks of 256 threads" in explained(LARGE)
    assert not backend.launched
