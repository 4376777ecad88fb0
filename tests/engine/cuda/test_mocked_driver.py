from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support.processes import python

pytestmark = [pytest.mark.emulated, pytest.mark.nvrtc]


def run(*options, **environment):
    file = Path(__file__).with_name("on_mocked_driver.py")
    return python("-m", "tests.support.mocked_driver", file, *options, **environment).splitlines()[-1]


def test_real_cupy_through_the_real_launch_module(tmp_path):
    # Beside the oldest PyTorch there is no JAX and no enable(), whose tests then skip.
    assert (" passed in " if find_spec("jax") else " passed, ") in run(CUPY_CACHE_DIR=tmp_path)


@pytest.mark.slow
def test_pytorchs_default_stream_is_not_cupys_per_thread_one(tmp_path):
    assert " passed, " in run("-k", "default", CUPY_CACHE_DIR=tmp_path, CUPY_CUDA_PER_THREAD_DEFAULT_STREAM=1)
